"""The Python twin of the C module."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

import msgpack

from edgeckpt.values.delta import pieces
from edgeckpt.values.delta.search import find_copies

ENCODER = "Python"

_ADDRESS_LIMIT = 2**64 - 1


def encode(target: bytes, sources: Sequence[bytes]) -> bytes:
    """Describe `target` by copies out of `sources`, laid end to end, and the lengths between."""
    bases = [0, *accumulate(map(len, sources))]
    view = memoryview(target)
    parts: list[int | tuple[int, int]] = []
    done = 0
    for start, end, number, shift in find_copies(target, sources):
        if not done <= start < end <= len(target) or start + shift < 0:
            raise RuntimeError(pieces.NOT_RECONSTRUCTED)
        if not sources[number].startswith(view[start:end], start + shift):
            raise RuntimeError(pieces.NOT_RECONSTRUCTED)
        if start > done:
            parts.append(start - done)
        parts.append((bases[number] + start + shift, end - start))
        done = end
    if done < len(target):
        parts.append(len(target) - done)
    delta: bytes = msgpack.packb(parts)
    return delta


def decode(delta: bytes, segments: Sequence[tuple[int, bytes]], size: int) -> bytes:
    """Build the `size` bytes that `delta` describes, or raise ValueError.

    `segments` are the (address, bytes) of a sparse address space, ascending and not overlapping.
    """
    starts: list[int] = []
    views: list[memoryview] = []
    end = 0
    for address, data in segments:
        if not end <= address <= _ADDRESS_LIMIT - len(data):
            raise ValueError(pieces.BAD_SEGMENTS)
        end = address + len(data)
        if data:
            starts.append(address)
            views.append(memoryview(data))

    parts: list[bytes | memoryview] = []
    for piece in _parse(delta, size):
        if isinstance(piece, bytes):
            parts.append(piece)
            continue
        address, length = piece
        number = bisect_right(starts, address) - 1
        while length:
            if not 0 <= number < len(starts) or address < starts[number]:
                raise ValueError(pieces.OUT_OF_BOUNDS)
            offset = address - starts[number]
            part = views[number][offset : offset + length]
            parts.append(part)
            address += len(part)
            length -= len(part)
            number += 1
    return b"".join(parts)


def _parse(delta: bytes, size: int) -> list[bytes | list[int]]:
    """Return the pieces of a delta that is well formed and adds up to `size`."""
    try:
        parsed = msgpack.unpackb(delta, max_map_len=0, max_str_len=0, max_ext_len=0)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise ValueError(pieces.MALFORMED) from error
    if type(parsed) is not list:
        raise ValueError(pieces.MALFORMED)
    total = 0
    for piece in parsed:
        if type(piece) is bytes:
            total += len(piece)
        elif (
            type(piece) is list
            and len(piece) == 2
            and type(piece[0]) is type(piece[1]) is int
            and min(piece) >= 0
        ):
            total += piece[1]
        else:
            raise ValueError(pieces.MALFORMED)
    if total != size:
        raise ValueError(pieces.WRONG_SIZE)
    return parsed
