"""What the C and the Python encoder share: the shortest copy, and the error messages."""

# Shorter repeats are left to zstd, since every copy fragments the stored value.
MIN_COPY = 96

MALFORMED = "the delta is not one msgpack array of literals and [address, length] copies"
OUT_OF_BOUNDS = "the delta copies from an address that no segment holds"
WRONG_SIZE = "the pieces of the delta do not add up to the expected size"
BAD_SEGMENTS = "segments must ascend without overlap, at addresses that fit in 64 bits"
NOT_RECONSTRUCTED = (
    "the delta does not reconstruct its target: the encoder or this machine's memory is at fault"
)
