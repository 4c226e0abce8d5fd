"""Packing the rows of a few neighbouring leaves into fewer pages, in place.

LMDB leaves a page alone until it is three quarters empty, splits a full one in half, and gives a
row of over half a page whole pages of its own. Among small threads that wastes a third of a file.
No payload changes here, so to a reader a repacked table is the same table.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from edgeckpt.storage.lmdb import rows
from edgeckpt.storage.lmdb.pages import HEAD, PAGE_SIZE, WORD
from edgeckpt.storage.lmdb.walker import Leaf, Walker
from edgeckpt.storage.tables import Table

StoredRow = tuple[bytes, bytes]  # a key, and the value with its trailer

_ROOM = PAGE_SIZE - HEAD.size
_NODE = 10  # a node's head, and its offset
_LONGEST_ROW = 8  # pages; a longer row wastes little, and stays as it is
_SMALLEST_PART = 100  # bytes; below this a part's own key and trailer eat the gain
_PACKED_ROOM = 0.96 * _ROOM  # what packing achieves, for telling whether it would pay


class Window(NamedTuple):
    """The rows from `low` to below `high`, which is the end of a leaf."""

    low: bytes
    high: bytes
    pages: int  # that they take now
    gain: int  # about how many of those packing would free


def window_below(walker: Walker, table: Table, high: bytes, budget: int) -> Window:
    """Rows below `high` that take about `budget` pages. Its `low` is the next call's `high`."""
    leaf = walker.leaf(high, below=True)
    window = _window_from(walker, table, leaf, budget)
    # A window ends with a leaf, so rows before a stretch that could not be packed are passed over.
    return window if window.low < high else Window(leaf.low, high, 0, 0)


def _window_from(walker: Walker, table: Table, last: Leaf, budget: int) -> Window:
    leaf: Leaf | None = last
    high = low = last.high
    pages = size = 0
    while leaf and pages < budget:
        page = leaf.page
        if page is None or not leaf.sound:
            break
        if not page.extents:
            size += page.used
        else:  # its long rows may take far more than the budget
            for key, node in zip(reversed(page.keys), reversed(page.nodes), strict=True):
                extent = page.extents.get(node)
                if pages >= budget or (extent and (table.linked or extent.pages > _LONGEST_ROW)):
                    return _window(low, high, pages, size)
                pages += extent.pages if extent else 0
                size += _NODE + len(key) + (extent.size if extent else len(page.inline_value(node)))
                low = key
        low, pages = leaf.low, pages + 1
        # Emptying a branch's first leaf draws rows in from its right, so that may only be first.
        leaf = None if leaf.is_first else walker.before(leaf)
    return _window(low, high, pages, size)


def _window(low: bytes, high: bytes, pages: int, size: int) -> Window:
    return Window(low, high, pages, int(pages - size / _PACKED_ROOM))


def lay_out(table: Table, stored: Sequence[StoredRow]) -> list[list[StoredRow]]:
    """The rows of each new leaf. A sound row of an unlinked table is cut to fill its leaves."""
    leaves: list[list[StoredRow]] = [[]]
    room = _ROOM

    def place(key: bytes, size: int) -> tuple[int, int]:
        nonlocal room
        if (needed := _footprint(key, size)) > room:
            leaves.append([])
            room = _ROOM
        room -= needed
        leaves[-1].append((key, b""))
        return len(leaves) - 1, len(leaves[-1]) - 1

    for key, value, is_payload in rows.rejoined(table, stored):
        if not is_payload:
            leaf, slot = place(key, len(value))
            leaves[leaf][slot] = key, value
            continue
        sizes: list[int] = []
        slots, rest = [], len(value)
        while rest or not sizes:
            part = rows.part_key(key, len(sizes) - 1) if sizes else key
            fits = room - _footprint(part, 8)
            size = min(rest, _largest_value(part) - 8, fits if fits >= _SMALLEST_PART else rest)
            sizes.append(size)
            slots.append(place(part, size + 8))
            rest -= size
        for (leaf, slot), row in zip(slots, rows.in_parts(table, key, value, sizes), strict=True):
            leaves[leaf][slot] = row
    return leaves


def rewrite(txn: Any, db: Any, old: Sequence[bytes], leaves: Sequence[Sequence[StoredRow]]) -> None:
    """Replace the rows with the keys `old`, and steer LMDB into giving them these `leaves`.

    A leaf holds two of the largest rows. When a third is added at its end, LMDB moves the second
    to a new leaf along with it. So a large placeholder for each leaf's first row makes the leaves.
    If LMDB chose otherwise, the rows would still be right, and only take more pages.
    """
    firsts = [leaf[0][0] for leaf in leaves]
    last = leaves[-1][-1][0]
    # It also keeps the first leaf full enough not to draw in its neighbour's rows.
    txn.put(firsts[0], bytes(_largest_value(firsts[0])), db=db)
    for key in reversed(old[1:]):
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
    """That LMDB keeps inside a leaf."""
    return _ROOM // 2 - _NODE - _even(len(key))


def _footprint(key: bytes, size: int) -> int:
    return _NODE + _even(len(key)) + (_even(size) if size <= _largest_value(key) else 3 * WORD.size)
