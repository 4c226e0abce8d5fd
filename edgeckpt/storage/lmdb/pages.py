"""The pages of data.mdb, read without LMDB. The layouts are LMDB 1.0's, in this word size."""

import os
from functools import lru_cache
from operator import lt
from struct import Struct
from typing import NamedTuple

from edgeckpt.system import files

# A 16 KiB kernel would give new files 16 KiB pages, and every commit four times the bytes.
PAGE_SIZE = 4096
MAX_DEPTH = 32  # of a tree; LMDB's cursors go no deeper

HEAD = Struct("@NNHHHH")  # number, stamp, padding, flags, ends of the offsets and of the gap
TREE = Struct("@IHHNNNNN")
WORD = Struct("@N")
NO_PAGE = (1 << 8 * WORD.size) - 1  # the root of an empty tree

_NODE = Struct("@HHHH")  # value size or child page (low, high), flags, key size
_EXTENT = Struct("@NNN")  # first page, stamp, number of pages
_BRANCH, _LEAF = 1, 2  # a page's flags
_OVERFLOWS, _IS_TREE = 1, 2  # a node's flags
_MAX_KEY = 511
_BODY = PAGE_SIZE - HEAD.size


class Tree(NamedTuple):
    """The record of a table, of the list of tables, or of the free list."""

    padding: int
    flags: int
    depth: int
    branch_pages: int
    leaf_pages: int
    overflow_pages: int
    entries: int
    root: int

    @property
    def pages(self) -> int:
        return self.branch_pages + self.leaf_pages + self.overflow_pages


class Extent(NamedTuple):
    """A value that has pages of its own."""

    first: int
    pages: int
    size: int


class Page:
    """A branch or a leaf. `nodes` has the offsets of the nodes that are safe to read, and `keys`
    their keys. A branch's first node has none, so each key starts the child after it.

    `whole` says that these are all the nodes and fill the page as LMDB would have, so that LMDB
    can read and change it. `stamp` is the number of the commit that wrote it, and `used` the
    bytes that its nodes take.
    """

    __slots__ = (
        "_body",
        "extents",
        "is_leaf",
        "keys",
        "nodes",
        "number",
        "ordered",
        "stamp",
        "used",
        "whole",
    )

    def __init__(self, data: bytes) -> None:
        self.number, self.stamp, _, kind, lower, upper = HEAD.unpack_from(data)
        self.is_leaf = leaf = not kind & _BRANCH
        self._body = body = data[HEAD.size :]
        self.extents: dict[int, Extent] = {}
        nodes: dict[int, bytes] = {}
        offsets = memoryview(body[: lower & ~1]).cast("H").tolist()
        used, unpack = 0, _NODE.unpack_from
        for offset in offsets:
            if offset > _BODY - 8 or offset & 1:
                continue
            size, high, flags, key_size = unpack(body, offset)
            value_at = offset + 8 + key_size + (key_size & 1)
            if not leaf:
                end = value_at
            elif flags == _OVERFLOWS and (end := value_at + _EXTENT.size) <= _BODY:
                first, _, pages = _EXTENT.unpack_from(body, value_at)
                self.extents[offset] = Extent(first, pages, size | high << 16)
            elif high or flags:
                continue
            else:
                end = value_at + size + (size & 1)
            if end <= _BODY and key_size <= _MAX_KEY and offset not in nodes:
                nodes[offset] = body[offset + 8 : offset + 8 + key_size]
                used += end - offset
        self.nodes, self.used = list(nodes), used + 2 * len(nodes)
        self.keys = list(nodes.values())[0 if leaf else 1 :]
        self.ordered = all(map(lt, self.keys, self.keys[1:]))
        self.whole = (
            kind in (_BRANCH, _LEAF)
            and 2 * len(nodes) == lower <= upper == min(nodes, default=-1) == _BODY - used
        )

    def key(self, node: int) -> bytes:
        return self._body[node + 8 : node + 8 + _NODE.unpack_from(self._body, node)[3]]

    def inline_value(self, node: int) -> bytes:
        size, _, _, key_size = _NODE.unpack_from(self._body, node)
        start = node + 8 + key_size + (key_size & 1)
        return self._body[start : start + size]

    def child(self, node: int) -> int:
        low, high, highest, _ = _NODE.unpack_from(self._body, node)
        number: int = low | high << 16 | highest << 32
        return number & NO_PAGE


# Keyed by a page's bytes, so it never goes stale. It spares the branches that every search passes.
_parse = lru_cache(maxsize=32)(Page)


class PageFile:
    """Reads with system calls: where a map would kill the process, these find nothing."""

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

    def stamp(self, number: int) -> int | None:
        """The commit that wrote a page, or None if what lies there is not that page."""
        found, stamp = HEAD.unpack(self.read(number, HEAD.size))[:2]
        return stamp if found == number else None

    def page(self, number: int) -> Page:
        return _parse(self.read(number))

    def holds(self, extent: Extent) -> bool:
        return (
            HEAD.size + extent.size <= extent.pages * PAGE_SIZE
            and 2 <= extent.first <= self.count() - extent.pages
        )

    def value(self, page: Page, node: int) -> bytes:
        """Empty if it is said to lie where it cannot."""
        extent = page.extents.get(node)
        if extent is None:
            return page.inline_value(node)
        if not self.holds(extent):
            return b""
        return self.read(extent.first, HEAD.size + extent.size)[HEAD.size :]

    def main_records(self, root: int) -> dict[bytes, bytes | Tree]:
        """What LMDB's main database holds. Ours is one page; an unreadable node is left out."""
        data = self.read(root)
        kind, lower = HEAD.unpack_from(data)[3:5]
        body = data[HEAD.size :]
        records: dict[bytes, bytes | Tree] = {}
        for offset in memoryview(body[: lower & ~1]).cast("H") if kind == _LEAF else ():
            if offset <= _BODY - 8:
                size, high, flags, key_size = _NODE.unpack_from(body, offset)
                start = offset + 8 + key_size + (key_size & 1)
                key, value = body[offset + 8 : offset + 8 + key_size], body[start : start + size]
                if not high and flags == _IS_TREE and size == len(value) == TREE.size:
                    records[key] = Tree(*TREE.unpack(value))
                elif not high and not flags:
                    records[key] = value
        return records
