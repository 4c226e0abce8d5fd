"""Copying a thread as raw rows, which mean the same in any database and on any architecture."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from edgeckpt.checkpoints import catalog, records, staging, trash
from edgeckpt.checkpoints.catalog import Thread, ThreadRecord
from edgeckpt.storage import Codec, Transaction, encoding, timeline
from edgeckpt.storage.tables import CATALOG, CHECKPOINTS, WRITES

COMMIT_BYTES = 4_000_000

Row = staging.Row
Write = Callable[[Callable[[Transaction], Any]], Any]

_ROW_OVERHEAD = 200


@dataclass
class StagedThread:
    """A thread that `publish` can make visible in one more commit."""

    record: ThreadRecord
    rows: list[Row]  # those that are not stored yet
    size: int = 0  # of `rows`, in bytes
    number: int | None = None  # the thread number of the rows that are stored, if any


def rows_of(thread: Thread) -> Iterator[Row]:
    for tag, key, row in staging.rows_of(thread):
        yield tag, key, thread.txn.codec.decode(row) if staging.TABLES[tag].encoded else row


def stage(write: Write, codec: Codec, record: ThreadRecord, rows: Iterable[Row]) -> StagedThread:
    """Store all but the last commit's worth of `rows`, invisibly."""
    staged = StagedThread(record, [])
    stored: Counter[bytes] = Counter()  # bytes by stream; they vary with the cipher and with zstd
    for tag, key, value in rows:
        if staging.TABLES[tag].encoded:
            value = codec.encode(value)
            stored[key[:1]] += len(value)
        staged.rows.append((tag, key, value))
        staged.size += len(key) + len(value) + _ROW_OVERHEAD
        if staged.size >= COMMIT_BYTES:
            number = write(partial(_store, staged=staged, last=False))
            staged = StagedThread(record, [], number=number)
    log, data = (record.log[0], stored[b"L"]), (record.data[0], stored[b"D"])
    return replace(staged, record=replace(record, log=log, data=data))


def publish(txn: Transaction, staged: StagedThread) -> None:
    """Make it the most recent thread, with its own dates, in place of any with the same id."""
    if earlier := Thread.find(txn, staged.record.name):
        trash.discard(earlier)
    number = _store(txn, staged, last=True)
    # Sweeps rely on order and age rising together, so neither can be backdated.
    moment = timeline.now(txn)
    order = max(int(staged.record.updated * 1e6), moment.order + 1)
    record = replace(staged.record, number=number, age=moment.age, order=order)
    thread = Thread(txn, catalog.thread_key(record.name), record)
    txn.put(CATALOG, catalog.recent_key(order), thread.key)
    timeline.record(txn, moment._replace(order=order))
    thread.save()


def _store(txn: Transaction, staged: StagedThread, *, last: bool) -> int:
    shift = int((timeline.now(txn).age - staged.record.age) * 1000)
    rows = ((tag, key, _shift_age(tag, value, shift)) for tag, key, value in staged.rows)
    return staging.store(
        txn, staged.record.name, staged.number, rows, last=last, verb="Import or restore"
    )


def _shift_age(tag: bytes, value: bytes, shift: int) -> bytes:
    """Each database has its own clock, so the age in a row moves by as much as its thread's."""
    if tag not in (CHECKPOINTS.tag, WRITES.tag) or not value:
        return value
    fields = encoding.unpack(value)
    if isinstance(fields, int):  # a row that maps an id to its epoch has no age
        return value
    if tag == WRITES.tag:
        return encoding.pack((fields[0], fields[1] + shift))
    row = records.IndexRow(*fields)
    return encoding.pack(row._replace(age=row.age + shift))
