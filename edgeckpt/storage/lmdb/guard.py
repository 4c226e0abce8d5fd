"""Keeping LMDB away from damaged pages, on which it would abort or serve an older tree.

Before LMDB first goes near a key, we check that key's leaf, both its neighbours and the branches
above them. A commit copies sound pages into sound pages, so such a range of keys stays *verified*
while the file is open, and a table that is verified throughout costs nothing more. Near damage,
reads go through our own cursor and writes are refused.
"""

import threading
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from edgeckpt.errors import damaged
from edgeckpt.storage.lmdb.freelist import FreeList
from edgeckpt.storage.lmdb.header import Meta
from edgeckpt.storage.lmdb.pages import TREE, PageFile, Tree
from edgeckpt.storage.lmdb.walker import BOTTOM, TOP, Walker, WalkingCursor
from edgeckpt.storage.tables import TABLES, Table

_MAX_LOOKAHEAD = 32  # leaves; as many bytes as Linux reads ahead


def tree_of(txn: Any, table: Table) -> Tree:
    return Tree._make(TREE.unpack(txn.get(table.record_key)))


class Guard:
    """The verified keys of one open file. It serves no transaction older than `meta`."""

    def __init__(self, path: str, file: PageFile, meta: Meta) -> None:
        self.path, self.file = path, file
        self.free = FreeList(file, meta)
        # By tag, for each table that is not verified throughout: the starts and ends of its
        # verified ranges, in one sorted list. A key is verified if it bisects at an odd index.
        self.partly_verified: dict[bytes, list[bytes]] = {table.tag: [] for table in TABLES}
        self._lock = threading.Lock()
        self._checks: Counter[Table] = Counter()

    def lookahead(self, table: Table) -> int:
        """How many further leaves to verify in one go, which is far cheaper than each alone.

        It rises as reads spread over a table, so that a program that reads little pays for none.
        """
        self._checks[table] += 1
        return min(self._checks[table] // 4, _MAX_LOOKAHEAD)

    def add_verified(self, table: Table, low: bytes, high: bytes) -> None:
        with self._lock:
            if (edges := self.partly_verified.get(table.tag)) is not None:
                first, last = bisect_left(edges, low), bisect_right(edges, high)
                edges[first:last] = [low][first % 2 :] + [high][last % 2 :]
                if edges == [BOTTOM, TOP]:
                    del self.partly_verified[table.tag]


class GuardedTable:
    """Wraps an LMDB read transaction, for one table that is not yet verified throughout."""

    __slots__ = ("_guard", "_table", "_txn", "edges")

    def __init__(self, guard: Guard, table: Table, txn: Any, edges: list[bytes]) -> None:
        self._guard, self._table, self._txn, self.edges = guard, table, txn, edges

    def get(self, key: bytes, default: None, db: Any) -> Any:
        if self.is_verified(key):
            return self._txn.get(key, default, db)
        walker = self.walker()
        cursor = WalkingCursor(walker)
        if cursor.set_range(key) and cursor.key() == key:
            return cursor.item()[1]
        if not self._table.linked and not walker.leaf(key).sound:
            raise self._damage(key, "was on a damaged page")
        return default

    def cursor(self, db: Any) -> "_GuardedCursor":
        return _GuardedCursor(self, partial(self._txn.cursor, db))

    def stat(self, db: Any) -> dict[str, int]:
        return {"entries": tree_of(self._txn, self._table).entries}

    def require_verified(self, key: bytes) -> None:
        if not self.is_verified(key):
            raise self._damage(key, "cannot be written beside a damaged page")

    def is_verified(self, key: bytes) -> bool:
        """Whether LMDB may go to `key`. Verifies the pages around it, unless that has been done."""
        if bisect_right(self.edges, key) % 2:
            return True
        walker = self.walker()
        leaf = walker.leaf(key)
        first, last = walker.before(leaf) or leaf, walker.after(leaf) or leaf
        if not (first.sound and leaf.sound and last.sound):
            return False
        # A leaf at the end of the table has no other neighbour to wait for.
        low = BOTTOM if first.low == BOTTOM else leaf.low
        for _ in range(self._guard.lookahead(self._table)):
            further = None if bisect_right(self.edges, last.low) % 2 else walker.after(last)
            if further is None or not further.sound:
                break
            leaf, last = last, further
        self._guard.add_verified(self._table, low, TOP if last.high == TOP else leaf.high)
        return True

    def walker(self) -> Walker:
        tree = tree_of(self._txn, self._table)
        return Walker(self._guard.file, self._guard.free, tree, self._txn.id())

    def _damage(self, key: bytes, what: str) -> Exception:
        return damaged(self._guard.path, f"row {key[:24].hex()} of {self._table.name} {what}")


class _GuardedCursor:
    """LMDB's cursor for as long as it moves among verified keys, and from then on our own."""

    __slots__ = ("_cursor", "_lmdb_cursor", "_table", "_walking")

    def __init__(self, table: GuardedTable, lmdb_cursor: Callable[[], Any]) -> None:
        self._table, self._lmdb_cursor, self._walking = table, lmdb_cursor, False
        self._cursor: Any = None  # merely making one has LMDB read the root

    def set_range(self, key: bytes) -> Any:
        self._choose_cursor(key)
        return self._cursor.set_range(key)

    def last(self) -> Any:
        self._choose_cursor(TOP[:-1])
        return self._cursor.last()

    def next(self) -> Any:
        return self._can_step() and self._cursor.next()

    def prev(self) -> Any:
        return self._cursor.prev() if self._can_step() else self._cursor.last()

    def key(self) -> Any:
        return self._cursor.key()

    def item(self) -> Any:
        return self._cursor.item()

    def iternext(self) -> Iterator[Any]:
        return self._items("iternext", self.next)

    def iterprev(self) -> Iterator[Any]:
        return self._items("iterprev", self.prev)

    def _items(self, iterator: str, step: Callable[[], bool]) -> Iterator[Any]:
        if self._walking:
            yield self._cursor.item()
        else:
            edges = self._table.edges
            for item in getattr(self._cursor, iterator)():  # it steps only when asked for more
                yield item
                if not bisect_right(edges, bytes(item[0])) % 2:
                    break
            else:
                return
        while step():
            yield self._cursor.item()

    def _can_step(self) -> Any:
        """False if our own cursor has taken over, and finds nothing from the current key up."""
        key = bytes(self._cursor.key())
        return not self._choose_cursor(key) or self._cursor.set_range(key)

    def _choose_cursor(self, key: bytes) -> bool:
        """Call it before moving near `key`. True if our own cursor has just taken over."""
        if self._walking:
            return False
        if self._table.is_verified(key):
            if self._cursor is None:
                self._cursor = self._lmdb_cursor()
            return False
        self._cursor, self._walking = WalkingCursor(self._table.walker()), True
        return True
