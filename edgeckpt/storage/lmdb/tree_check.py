"""A walk through the B-trees of one commit, in which every page must be used once, or be free.

`lmdb.verify` is not used: it reads only 64-bit files, and rejects some that are sound.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from edgeckpt.storage.lmdb import any_page
from edgeckpt.storage.lmdb.any_page import Commit, Node, Page, PageFile
from edgeckpt.storage.lmdb.header import MARKER_KEY
from edgeckpt.storage.lmdb.pages import MAX_DEPTH, NO_PAGE, TREE, WORD, Tree
from edgeckpt.storage.tables import TABLES

_FREE_LIST, _MAIN = "the list of free pages", "the list of tables"


class Structure:
    """It goes on past every fault."""

    def __init__(self, file: PageFile, commit: Commit, *, is_last: bool = True) -> None:
        self._file, self._commit, self._is_last = file, commit, is_last
        self._faults: dict[str, list[str]] = {}
        self.used: set[int] = set()
        self.trees: dict[str, Tree] = {}
        self.leaves: dict[str, list[int]] = {}
        self.cut_off: set[str] = set()  # the tables that have lost a branch
        self.free = self._read_free_list()  # None if it is damaged

        for node in self._walk(_MAIN, commit.main):
            if node.flags == any_page.SUBTREE and len(node.data) == TREE.size:
                tree = Tree(*TREE.unpack(node.data))
                self.trees[node.key.removesuffix(b"\0").decode(errors="replace")] = tree
            elif (node.key, node.flags) != (MARKER_KEY, 0):
                self._fault(_MAIN, "an entry is malformed")
        for name in (table.name for table in TABLES):
            if name not in self.trees:
                self._fault(name, "it is missing")
                self.cut_off.add(name)
            elif {node.flags for node in self._walk(name, self.trees[name])} - {0, any_page.LARGE}:
                self._fault(name, "a row has unknown flags")
        if self.free is not None and not self._faults:
            self._account_for_every_page(self.free)

    def faults(self) -> list[str]:
        """One line for each part of the file that has any."""
        return [
            ("" if part in (_FREE_LIST, _MAIN) else "table ")
            + f"{part}: {found[0]}"
            + (f" (and {len(found) - 1:,} more)" if found[1:] else "")
            for part, found in self._faults.items()
        ]

    def _read_free_list(self) -> set[int] | None:
        tree = self._commit.free
        if tree is None:
            return None
        listed: list[int] = []
        for node in self._walk(_FREE_LIST, tree):
            record = self._file.value(node) or b""
            whole = record and len(record) % WORD.size == 0 and not node.flags & ~any_page.LARGE
            count, *numbers = [n for (n,) in WORD.iter_unpack(record)] if whole else [-1]
            if not 0 <= count <= len(numbers):
                self._fault(_FREE_LIST, "a record is malformed")
            listed += numbers[:count]
        free = set(listed)
        if len(free) != len(listed) or not all(2 <= n <= self._commit.last_page for n in free):
            self._fault(_FREE_LIST, "it names a page twice, or one that does not exist")
        return None if _FREE_LIST in self._faults else free

    def _account_for_every_page(self, free: set[int]) -> None:
        if both := len(free & self.used):
            self._fault(_FREE_LIST, f"it names {both:,} pages that are in use")
        if leaked := self._commit.last_page - 1 - len(free | self.used):
            self._fault(_FREE_LIST, f"{leaked:,} pages are neither free nor in use")

    def _walk(self, part: str, tree: Tree) -> Iterator[Node]:
        self.leaves[part] = []
        counts: Counter[int] = Counter()
        entries, depths = 0, set()
        stack: list[tuple[int, int, bytes, bytes | None]] = []
        if tree.root != NO_PAGE:
            stack.append((tree.root, 1, b"", None))
        while stack:
            number, depth, low, high = stack.pop()
            page = self._enter(part, number, depth)
            if page is None:
                if depth < tree.depth:
                    self.cut_off.add(part)
                continue
            counts[page.kind] += 1
            found = [self._key(part, node) for node in page.nodes]
            found = (
                found[1:] if page.kind == any_page.BRANCH else found
            )  # its first key is not used
            ordered = all(a < b for a, b in pairwise([*found, high] if high else found))
            if not (page.tidy and page.nodes and ordered and low <= min(found, default=low)):
                self._fault(part, f"page {number} is in disorder")
            if page.kind == any_page.BRANCH:
                children = zip(page.nodes, [low, *found], [*found, high], strict=False)
                stack += reversed([(node.child, depth + 1, *bounds) for node, *bounds in children])  # type: ignore[misc]
            else:
                self.leaves[part].append(number)
                entries += len(page.nodes)
                depths.add(depth)
                self._enter_extents(part, page)
                yield from page.nodes
        actual = depths or {0}, counts[any_page.BRANCH], counts[any_page.LEAF], entries
        stated = {tree.depth}, tree.branch_pages, tree.leaf_pages, tree.entries
        if part not in self._faults and (actual != stated or (tree.flags and part != _FREE_LIST)):
            self._fault(part, "it differs from its record")

    def _enter(self, part: str, number: int, depth: int) -> Page | None:
        page = None if number in self.used or depth > MAX_DEPTH else self._file.page(number)
        if page is None:
            beyond = number >= self._file.length
            where = "lies beyond the end of the file" if beyond else "is unreadable or misplaced"
            self._fault(part, f"page {number} {where}")
            return None
        if page.transaction > self._commit.transaction:
            self._fault(part, f"page {number} is newer than the commit")
            if not self._is_last:  # so a later commit may really have reused it
                return None
        self.used.add(number)
        return page

    def _enter_extents(self, part: str, page: Page) -> None:
        for node in page.nodes:
            if node.flags & any_page.LARGE:
                there = self._file.has_extent(node, self._commit.transaction)
                if there and self.used.isdisjoint(node.extent):
                    self.used.update(node.extent)
                else:
                    self._fault(part, f"a large value of page {page.number} is unreadable")

    @staticmethod
    def _key(part: str, node: Node) -> bytes:
        """The free list's keys are numbers in the machine's byte order."""
        if part == _FREE_LIST and len(node.key) == WORD.size:
            return int(WORD.unpack(node.key)[0]).to_bytes(8)
        return node.key

    def _fault(self, part: str, what: str) -> None:
        self._faults.setdefault(part, []).append(what)
