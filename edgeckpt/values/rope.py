"""A value as a rope: a list of pieces, whose unchanged nodes are shared with earlier versions.

A piece is a few literal bytes, an `(address, length)` range of the stream, or a node: a list of
pieces that is itself stored in the stream. No piece refers to another value, so there is no chain
to follow, and dropping a value never disturbs another. The top list is the *root*.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from edgeckpt.storage import encoding
from edgeckpt.values.stream import Span, Stream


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
