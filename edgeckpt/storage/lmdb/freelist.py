"""LMDB's list of free pages, as it stood at one commit.

A free page still holds old rows with good checksums, so a damaged pointer to one would serve stale
data. And a damaged list would make LMDB write over pages that are in use.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from edgeckpt.storage.lmdb.header import Meta
from edgeckpt.storage.lmdb.pages import MAX_DEPTH, NO_PAGE, WORD, PageFile, Tree


class _Malformed(Exception):
    pass


def parse_record(record: bytes) -> list[int] | None:
    """The pages that one commit freed, or None if malformed. A count precedes their numbers."""
    if not record or len(record) % WORD.size:
        return None
    count, *numbers = [number for (number,) in WORD.iter_unpack(record)]
    return numbers[:count] if count <= len(numbers) else None


def are_possible(pages: list[int], meta: Meta) -> bool:
    """Whether each of these pages exists, and is named only once."""
    in_range = not pages or 2 <= min(pages) <= max(pages) <= meta.last_page
    return in_range and len(set(pages)) == len(pages)


class FreeList:
    """`sound` says that it is safe for LMDB to allocate from it."""

    def __init__(self, file: PageFile, meta: Meta) -> None:
        self._file, self._txn_id = file, meta.transaction
        try:
            self._pages = array("Q", sorted(_free_pages(file, meta)))
        except _Malformed:
            self._pages, self.sound = array("Q"), False
        else:
            self.sound = self._accounts_for_the_file(meta)

    def is_stale(self, number: int) -> bool:
        """Whether a page was free at our commit, and has not been used again since."""
        index = bisect_left(self._pages, number)
        listed = index < len(self._pages) and self._pages[index] == number
        return listed and (self._file.txn_id(number) or 0) <= self._txn_id

    def _accounts_for_the_file(self, meta: Meta) -> bool:
        records = self._file.main_records(meta.main.root).values()
        live = 2 + sum(r.pages for r in (meta.free, meta.main, *records) if isinstance(r, Tree))
        # LMDB never writes a page that is freed by the commit that took it, even the last one.
        count = self._file.count()
        free_past_the_end = len(self._pages) - bisect_left(self._pages, count)
        return (
            live + len(self._pages) <= meta.last_page + 1 <= count + free_past_the_end
            and not self.is_stale(meta.main.root)
            and not self.is_stale(meta.free.root)
        )


def _free_pages(file: PageFile, meta: Meta) -> list[int]:
    tree = meta.free
    if tree.root == NO_PAGE and not tree.entries:
        return []
    if file.txn_id(tree.root) != meta.transaction or not 0 < tree.depth <= MAX_DEPTH:
        raise _Malformed  # each commit frees a page, and so writes a new root
    txn_ids: list[int] = []
    pages: list[int] = []
    for key, record in _records(file, tree.root, tree.depth):
        numbers = parse_record(record) or []
        exact = (len(key), len(record)) == (WORD.size, (1 + len(numbers)) * WORD.size)
        if not exact or numbers != sorted(numbers, reverse=True):
            raise _Malformed
        txn_ids += WORD.unpack(key)
        pages += numbers
    ordered = all(a < b for a, b in pairwise([*txn_ids, meta.transaction + 1]))
    if not (ordered and len(txn_ids) == tree.entries and are_possible(pages, meta)):
        raise _Malformed
    return pages


def _records(file: PageFile, number: int, depth: int) -> Iterator[tuple[bytes, bytes]]:
    page = file.page(number)
    readable = page.well_formed and all(map(file.holds, page.extents.values()))
    if not readable or page.other_flags or page.is_leaf != (depth == 1):
        raise _Malformed
    for node in page.nodes:
        if page.is_leaf:
            yield page.key(node), file.value(page, node)
        else:
            yield from _records(file, page.child(node), depth - 1)
