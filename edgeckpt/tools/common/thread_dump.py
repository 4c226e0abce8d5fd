"""Copying a thread as raw rows, which mean the same in any database and on any architecture."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from edgeckpt.checkpoints import catalog, copying, records, trash
from edgeckpt.checkpoints.catalog import Thread, ThreadRecord
from edgeckpt.errors import BusyError
from edgeckpt.storage import Codec, Transaction, encoding, timeline
from edgeckpt.storage.tables import BLOCKS, CATALOG, CHECKPOINTS, TRANSCRIPTS, WRITES

COMMIT_BYTES = 4_000_000

Row = tuple[bytes, bytes, bytes]  # the table's tag, the key after the thread's prefix, the value
Write = Callable[[Callable[[Transaction], Any]], Any]

_TABLES = {table.tag: table for table in (*trash.THREAD_TABLES, CATALOG)}
_ROW_OVERHEAD = 200


@dataclass
class StagedThread:
    """A thread that `publish` can make visible in one more commit."""

    record: ThreadRecord
    rows: list[Row]  # those that are not stored yet
    size: int = 0  # of `rows`, in bytes
    number: int | None = None  # the thread number of the rows that are stored, if any


def rows_of(thread: Thread) -> Iterator[Row]:
    txn = thread.txn
    for tag, table in _TABLES.items():
        if table is TRANSCRIPTS and not thread.record.has_transcripts:
            continue  # to verify an empty range reads other threads' rows, which may be damaged
        prefix = thread.catalog_prefix if table is CATALOG else thread.prefix
        for key, row in copying.rows_under(txn, table, prefix):
            yield tag, key, txn.codec.decode(row) if table.encoded else row


def stage(write: Write, codec: Codec, record: ThreadRecord, rows: Iterable[Row]) -> StagedThread:
    """Store all but the last commit's worth of `rows`, invisibly.

    They are marked as trash until they are published. So no reader, sweep or eviction takes them
    for a thread, and after an interruption they are deleted with the rest of the trash.
    """
    staged = StagedThread(record, [])
    stored: Counter[bytes] = Counter()  # bytes by stream; they vary with the cipher and with zstd
    for tag, key, value in rows:
        if _TABLES[tag].encoded:
            value = codec.encode(value)
            stored[key[:1]] += len(value)
        staged.rows.append((tag, key, value))
        staged.size += len(key) + len(value) + _ROW_OVERHEAD
        if staged.size >= COMMIT_BYTES:
            staged = StagedThread(record, [], number=write(partial(_store_as_trash, staged=staged)))
    log, data = (record.log[0], stored[b"L"]), (record.data[0], stored[b"D"])
    return replace(staged, record=replace(record, log=log, data=data))


def publish(txn: Transaction, staged: StagedThread) -> None:
    """Make it the most recent thread, with its own dates, in place of any with the same id."""
    if earlier := Thread.find(txn, staged.record.name):
        trash.discard(earlier)
    number = _store(txn, staged)
    if staged.number is not None:
        txn.delete(BLOCKS, encoding.number(number))
        txn.delete(CATALOG, trash.TRASH + encoding.number(number))
    # Sweeps rely on order and age rising together, so neither can be backdated.
    moment = timeline.now(txn)
    order = max(int(staged.record.updated * 1e6), moment.order + 1)
    record = replace(staged.record, number=number, age=moment.age, order=order)
    thread = Thread(txn, catalog.thread_key(record.name), record)
    txn.put(CATALOG, catalog.recent_key(order), thread.key)
    timeline.record(txn, moment._replace(order=order))
    thread.save()


def _store_as_trash(txn: Transaction, staged: StagedThread) -> int:
    number = _store(txn, staged)
    trash.lease(txn, number, staged.record.name)
    # A sentinel: emptying the trash deletes this row first, so `_store` can tell if that began.
    txn.put(BLOCKS, encoding.number(number), b"")
    return number


def _store(txn: Transaction, staged: StagedThread) -> int:
    record, number = staged.record, staged.number
    if number is None:
        number = catalog.new_number(txn)
    elif txn.get(BLOCKS, encoding.number(number)) is None:
        raise BusyError(
            f"{txn.codec.path}: thread {record.name!r} was cleared away while it was arriving, "
            "by a compaction or after a long pause. Import again."
        )
    prefix = encoding.number(number)
    catalog_prefix = catalog.thread_key(record.name) + prefix
    shift = int((timeline.now(txn).age - record.age) * 1000)
    for tag, key, value in staged.rows:
        table = _TABLES[tag]
        start = catalog_prefix if table is CATALOG else prefix
        txn.put(table, start + key, _shift_age(tag, value, shift))
    return number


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
