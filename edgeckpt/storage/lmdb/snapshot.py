"""One LMDB transaction, with checked access to its tables."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import Any, NamedTuple

from edgeckpt.errors import damaged
from edgeckpt.storage import encoding
from edgeckpt.storage.lmdb import marker
from edgeckpt.storage.lmdb.guard import Guard, GuardedTable, tree_of
from edgeckpt.storage.lmdb.links import checked_link
from edgeckpt.storage.lmdb.marker import MARKER_KEY, Marker
from edgeckpt.storage.lmdb.rows import Rows
from edgeckpt.storage.lmdb.walker import Walker
from edgeckpt.storage.tables import BY_TAG, CAP_KEY, CATALOG, TABLES, Table

OWN_PAGES = 4  # the two metas, and LMDB's own trees
_CAP_ROW = CATALOG.tag + CAP_KEY


class Totals(NamedTuple):
    """The sizes after one commit. The next commit reuses them if no other came in between."""

    txn_id: int
    cap: int | None
    pages: dict[Table, int]


class Snapshot:
    """One LMDB transaction: a reader's view of the file, or the write transaction of a commit.

    A write transaction needs no guard, since its keys have passed `require_writable`.
    """

    __slots__ = ("_guard", "_handles", "_path", "txn")

    def __init__(self, path: str, txn: Any, handles: dict[bytes, Any], guard: Guard | None) -> None:
        self._path, self.txn, self._handles, self._guard = path, txn, handles, guard

    def get(self, table: Table, key: bytes) -> memoryview | None:
        """`rows(table).get(key)`, by a short way for a sound row among verified keys."""
        edges = self._guard.partly_verified.get(table.tag) if self._guard else None
        if table.linked and (edges is None or bisect_right(edges, key) % 2):
            row: memoryview | None = self.txn.get(key, None, self._handles[table.tag])
            if row is not None and checked_link(table, key, row) is not None:
                return row[:-8]
        return self.rows(table).get(key)

    def rows(self, table: Table) -> Rows:
        txn, guard = self.txn, self._guard
        if guard and (edges := guard.partly_verified.get(table.tag)) is not None:
            txn = GuardedTable(guard, table, txn, edges)
        return Rows(self._path, txn, self._handles[table.tag], table)

    def walker(self, table: Table) -> Walker:
        assert self._guard
        return Walker(self._guard.file, self._guard.free, tree_of(self.txn, table), self.txn.id())

    def handle(self, table: Table) -> Any:
        return self._handles[table.tag]

    def require_writable(self, tagged_keys: Iterable[bytes]) -> None:
        """Refuse changes that would crash LMDB, or make it spread damage to sound pages."""
        guard = self._guard
        assert guard
        if not guard.free.sound:
            raise damaged(self._path, "it is cut short, or its list of free pages is unreadable")
        partly_verified = guard.partly_verified
        for key in (_CAP_ROW, *tagged_keys):  # every commit reads the cap
            edges = partly_verified.get(key[:1])
            if edges is not None and not bisect_right(edges, key[1:]) % 2:
                GuardedTable(guard, BY_TAG[key[:1]], self.txn, edges).require_verified(key[1:])

    def is_writable(self, tagged_key: bytes) -> bool:
        assert self._guard
        tag, key = tagged_key[:1], tagged_key[1:]
        edges = self._guard.partly_verified.get(tag)
        return edges is None or GuardedTable(self._guard, BY_TAG[tag], self.txn, edges).is_verified(
            key
        )

    def marker(self) -> Marker:
        return marker.parse(self._path, bytes(self.txn.get(MARKER_KEY, b"")))

    def cap(self) -> int | None:
        row = self.rows(CATALOG).get(CAP_KEY)
        return None if row is None else encoding.unpack(bytes(row))

    def live_pages(self) -> int:
        return OWN_PAGES + sum(map(self.pages, TABLES))

    def pages(self, table: Table, *, changed: bool = False) -> int:
        """LMDB's `stat` reads the root, which may be damaged unless we have just `changed` it."""
        if not changed:
            return tree_of(self.txn, table).pages
        stat = self.txn.stat(self._handles[table.tag])
        return int(stat["branch_pages"] + stat["leaf_pages"] + stat["overflow_pages"])
