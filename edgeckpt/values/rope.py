"""A value as a rope: a list of pieces, whose unchanged nodes are shared with earlier versions.

A piece is a few literal bytes, an `(address, length)` range of the stream, or a node: a list of
pieces that is itself stored in the stream. No piece refers to another value, so there is no chain
to follow, and dropping a value never disturbs another. The top list is the *root*.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from edgeckpt.storage import encoding
from edgeckpt.system import native
from edgeckpt.values.stream import BLOCK_SPAN, Span, Stream

_MAX_LITERAL = 32  # longer bytes go to the stream, where they are not repeated with every root
_ROOT_LIMIT = 24  # the root is stored with each checkpoint, so a longer one is folded to half this
_FANOUT = 32


class Node(NamedTuple):
    address: int  # with `length`, where its packed children lie
    length: int
    size: int  # of the bytes that they come to
    children: list["Piece"]
    height: int

    @classmethod
    def of(cls, span: Span, size: int, children: list["Piece"]) -> "Node":
        heights = [child.height for child in children if type(child) is Node]
        return cls(*span, size, children, 1 + max(heights, default=0))


Piece = bytes | Span | Node
Loaded = tuple[bytes, list[Piece]]  # a value's bytes, and its root


def pack(pieces: Sequence[Piece]) -> bytes:
    return encoding.pack([piece[:3] if type(piece) is Node else piece for piece in pieces])


def unpack(record: bytes, stream: Stream) -> list[Piece]:
    """The pieces that `pack` was given, with every node read in."""
    return [
        piece
        if type(piece) is bytes or len(piece) == 2
        else Node.of(piece[:2], piece[2], unpack(stream.read(piece[:2]), stream))
        for piece in encoding.unpack(record)
    ]


def spans(record: bytes, stream: Stream, seen: set[Span]) -> Iterator[Span]:
    """The ranges that a packed list of pieces needs, apart from those under nodes in `seen`."""
    for piece in encoding.unpack(record):
        if type(piece) is not bytes and (span := piece[:2]) not in seen:
            yield span
            if len(piece) == 3:
                seen.add(span)
                yield from spans(stream.read(span), stream, seen)


def measure(record: bytes, stream: Stream, sizes: dict[Span, int]) -> int:
    """The size of the value that a packed root describes. `sizes` caches those of nodes."""
    total = 0
    for piece in encoding.unpack(record):
        if type(piece) is bytes:
            total += len(piece)
        elif len(piece) == 2:
            total += piece[1]
        else:
            if (span := piece[:2]) not in sizes:
                sizes[span] = measure(stream.read(span), stream, sizes)
            total += sizes[span]
    return total


def flatten(pieces: Sequence[Piece], leaves: list[bytes | Span]) -> list[bytes | Span]:
    for piece in pieces:
        if not isinstance(piece, Node):
            leaves.append(piece)
        elif piece.height == 1:
            leaves += piece.children  # type: ignore[arg-type]
        else:
            flatten(piece.children, leaves)
    return leaves


def extent(pieces: list[Piece]) -> tuple[int, int]:
    """How many leaves reading these pieces joins, and how many blocks it decompresses."""
    leaves, blocks, pending = 0, set[int](), [pieces]
    while pending:
        for piece in pending.pop():
            if type(piece) is Node:
                pending.append(piece.children)
            else:
                leaves += 1
            if type(piece) is not bytes:
                last = (piece[0] + piece[1] - 1) // BLOCK_SPAN
                blocks.update(range(piece[0] // BLOCK_SPAN, last + 1))
    return leaves, len(blocks)


def splice(
    data: bytes, delta: tuple[int | Span, ...], sources: list[Loaded], address: int
) -> tuple[list[Piece], list[slice]]:
    """The pieces of `data` that its delta describes, and the parts to store from `address` on."""
    starts = [0, *accumulate(len(source) for source, _ in sources)]
    pieces: list[Piece] = []
    new_parts, done = [], 0
    for step in delta:
        if isinstance(step, tuple):
            number, length = bisect_right(starts, step[0]) - 1, step[1]
            start = step[0] - starts[number]
            _add_slice(pieces, sources[number][1], start, start + length)
        elif (length := step) <= _MAX_LITERAL:
            _add(pieces, data[done : done + length])
        else:
            _add(pieces, (address, length))
            new_parts.append(slice(done, done + length))
            address += length
        done += length
    return pieces, new_parts


if _c := native.load("edgeckpt.values._rope"):
    extent, splice = _c.extent, _c.splice


def _add(pieces: list[Piece], piece: Piece) -> None:
    """Append `piece`, as part of the last one where it continues that."""
    last = pieces[-1] if pieces else None
    if type(last) is tuple and type(piece) is tuple and last[0] + last[1] == piece[0]:
        pieces[-1] = last[0], last[1] + piece[1]
    elif type(last) is bytes and type(piece) is bytes and len(last) + len(piece) <= _MAX_LITERAL:
        pieces[-1] = last + piece
    else:
        pieces.append(piece)


def _add_slice(pieces: list[Piece], source: Sequence[Piece], start: int, stop: int) -> None:
    """Append the pieces that make up bytes `start` to `stop` of `source`."""
    for piece, size in zip(source, _sizes(source), strict=True):
        if start <= 0 and stop >= size:
            _add(pieces, piece)
        elif start < size:
            low, high = max(start, 0), min(stop, size)
            if isinstance(piece, Node):
                _add_slice(pieces, piece.children, low, high)
            elif isinstance(piece, bytes):
                _add(pieces, piece[low:high])
            else:
                _add(pieces, (piece[0] + low, high - low))
        start -= size
        stop -= size
        if stop <= 0:
            return


def fold(pieces: list[Piece], stream: Stream) -> list[Piece]:
    """Shorten a long root by storing runs of it as nodes, the lowest first.

    The two ends stay in the root, since that is where lists change: their length and their tail.
    """
    if len(pieces) <= _ROOT_LIMIT:
        return pieces
    inner = pieces[1:-1]
    level = 0
    while len(inner) > _ROOT_LIMIT // 2:
        inner = _fold_level(inner, level, stream)
        level += 1
    return [pieces[0], *inner, pieces[-1]]


def _fold_level(pieces: list[Piece], level: int, stream: Stream) -> list[Piece]:
    folded: list[Piece] = []
    run: list[Piece] = []
    for piece in pieces:
        if type(piece) is Node and piece.height > level:
            folded += *_as_nodes(run, stream), piece
            run = []
        else:
            run.append(piece)
    return folded + _as_nodes(run, stream)


def _as_nodes(run: list[Piece], stream: Stream) -> list[Piece]:
    if len(run) < 2:
        return run
    nodes: list[Piece] = []
    groups = -(-len(run) // _FANOUT)
    for number in range(groups):
        children = run[len(run) * number // groups : len(run) * (number + 1) // groups]
        nodes.append(Node.of(stream.append(pack(children)), sum(_sizes(children)), children))
    return nodes


def _sizes(pieces: Sequence[Piece]) -> list[int]:
    return [len(p) if type(p) is bytes else p.size if type(p) is Node else p[1] for p in pieces]
