"""Reading the file of a `SqliteSaver`, a `SqliteStore`, or both."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edgeckpt.checkpoints.records import Write
from edgeckpt.errors import BusyError, CorruptionError, EdgeError, FormatError
from edgeckpt.items.raw import RawItem
from edgeckpt.storage import Value
from edgeckpt.system import clock
from edgeckpt.tools.common.reports import Skipped, SourceKind
from edgeckpt.tools.common.selection import skipped_item
from edgeckpt.tools.importers.sources import Place, Whole, seconds

SIGNATURE = b"SQLite format 3\0"

_PLACE = "thread_id = ? AND checkpoint_id = ? AND checkpoint_ns = ?"
_NEEDED = {
    "checkpoints": {"thread_id", "checkpoint_ns", "checkpoint_id", "type", "checkpoint"},
    "writes": {"thread_id", "checkpoint_ns", "checkpoint_id", "task_id", "idx", "value"},
    "store": {"prefix", "key", "value", "created_at", "updated_at"},
    "store_vectors": {"prefix", "key", "field_name", "embedding"},
}


class SqliteSource:
    kind: SourceKind = "sqlite"

    def __init__(self, path: str, *, at_rest: bool) -> None:
        """A file `at_rest` is in WAL mode with no log. To lock it, SQLite would create one."""
        self.path = path
        self._stamp = self._modified() if at_rest else None
        uri = Path(path).as_uri() + ("?immutable=1" if at_rest else "?mode=ro")
        with self._explained():
            self._connection = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=30)
        try:
            columns = {
                table: {row[1] for row in self._all(f"PRAGMA table_info({table})")}
                for table in _NEEDED
            }
            self._tables = {t: found for t, found in columns.items() if found >= _NEEDED[t]}
            self._require_known(columns)
        except BaseException:
            self.close()
            raise
        self._thread_tables = [t for t in ("checkpoints", "writes") if t in self._tables]

    def close(self) -> None:
        self._connection.close()

    def encrypted_sample(self) -> Value | None:
        for table in self._thread_tables:
            column = "checkpoint" if table == "checkpoints" else "value"
            query = f"SELECT type, {column} FROM {table} WHERE type LIKE '%+%' LIMIT 1"
            for row in self._all(query):
                return _value(*row)
        return None

    def threads(self) -> list[tuple[str, int]]:
        found = {}
        for table in reversed(self._thread_tables):
            query = f"SELECT thread_id, max(checkpoint_id), count(*) FROM {table} GROUP BY 1"
            for name, newest, count in self._all(query):
                found[name] = newest, count if table == "checkpoints" else 0
        return [(name, found[name][1]) for name in sorted(found, key=found.__getitem__)]

    @contextmanager
    def view(self) -> Iterator[None]:
        self._all("BEGIN")
        try:
            yield
        finally:
            self._connection.rollback()
            self._require_unchanged()

    def places(self, thread: str) -> set[Place]:
        query = "SELECT DISTINCT checkpoint_id, checkpoint_ns FROM {} WHERE thread_id = ?"
        return {row for t in self._thread_tables for row in self._all(query.format(t), thread)}

    def checkpoint(self, thread: str, place: Place) -> Whole | None:
        if "checkpoints" not in self._tables:
            return None
        query = "SELECT parent_checkpoint_id, type, checkpoint, metadata FROM checkpoints WHERE "
        for parent, kind, checkpoint, metadata in self._all(query + _PLACE, thread, *place):
            return Whole(parent, _value(kind, checkpoint), _value("json", metadata or b"{}"))
        return None

    def writes(self, thread: str, place: Place) -> list[Write]:
        if "writes" not in self._tables:
            return []
        path = self._column("writes", "task_path")
        query = f"SELECT {path}, task_id, idx, channel, type, value FROM writes WHERE {_PLACE}"
        return [
            Write(task_path or "", task_id, slot, channel, _value(kind, data))
            for task_path, task_id, slot, channel, kind, data in self._all(query, thread, *place)
        ]

    def item_count(self) -> int:
        return self._all("SELECT count(*) FROM store")[0][0] if "store" in self._tables else 0

    def items(self) -> Iterator[RawItem | Skipped]:
        if "store" not in self._tables:
            return
        ttl, expiry = (self._column("store", name) for name in ("ttl_minutes", "expires_at"))
        query = f"SELECT prefix, key, value, created_at, updated_at, {ttl}, {expiry} FROM store"
        with self._explained():
            for row in self._connection.execute(query + " ORDER BY rowid"):
                try:
                    item: RawItem | Skipped = self._item(*row)
                except (TypeError, ValueError):
                    item = skipped_item(row[0].split("."), row[1], "its dates cannot be read")
                self._require_unchanged()
                yield item

    def _item(
        self, prefix: str, key: str, value: Any, created: str, updated: str, ttl: Any, expiry: Any
    ) -> RawItem:
        query = "SELECT embedding FROM store_vectors WHERE prefix = ? AND key = ?"
        vectors = self._all(query, prefix, key) if "store_vectors" in self._tables else []
        return RawItem(
            tuple(prefix.split(".")),
            key,
            _value("json", value),
            round(seconds(created) * 1e6),
            round(seconds(updated) * 1e6),
            None if ttl is None else float(ttl),
            None if expiry is None else seconds(expiry) - clock.wall(),
            vectors=tuple(vector for (vector,) in vectors if vector),
        )

    def _require_known(self, columns: dict[str, set[str]]) -> None:
        if "thread_ts" in columns["checkpoints"]:
            raise FormatError(
                f"{self.path} was written by a SqliteSaver from before LangGraph 0.2, which "
                "today's cannot read either. Copy its threads with that version of LangGraph."
            )
        if not self._tables.keys() & {"checkpoints", "writes", "store"}:
            raise FormatError(
                f"{self.path} is a SQLite file, but not a SqliteSaver's or a SqliteStore's. "
                "Check the path."
            )

    def _column(self, table: str, name: str) -> str:
        """For a column that older versions lack."""
        return name if name in self._tables[table] else "NULL"

    def _all(self, query: str, *arguments: object) -> list[Any]:
        with self._explained():
            return self._connection.execute(query, arguments).fetchall()

    def _modified(self) -> tuple[int, int]:
        status = os.stat(self.path)
        return status.st_mtime_ns, status.st_size

    def _require_unchanged(self) -> None:
        if self._stamp and self._stamp != self._modified():
            raise BusyError(
                f"{self.path}: a program began to write to it during the import. Import again."
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            self._require_unchanged()
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise CorruptionError(
                    f"{self.path} is truncated or damaged: {error}. Copy it again, with its -wal "
                    "file if it has one."
                ) from error
            raise (BusyError if code == sqlite3.SQLITE_BUSY else EdgeError)(
                f"{self.path} cannot be read: {error}. Check its permissions and who holds it."
            ) from error


def is_in_wal_mode(header: bytes) -> bool:
    return header[18:20] == b"\x02\x02"


def _value(kind: str | None, data: bytes | str | None) -> Value:
    return kind or "json", data.encode() if isinstance(data, str) else data or b""
