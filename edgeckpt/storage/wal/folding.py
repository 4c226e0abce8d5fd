"""Dividing a fold into steps, each a small LMDB commit.

LMDB copies every page that a commit changes, and reuses the old one only two commits later. One
large commit would leave the file that much larger for good. Until the last step the salt stays,
so readers lay the whole log over whatever LMDB has of it, and see no difference.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby

from edgeckpt.errors import CorruptionError
from edgeckpt.storage import space
from edgeckpt.storage.lmdb.guard import tree_of
from edgeckpt.storage.lmdb.header import PAGE_SIZE
from edgeckpt.storage.lmdb.rows import PART_BYTES, needs_consecutive_pages
from edgeckpt.storage.lmdb.snapshot import Snapshot
from edgeckpt.storage.overlay import Changes
from edgeckpt.storage.tables import BY_TAG, Table


def steps(snapshot: Snapshot, changes: Changes) -> list[Changes]:
    """At least one. Raises if a row lies on or beside a damaged page."""
    snapshot.require_writable(changes)
    budget = space.fold_step(snapshot.live_pages() * PAGE_SIZE) / PAGE_SIZE
    # A table with long rows goes first and whole, while the pages that `room` kept are unused.
    changed = {key[:1] for key in changes}
    long = {key[:1] for key, row in changes.items() if row and len(row) > PART_BYTES}
    tags = {tag for tag in changed if _has_long_rows(snapshot, BY_TAG[tag], tag in long)}
    if not tags and 2 * len(changes) <= budget:  # no row changes more than two stored pages
        return [changes]
    first = {key: row for key, row in changes.items() if key[:1] in tags}
    found: list[Changes] = [{}]
    used = 0.0
    for keys, pages in _places(snapshot, changes.keys() - first.keys()):
        if used + pages > budget and found[-1]:
            found.append({})
            used = 0
        found[-1].update((key, changes[key]) for key in keys)
        used += pages
    first = {key: row for key, row in first.items() if not _is_stored(snapshot, key, row)}
    return [first, *found] if first else found


def _has_long_rows(snapshot: Snapshot, table: Table, gets_one: bool) -> bool:
    return table.linked and (gets_one or tree_of(snapshot.txn, table).overflow_pages > 1)


def _is_stored(snapshot: Snapshot, key: bytes, row: bytes | None) -> bool:
    """A fold that was interrupted may have stored a long row, and there is room for one copy."""
    if needs_consecutive_pages(table := BY_TAG[key[:1]], len(row or b"")):
        with suppress(CorruptionError):
            return snapshot.rows(table).get(key[1:]) == row
    return False


def _places(snapshot: Snapshot, changed: set[bytes]) -> Iterator[tuple[list[bytes], float]]:
    """Keys with no stored row between them, and about how many stored pages they change."""
    for tag, tagged in groupby(sorted(changed), key=lambda key: key[:1]):
        table, keys = BY_TAG[tag], list(tagged)
        following = snapshot.rows(table).following(key[1:] for key in keys)
        places = [
            (tag + stored, [key for key, _ in pairs])
            for stored, pairs in groupby(zip(keys, following, strict=True), lambda pair: pair[1])
        ]
        leaf = min(1.0, tree_of(snapshot.txn, table).leaf_pages / len(places))
        for stored, keys in places:
            # A stored row of an encoded table mostly has a page of its own.
            yield keys, leaf + (table.encoded and stored == keys[-1])
