"""A walk through the B-trees of one commit, in which every page must be used once, or be free.

`lmdb.verify` is not used: it reads only 64-bit files, and rejects some that are sound.
"""

from collections.abc import Iterator
from itertools import pairwise

from edgeckpt.storage.lmdb import freelist, header
from edgeckpt.storage.lmdb.header import Meta
from edgeckpt.storage.lmdb.marker import MARKER_KEY
from edgeckpt.storage.lmdb.pages import MAX_DEPTH, NO_PAGE, WORD, Page, PageFile, Tree
from edgeckpt.storage.tables import TABLES

_FREE_LIST, _MAIN = "the list of free pages", "the list of tables"


def find_faults(directory: str) -> list[str] | None:
    """The faults of the newest commit. None if a writer may have reused its pages meanwhile."""
    with header.open_pages(directory) as file:
        before = header.read_metas(file)
        faults = TreeCheck(file, before[0]).faults()
        return faults if not faults or header.read_metas(file) == before else None


class TreeCheck:
    """Walks all the trees when it is made, and goes on past every fault."""

    def __init__(self, file: PageFile, meta: Meta, *, is_last: bool = True) -> None:
        self._file, self._meta, self._is_last = file, meta, is_last
        self._faults: dict[str, list[str]] = {}
        self.used: set[int] = set()
        self.trees: dict[str, Tree] = {}
        self.leaves: dict[str, list[int]] = {}
        self.lost_a_branch: set[str] = set()  # names of tables
        self.free = self._read_free_list() if meta.is_recognized else None  # None if damaged

        for page, node in self._walk(_MAIN, meta.main):
            key, record = page.key(node), page.main_record(node)
            if isinstance(record, Tree):
                self.trees[key.removesuffix(b"\0").decode(errors="replace")] = record
            elif record is None or key != MARKER_KEY:
                self._fault(_MAIN, "an entry is malformed")
        for name in (table.name for table in TABLES):
            if name not in self.trees:
                self._fault(name, "it is missing")
                self.lost_a_branch.add(name)
            elif sum(node in page.other_flags for page, node in self._walk(name, self.trees[name])):
                self._fault(name, "a row has unknown flags")
        if self.free is not None and not self._faults:
            if both := len(self.free & self.used):
                self._fault(_FREE_LIST, f"it names {both:,} pages that are in use")
            if leaked := meta.last_page - 1 - len(self.free | self.used):
                self._fault(_FREE_LIST, f"{leaked:,} pages are neither free nor in use")

    def faults(self) -> list[str]:
        """One line for each part of the file that has any."""
        return [
            ("" if part in (_FREE_LIST, _MAIN) else "table ")
            + f"{part}: {found[0]}"
            + (f" (and {len(found) - 1:,} more)" if found[1:] else "")
            for part, found in self._faults.items()
        ]

    def _read_free_list(self) -> set[int] | None:
        listed: list[int] = []
        for page, node in self._walk(_FREE_LIST, self._meta.free):
            numbers = freelist.parse_record(self._file.value(page, node))
            if numbers is None or node in page.other_flags:
                self._fault(_FREE_LIST, "a record is malformed")
            else:
                listed += numbers
        if not freelist.are_possible(listed, self._meta):
            self._fault(_FREE_LIST, "it names a page twice, or one that does not exist")
        return None if _FREE_LIST in self._faults else set(listed)

    def _walk(self, part: str, tree: Tree) -> Iterator[tuple[Page, int]]:
        """Each node of each leaf that can be reached, in order."""
        leaves = self.leaves[part] = []
        branches, entries, depths = 0, 0, set()
        stack: list[tuple[int, int, bytes, bytes | None]] = []  # page, depth, bounds of its keys
        if tree.root != NO_PAGE:
            stack.append((tree.root, 1, b"", None))
        while stack:
            number, depth, low, high = stack.pop()
            page = self._enter(part, number, depth)
            if page is None:
                if depth < tree.depth:
                    self.lost_a_branch.add(part)
                continue
            keys = list(map(_sortable, page.keys)) if part == _FREE_LIST else page.keys
            ordered = all(a < b for a, b in pairwise([*keys, high] if high else keys))
            complete = page.well_formed and number < self._file.count()
            if not (complete and ordered and low <= min(keys, default=low)):
                self._fault(part, f"page {number} is in disorder")
            if page.is_leaf:
                leaves.append(number)
                entries += len(page.nodes)
                depths.add(depth)
                self._enter_extents(part, page)
                yield from ((page, node) for node in page.nodes)
            else:
                branches += 1
                children = zip(page.nodes, [low, *keys], [*keys, high], strict=False)
                stack += reversed([(page.child(n), depth + 1, a, b) for n, a, b in children])
        actual = depths or {0}, branches, len(leaves), entries
        stated = {tree.depth}, tree.branch_pages, tree.leaf_pages, tree.entries
        if part not in self._faults and (actual != stated or (tree.flags and part != _FREE_LIST)):
            self._fault(part, "it differs from its record")

    def _enter(self, part: str, number: int, depth: int) -> Page | None:
        page = self._file.page(number)
        if number in self.used or depth > MAX_DEPTH or not page.is_tree_page:
            beyond = number >= self._file.count()
            where = "lies beyond the end of the file" if beyond else "is unreadable or misplaced"
            self._fault(part, f"page {number} {where}")
            return None
        if page.txn_id > self._meta.transaction:
            self._fault(part, f"page {number} is newer than the commit")
            if not self._is_last:  # so a later commit may really have reused it
                return None
        self.used.add(number)
        return page

    def _enter_extents(self, part: str, page: Page) -> None:
        file, txn_id = self._file, self._meta.transaction
        for extent in page.extents.values():
            pages = range(extent.first, extent.first + extent.pages)
            readable = file.holds(extent) and file.has_valid_head(extent, txn_id)
            if readable and self.used.isdisjoint(pages):
                self.used.update(pages)
            else:
                self._fault(part, f"a large value of page {page.number} is unreadable")

    def _fault(self, part: str, what: str) -> None:
        self._faults.setdefault(part, []).append(what)


def _sortable(key: bytes) -> bytes:
    """The free list's keys are numbers in the machine's byte order."""
    return int(WORD.unpack(key)[0]).to_bytes(8, "big") if len(key) == WORD.size else key
