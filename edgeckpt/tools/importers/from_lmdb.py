"""Reading the directory of `langgraph-checkpoint-lmdb`."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import lmdb

from edgeckpt.checkpoints.records import Write
from edgeckpt.compat.serialized import TransferError
from edgeckpt.errors import BusyError, CorruptionError, FormatError
from edgeckpt.storage import Value, encoding
from edgeckpt.storage.lmdb.header import DATA_FILE, LOCK_FILE
from edgeckpt.storage.lmdb.marker import MARKER_KEY
from edgeckpt.tools.importers.source import CheckpointKey, Source, SourceCheckpoint

# A key is a thread's id, a namespace and a checkpoint's id, and for a write a task's id and a slot,
# with NUL between them. These are the tables, and the parts that follow the thread's id in each.
_PARTS = {"checkpoints": 2, "writes": 4}
_STOCK_TYPES = ("msgpack", "json", "pickle")


class LmdbSource(Source):
    kind = "lmdb"

    def __init__(self, stack: ExitStack, path: str) -> None:
        self.path = path
        if os.path.exists(os.path.join(path, LOCK_FILE)):
            raise self._is_edgeckpt()
        lock = os.access(os.path.join(path, "lock.mdb"), os.W_OK)  # never create one
        with self._translate_errors():
            name: Any = os.fsencode(path)  # LMDB takes text only if it is UTF-8
            self._env = lmdb.open(name, readonly=True, lock=lock, max_dbs=len(_PARTS))
            stack.callback(self._env.close)
            self._check_not_truncated()
            with self._env.begin() as txn:
                if txn.get(MARKER_KEY):
                    raise self._is_edgeckpt()
            self._tables = {t: self._env.open_db(t.encode(), create=False) for t in _PARTS}

    def encrypted_sample(self) -> Value | None:
        with self.snapshot():
            for table, field in (("checkpoints", "checkpoint"), ("writes", "value")):
                for _, row in self._txn.cursor(self._tables[table]):
                    # A bad row is reported with its thread.
                    with suppress(TransferError), _parsing(row) as record:
                        if "+" in record["type"]:
                            return _value(record["type"], record[field])
        return None

    def threads(self) -> list[tuple[str, int]]:
        newest: dict[str, str] = {}
        counts: Counter[str] = Counter()
        with self.snapshot():
            for table in _PARTS:
                for name, _, checkpoint_id, *_ in self._split_keys(table, b""):
                    newest[name] = max(checkpoint_id, newest.get(name, ""))
                    counts[name] += table == "checkpoints"
        return [(name, counts[name]) for name in sorted(newest, key=newest.__getitem__)]

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        with self._translate_errors(), self._env.begin() as self._txn:
            yield

    def keys(self, thread: str) -> set[CheckpointKey]:
        found = (parts for table in _PARTS for parts in self._split_keys(table, _key(thread, "")))
        return {CheckpointKey(*parts[:3]) for parts in found if parts[0] == thread}

    def checkpoint(self, key: CheckpointKey) -> SourceCheckpoint | None:
        row = self._txn.get(_key(*key), db=self._tables["checkpoints"])
        if row is None:
            return None
        with _parsing(row) as record:
            checkpoint = _value(record["type"], record["checkpoint"])
            parent = record.get("parent_checkpoint_id")
            return SourceCheckpoint(parent, checkpoint, *_metadata(record))

    def writes(self, key: CheckpointKey) -> list[Write]:
        found = []
        for parts in self._split_keys("writes", _key(*key, "")):
            with _parsing(self._txn.get(_key(*parts), db=self._tables["writes"])) as record:
                value = _value(record["type"], record["value"])
                found.append(Write("", record["task_id"], int(parts[4]), record["channel"], value))
        return found

    def _split_keys(self, table: str, prefix: bytes) -> Iterator[list[str]]:
        cursor = self._txn.cursor(self._tables[table])
        if cursor.set_range(prefix) if prefix else cursor.first():
            for key in cursor.iternext(values=False):
                if not key.startswith(prefix):
                    return
                parts = bytes(key).decode(errors="replace").rsplit("\0", _PARTS[table])
                if len(parts) <= _PARTS[table]:
                    raise self._not_a_saver()
                yield parts

    def _check_not_truncated(self) -> None:
        """A read past the end of the map is a SIGBUS. But an intact file may be short too."""
        pages = self._env.info()["last_pgno"] + 1
        if os.path.getsize(os.path.join(self.path, DATA_FILE)) < pages * self._env.stat()["psize"]:
            from lmdb import verify

            if verify.verify(self.path):  # type: ignore[no-untyped-call]
                raise CorruptionError(f"{self.path} is truncated. Copy it again.")

    def _is_edgeckpt(self) -> FormatError:
        return FormatError(
            f"{self.path} is an edgeckpt database. `edgeckpt export` it, and import that file."
        )

    def _not_a_saver(self) -> FormatError:
        return FormatError(
            f"{self.path} is not a directory of langgraph-checkpoint-lmdb, or is truncated. "
            "Check the path."
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (lmdb.NotFoundError, lmdb.InvalidError, lmdb.IncompatibleError) as error:
            raise self._not_a_saver() from error
        except lmdb.Error as error:
            if isinstance(error, lmdb.MapResizedError) or "already open" in str(error):
                raise BusyError(f"{self.path} is in use. Close it, and import again.") from error
            raise CorruptionError(
                f"{self.path} is truncated, damaged or unreadable ({error}). Copy it again."
            ) from error


@contextmanager
def _parsing(row: Any) -> Iterator[Any]:
    """Decode a row, which is msgpack or JSON. A missing or malformed field skips the thread."""
    try:
        yield json.loads(row) if row[:1] == b"{" else encoding.unpack(row)
    except (KeyError, TypeError, ValueError) as error:
        raise TransferError("one of its records is damaged at the source") from error


def _key(*parts: str) -> bytes:
    return "\0".join(parts).encode()


def _metadata(record: dict[str, Any]) -> tuple[Value, bool]:
    """The metadata, and whether it was stored as a plain dict, as 0.1 and 0.2 do.

    Later releases store the serializer's JSON, or its type and bytes under "type" and "value".
    """
    metadata = record["metadata"]
    if isinstance(metadata, bytes | str):
        return _value("json", metadata), False
    if not isinstance(metadata, dict):
        raise TypeError("the metadata is no dict")
    if metadata.keys() == {"type", "value"} and _is_serialized(
        record, metadata["type"], metadata["value"]
    ):
        return _value(metadata["type"], metadata["value"]), False
    return ("msgpack", encoding.pack(metadata)), True


def _is_serialized(record: dict[str, Any], kind: object, value: object) -> bool:
    """Tells the serializer's output from a user's own metadata with just these two keys."""
    if not isinstance(kind, str):
        return False
    if kind != record["type"] and kind.partition("+")[0] not in _STOCK_TYPES:
        return False
    if isinstance(record["checkpoint"], bytes):
        return isinstance(value, bytes)
    # The JSON encoding turns bytes into text, so here only the content tells.
    if not isinstance(value, str):
        return False
    try:
        return isinstance(json.loads(value), dict) if kind == "json" else kind == record["type"]
    except ValueError:
        return False


def _value(kind: str, data: bytes | str) -> Value:
    return kind, data.encode() if isinstance(data, str) else data
