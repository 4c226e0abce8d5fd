"""Any page of a data file, wherever it lies. Nothing that it holds can crash or hang this code.

The engine reads only the pages on its way to a key. A check or a salvage meets them all: free ones,
and those of LMDB's own trees.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from struct import Struct
from typing import NamedTuple

from edgeckpt.storage.lmdb import pages as engine_pages
from edgeckpt.storage.lmdb.header import DATA_FILE, MARKER_KEY, Meta
from edgeckpt.storage.lmdb.pages import HEAD, PAGE_SIZE, Tree

BRANCH, LEAF, OVERFLOW = 1, 2, 4  # a page's kind
LARGE, SUBTREE = 1, 2  # a leaf node's flags

_SIGNATURE = 0xBEEFC0DE, 3  # LMDB's magic number and format
_EXTENT_HEAD = Struct("@NNHHI")  # an overflow page's head ends with the length of its extent
_NODE = Struct("@IHH")  # value size or child page, flags, key size
_EXTENT = Struct("@NNN")  # first page, transaction, length
_ROOM = PAGE_SIZE - HEAD.size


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
        self._file = engine_pages.PageFile(descriptor)
        self._read = self._file.read
        self.length = self._file.count()

    def commits(self) -> list[Commit]:
        """Those of the two meta pages that can be recognized, the newer first."""
        metas = [Meta.parse(self._read(number)) for number in (0, 1)]
        self.length = self._file.count()  # a writer may have made it longer for these
        known = [meta for meta in metas if (meta.magic, meta.version) == _SIGNATURE]
        return sorted(
            (Commit(m.transaction, m.last_page, m.main, m.free) for m in known), reverse=True
        )

    def page(self, number: int) -> Page | None:
        """A branch or a leaf, even with a flipped bit in its head. None if something else."""
        data = self._read(number)
        own_number, transaction, _, flags, lower, upper = HEAD.unpack_from(data)
        kind = flags & (BRANCH | LEAF)
        if (own_number ^ number).bit_count() > 1 or kind not in (BRANCH, LEAF):
            return None
        offsets = Struct(f"@{min(lower, _ROOM) // 2}H").unpack_from(data, HEAD.size)
        # Deleted rows linger below `upper`. If no node starts there, it is itself damaged.
        floor = upper if upper in offsets else 0
        sound_head = (own_number, flags) == (number, kind) and number < self.length
        nodes, extents = [], []
        for offset in dict.fromkeys(offsets):
            if floor <= offset <= _ROOM - _NODE.size:
                size, flags, key_size = _NODE.unpack_from(data, HEAD.size + offset)
                key = HEAD.size + offset + _NODE.size
                value = key + _even(key_size)
                end = value + (0 if kind == BRANCH else _EXTENT.size if flags & LARGE else size)
                if end <= PAGE_SIZE:
                    nodes.append(Node(data[key : key + key_size], flags, size, data[value:end]))
                    extents.append((HEAD.size + offset, _even(end)))
        extents.sort()
        starts, ends = [start for start, _ in extents], [end for _, end in extents]
        tidy = 2 * len(nodes) == lower and [*starts, PAGE_SIZE] == [HEAD.size + upper, *ends]
        return Page(number, transaction, kind, nodes, tidy and sound_head)

    def every_leaf(self) -> Iterator[Page]:
        """Also those that are free, and hold what was true at some earlier time."""
        pages = map(self.page, range(2, self.length))
        return (page for page in pages if page and page.kind == LEAF)

    def value(self, node: Node) -> bytes | None:
        if not node.flags & LARGE:
            return node.data
        first, size = node.extent.start, HEAD.size + node.size
        if not _fits(node) or first * PAGE_SIZE + size > self.length * PAGE_SIZE:
            return None
        return self._read(first, size)[HEAD.size :]

    def has_extent(self, node: Node, transaction: int) -> bool:
        """Whether the pages of a LARGE node are there, and begin as LMDB expects."""
        first, stop = node.extent.start, node.extent.stop
        number, written, _, kind, length = _EXTENT_HEAD.unpack(self._read(first, HEAD.size))
        sound = (number, kind, length) == (first, OVERFLOW, stop - first)
        return sound and _fits(node) and written <= transaction and stop <= self.length


@contextmanager
def opened(directory: str) -> Iterator[PageFile]:
    with open(os.path.join(directory, DATA_FILE), "rb", buffering=0) as file:
        yield PageFile(file.fileno())


def _even(size: int) -> int:
    return size + size % 2


def _fits(node: Node) -> bool:
    """A value that was replaced by a smaller one in the same commit keeps the larger extent."""
    return HEAD.size + node.size <= (node.extent.stop - node.extent.start) * PAGE_SIZE
