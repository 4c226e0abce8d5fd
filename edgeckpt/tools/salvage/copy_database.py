"""Filling a new database from one whose trees are sound, but which may have lost any row."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from edgeckpt.checkpoints import catalog, trash
from edgeckpt.checkpoints.catalog import THREAD_KEY_BYTES, Thread, ThreadRecord, is_thread_key
from edgeckpt.errors import CorruptionError, InputError
from edgeckpt.items import layout, raw
from edgeckpt.storage import Database, Purpose, Transaction, encoding, timeline
from edgeckpt.storage.tables import CAP_KEY, CATALOG, CHECKPOINTS, ITEMS
from edgeckpt.tools.check import steps, threads
from edgeckpt.tools.check.lost_names import Names
from edgeckpt.tools.check.reports import Problem, ThreadLoss
from edgeckpt.tools.salvage import copy_thread

_LAST_NUMBER = b"!threads"
_MIXED = Problem(
    "the record of which pages are current is lost, so any thread or item may be as it was "
    "some time ago, or may have been deleted since"
)


class Recovery:
    """Nobody else has `source` open, so a function that reads it runs once and may write."""

    def __init__(self, source: Database, target: Database, names: Names, *, mixed: bool) -> None:
        """`mixed` says that the rows may come from different commits."""
        self._mixed = mixed
        self._source, self._target, self._names = source, target, names
        self.losses: list[ThreadLoss] = []
        self.problems: list[Problem] = [_MIXED] if mixed else []
        self._records: list[ThreadRecord] = []
        self._listed: set[bytes] = set()  # the keys of threads that other catalog rows mention
        self._settings: dict[bytes, bytes] = {}

    def run(self, progress: Callable[[int, int], object] | None) -> None:
        read = self._source.read
        unrecorded = read(self._read_catalog)
        self._target.write(partial(self._start, numbers=unrecorded))
        parts: list[Callable[[Transaction], None]] = [
            *(partial(self._copy_thread, record=record) for record in self._records),
            *(partial(self._copy_unrecorded, number=number) for number in unrecorded),
            self._copy_store,
        ]
        for done, part in enumerate(parts, 1):
            read(part)
            if progress:
                progress(done, len(parts))
        for key in sorted(self._listed):  # nothing else is left of these
            self.losses.append(ThreadLoss(self._names.threads.get(key), None, 0, None, True))
        if cap := self._settings.get(CAP_KEY):  # last, or it could evict what has been saved
            self._target.flush()
            self._target.write(lambda txn: txn.put(CATALOG, CAP_KEY, cap), Purpose.DELETION)

    def _read_catalog(self, txn: Transaction) -> list[int]:
        """Returns the numbers of the threads that have checkpoints and no record."""
        discarded = set()
        for key, row in txn.scan_unverified(CATALOG, b""):
            assert row is not None
            if is_thread_key(key):
                self._records.append(ThreadRecord(*encoding.unpack(row)))
            elif key.startswith(catalog.RECENT):
                self._listed.add(row)
            elif key.startswith(trash.TRASH):
                discarded.add(encoding.split_number(key[len(trash.TRASH) :])[0])
            elif key.startswith(steps.SETTINGS):
                self._settings[key] = row
        self._records.sort(key=lambda record: record.number)  # the order of their rows
        self._listed -= {catalog.thread_key(record.name) for record in self._records}
        if not steps.has_gaps(txn, CATALOG):
            return []  # so any rows without a record have leaked from a deleted thread
        what = "the catalog has lost rows, so a size cap or whole threads may be missing"
        self.problems.append(Problem(what))
        known = discarded | {record.number for record in self._records}
        return [number for number in _numbers(txn) if number not in known]

    def _start(self, txn: Transaction, numbers: list[int]) -> None:
        for key, row in self._settings.items():
            if key != CAP_KEY:
                txn.put(CATALOG, key, row)
        records = self._records
        last = max([steps.last_number(txn), *numbers, *(record.number for record in records)])
        txn.put(CATALOG, _LAST_NUMBER, encoding.pack(last))
        now = timeline.now(txn)
        age = max([now.age, *(record.age for record in records)])
        order = max([now.order, *(record.order for record in records)])
        timeline.record(txn, now._replace(age=age, order=order))

    def _copy_thread(self, txn: Transaction, record: ThreadRecord) -> None:
        thread, name = Thread(txn, catalog.thread_key(record.name), record), record.name
        try:
            threads.verify(thread)
        except CorruptionError:
            if self._mixed and not copy_thread.has_every_row(thread):
                self.losses.append(ThreadLoss(name, None, 0, record.checkpoints, True))
                return
            remains = copy_thread.Remains(thread, self._names)
            if remains.saved:
                remains.copy(self._target, name)
            lost, saved_as = record.checkpoints - remains.saved, name if remains.saved else None
            if lost or not remains.saved:
                latest_lost = not remains.has_latest(record.checkpoints)
                self.losses.append(ThreadLoss(name, saved_as, remains.saved, lost, latest_lost))
        else:
            copy_thread.copy_whole(thread, self._target)

    def _copy_unrecorded(self, txn: Transaction, number: int) -> None:
        key = self._names.thread_keys.get(number, bytes(THREAD_KEY_BYTES))
        with suppress(CorruptionError):
            if number in self._names.thread_keys:
                Thread.at(txn, key)
                return  # it was deleted: its record is provably absent, or is a newer thread's
        self._listed.discard(key)
        name = self._names.threads.get(key)
        if self._mixed:
            self.losses.append(ThreadLoss(name, None, 0, None, True))
            return
        saved_as = f"salvaged-{number}" if name is None else name
        while self._is_taken(saved_as):
            saved_as += f"-{number}"
        thread = Thread(txn, key, copy_thread.stand_in(txn, saved_as, number))
        remains = copy_thread.Remains(thread, self._names)
        if remains.saved:
            remains.copy(self._target, saved_as)
        loss = ThreadLoss(
            name,
            saved_as if remains.saved else None,
            remains.saved,
            None,
            not remains.has_latest(None),
        )
        self.losses.append(loss)

    def _is_taken(self, name: str) -> bool:
        return self._target.read(lambda txn: Thread.find(txn, name) is not None)

    def _copy_store(self, txn: Transaction) -> None:
        saved: Counter[tuple[str, ...]] = Counter()
        position = None
        while True:
            items, faults, position = raw.survey(txn, position)
            self.problems += (steps.store_problem(*fault) for fault in faults)
            saved.update(item.namespace for item in items)
            self._put_items(items)
            if position is None:
                break
        for key, row in txn.scan_unverified(ITEMS, layout.NAMESPACE):
            summary = layout.Summary(*encoding.unpack(row or b""))
            namespace = summary.labels or layout.labels_of(key[1:])
            if (lost := summary.items - saved[namespace]) > 0:
                what = f"{lost:,} of its {summary.items:,} items are lost"
                self.problems.append(Problem(what, None, namespace))

    def _put_items(self, items: list[raw.RawItem]) -> None:
        try:
            self._target.write(partial(raw.put, items=items))
        except InputError:  # an interrupted reindex leaves vectors of two lengths
            for item in items:
                try:
                    self._target.write(partial(raw.put, items=[item]))
                except InputError:
                    self._target.write(partial(raw.put, items=[item._replace(vectors=())]))
                    what = "its vectors were left out; reindex() makes new ones"
                    self.problems.append(Problem(what, None, item.namespace, item.key))


def _numbers(txn: Transaction) -> Iterator[int]:
    """Of the threads that have rows of checkpoints."""
    start = b""
    while row := next(txn.scan_unverified(CHECKPOINTS, b"", start=start), None):
        number, _ = encoding.split_number(row[0])
        yield number
        start = encoding.number(number + 1)
