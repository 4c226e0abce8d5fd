"""LMDB's list of free pages, as it stood at one commit.

A free page still holds old rows with good checksums, so a damaged pointer to one would serve the
past. And a damaged list would have LMDB write over pages that are in use.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise
from struct import Struct

from edgeckpt.storage.lmdb.header import Meta
from edgeckpt.storage.lmdb.pages import MAX_DEPTH, NO_PAGE, WORD, PageFile, Tree


class _Unsound(Exception):
    pass


class FreeList:
    """`sound` says that LMDB may be left to allocate from it."""

    def __init__(self, file: PageFile, meta: Meta) -> None:
        self._file, self._commit = file, meta.transaction
        try:
            self._pages = array("Q", _listed(file, meta))
        except _Unsound:
            self._pages, self.sound = array("Q"), False
        else:
            self.sound = self._accounts_for_the_file(meta)

    def is_stale(self, number: int) -> bool:
        """Whether a page was free at our commit, and has not been used again since."""
        index = bisect_left(self._pages, number)
        listed = index < len(self._pages) and self._pages[index] == number
        return listed and (self._file.stamp(number) or 0) <= self._commit

    def _accounts_for_the_file(self, meta: Meta) -> bool:
        tables = [r for r in self._file.main_records(meta.root).values() if isinstance(r, Tree)]
        live = 2 + sum(tree.pages for tree in (meta.free, meta.main, *tables))
        # LMDB never writes a page that is freed by the commit that took it, even the last one.
        count = self._file.count()
        free_past_the_end = len(self._pages) - bisect_left(self._pages, count)
        return (
            live + len(self._pages) <= meta.last_page + 1 <= count + free_past_the_end
            and not self.is_stale(meta.root)
            and not self.is_stale(meta.free_root)
        )


def _listed(file: PageFile, meta: Meta) -> list[int]:
    if meta.free_root == NO_PAGE and not meta.free.entries:
        return []
    if file.stamp(meta.free_root) != meta.transaction or not 0 < meta.free.depth <= MAX_DEPTH:
        raise _Unsound  # each commit frees a page, and so writes a new root
    commits: list[int] = []
    pages: list[int] = []
    for key, record in _records(file, meta.free_root, meta.free.depth):
        if len(key) != WORD.size or not record or len(record) % WORD.size:
            raise _Unsound
        count, *numbers = Struct(f"@{len(record) // WORD.size}N").unpack(record)
        if count != len(numbers) or numbers != sorted(numbers, reverse=True):
            raise _Unsound
        commits += WORD.unpack(key)
        pages += numbers
    pages.sort()
    if (
        len(commits) != meta.free.entries
        or any(a >= b for a, b in pairwise([*commits, meta.transaction + 1]))
        or len(set(pages)) != len(pages)
        or (pages and not 2 <= pages[0] <= pages[-1] <= meta.last_page)
    ):
        raise _Unsound
    return pages


def _records(file: PageFile, number: int, depth: int) -> Iterator[tuple[bytes, bytes]]:
    page = file.page(number)
    if not page.whole or page.number != number or page.is_leaf != (depth == 1):
        raise _Unsound
    for node in page.nodes:
        if page.is_leaf:
            yield page.key(node), file.value(page, node)
        else:
            yield from _records(file, page.child(node), depth - 1)
