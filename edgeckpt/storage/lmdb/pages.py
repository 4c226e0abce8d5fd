"""The one parser of the pages of data.mdb. Nothing that a page holds can crash or hang it.

The layouts are LMDB 1.0's, in this machine's word size. It reads as much of a damaged page as it
can and says what was wrong, so that each caller decides how far to trust the page.
"""

import os
from collections.abc import Iterator
from functools import lru_cache
from operator import lt
from struct import Struct
from typing import NamedTuple

from edgeckpt.system import files

# A 16 KiB kernel would give new files 16 KiB pages, and every commit four times the bytes.
PAGE_SIZE = 4096
MAX_DEPTH = 32  # of a tree; LMDB's cursors go no deeper

# A page's number, the transaction that wrote it, padding, its kind, and where the gap between the
# offsets of its nodes and the nodes themselves starts (`lower`) and ends (`upper`).
HEAD = Struct("@NNHHHH")
BODY_SIZE = PAGE_SIZE - HEAD.size
TREE = Struct("@IHHNNNNN")
WORD = Struct("@N")
NO_PAGE = (1 << 8 * WORD.size) - 1  # the root of an empty tree

_NODE = Struct("@IHH")  # value size or child page, flags, key size
_EXTENT = Struct("@NNN")  # first page, transaction, number of pages
_EXTENT_HEAD = Struct("@NNHHI")  # like HEAD, but ending with the number of pages
_BRANCH, _LEAF, _OVERFLOW = 1, 2, 4  # a page's kind
_HAS_EXTENT, _IS_TREE = 1, 2  # a leaf node's flags
_MAX_KEY = 511


class Tree(NamedTuple):
    """The record of a table, of the list of tables, or of the free list."""

    padding: int = 0
    flags: int = 0
    depth: int = 0
    branch_pages: int = 0
    leaf_pages: int = 0
    overflow_pages: int = 0
    entries: int = 0
    root: int = NO_PAGE

    @property
    def pages(self) -> int:
        return self.branch_pages + self.leaf_pages + self.overflow_pages


class Extent(NamedTuple):
    """The overflow pages of a large value."""

    first: int
    pages: int
    size: int

    @property
    def fits(self) -> bool:
        """It may have unused pages: a value that shrinks within one commit keeps its extent."""
        return HEAD.size + self.size <= self.pages * PAGE_SIZE


class Page:
    """A branch or a leaf. A node is named by its offset, and one that cannot be read is left out.

    `keys` are those of `nodes`, except that a branch's first node has none. `well_formed` says
    that the head is right and that the nodes fill their part of the page exactly, as LMDB needs.
    """

    def __init__(self, number: int, data: bytes) -> None:
        stated_number, self.txn_id, _, kind, lower, upper = HEAD.unpack_from(data)
        self.number, self.is_leaf = number, not kind & _BRANCH
        self.has_valid_kind = kind in (_BRANCH, _LEAF)
        # Whether it is a branch or a leaf at all, allowing for a flipped bit in its head.
        self.is_tree_page = (
            kind & (_BRANCH | _LEAF) in (_BRANCH, _LEAF)
            and (stated_number ^ number).bit_count() <= 1
        )
        self._body = body = data[HEAD.size :]
        self.extents: dict[int, Extent] = {}  # by node
        self.other_flags: dict[int, int] = {}  # by node; no row of our tables has any
        offsets = memoryview(body[: lower & ~1]).cast("H").tolist()
        # Deleted rows linger below `upper`. If no node starts there, `upper` itself is damaged.
        lowest, highest = upper if upper in offsets else 0, BODY_SIZE - _NODE.size
        keys, ends, leaf, unpack = {}, {upper}, self.is_leaf, _NODE.unpack_from
        for node in offsets:
            if not lowest <= node <= highest or node & 1:
                continue
            size, flags, key_size = unpack(body, node)
            end = value_at = node + 8 + key_size + (key_size & 1)
            if leaf:
                end += _EXTENT.size if flags & _HAS_EXTENT else size + (size & 1)
            if end > BODY_SIZE or key_size > _MAX_KEY:
                continue
            keys[node] = body[node + 8 : node + 8 + key_size]
            ends.add(end)
            if flags and leaf:
                if flags & _HAS_EXTENT:
                    first, _, pages = _EXTENT.unpack_from(body, value_at)
                    self.extents[node] = Extent(first, pages, size)
                if flags != _HAS_EXTENT:
                    self.other_flags[node] = flags
        self.nodes, self.keys = list(keys), list(keys.values())[0 if leaf else 1 :]
        self.ordered = all(map(lt, self.keys, self.keys[1:]))
        self.used_bytes = lower + BODY_SIZE - upper
        self.well_formed = (
            self.has_valid_kind
            and stated_number == number
            and 0 < 2 * len(keys) == lower <= upper
            and ends == {*keys, BODY_SIZE}  # each node starts where another ends
        )

    def key(self, node: int) -> bytes:
        return self._body[node + 8 : node + 8 + _NODE.unpack_from(self._body, node)[2]]

    def inline_value(self, node: int) -> bytes:
        size, _, key_size = _NODE.unpack_from(self._body, node)
        start = node + 8 + key_size + (key_size & 1)
        return self._body[start : start + size]

    def child(self, node: int) -> int:
        low, high, _ = _NODE.unpack_from(self._body, node)
        return int(low | high << 32) & NO_PAGE

    def main_record(self, node: int) -> bytes | Tree | None:
        """A node of LMDB's main database: a table's record, a plain value, or None if malformed."""
        flags, value = self.other_flags.get(node), self.inline_value(node)
        if flags == _IS_TREE and len(value) == TREE.size:
            return Tree(*TREE.unpack(value))
        return None if flags or node in self.extents else value


# Keyed by a page's bytes, so it never goes stale. Every search passes the same few branches.
_parse = lru_cache(maxsize=32)(Page)


class PageFile:
    """Reads with system calls, which fail where touching a memory map would kill the process."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def count(self) -> int:
        return os.fstat(self._descriptor).st_size // PAGE_SIZE

    def read(self, number: int, size: int = PAGE_SIZE) -> bytes:
        """From the start of a page. Zeros stand for what is past the end or on a bad sector."""
        try:
            data = files.read_at(self._descriptor, size, number * PAGE_SIZE)
        except (OSError, OverflowError):
            data = b""
        return data.ljust(size, b"\0")

    def txn_id(self, number: int) -> int | None:
        """The transaction that wrote a page, or None if what lies there is not that page."""
        stated_number, txn_id = HEAD.unpack(self.read(number, HEAD.size))[:2]
        return txn_id if stated_number == number else None

    def page(self, number: int) -> Page:
        return _parse(number, self.read(number))

    def every_leaf(self) -> Iterator[Page]:
        """Including free ones, whose rows are out of date."""
        pages = map(self.page, range(2, self.count()))
        return (page for page in pages if page.is_tree_page and page.is_leaf)

    def holds(self, extent: Extent) -> bool:
        return extent.fits and 2 <= extent.first <= self.count() - extent.pages

    def has_valid_head(self, extent: Extent, txn_id: int) -> bool:
        """Whether the extent begins as LMDB expects, and was written no later than `txn_id`."""
        number, written, _, kind, pages = _EXTENT_HEAD.unpack(self.read(extent.first, HEAD.size))
        matches = (number, kind, pages) == (extent.first, _OVERFLOW, extent.pages)
        return matches and written <= txn_id

    def value(self, page: Page, node: int) -> bytes:
        """Empty if the node says that it lies where it cannot."""
        extent = page.extents.get(node)
        if extent is None:
            return page.inline_value(node)
        size = HEAD.size + extent.size
        if not extent.fits or size > (self.count() - extent.first) * PAGE_SIZE:
            return b""
        return self.read(extent.first, size)[HEAD.size :]

    def main_records(self, root: int) -> dict[bytes, bytes | Tree | None]:
        """What LMDB's main database holds. Ours is a single leaf."""
        page = self.page(root)
        nodes = page.nodes if page.is_leaf and page.has_valid_kind else []
        return {page.key(node): page.main_record(node) for node in nodes}
