"""The writes table: one row for each task of a checkpoint, which need not be stored yet."""

from collections.abc import Iterator
from typing import NamedTuple

from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import TaskRecord, Write
from edgeckpt.storage import encoding
from edgeckpt.storage.tables import WRITES
from edgeckpt.values.stream import Span

_TASK_DIGEST = 12


class Task(NamedTuple):
    """A row of the table. `record` is where the task's writes lie in the log."""

    key: bytes
    checkpoint_id: str
    record: Span
    age: int  # as in a checkpoint's row


def of_checkpoint(thread: Thread, namespace: Namespace, checkpoint_id: str) -> list[Write]:
    """In the order in which LangGraph applies them."""
    prefix = _prefix(thread, namespace, checkpoint_id)
    if (records := namespace.latest.tasks_with(prefix)) is None:
        rows = thread.txn.scan(WRITES, prefix)
        records = [thread.read_from_log(encoding.unpack(row)[0]) for _, row in rows]
    return sorted(
        [
            Write(path, task_id, slot, channel, ref)
            for task_id, entries in records
            for path, slot, channel, ref in entries
        ]
    )


def loaded(thread: Thread, namespace: Namespace, checkpoint_id: str) -> list[Write]:
    """Like `of_checkpoint`, with their values read."""
    load = thread.heap.load
    return [Write(*w[:4], load(w.value)) for w in of_checkpoint(thread, namespace, checkpoint_id)]


def task_key(thread: Thread, namespace: Namespace, checkpoint_id: str, task_id: str) -> bytes:
    return _prefix(thread, namespace, checkpoint_id) + encoding.digest(task_id, _TASK_DIGEST)


def of_task(thread: Thread, namespace: Namespace, key: bytes) -> TaskRecord | None:
    """For a writer. A run's next writes sort above all that are stored, which saves the lookup."""
    latest = namespace.latest
    if latest.tasks_above is None:
        rows = thread.txn.scan_back(WRITES, thread.prefix_of(namespace))
        latest.tasks_above, _ = next(rows, (b"", b""))
    if key > latest.tasks_above:
        return latest.tasks.get(key)
    row = thread.txn.get(WRITES, key)
    return None if row is None else thread.read_from_log(encoding.unpack(row)[0])


def at(thread: Thread, record: Span) -> list[Write]:
    task_id, writes = thread.read_from_log(record)
    return [Write(path, task_id, slot, channel, ref) for path, slot, channel, ref in writes]


def store(thread: Thread, namespace: Namespace, key: bytes, record: TaskRecord) -> None:
    """Set all the writes of one task."""
    span = thread.append_to_log(record)
    thread.txn.put(WRITES, key, encoding.pack((span, int(thread.record.age * 1000))))
    namespace.latest.add_task(key, record)


def tasks(thread: Thread, namespace: Namespace) -> Iterator[Task]:
    prefix = thread.prefix_of(namespace)
    for key, row in thread.txn.scan(WRITES, prefix):
        text = encoding.split_number(key[len(prefix) : -_TASK_DIGEST])[1]
        yield Task(key, encoding.from_text(text), *encoding.unpack(row))


def remove(thread: Thread, task: Task) -> None:
    thread.txn.delete(WRITES, task.key)
    thread.record.tasks -= 1


def _prefix(thread: Thread, namespace: Namespace, checkpoint_id: str) -> bytes:
    text = encoding.text(checkpoint_id)
    return thread.prefix_of(namespace) + encoding.number(len(text)) + text
