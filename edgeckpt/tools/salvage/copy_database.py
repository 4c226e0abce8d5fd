"""Filling a new database from one whose trees are sound, but which may have lost any row."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from edgeckpt.checkpoints import catalog
from edgeckpt.checkpoints.catalog import THREAD_KEY_BYTES, Thread, ThreadRecord
from edgeckpt.errors import CorruptionError
from edgeckpt.storage import Database, Purpose, Readable, Transaction, encoding, timeline
from edgeckpt.storage.tables import CAP_KEY, CATALOG, CHECKPOINTS
from edgeckpt.tools.check import steps, threads
from edgeckpt.tools.check.reports import Problem, ThreadLoss
from edgeckpt.tools.check.thread_list import CatalogSummary, NameIndex
from edgeckpt.tools.salvage import copy_thread
from edgeckpt.tools.salvage.copy_items import copy_items

_MIXED = Problem(
    "the record of which pages are current is lost, so any thread or item may be as it was "
    "some time ago, or may have been deleted since"
)
_CATALOG_GAPS = Problem("the catalog has lost rows, so a size cap or whole threads may be missing")


class DatabaseCopier:
    """`mixed` says that the rows of `source` may come from different commits.

    The functions that read `source` write to `target` and to this object. That is safe because
    nobody else has `source` open, so a read of it is never run a second time.
    """

    def __init__(
        self, source: Readable, target: Database, names: NameIndex, *, mixed: bool
    ) -> None:
        self._source, self._target, self._names, self._mixed = source, target, names, mixed
        self.losses: list[ThreadLoss] = []
        self.problems: list[Problem] = [_MIXED] if mixed else []
        self._lost_keys: set[bytes] = set()  # of listed threads of which nothing has been found

    def run(self, progress: Callable[[int, int], object] | None) -> None:
        read = self._source.read
        summary = read(lambda txn: CatalogSummary(txn.scan_unverified(CATALOG, b"")))
        settings = read(lambda txn: dict(txn.scan_unverified(CATALOG, steps.SETTINGS)))
        cap, self._lost_keys = settings.pop(CAP_KEY, None), summary.lost_keys()
        records = sorted(summary.records.values(), key=lambda record: record.number)  # as stored
        unrecorded: list[int] = []
        # In a catalog without gaps, rows that have no record have leaked from a deleted thread.
        if read(partial(steps.has_gaps, table=CATALOG)):
            self.problems.append(_CATALOG_GAPS)
            unrecorded = read(lambda txn: sorted(set(_thread_numbers(txn)) - summary.numbers))
        self._target.write(lambda txn: _copy_settings(txn, settings, records, unrecorded))
        parts: list[Callable[[Transaction], None]] = [
            *(partial(self._copy_thread, record=record) for record in records),
            *(partial(self._copy_unrecorded, number=number) for number in unrecorded),
            lambda txn: self.problems.extend(copy_items(txn, self._target)),
        ]
        for done, part in enumerate(parts, 1):
            read(part)
            if progress:
                progress(done, len(parts))
        for key in sorted(self._lost_keys):
            self._lose(self._names.threads.get(key), None)
        if cap:  # last, or it could evict what has been saved
            self._target.write(lambda txn: txn.put(CATALOG, CAP_KEY, cap), Purpose.DELETION)

    def note_set_back(self, newest: ThreadRecord) -> None:
        """For a thread that was copied as it was before `newest`, or not at all."""
        copy = self._target.read(lambda txn: (t := Thread.find(txn, newest.name)) and t.record)
        saved_as, saved = (copy.name, copy.checkpoints) if copy else (None, 0)
        lost = newest.checkpoints - saved if newest.checkpoints > saved else None
        self.losses = [loss for loss in self.losses if loss.thread != newest.name]
        self.losses.append(ThreadLoss(newest.name, saved_as, saved, lost, latest_lost=True))

    def _copy_thread(self, txn: Transaction, record: ThreadRecord) -> None:
        thread = Thread(txn, catalog.thread_key(record.name), record)
        try:
            threads.verify(thread)
        except CorruptionError:
            if self._mixed and not copy_thread.has_every_row(thread):
                self._lose(record.name, record.checkpoints)
            else:
                self._copy_damaged(thread, record.name, record.checkpoints)
        else:
            copy_thread.copy_whole(thread, self._target)

    def _copy_unrecorded(self, txn: Transaction, number: int) -> None:
        """For a thread that has checkpoints and no record."""
        key = self._names.thread_keys.get(number, bytes(THREAD_KEY_BYTES))
        with suppress(CorruptionError):
            if number in self._names.thread_keys:
                Thread.at(txn, key)
                return  # it was deleted: its record is provably absent, or is a newer thread's
        self._lost_keys.discard(key)
        name = self._names.threads.get(key)
        if self._mixed:
            self._lose(name, None)
            return
        new_name = f"salvaged-{number}" if name is None else name
        while self._target.read(partial(Thread.find, name=new_name)):
            new_name += f"-{number}"
        record = copy_thread.reconstruct_record(txn, new_name, number)
        self._copy_damaged(Thread(txn, key, record), name, None)

    def _copy_damaged(self, thread: Thread, name: str | None, total: int | None) -> None:
        """`name` and `total`, its number of checkpoints, are None if the damage hides them."""
        damaged = copy_thread.DamagedThread(thread, self._names)
        if saved := damaged.readable:
            damaged.copy_to(self._target)
        if not saved or saved != total:
            saved_as = thread.record.name if saved else None
            lost = None if total is None else total - saved
            latest_lost = not damaged.has_latest(total)
            self.losses.append(ThreadLoss(name, saved_as, saved, lost, latest_lost))

    def _lose(self, name: str | None, checkpoints: int | None) -> None:
        self.losses.append(ThreadLoss(name, None, 0, checkpoints, latest_lost=True))


def _copy_settings(
    txn: Transaction,
    settings: dict[bytes, bytes | None],
    records: list[ThreadRecord],
    unrecorded: list[int],
) -> None:
    """The counters may be lost or out of date, so they are raised above those of every thread."""
    for key, row in settings.items():
        assert row is not None  # the source has only sound rows
        txn.put(CATALOG, key, row)
    last = max([catalog.last_number(txn), *unrecorded, *(record.number for record in records)])
    catalog.set_last_number(txn, last)
    now = timeline.now(txn)
    age = max([now.age, *(record.age for record in records)])
    order = max([now.order, *(record.order for record in records)])
    timeline.record(txn, now._replace(age=age, order=order))


def _thread_numbers(txn: Transaction) -> Iterator[int]:
    """Of the threads that have rows of checkpoints."""
    start = b""
    while row := next(txn.scan_unverified(CHECKPOINTS, b"", start=start), None):
        number, _ = encoding.split_number(row[0])
        yield number
        start = encoding.number(number + 1)
