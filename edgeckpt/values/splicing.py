"""Making a new value's rope out of those of its sources. `native/rope/` has the C twins."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from edgeckpt.storage import encoding
from edgeckpt.system import native
from edgeckpt.values.delta import MIN_COPY, encode
from edgeckpt.values.rope import Loaded, Node, Piece, pack
from edgeckpt.values.stream import BLOCK_CLOSE_SIZE, BLOCK_SPAN, Span, Stream

Delta = tuple[int | Span, ...]  # the lengths of literals, and copies

_MAX_LITERAL = 32  # longer bytes go to the stream, where they are not repeated with every root
_ROOT_LIMIT = 24  # the root is stored with each checkpoint, so a longer one is folded to half this
_FANOUT = 32

# A value is written afresh once reading it would decompress eight times its size, or join more
# than one piece for 64 bytes. Getting there takes so many changes that the cost stays linear.
_BASE_BLOCKS, _READ_AMPLIFICATION = 4, 8
_BASE_PIECES, _BYTES_PER_PIECE = 32, 64


def compare(data: bytes, sources: list[Loaded]) -> tuple[Delta, int]:
    """The delta, and how many of its literal bytes a further source might save."""
    delta = encoding.unpack(encode(data, [source for source, _ in sources]))
    return delta, sum([step for step in delta if type(step) is int and step >= MIN_COPY])


def store(
    data: bytes, delta: Delta, sources: list[Loaded], stream: Stream
) -> tuple[bytes, list[Piece], int]:
    """Append what is new. Returns the packed root, its pieces, and how many leaves they have.

    It empties `sources` first, since they may be large.
    """
    pieces, new_parts = _splice(data, delta, sources, stream.end)
    sources.clear()
    leaves, blocks = _extent(pieces)
    if (
        leaves > _BASE_PIECES + len(data) // _BYTES_PER_PIECE
        or blocks > _BASE_BLOCKS + _READ_AMPLIFICATION * len(data) // BLOCK_CLOSE_SIZE
    ):
        pieces, leaves = [stream.append(data)], 1
    else:
        parts = [memoryview(data)[part] for part in new_parts]
        stream.append(parts[0] if len(parts) == 1 else b"".join(parts))
        pieces = _fold(pieces, stream)
    return pack(pieces), pieces, leaves


if _c := native.load("edgeckpt.values._rope"):
    compare, store = partial(_c.compare, compare), partial(_c.store, Node)


def _extent(pieces: list[Piece]) -> tuple[int, int]:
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


def _splice(
    data: bytes, delta: Delta, sources: list[Loaded], address: int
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


def _fold(pieces: list[Piece], stream: Stream) -> list[Piece]:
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
