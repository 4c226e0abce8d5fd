"""Getting the rows that pass their checksums out of a damaged file, without LMDB.

Free pages hold rows that pass too, but are out of date. Those are taken for current rows only when
nothing is left that tells free pages from the rest.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from edgeckpt.storage.lmdb import data_file, header, links, marker
from edgeckpt.storage.lmdb.header import Meta
from edgeckpt.storage.lmdb.marker import MARKER_KEY, Marker
from edgeckpt.storage.lmdb.pages import NO_PAGE, Page, PageFile, Tree
from edgeckpt.storage.lmdb.tree_check import TreeCheck
from edgeckpt.storage.tables import BLOCKS, TABLES, Table


class Provenance(NamedTuple):
    """Which commit the extracted rows are from."""

    is_last: bool  # they are sure to be from the last commit
    mixed: bool  # some may be from any earlier one


def find_marker(directory: str) -> tuple[Marker, bool] | None:
    """The newest sound marker of the commit that is extracted, or of an earlier one.

    Also returns whether it is sure to be the last that was stored.
    """
    with header.open_pages(directory) as file:
        meta, is_last = _choose_commit(file)
        if record := _marker_on(file.page(meta.main.root)):
            return marker.parse(directory, record), is_last
        found = [
            (page.txn_id, record) for page in file.every_leaf() if (record := _marker_on(page))
        ]
    earlier = [pair for pair in found if pair[0] <= meta.transaction]
    return (marker.parse(directory, max(earlier or found)[1]), False) if found else None


def _marker_on(page: Page) -> bytes | None:
    if not _is_main(page):
        return None
    record = page.inline_value(page.nodes[page.keys.index(MARKER_KEY)])
    return record if marker.is_sound(record) else None


def find_encoded_value(directory: str) -> bytes | None:
    """A value that shows, without the marker, that the file is ours and which key it takes."""
    encoded = [table for table in TABLES if table.encoded]
    for key, row in rows_of_every_leaf(directory):
        # Only a row that is not split into parts has a link of 0.
        if row[:-8] and any(links.checked_link(table, key, row) == 0 for table in encoded):
            return row[:-8]
    return None


def rows_of_every_leaf(directory: str, prefix: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
    """The rows with `prefix` as they are stored: of any table and any age, and unverified."""
    with header.open_pages(directory) as file:
        for page in file.every_leaf():
            for key, node in zip(page.keys, page.nodes, strict=True):
                if key.startswith(prefix):
                    yield key, file.value(page, node)


def current_rows(directory: str, table: Table) -> Iterator[tuple[bytes, bytes]]:
    """The keys and payloads of a table, for when LMDB cannot list them."""
    with header.open_pages(directory) as file:
        leaves, _ = _current_leaves(file)
        yield from ((key, row[:-8]) for key, row in _sound_rows(file, table, leaves[table]))


def copy_sound_rows(source: str, target: str, key_check: bytes | None) -> Provenance:
    """Write a draft with new trees. Rows keep their links, so a lost one will still be noticed."""
    with header.open_pages(source) as file:
        leaves, provenance = _current_leaves(file)
        data_file.write_draft(
            target, Marker.new(key_check), lambda table: _sound_rows(file, table, leaves[table])
        )
    return provenance


def _current_leaves(file: PageFile) -> tuple[dict[Table, list[int]], Provenance]:
    """The leaves of each table, including those that a damaged branch no longer leads to."""
    meta, is_last = _choose_commit(file)
    check = TreeCheck(file, meta, is_last=is_last)
    leaves = {table: check.leaves.get(table.name, []) for table in TABLES}
    mixed = not header.read_metas(file)
    if not check.faults():
        return leaves, Provenance(is_last, mixed)

    # Where the trees and the free list disagree about a page, either may be the one at fault.
    free = check.free or set()
    doubtful = [
        (page.txn_id, page.number)
        for page in file.every_leaf()
        if (page.number in free) == (page.number in check.used)
        and page.number <= meta.last_page
        and page.txn_id <= meta.transaction
    ]
    newest_first = [number for _, number in sorted(doubtful, reverse=True)]
    for table in TABLES:
        if check.free is not None or table.name in check.lost_a_branch:
            tree = check.trees.get(table.name)
            sure = [number for number in leaves[table] if number not in free]
            leaves[table] = _fill_gaps(file, table, sure, newest_first, tree and tree.leaf_pages)
            # An old block holds the same bytes as its successor, at the same addresses.
            if check.free is None and table is not BLOCKS and set(leaves[table]) - set(sure):
                mixed = True
    return leaves, Provenance(is_last and not mixed, mixed)


def _choose_commit(file: PageFile) -> tuple[Meta, bool]:
    """The newest commit that can be read, and whether it is sure to be the last."""
    metas = header.read_metas(file)
    rooted = [meta for meta in metas if _has_root(file, meta)]
    if len(metas) == 2 and metas[0].transaction == metas[1].transaction + 1:
        newest, older = metas
        # Without its root, a commit's leaves can still be found from its free list. And the
        # older commit is no use if it is far smaller, as it is in a backup.
        if (
            rooted == [older]
            and TreeCheck(file, newest).free is None
            and 2 * older.last_page > newest.last_page
        ):
            return older, False
        return newest, True

    # A meta page is written after its commit's other pages, which may all still be there.
    found = [_meta_for(file, page) for page in file.every_leaf() if _is_main(page)]
    for meta in found if rooted else ():
        if meta.transaction == rooted[0].transaction + 1 and not TreeCheck(file, meta).faults():
            return meta, False
    nothing = Meta(NO_PAGE, file.count() - 1, Tree())
    return (rooted or metas or sorted(found, reverse=True) or [nothing])[0], False


def _is_main(page: Page) -> bool:
    """Whether the page is, or once was, the list of tables."""
    return page.is_tree_page and page.is_leaf and MARKER_KEY in page.keys


def _has_root(file: PageFile, meta: Meta) -> bool:
    root = file.page(meta.main.root)
    return _is_main(root) and root.txn_id == meta.transaction


def _meta_for(file: PageFile, root: Page) -> Meta:
    main = Tree(depth=1, leaf_pages=1, entries=len(root.nodes), root=root.number)
    return Meta(root.txn_id, file.count() - 1, main)


def _fill_gaps(
    file: PageFile, table: Table, sure: list[int], candidates: list[int], total: int | None
) -> list[int]:
    """Add each candidate leaf that belongs to this table and whose keys no other leaf covers."""
    if len(sure) == total or not candidates:
        return sure
    placed = sorted(_key_ranges(file, table, sure))
    for lowest, highest, number in _key_ranges(file, table, candidates):
        at = bisect_left(placed, (lowest, highest, number))
        fits_below = at == 0 or placed[at - 1][1] < lowest
        fits_above = at == len(placed) or highest < placed[at][0]
        if fits_below and fits_above and len(placed) != total:
            insort(placed, (lowest, highest, number))
    return [number for _, _, number in placed]


def _key_ranges(
    file: PageFile, table: Table, leaves: list[int]
) -> Iterator[tuple[bytes, bytes, int]]:
    """The lowest key, highest key and number of each leaf that has sound rows of this table."""
    for number in leaves:
        if keys := [key for key, _ in _sound_rows(file, table, [number])]:
            yield min(keys), max(keys), number


def _sound_rows(file: PageFile, table: Table, leaves: list[int]) -> Iterable[tuple[bytes, bytes]]:
    for page in map(file.page, leaves):
        for node in page.nodes:
            key, row = page.key(node), file.value(page, node)
            if links.checked_link(table, key, row) is not None:
                yield key, row
