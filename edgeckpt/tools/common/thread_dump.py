"""A thread as its bare rows, which mean the same in any database and on any architecture."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from edgeckpt.checkpoints import catalog, records, trash
from edgeckpt.checkpoints.catalog import Thread, ThreadRecord
from edgeckpt.errors import BusyError
from edgeckpt.storage import Codec, Transaction, encoding, timeline
from edgeckpt.storage.tables import BLOCKS, CATALOG, CHECKPOINTS, TRANSCRIPTS, WRITES

COMMIT_BYTES = 4_000_000

Row = tuple[bytes, bytes, bytes]  # the table's tag, the key after the thread's prefix, the value
Write = Callable[[Callable[[Transaction], Any]], Any]

_TABLES = {table.tag: table for table in (*trash.THREAD_TABLES, CATALOG)}
_ROW_OVERHEAD = 200


class Parcel(NamedTuple):
    """A thread that one more commit will make visible."""

    record: ThreadRecord
    rows: list[Row]  # those that are not stored yet
    number: int | None  # under which the others are

    @property
    def size(self) -> int:
        return sum(map(_weight, self.rows))


def rows_of(thread: Thread) -> Iterator[Row]:
    txn = thread.txn
    for tag, table in _TABLES.items():
        if table is TRANSCRIPTS and not thread.record.has_transcripts:
            continue  # the proof of that would fail on another thread's damage
        prefix = thread.catalog_prefix if table is CATALOG else thread.prefix
        for key, row in (
            txn.scan(table, prefix) if table.linked else txn.scan_unverified(table, prefix)
        ):
            if row is None:
                raise txn.damage("a block fails its checksum")
            yield tag, key[len(prefix) :], txn.codec.unpack(row) if table.packed else row


def receive(write: Write, codec: Codec, record: ThreadRecord, rows: Iterable[Row]) -> Parcel:
    """Store all but the last commit's worth of `rows`, out of sight.

    They count as trash until they are published. So no reader, sweep or size cap takes them for a
    thread, and after an interruption they are cleared away with the rest.
    """
    parcel, size = Parcel(record, [], None), 0
    stored: Counter[bytes] = Counter()  # by stream; it differs with the cipher and zstd's version
    for tag, key, value in rows:
        if _TABLES[tag].packed:
            value = codec.pack(value)
            stored[key[:1]] += len(value)
        parcel.rows.append((tag, key, value))
        size += _weight(parcel.rows[-1])
        if size >= COMMIT_BYTES:
            parcel, size = Parcel(record, [], write(partial(_set_aside, parcel=parcel))), 0
    log, data = (record.log[0], stored[b"L"]), (record.data[0], stored[b"D"])
    return parcel._replace(record=replace(record, log=log, data=data))


def publish(txn: Transaction, parcel: Parcel) -> None:
    """Make it the most recent thread, with its own dates. None may have its name."""
    number = _store(txn, parcel)
    if parcel.number is not None:
        txn.delete(BLOCKS, encoding.number(number))
        txn.delete(CATALOG, trash.TRASH + encoding.number(number))
    # Sweeps rely on order and age rising together, so neither can be put back in time.
    moment = timeline.now(txn)
    order = max(int(parcel.record.updated * 1e6), moment.order + 1)
    record = replace(parcel.record, number=number, age=moment.age, order=order)
    thread = Thread(txn, catalog.thread_key(record.name), record)
    txn.put(CATALOG, catalog.recent_key(order), thread.key)
    timeline.record(txn, moment._replace(order=order))
    thread.save()


def _set_aside(txn: Transaction, parcel: Parcel) -> int:
    number = _store(txn, parcel)
    trash.lease(txn, number, parcel.record.name)
    txn.put(
        BLOCKS, encoding.number(number), b""
    )  # the first row that emptying the trash would take
    return number


def _store(txn: Transaction, parcel: Parcel) -> int:
    record, number = parcel.record, parcel.number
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
    for tag, key, value in parcel.rows:
        table = _TABLES[tag]
        start = catalog_prefix if table is CATALOG else prefix
        txn.put(table, start + key, _aged(tag, value, shift))
    return number


def _aged(tag: bytes, value: bytes, shift: int) -> bytes:
    """Each database counts its own time, so the ages in rows are moved along with the thread's."""
    if tag not in (CHECKPOINTS.tag, WRITES.tag) or not value:
        return value
    fields = encoding.unpack(value)
    if isinstance(fields, int):  # the epoch of an id
        return value
    if tag == WRITES.tag:
        return encoding.pack((fields[0], fields[1] + shift))
    row = records.Row(*fields)
    return encoding.pack(row._replace(age=row.age + shift))


def _weight(row: Row) -> int:
    return len(row[1]) + len(row[2]) + _ROW_OVERHEAD
