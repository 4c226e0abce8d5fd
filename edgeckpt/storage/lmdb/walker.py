"""Searching a table's tree without LMDB, checking each page on the way."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

from edgeckpt.storage.lmdb.freelist import FreeList
from edgeckpt.storage.lmdb.pages import MAX_DEPTH, NO_PAGE, Extent, Page, PageFile, Tree

BOTTOM, TOP = b"", b"\xff" * 513  # below and above every key


class Leaf(NamedTuple):
    """The keys from `low` to below `high`, and their page unless that is lost."""

    low: bytes
    high: bytes
    page: Page | None
    sound: bool  # the page and all those above it are safe for LMDB to use
    is_first: bool = False  # among the children of its branch


class Walker:
    """One table at one commit."""

    def __init__(self, file: PageFile, free: FreeList, tree: Tree, txn_id: int) -> None:
        self._file, self._free, self._tree, self._txn_id = file, free, tree, txn_id
        self._branches: dict[int, Page] = {}

    def leaf(self, key: bytes, *, below: bool = False) -> Leaf:
        """The leaf for `key`, or for the keys just below it."""
        low, high, number, sound = BOTTOM, TOP, self._tree.root, True
        if number == NO_PAGE:
            return Leaf(low, high, None, not self._tree.entries)
        index = 0
        for depth in range(1, MAX_DEPTH):
            page = self._branches.get(number) or self._file.page(number)
            keys = page.keys
            if not keys or self._free.is_stale(number):
                break
            # A key out of order would misplace a new row, whose link would then hide sound ones.
            in_place = low <= keys[0] and keys[-1] < high and page.ordered
            if not in_place and not any(low <= other < high for other in keys):
                break
            sound &= in_place and page.well_formed and not page.other_flags
            sound &= page.txn_id <= self._txn_id and page.is_leaf == (depth == self._tree.depth)
            if page.is_leaf:
                sound &= all(map(self._is_current, page.extents.values()))
                return Leaf(low, high, page, sound, index == 0)
            self._branches[number] = page
            index = (bisect_left if below else bisect_right)(keys, key)
            low = max(low, keys[index - 1]) if index else low
            high = min(high, keys[index]) if index < len(keys) else high
            number = page.child(page.nodes[index])
        return Leaf(low, high, None, False)

    def before(self, leaf: Leaf) -> Leaf | None:
        return None if leaf.low == BOTTOM else self.leaf(leaf.low, below=True)

    def after(self, leaf: Leaf) -> Leaf | None:
        return None if leaf.high == TOP else self.leaf(leaf.high)

    def value(self, page: Page, node: int) -> bytes:
        """Empty, and so failing its checksum, if its overflow pages are missing or stale."""
        extent = page.extents.get(node)
        return b"" if extent and not self._is_current(extent) else self._file.value(page, node)

    def _is_current(self, extent: Extent) -> bool:
        return self._file.holds(extent) and not self._free.is_stale(extent.first)


class WalkingCursor:
    """A replacement for LMDB's cursor, for reading near a damaged page.

    It skips what is lost. The links between rows then tell whether a reader needed any of that.
    """

    def __init__(self, walker: Walker) -> None:
        self._walker = walker
        self._leaf, self._index = Leaf(BOTTOM, TOP, None, False), 0
        self._rows: list[tuple[bytes, int]] = []  # keys in order, each with its node

    def set_range(self, key: bytes) -> bool:
        leaf: Leaf | None = self._walker.leaf(key)
        while leaf:
            self._enter(leaf)
            self._index = bisect_left(self._rows, (key,))
            if self._index < len(self._rows):
                return True
            leaf = self._walker.after(leaf)
        return False

    def last(self) -> bool:
        self._enter(Leaf(TOP, TOP, None, False))
        return self.prev()

    def next(self) -> bool:
        self._index += 1
        while self._index >= len(self._rows):
            if not (leaf := self._walker.after(self._leaf)):
                return False
            self._enter(leaf)
        return True

    def prev(self) -> bool:
        self._index -= 1
        while self._index < 0:
            if not (leaf := self._walker.before(self._leaf)):
                return False
            self._enter(leaf)
            self._index = len(self._rows) - 1
        return True

    def key(self) -> bytes:
        return self._rows[self._index][0]

    def item(self) -> tuple[bytes, memoryview]:
        key, node = self._rows[self._index]
        assert self._leaf.page
        return key, memoryview(self._walker.value(self._leaf.page, node))

    def _enter(self, leaf: Leaf) -> None:
        page = leaf.page
        self._leaf, self._index = leaf, 0
        self._rows = sorted(zip(page.keys, page.nodes, strict=True)) if page else []
