"""The C module, behind the same two functions as its Python twin."""

from collections.abc import Sequence
from importlib import import_module

from edgeckpt.values.delta import pieces

_module = import_module("edgeckpt.values.delta._native")
_ffi, _lib = _module.ffi, _module.lib
_BYTES, _SIZE = _ffi.typeof("char[]"), _ffi.typeof("size_t *")
# Most of the room for a delta is never touched, so it costs nothing unless it is cleared.
_uncleared = _ffi.new_allocator(should_clear_after_alloc=False)

_FAILURES: dict[int, tuple[type[Exception], str]] = {
    _lib.DELTA_NO_MEMORY: (MemoryError, "no memory left to encode a delta"),
    _lib.DELTA_NOT_RECONSTRUCTED: (RuntimeError, pieces.NOT_RECONSTRUCTED),
    _lib.DELTA_MALFORMED: (ValueError, pieces.MALFORMED),
    _lib.DELTA_OUT_OF_BOUNDS: (ValueError, pieces.OUT_OF_BOUNDS),
    _lib.DELTA_WRONG_SIZE: (ValueError, pieces.WRONG_SIZE),
    _lib.DELTA_BAD_SEGMENTS: (ValueError, pieces.BAD_SEGMENTS),
    _lib.DELTA_TOO_LARGE: (ValueError, "a delta takes under 4 GiB of target, 32 GiB of sources"),
}

# The vector paths that this processor can run, by name, the fastest first.
PATHS: dict[str, int] = {
    _ffi.string(_lib.delta_path_name(path)).decode(): path
    for path in range(_lib.delta_path_count())
}
ENCODER = f"C ({next(iter(PATHS))})"


def encode(target: bytes, sources: Sequence[bytes]) -> bytes:
    """Describe `target` by copies out of `sources`, laid end to end, and the lengths between."""
    return encode_on(0, target, sources)


def encode_on(path: int, target: bytes, sources: Sequence[bytes]) -> bytes:
    """Encode on one of PATHS. All of them give the same delta."""
    spans = [(_ffi.from_buffer(source), len(source)) for source in sources]
    delta, size = _uncleared(_BYTES, len(target) // 4 + _lib.DELTA_OVERHEAD), _ffi.new(_SIZE)
    if status := _lib.delta_encode(path, target, len(target), spans, len(spans), delta, size):
        _check(status)
    encoded: bytes = _ffi.unpack(delta, size[0])
    return encoded


def decode(delta: bytes, segments: Sequence[tuple[int, bytes]], size: int) -> bytes:
    """Build the `size` bytes that `delta` describes, or raise ValueError.

    `segments` are the (address, bytes) of a sparse address space, ascending and not overlapping.
    """
    held = [(address, _ffi.from_buffer(data), len(data)) for address, data in segments]
    try:
        table = _ffi.new("delta_segment[]", held)
    except OverflowError:
        raise ValueError(pieces.BAD_SEGMENTS) from None
    if not 0 <= size < 2**64:
        raise ValueError(pieces.WRONG_SIZE)
    source = _ffi.from_buffer(delta)
    _check(_lib.delta_decode(source, len(source), table, len(held), _ffi.NULL, size))
    # Nothing else refers to new bytes, so C fills them in place as any extension would, which saves
    # a copy. The exception is the shortest bytes objects, which the interpreter may share.
    value = bytes(size) if size > 1 else _ffi.new(_BYTES, size)
    _check(_lib.delta_decode(source, len(source), table, len(held), value, size))
    return value if size > 1 else _ffi.unpack(value, size)


def _check(status: int) -> None:
    if status:
        kind, message = _FAILURES[status]
        raise kind(message)
