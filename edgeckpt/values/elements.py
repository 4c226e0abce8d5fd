"""The elements that one version of a stored list has, and an earlier version lacks.

A chat's list of messages is in every checkpoint. Its versions share the pieces of their ropes, so
comparing those shows where the new elements lie, and the rest of the list is never read.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import msgpack

from edgeckpt.compat import ext
from edgeckpt.storage import encoding
from edgeckpt.values.heap import Ref, in_stream
from edgeckpt.values.stream import Span

Read = Callable[[Span], bytes]  # from the data stream
Pieces = Sequence[Any]  # as they are stored, so a node is (address, length, size)

# By its first byte, the length of the header of a msgpack array, or of a map with over 15 keys.
_HEADER_BYTES = dict.fromkeys(range(0x90, 0xA0), 1) | {0xDC: 3, 0xDD: 5, 0xDE: 3, 0xDF: 5}
_DICTS = 0xDE, 0xDF
_LONGEST_HEADER = 11  # of a snapshot, and of the list in it


class Body(NamedTuple):
    """A list without its header. A large dict counts as a list of its keys and values."""

    pieces: Pieces
    size: int
    is_dict: bool

    def extends(self, other: "Body") -> bool:
        """True only if it begins with all of `other`. It may say no to one that does."""
        return self.pieces[: len(other.pieces)] == other.pieces


class Split(NamedTuple):
    """A body that has been read. It holds until the thread's next garbage collection."""

    pieces: Pieces
    bounds: "array[int]"  # where each element starts, and where the last one ends


NOTHING = Split((), array("q", [0]))


class _Run(NamedTuple):
    """Bytes that two bodies share."""

    new: int
    old: int
    length: int


def body_of(read: Read, ref: Ref) -> Body | None:
    """For a msgpack value. None if it is inline, or no list, and no snapshot of one."""
    if not in_stream(ref):
        return None
    pieces = encoding.unpack(ref[2])
    first = pieces[0]
    if type(first) is bytes and _HEADER_BYTES.get(first[0]) == len(first):  # as it usually is
        return Body(pieces[1:], ref[1] - len(first), first[0] in _DICTS)
    start = _join(read, _slice(read, pieces, 0, _LONGEST_HEADER))
    wrapper = ext.snapshot_header_bytes(start)
    if (header := _HEADER_BYTES.get(start[wrapper])) is None:
        return None
    rest = tuple(_slice(read, pieces, wrapper + header, ref[1]))
    return Body(rest, ref[1] - wrapper - header, start[wrapper] in _DICTS)


def added(read: Read, body: Body, base: Split) -> tuple[Split, list[tuple[int, bytes]]]:
    """The elements that `base` may lack, each with the offset of its end. Raises `ValueError`."""
    bounds, found = array("q", [0]), []

    def read_up_to(stop: int) -> None:
        if (start := bounds[-1]) < stop:
            whole = stop - start == body.size
            data = _join(read, body.pieces if whole else _slice(read, body.pieces, start, stop))
            for begin, end in _split(data):
                bounds.append(start + end)
                found.append((start + end, data[begin:end]))

    try:
        for run in _shared_runs(read, body.pieces, base.pieces) if base.pieces else ():
            first = bisect_left(base.bounds, run.old)
            last = bisect_right(base.bounds, run.old + run.length) - 1
            if first < last:
                shift, ends = run.new - run.old, base.bounds[first + 1 : last + 1]
                read_up_to(base.bounds[first] + shift)
                bounds.extend([end + shift for end in ends] if shift else ends)
        read_up_to(body.size)
    except ValueError:
        if not base.pieces:
            raise
        return added(read, body, NOTHING)  # what looked like an old element is inside a new one
    return Split(body.pieces, bounds), found


def _split(data: bytes) -> Iterator[tuple[int, int]]:
    unpacker, start = msgpack.Unpacker(max_buffer_size=len(data)), 0
    unpacker.feed(data)
    while start < len(data):
        try:
            unpacker.skip()
        except msgpack.OutOfData:
            raise ValueError("an element is cut short") from None
        yield start, (start := unpacker.tell())


def _shared_runs(read: Read, new: Pieces, old: Pieces) -> list[_Run]:
    new, old = _without_lone_nodes(read, new, old)
    offsets = [0, *accumulate(map(_size, old))]
    stored = sorted((p[0], offsets[at]) for at, p in enumerate(old) if type(p) is not bytes)

    def shared_at(piece: Any, offset: int) -> int:
        """How many of the first bytes of `piece` the old body is known to have at `offset`."""
        at = bisect_right(offsets, offset) - 1
        return _overlap(piece, old[at], offset - offsets[at]) if 0 <= at < len(old) else 0

    runs, done, shift = [_Run(0, 0, 0)], 0, 0
    for piece in new:
        size = _size(piece)
        while size:
            # A range may be in a body many times, so first look where the last run would go on.
            length = shared_at(piece, done - shift)
            if not length and type(piece) is not bytes and stored:
                address, offset = stored[bisect_left(stored, (piece[0] + 1, 0)) - 1]
                offset += piece[0] - address
                if length := shared_at(piece, offset):
                    shift = done - offset
            if not length:
                break
            last = runs[-1]
            if last.new + last.length == done and last.new - last.old == shift:
                runs[-1] = _Run(last.new, last.old, last.length + length)
            else:
                runs.append(_Run(done, done - shift, length))
            done, size = done + length, size - length
            piece = _cut(piece, length, length + size) if size else None
        done += size
    return runs


def _overlap(piece: Any, other: Any, skipped: int) -> int:
    """How many of the first bytes of `piece` are those of `other` from `skipped` on."""
    if type(piece) is bytes or type(other) is bytes:
        if type(piece) is not type(other):
            return 0
        length = min(len(piece), len(other) - skipped)
        return length if other.startswith(piece[:length], skipped) else 0
    if len(piece) == 3 or len(other) == 3:
        return piece[2] if piece == other and not skipped else 0
    return min(piece[1], other[1] - skipped) if piece[0] == other[0] + skipped else 0


def _without_lone_nodes(read: Read, new: Pieces, old: Pieces) -> tuple[Pieces, Pieces]:
    """Open the nodes that only one has. The largest go first, since they may hold the others."""

    def opened(pieces: Pieces, nodes: set[Any]) -> Pieces:
        return [part for p in pieces for part in (_children(read, p) if p in nodes else (p,))]

    while lone := {p for p in set(new) ^ set(old) if type(p) is not bytes and len(p) == 3}:
        largest = max(map(_size, lone))
        large = {node for node in lone if 2 * node[2] >= largest}
        new, old = opened(new, large), opened(old, large)
    return new, old


def _slice(read: Read, pieces: Pieces, start: int, stop: int) -> list[Any]:
    found = []
    for piece in pieces:
        size = _size(piece)
        if start <= 0 and size <= stop:
            found.append(piece)
        elif start < size:
            if type(piece) is not bytes and len(piece) == 3:
                found += _slice(read, _children(read, piece), start, stop)
            else:
                found.append(_cut(piece, max(start, 0), min(stop, size)))
        start, stop = start - size, stop - size
        if stop <= 0:
            break
    return found


def _join(read: Read, pieces: Pieces) -> bytes:
    return b"".join(
        [
            p if type(p) is bytes else read(p) if len(p) == 2 else _join(read, _children(read, p))
            for p in pieces
        ]
    )


def _children(read: Read, node: Any) -> Pieces:
    return encoding.unpack(read(node[:2]))  # type: ignore[no-any-return]


def _cut(leaf: Any, start: int, stop: int) -> Any:
    return leaf[start:stop] if type(leaf) is bytes else (leaf[0] + start, stop - start)


def _size(piece: Any) -> int:
    return len(piece) if type(piece) is bytes else piece[-1]
