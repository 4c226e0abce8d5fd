"""Packing the rows of a few neighbouring leaves into fewer pages, in place.

LMDB leaves a page alone until it is three quarters empty, splits a full one in half, and gives a
row of over half a page whole pages of its own. Among small threads that wastes a third of a file.
No payload changes here, so to a reader a repacked table is the same table.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from edgeckpt.storage.lmdb import rows
from edgeckpt.storage.lmdb.links import seal
from edgeckpt.storage.lmdb.pages import BODY_SIZE, WORD
from edgeckpt.storage.lmdb.walker import Leaf, Walker
from edgeckpt.storage.tables import Table

StoredRow = tuple[bytes, bytes]  # a key, and the value with its trailer

_NODE = 10  # a node's head, and its offset
_LONGEST_ROW = 8  # pages; a longer row wastes little, and stays as it is
_SMALLEST_PART = 100  # bytes; below this a part's own key and trailer cancel the gain
_PACKED_BYTES = 0.96 * BODY_SIZE  # the typical fill of a packed leaf, for estimating the gain


class Window(NamedTuple):
    """The rows from `low` to below `high`, which is the end of a leaf."""

    low: bytes
    high: bytes
    pages: int  # that they take now
    gain: int  # about how many of those packing would free


def window_below(walker: Walker, table: Table, high: bytes, budget: int) -> Window:
    """Rows below `high` that take about `budget` pages. Its `low` is the next call's `high`."""
    last = walker.leaf(high, below=True)
    low, pages, size = _measure(walker, table, last, budget)
    if low >= high:  # what is left of this leaf lies before a row that cannot be packed: skip it
        return Window(last.low, high, 0, 0)
    return Window(low, last.high, pages, int(pages - size / _PACKED_BYTES))


def _measure(walker: Walker, table: Table, last: Leaf, budget: int) -> tuple[bytes, int, int]:
    """Go left from `last`. Returns the lowest key reached, and the pages and bytes passed."""
    leaf: Leaf | None = last
    low, pages, size = last.high, 0, 0
    while leaf and pages < budget:
        page = leaf.page
        if page is None or not leaf.sound:
            break
        if not page.extents:
            size += page.used_bytes
        else:  # its long rows may take far more than the budget
            for key, node in zip(reversed(page.keys), reversed(page.nodes), strict=True):
                extent = page.extents.get(node)
                if pages >= budget or (extent and (table.linked or extent.pages > _LONGEST_ROW)):
                    return low, pages, size
                pages += extent.pages if extent else 0
                size += _NODE + len(key) + (extent.size if extent else len(page.inline_value(node)))
                low = key
        low, pages = leaf.low, pages + 1
        # LMDB refills a branch's first leaf from its right, so no window extends to its left.
        leaf = None if leaf.is_first else walker.before(leaf)
    return low, pages, size


def lay_out(table: Table, stored: Sequence[StoredRow]) -> list[list[StoredRow]]:
    """The rows of each new leaf. A sound row of an unlinked table is cut to fill its leaves."""
    placed = _place(table, rows.rejoined(table, stored))
    return [[row for _, row in leaf] for _, leaf in groupby(placed, itemgetter(0))]


def cut_to_fill(table: Table, payloads: Iterable[tuple[bytes, bytes]]) -> Iterator[StoredRow]:
    """A whole unlinked table as it is stored, for appending to a new file."""
    marked = (
        (key, payload, True)
        if len(payload) <= _LONGEST_ROW * BODY_SIZE
        else (key, seal(table, key, payload, 0), False)
        for key, payload in payloads
    )
    return (row for _, row in _place(table, marked))


def _place(
    table: Table, marked: Iterable[tuple[bytes, bytes, bool]]
) -> Iterator[tuple[int, StoredRow]]:
    """Each row or part, with the number of its leaf. `marked` is as from `rows.rejoined`."""
    leaf, room = 0, BODY_SIZE

    def place(key: bytes, size: int) -> int:
        nonlocal leaf, room
        if (needed := _footprint(key, size)) > room:
            leaf, room = leaf + 1, BODY_SIZE
        room -= needed
        return leaf

    for key, value, is_payload in marked:
        if not is_payload:
            yield place(key, len(value)), (key, value)
            continue
        sizes: list[int] = []
        leaves = []
        rest = len(value)
        while rest or not sizes:
            part = rows.part_key(key, len(sizes) - 1) if sizes else key
            fits = room - _footprint(part, 8)
            size = min(rest, _largest_value(part) - 8, fits if fits >= _SMALLEST_PART else rest)
            sizes.append(size)
            leaves.append(place(part, size + 8))
            rest -= size
        yield from zip(leaves, rows.in_parts(table, key, value, sizes), strict=True)


def rewrite(txn: Any, db: Any, old: list[StoredRow], leaves: list[list[StoredRow]]) -> None:
    """Replace the rows `old`, and steer LMDB into laying the new ones out as these `leaves`.

    A leaf holds two of the largest rows. When a third is added at its end, LMDB moves the second
    to a new leaf along with it. So a large placeholder for each leaf's first row makes the leaves.
    If LMDB chose otherwise, the rows would still be right, and only take more pages.
    """
    firsts = [leaf[0][0] for leaf in leaves]
    last = leaves[-1][-1][0]
    # This placeholder also keeps LMDB from refilling the first leaf from its neighbour.
    txn.put(firsts[0], bytes(_largest_value(firsts[0])), db=db)
    for key, _ in reversed(old[1:]):
        txn.delete(key, db=db)
    if len(leaves) > 1:
        for key in (*firsts[1:], last):
            txn.put(key, bytes(_largest_value(key)), db=db)
        txn.put(last, b"", db=db)
    for leaf in leaves:
        for key, value in leaf:
            txn.put(key, value, db=db)


def _even(size: int) -> int:
    return size + (size & 1)


def _largest_value(key: bytes) -> int:
    """The largest value that LMDB keeps inside a leaf, and not on overflow pages."""
    return BODY_SIZE // 2 - _NODE - _even(len(key))


def _footprint(key: bytes, size: int) -> int:
    return _NODE + _even(len(key)) + (_even(size) if size <= _largest_value(key) else 3 * WORD.size)
