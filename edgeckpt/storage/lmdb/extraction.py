"""Getting the rows that pass their checksums out of a damaged file, without LMDB.

Free pages hold rows that pass too, but are out of date. Those are taken only when
nothing is left that tells free pages from the rest.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator
from typing import NamedTuple
from zlib import crc32

from edgeckpt.storage.lmdb import any_page, links
from edgeckpt.storage.lmdb.any_page import Commit, Node, Page, PageFile
from edgeckpt.storage.lmdb.header import MARKER_KEY
from edgeckpt.storage.lmdb.pages import NO_PAGE, Tree
from edgeckpt.storage.lmdb.tree_check import Structure
from edgeckpt.storage.tables import BLOCKS, TABLES, Table


class Leaves(NamedTuple):
    of: dict[Table, list[int]]
    is_last: bool  # they are sure to be of the last commit
    guessed: bool  # and some may be of any earlier one


def find_marker(file: PageFile) -> bytes | None:
    """The record that makes a database ours. It never changes, so any copy will do."""
    roots = (file.page(commit.main.root) for commit in file.commits())
    for leaves in (filter(None, roots), file.every_leaf()):
        for node in (node for page in leaves for node in page.nodes if node.key == MARKER_KEY):
            if crc32(node.data[:-4]).to_bytes(4, "little") == node.data[-4:]:
                return node.data
    return None


def any_packed(file: PageFile) -> bytes | None:
    """A value that shows, with no marker, that the file is ours and which key it takes."""
    for node in (node for page in file.every_leaf() for node in page.nodes):
        for table in (table for table in TABLES if table.packed):
            row = sound_row(file, table, node)
            if row and row[:-8] and not any(row[-8:-4]):  # a link marks a part of a split row
                return row[:-8]
    return None


def sound_rows(file: PageFile, table: Table, leaves: list[int]) -> Iterator[tuple[bytes, bytes]]:
    """As they are stored. Their links stay too, so a row that is left out will be missed."""
    for page in filter(None, map(file.page, leaves)):
        for node in page.nodes:
            if row := sound_row(file, table, node):
                yield node.key, row


def current_leaves(file: PageFile) -> Leaves:
    """The leaves of each table, with those that a damaged branch no longer leads to."""
    commit, is_last = _choose_commit(file)
    structure = Structure(file, commit, is_last=is_last)
    leaves = {table: structure.leaves.get(table.name, []) for table in TABLES}
    guessed = not file.commits()
    if not structure.faults():
        return Leaves(leaves, is_last, guessed)

    # Where the trees and the free list disagree about a page, either may be the one at fault.
    free = structure.free or set()
    doubtful = [
        (page.transaction, page.number)
        for page in file.every_leaf()
        if (page.number in free) == (page.number in structure.used)
        and page.number <= commit.last_page
        and page.transaction <= commit.transaction
    ]
    newest_first = [number for _, number in sorted(doubtful, reverse=True)]
    for table in TABLES:
        if structure.free is not None or table.name in structure.cut_off:
            tree = structure.trees.get(table.name)
            sure = [number for number in leaves[table] if number not in free]
            leaves[table] = _with_strays(file, table, sure, newest_first, tree and tree.leaf_pages)
            # An old block holds the same bytes as its successor, at the same addresses.
            if structure.free is None and table is not BLOCKS and set(leaves[table]) - set(sure):
                guessed = True
    return Leaves(leaves, is_last and not guessed, guessed)


def _choose_commit(file: PageFile) -> tuple[Commit, bool]:
    """The newest that can be read, and whether it is sure to be the last."""
    commits = file.commits()
    rooted = [commit for commit in commits if _has_root(file, commit)]
    if len(commits) == 2 and commits[0].transaction == commits[1].transaction + 1:
        newest, older = commits
        # The free list can stand in for a lost root. And a backup is nearly all in its last commit.
        if (
            rooted == [older]
            and Structure(file, newest).free is None
            and 2 * older.last_page > newest.last_page
        ):
            return older, False
        return newest, True

    # A meta page is written after its commit's other pages, which may all still be there.
    found = [_headed_by(file, page) for page in file.every_leaf() if page.is_main]
    for commit in found if rooted else ():
        if commit.transaction == rooted[0].transaction + 1 and not Structure(file, commit).faults():
            return commit, False
    nothing = Commit(NO_PAGE, file.length - 1, Tree(0, 0, 0, 0, 0, 0, 0, NO_PAGE), None)
    return (rooted or commits or sorted(found, reverse=True) or [nothing])[0], False


def _has_root(file: PageFile, commit: Commit) -> bool:
    root = file.page(commit.main.root)
    return root is not None and root.is_main and root.transaction == commit.transaction


def _headed_by(file: PageFile, root: Page) -> Commit:
    main = Tree(0, 0, 1, 0, 1, 0, len(root.nodes), root.number)
    return Commit(root.transaction, file.length - 1, main, None)


def _with_strays(
    file: PageFile, table: Table, sure: list[int], strays: list[int], total: int | None
) -> list[int]:
    """Add each stray that belongs to this table and whose keys no other leaf covers."""
    if len(sure) == total or not strays:
        return sure
    placed = sorted(filter(None, (_place(file, table, number) for number in sure)))
    for place in filter(None, (_place(file, table, number) for number in strays)):
        at = bisect_left(placed, place)
        clear_below = at == 0 or placed[at - 1][1] < place[0]
        clear_above = at == len(placed) or place[1] < placed[at][0]
        if clear_below and clear_above and len(placed) != total:
            insort(placed, place)
    return [number for _, _, number in placed]


def _place(file: PageFile, table: Table, number: int) -> tuple[bytes, bytes, int] | None:
    """A leaf's lowest and highest key, if it has sound rows of this table."""
    found = [key for key, _ in sound_rows(file, table, [number])]
    return (min(found), max(found), number) if found else None


def sound_row(file: PageFile, table: Table, node: Node) -> bytes | None:
    row = file.value(node)
    return None if row is None or links.checked_link(table, node.key, row) is None else row


def records(directory: str, table: Table) -> Iterator[tuple[bytes, bytes]]:
    """The keys and payloads of a table, for when LMDB cannot list them."""
    with any_page.opened(directory) as file:
        leaves = current_leaves(file).of[table]
        yield from ((key, row[:-8]) for key, row in sound_rows(file, table, leaves))
