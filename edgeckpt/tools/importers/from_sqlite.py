"""Reading the file of a `SqliteSaver`, a `SqliteStore`, or both."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from edgeckpt.checkpoints.records import Write
from edgeckpt.errors import BusyError, CorruptionError, EdgeError, FormatError
from edgeckpt.items.raw import RawItem
from edgeckpt.storage import Value
from edgeckpt.system import clock
from edgeckpt.tools.common.reports import Skipped, skipped_item
from edgeckpt.tools.importers.source import CheckpointKey, Source, SourceCheckpoint, timestamp

SIGNATURE = b"SQLite format 3\0"

_BUSY, _CORRUPT, _NOTADB = 5, 11, 26  # SQLite's result codes
_MESSAGES = {
    "database is locked": _BUSY,
    "database disk image is malformed": _CORRUPT,
    "malformed database schema": _CORRUPT,
    "file is not a database": _NOTADB,
}
_AT_KEY = "thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
_NEEDED = {
    "checkpoints": {"thread_id", "checkpoint_ns", "checkpoint_id", "type", "checkpoint"},
    "writes": {"thread_id", "checkpoint_ns", "checkpoint_id", "task_id", "idx", "value"},
    "store": {"prefix", "key", "value", "created_at", "updated_at"},
    "store_vectors": {"prefix", "key", "field_name", "embedding"},
}


class SqliteSource(Source):
    kind = "sqlite"

    def __init__(self, stack: ExitStack, path: str, *, immutable: bool) -> None:
        """`immutable` is for a file in WAL mode without a log, where locking would create one.

        Such a file is read without locks, so we watch its size and date for a writer.
        """
        self.path = path
        self._stat_at_open = self._stat() if immutable else None
        uri = Path(path).as_uri() + ("?immutable=1" if immutable else "?mode=ro")
        with self._translate_errors():
            self._connection = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=30)
        stack.callback(self._connection.close)
        columns = {t: {row[1] for row in self._all(f"PRAGMA table_info({t})")} for t in _NEEDED}
        self._tables = {t: found for t, found in columns.items() if found >= _NEEDED[t]}
        self._thread_tables = [t for t in ("checkpoints", "writes") if t in self._tables]
        if "thread_ts" in columns["checkpoints"]:
            raise FormatError(
                f"{path} was written by a SqliteSaver from before LangGraph 0.2, which "
                "today's cannot read either. Copy its threads with that version of LangGraph."
            )
        if not self._thread_tables and "store" not in self._tables:
            raise FormatError(
                f"{path} is a SQLite file, but not a SqliteSaver's or a SqliteStore's. "
                "Check the path."
            )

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
    def snapshot(self) -> Iterator[None]:
        self._all("BEGIN")
        try:
            yield
        finally:
            self._connection.rollback()
            self._require_unchanged()

    def keys(self, thread: str) -> set[CheckpointKey]:
        query = "SELECT DISTINCT checkpoint_ns, checkpoint_id FROM {} WHERE thread_id = ?"
        rows = (row for t in self._thread_tables for row in self._all(query.format(t), thread))
        return {CheckpointKey(thread, *row) for row in rows}

    def checkpoint(self, key: CheckpointKey) -> SourceCheckpoint | None:
        if "checkpoints" not in self._tables:
            return None
        query = "SELECT parent_checkpoint_id, type, checkpoint, metadata FROM checkpoints WHERE "
        for parent, kind, data, metadata in self._all(query + _AT_KEY, *key):
            return SourceCheckpoint(parent, _value(kind, data), _value("json", metadata or b"{}"))
        return None

    def writes(self, key: CheckpointKey) -> list[Write]:
        if "writes" not in self._tables:
            return []
        path = self._column("writes", "task_path")
        query = f"SELECT {path}, task_id, idx, channel, type, value FROM writes WHERE {_AT_KEY}"
        return [
            Write(task_path or "", task_id, slot, channel, _value(kind, data))
            for task_path, task_id, slot, channel, kind, data in self._all(query, *key)
        ]

    def item_count(self) -> int:
        return self._all("SELECT count(*) FROM store")[0][0] if "store" in self._tables else 0

    def items(self) -> Iterator[RawItem | Skipped]:
        if "store" not in self._tables:
            return
        ttl, expiry = (self._column("store", name) for name in ("ttl_minutes", "expires_at"))
        query = f"SELECT prefix, key, value, created_at, updated_at, {ttl}, {expiry} FROM store"
        with self._translate_errors():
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
            round(timestamp(created) * 1e6),
            round(timestamp(updated) * 1e6),
            None if ttl is None else float(ttl),
            None if expiry is None else timestamp(expiry) - clock.wall(),
            vectors=tuple(vector for (vector,) in vectors if vector),
        )

    def _column(self, table: str, name: str) -> str:
        """What to select for a column that older versions lack."""
        return name if name in self._tables[table] else "NULL"

    def _all(self, query: str, *arguments: object) -> list[Any]:
        with self._translate_errors():
            return self._connection.execute(query, arguments).fetchall()

    def _stat(self) -> tuple[int, int]:
        status = os.stat(self.path)
        return status.st_mtime_ns, status.st_size

    def _require_unchanged(self) -> None:
        if self._stat_at_open and self._stat_at_open != self._stat():
            raise BusyError(
                f"{self.path}: a program began to write to it during the import. Import again."
            )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            self._require_unchanged()
            code = _primary_code(error)
            if code in (_CORRUPT, _NOTADB):
                raise CorruptionError(
                    f"{self.path} is truncated or damaged: {error}. Copy it again, with its -wal "
                    "file if it has one."
                ) from error
            raise (BusyError if code == _BUSY else EdgeError)(
                f"{self.path} cannot be read: {error}. Check its permissions and who holds it."
            ) from error


def is_in_wal_mode(header: bytes) -> bool:
    return header[18:20] == b"\x02\x02"


def _primary_code(error: sqlite3.Error) -> int:
    code = getattr(error, "sqlite_errorcode", None)
    if code is None:  # Python 3.10 gives only SQLite's message.
        return next((known for text, known in _MESSAGES.items() if str(error).startswith(text)), 0)
    return int(code) & 0xFF


def _value(kind: str | None, data: bytes | str | None) -> Value:
    return kind or "json", data.encode() if isinstance(data, str) else data or b""
