"""LMDB's pages, read without LMDB. Nothing that they hold can crash or hang this code.

The layouts are those of LMDB 1.0, in this machine's word size.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from struct import Struct
from typing import NamedTuple

from edgeckpt.engine.header import DATA_FILE, MARKER_KEY, PAGE_SIZE

BRANCH, LEAF, OVERFLOW = 1, 2, 4  # a page's kind
LARGE, SUBTREE = 1, 2  # a leaf node's flags
WORD = Struct("@N")
NO_PAGE = (1 << 8 * WORD.size) - 1

_SIGNATURE = 0xBEEFC0DE, 3  # LMDB's magic number and format
_HEAD = Struct("@NNHHHH")  # number, transaction, padding, kind, start and end of the free room
_EXTENT_HEAD = Struct("@NNHHI")  # an overflow page has its extent's length instead
_NODE = Struct("@IHH")  # value size or child page, flags, key size
_EXTENT = Struct("@NNN")  # first page, transaction, length
_TREE = Struct("@IHHNNNNN")
_META_START, _META_END = Struct("@IIPN"), Struct("@NN")
_ROOM = PAGE_SIZE - _HEAD.size


class Tree(NamedTuple):
    padding: int  # the free list keeps the page size here
    flags: int
    depth: int
    branches: int
    leaves: int
    overflows: int
    entries: int
    root: int

    @classmethod
    def parse(cls, record: bytes) -> "Tree | None":
        return cls(*_TREE.unpack(record)) if len(record) == _TREE.size else None


class Commit(NamedTuple):
    """What a meta page says."""

    transaction: int
    last_page: int
    main: Tree
    free: Tree | None


class Node(NamedTuple):
    key: bytes
    flags: int
    size: int
    data: bytes  # the value, or where it lies if it is LARGE

    @property
    def child(self) -> int:
        return self.size | self.flags << 32

    @property
    def extent(self) -> range:
        first, _, length = _EXTENT.unpack(self.data)
        return range(first, first + length)


class Page(NamedTuple):
    number: int
    transaction: int  # that wrote it
    kind: int
    nodes: list[Node]  # those that lie within the page
    tidy: bool  # its head is sound, and the nodes fill their part of it exactly

    @property
    def is_main(self) -> bool:
        """Whether this is, or once was, the list of tables."""
        return self.kind == LEAF and any(node.key == MARKER_KEY for node in self.nodes)


class PageFile:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.length = self._measure()

    def commits(self) -> list[Commit]:
        """Those of the two meta pages that can be recognized, the newer first."""
        found = []
        for data in (self._read(0, PAGE_SIZE), self._read(1, PAGE_SIZE)):
            at = _HEAD.size + _META_START.size
            free, main = (Tree(*_TREE.unpack_from(data, at + n * _TREE.size)) for n in (0, 1))
            last_page, transaction = _META_END.unpack_from(data, at + 2 * _TREE.size)
            if _META_START.unpack_from(data, _HEAD.size)[:2] == _SIGNATURE:
                found.append(Commit(transaction, last_page, main, free))
        self.length = self._measure()  # a writer may have made it longer for these
        return sorted(found, reverse=True)

    def page(self, number: int) -> Page | None:
        """A branch or a leaf, even with a flipped bit in its head. None if something else."""
        data = self._read(number, PAGE_SIZE)
        own_number, transaction, _, flags, lower, upper = _HEAD.unpack_from(data)
        kind = flags & (BRANCH | LEAF)
        if (own_number ^ number).bit_count() > 1 or kind not in (BRANCH, LEAF) or lower > _ROOM:
            return None
        sound_head = (own_number, flags) == (number, kind) and lower <= upper <= _ROOM
        upper = upper if lower <= upper <= _ROOM else lower
        nodes, extents = [], []
        for offset in Struct(f"@{lower // 2}H").unpack_from(data, _HEAD.size):
            if upper <= offset <= _ROOM - _NODE.size:  # deleted rows linger below `upper`
                size, flags, key_size = _NODE.unpack_from(data, _HEAD.size + offset)
                key = _HEAD.size + offset + _NODE.size
                value = key + _even(key_size)
                end = value + (0 if kind == BRANCH else _EXTENT.size if flags & LARGE else size)
                if end <= PAGE_SIZE:
                    nodes.append(Node(data[key : key + key_size], flags, size, data[value:end]))
                    extents.append((_HEAD.size + offset, _even(end)))
        extents.sort()
        starts, ends = [start for start, _ in extents], [end for _, end in extents]
        tidy = 2 * len(nodes) == lower and [*starts, PAGE_SIZE] == [_HEAD.size + upper, *ends]
        return Page(number, transaction, kind, nodes, tidy and sound_head)

    def every_leaf(self) -> Iterator[Page]:
        """Also those that are free, and hold what was true at some earlier time."""
        pages = map(self.page, range(2, self.length))
        return (page for page in pages if page and page.kind == LEAF)

    def value(self, node: Node) -> bytes | None:
        if not node.flags & LARGE:
            return node.data
        first, size = node.extent.start, _HEAD.size + node.size
        if not _fits(node) or first * PAGE_SIZE + size > self.length * PAGE_SIZE:
            return None
        return self._read(first, size)[_HEAD.size :]

    def has_extent(self, node: Node, transaction: int) -> bool:
        """Whether the pages of a LARGE node are there, and begin as LMDB expects."""
        first, stop = node.extent.start, node.extent.stop
        number, written, _, kind, length = _EXTENT_HEAD.unpack(self._read(first, _HEAD.size))
        sound = (number, kind, length) == (first, OVERFLOW, stop - first)
        return sound and _fits(node) and written <= transaction and stop <= self.length

    def _measure(self) -> int:
        return -(-os.fstat(self._descriptor).st_size // PAGE_SIZE)

    def _read(self, number: int, size: int) -> bytes:
        """Zeros stand for what lies outside the file, or in a sector that cannot be read."""
        data = b""
        try:
            if number < self.length:
                data = os.pread(self._descriptor, size, number * PAGE_SIZE)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
        return data.ljust(size, b"\0")


@contextmanager
def opened(directory: str) -> Iterator[PageFile]:
    with open(os.path.join(directory, DATA_FILE), "rb", buffering=0) as file:
        yield PageFile(file.fileno())


def _even(size: int) -> int:
    return size + size % 2


def _fits(node: Node) -> bool:
    """A value that was replaced by a smaller one in the same commit keeps the larger extent."""
    return _HEAD.size + node.size <= (node.extent.stop - node.extent.start) * PAGE_SIZE
