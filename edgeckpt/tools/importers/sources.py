"""Storing a thread of a saver that keeps each checkpoint as one serialized whole."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, Protocol

from edgeckpt.checkpoints import put, records
from edgeckpt.checkpoints.records import NewCheckpoint, NewWrites, Write
from edgeckpt.compat import serialized
from edgeckpt.compat.serialized import Unfit
from edgeckpt.errors import EncryptionError
from edgeckpt.items.raw import RawItem
from edgeckpt.storage import Cipher, Database, Transaction, Value, encoding
from edgeckpt.system import clock
from edgeckpt.tools.common.reports import Skipped, SourceKind
from edgeckpt.tools.export.archive import needs_key

Place = tuple[str, str]  # a checkpoint's id and namespace


class Whole(NamedTuple):
    parent: str | None
    checkpoint: Value
    metadata: Value
    plain_metadata: bool = False  # it never went through the serializer, whatever its format


class Source(Protocol):
    kind: SourceKind
    path: str

    def encrypted_sample(self) -> Value | None:
        """Any value that a cipher has been over."""

    def threads(self) -> list[tuple[str, int]]:
        """Each with its number of checkpoints, the longest unused first."""

    def view(self) -> AbstractContextManager[object]:
        """The next three methods see one state inside this."""

    def places(self, thread: str) -> set[Place]:
        """Where the thread has a checkpoint, or writes."""

    def checkpoint(self, thread: str, place: Place) -> Whole | None: ...

    def writes(self, thread: str, place: Place) -> list[Write]: ...

    def item_count(self) -> int: ...

    def items(self) -> Iterator[RawItem | Skipped]:
        """With their values as JSON."""

    def close(self) -> None: ...


class Replay:
    """Puts a source's checkpoints and writes into `db`, in about the order of a live run."""

    def __init__(
        self, source: Source, cipher: Cipher | None, reserialize: Callable[[Value], Value]
    ) -> None:
        self._source, self._reserialize = source, reserialize
        self._open = partial(decrypted, cipher=cipher, path=source.path)

    def thread(self, db: Database, name: str, step: Callable[[], object]) -> tuple[float, float]:
        """Returns the dates of its first and last checkpoints. Calls `step` after each."""
        dates = []
        # A step's writes repeat what its subgraphs stored, so they wait for the next checkpoint.
        waiting: dict[str, Place] = {}
        with self._source.view():
            for place in sorted(self._source.places(name)):  # these savers order by id
                if not 0 < len(encoding.text(place[0])) <= records.MAX_ID_BYTES:
                    raise Unfit(f"a checkpoint's id is not of 1 to {records.MAX_ID_BYTES} bytes")
                earlier, waiting[place[1]] = waiting.get(place[1]), place
                tasks = self._tasks(name, earlier) if earlier else []
                whole = self._source.checkpoint(name, place)
                new = self._checkpoint(name, place, whole) if whole else None
                db.write(partial(_store, tasks=tasks, new=new))
                if new:
                    with suppress(KeyError, TypeError, ValueError):
                        dates.append(seconds(encoding.unpack(new.fields)["ts"]))
                    step()
            for place in sorted(waiting.values(), reverse=True):
                db.write(partial(_store, tasks=self._tasks(name, place), new=None))
        dates = dates or [clock.wall()]
        return dates[0], dates[-1]

    def _checkpoint(self, thread: str, place: Place, whole: Whole) -> NewCheckpoint:
        checkpoint, metadata = self._open(whole.checkpoint), self._open(whole.metadata)
        parts = serialized.members(checkpoint)
        parts.pop("id", None)
        values = (
            serialized.members(parts.pop("channel_values")) if "channel_values" in parts else {}
        )
        fields = {key: serialized.plain(parts[key]) for key in parts if key in records.PLAIN_FIELDS}
        extras = {key: part for key, part in parts.items() if key not in fields}
        return NewCheckpoint(
            thread,
            place[1],
            place[0],
            whole.parent or None,
            encoding.pack(fields),
            serialized.joined(extras, checkpoint[0]) if extras else None,
            self._reserialize(metadata)
            if whole.plain_metadata or metadata[0] == "json"
            else metadata,
            _hints(place[1], serialized.plain(metadata)),
            values,
            (),  # the versions themselves tell whether a snapshot still holds
            [channel for channel, value in values.items() if serialized.is_snapshot(value)],
        )

    def _tasks(self, thread: str, place: Place) -> list[NewWrites]:
        tasks = defaultdict(list)
        for path, task_id, slot, channel, value in self._source.writes(thread, place):
            tasks[task_id, path].append((slot, channel, self._open(value)))
        return [NewWrites(thread, place[1], place[0], *task, tasks[task]) for task in tasks]


def seconds(date: str) -> float:
    """A date without a time zone is in UTC, as SQLite's are."""
    parsed = datetime.fromisoformat(date)
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def _hints(namespace: str, metadata: Any) -> records.Hints:
    if not isinstance(metadata, Mapping):
        raise Unfit("its metadata is in a format that cannot be read without running code")
    run_id = serialized.as_text(metadata.get("run_id"))
    return records.Hints.of(namespace, {**metadata, "run_id": run_id})


def _store(txn: Transaction, tasks: list[NewWrites], new: NewCheckpoint | None) -> None:
    for task in tasks:
        put.put_writes(txn, task)
    if new:
        put.put_checkpoint(txn, new)


def decrypted(value: Value, cipher: Cipher | None, path: str) -> Value:
    """Undo an `EncryptedSerializer`, which puts its cipher's name after the type's."""
    kind, plus, name = value[0].partition("+")
    if not plus:
        return value
    if cipher is None:
        raise needs_key(path)
    try:
        return kind, cipher.decrypt(name, value[1])
    except Exception as error:
        raise EncryptionError(
            f"{path}: the key is wrong. Use the one that it was written with."
        ) from error
