"""Copying a thread. The copy has bytes of its own, so that either can be pruned or erased alone.

A large thread is staged over many commits. Its closed blocks go first, a few from each read: they
never gain a byte, so an earlier version of one serves any later state. The read that reaches their
end also takes all the other rows, and the copy is of that state.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from edgeckpt.checkpoints import catalog, staging, trash
from edgeckpt.checkpoints.catalog import Thread, ThreadRecord
from edgeckpt.checkpoints.staging import Row
from edgeckpt.errors import BusyError, EdgeError, InputError, StorageFullError
from edgeckpt.storage import Encoded, Purpose, Transaction, Writable, encoding
from edgeckpt.storage.space import live_limit
from edgeckpt.storage.tables import BLOCKS, CAP_KEY, CATALOG

COMMIT_BYTES = 4_000_000
_ATTEMPTS = 3
_ROW_COST = 1500  # in bytes of blocks that take as long to commit
_LOG, _DATA, _FRAGMENTS = b"L", b"D", b"~"  # how the keys of a thread's blocks begin
_OTHER_TABLES = [table for table in staging.TABLES.values() if table is not BLOCKS]


class _Rest(NamedTuple):
    """One state of the source, without its closed blocks."""

    record: ThreadRecord
    fragments: list[Row]
    rows: list[Encoded]  # compressed, in one list for each commit


def copy_thread(db: Writable, source: str, target: str, empty_trash: Callable[[], None]) -> bool:
    """Returns whether the copy holds bytes that GC has dropped from the source, or is dropping.

    A large copy starts again if its source is deleted or evicted from, or its rows cleared.
    """
    for attempt in range(1, _ATTEMPTS + 1):
        if source == target or not (record := db.write(partial(_copy_if_small, source, target))):
            break
        if attempt == 1:  # what a killed copy has left must not make this one evict history
            db.write(partial(trash.end_leases, only=catalog.thread_key(target)), Purpose.DELETION)
            empty_trash()
        copy = _LargeCopy(db, record, target)
        try:
            return copy.run()
        except BaseException as error:
            with suppress(EdgeError):  # then the lease runs out, as after a crash
                copy.end_lease()
                empty_trash()
            # The blocks that were staged first may hold history that has been evicted since.
            may_fit = isinstance(error, StorageFullError) and db.read(copy.source_was_collected)
            if attempt == _ATTEMPTS or not (may_fit or isinstance(error, BusyError)):
                raise
    return False


def _copy_if_small(source: str, target: str, txn: Transaction) -> ThreadRecord | None:
    """Returns the record of a source that is too large."""
    thread = Thread.find(txn, source)
    if thread is None:
        return None
    _require_absent(txn, target)
    rows = thread.record.checkpoints + thread.record.tombstones + thread.record.tasks
    if (size := thread.disk_bytes()) + rows * _ROW_COST <= COMMIT_BYTES:
        _publish(thread.record, target, None, staging.rows_of(thread), txn)
        return None
    cap = txn.get(CATALOG, CAP_KEY)
    if cap is not None and size > live_limit(encoding.unpack(cap)):  # before anything is evicted
        raise StorageFullError(
            f"{txn.codec.path}: a copy of {size:,} bytes can never fit under the size cap of "
            f"{encoding.unpack(cap):,}. Prune the thread first, or raise max_bytes."
        )
    return thread.record


class _LargeCopy:
    def __init__(self, db: Writable, source: ThreadRecord, target: str) -> None:
        self._db, self._source, self._target = db, source, target
        self._number: int | None = None
        self._next_keys = {_LOG: _LOG, _DATA: _DATA}  # of the closed blocks still to be read
        self._closed_bytes: Counter[bytes] = Counter()

    def run(self) -> bool:
        rest = None
        while rest is None:
            blocks, rest = self._db.read(self._read)
            for _, key, row in blocks:
                self._next_keys[key[:1]] = key + b"\0"
                self._closed_bytes[key[:1]] += len(row)
            self._stage(blocks)
        for packed in rest.rows:
            self._stage(encoding.unpack(self._db.read(partial(_decode, packed))))
        record = rest.record
        if record.generation != self._source.generation:  # the copy has bytes that GC has dropped
            log = record.log[0], self._closed_bytes[_LOG]
            data = record.data[0], self._closed_bytes[_DATA]
            record = replace(record, log=log, data=data)
            record.mark_collection_unfinished()
        self._db.write(partial(_publish, record, self._target, self._number, rest.fragments))
        return record.has_unfinished_collection

    def end_lease(self) -> None:
        if self._number is not None:
            prefix = encoding.number(self._number)
            self._db.write(partial(trash.end_leases, only=prefix), Purpose.DELETION)

    def source_was_collected(self, txn: Transaction) -> bool:
        thread = Thread.find(txn, self._source.name)
        return thread is None or thread.record.generation != self._source.generation

    def _read(self, txn: Transaction) -> tuple[list[Row], _Rest | None]:
        thread = Thread.find(txn, self._source.name)
        if thread is None or thread.record.number != self._source.number:
            raise BusyError(
                f"{txn.codec.path}: thread {self._source.name!r} was deleted while it was being "
                "copied. Copy again."
            )
        closed = (staging.rows_under(thread, BLOCKS, *start) for start in self._next_keys.items())
        blocks = next(_commits(chain.from_iterable(closed)), [])
        if sum(map(_cost, blocks)) >= COMMIT_BYTES:
            return blocks, None
        fragments = list(staging.rows_under(thread, BLOCKS, _FRAGMENTS))
        commits = _commits(staging.rows_of(thread, _OTHER_TABLES))
        packed = [txn.codec.encode(encoding.pack(rows)) for rows in commits]
        return blocks, _Rest(thread.record, fragments, packed)

    def _stage(self, rows: list[Row]) -> None:
        def store(txn: Transaction) -> int:
            _require_absent(txn, self._target)
            return staging.store(txn, self._target, self._number, rows, last=False, verb="Copy")

        if rows:
            self._number = self._db.write(store)


def _publish(
    source: ThreadRecord, target: str, number: int | None, rows: Iterable[Row], txn: Transaction
) -> None:
    _require_absent(txn, target)
    number = staging.store(txn, target, number, rows, last=True, verb="Copy")
    record = replace(source, name=target, number=number, created=0.0, order=0)
    thread = Thread(txn, catalog.thread_key(target), record)
    thread.touch()
    thread.save()


def _require_absent(txn: Transaction, target: str) -> None:
    if Thread.find(txn, target):
        raise InputError(
            f"{txn.codec.path}: thread {target!r} exists, and a copy would overwrite it. "
            "Delete it first, or choose another id."
        )


def _commits(rows: Iterable[Row]) -> Iterator[list[Row]]:
    some, cost = [], 0
    for row in rows:
        some.append(row)
        if (cost := cost + _cost(row)) >= COMMIT_BYTES:
            yield some
            some, cost = [], 0
    if some:
        yield some


def _cost(row: Row) -> int:
    return len(row[2]) + _ROW_COST


def _decode(packed: Encoded, txn: Transaction) -> bytes:
    return txn.codec.decode(packed)
