"""Choosing threads to prune or delete, telling what that would remove, and then removing it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from edgeckpt.checkpoints import listing
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.checkpoints.status import Status
from edgeckpt.compat import filters, plain
from edgeckpt.errors import CorruptionError
from edgeckpt.retention import removal, tombstones
from edgeckpt.retention.garbage import collect
from edgeckpt.storage import Database, Purpose, Transaction, timeline
from edgeckpt.tools.check import thread_list
from edgeckpt.tools.inspect import lookup

# LangGraph is younger than this, so an earlier date comes from a clock that had not been set.
_EARLIEST_REAL_DATE = datetime(2024, 1, 1, tzinfo=UTC).timestamp()


class Criteria(NamedTuple):
    """A thread must meet all that are given."""

    statuses: Collection[Status] | None
    older_than: timedelta | None
    metadata: Mapping[str, Any] | None


@dataclass(frozen=True, slots=True)
class Loss:
    """What one thread loses."""

    thread_id: str
    status: Status
    updated_at: datetime | None  # None if its own record is damaged; the counts are then 0
    checkpoints: int
    bytes: int  # about


@dataclass(frozen=True, slots=True)
class RemovalReport:
    removed: tuple[Loss, ...]
    spared: tuple[str, ...]  # written to since they were chosen
    damaged: tuple[str, ...]  # damage kept them from being pruned or deleted


@dataclass(frozen=True, slots=True)
class RemovalPlan:
    """What would go. Nothing does until `apply`."""

    keep_last: int | None  # None deletes whole threads
    threads: tuple[Loss, ...]
    undated: tuple[str, ...]  # left out: they look old only because the clock was not set
    damaged: tuple[str, ...]  # left out: too damaged to be judged by the criteria, or pruned
    complete: bool  # False if damage may hide yet other threads
    _criteria: Criteria = field(repr=False)
    _marks: Mapping[str, object] = field(repr=False)
    _open: Callable[[], Database] = field(repr=False)

    def apply(self, progress: Callable[[int, int], object] | None = None) -> RemovalReport:
        """Remove thread by thread, each durably. `progress` gets the count done and the total."""
        removed, spared, damaged = [], [], []
        with self._open() as db:
            for done, planned in enumerate(self.threads, 1):
                try:
                    removed += self._remove(db, planned)
                except _Changed:
                    spared.append(planned.thread_id)
                except CorruptionError:
                    damaged.append(planned.thread_id)
                if progress:
                    progress(done, len(self.threads))
        return RemovalReport(tuple(removed), tuple(spared), tuple(damaged))

    def _remove(self, db: Database, planned: Loss) -> list[Loss]:
        name = planned.thread_id
        if planned.updated_at is None:
            db.write(partial(_discard_unreadable, name=name), Purpose.DELETION)
            removal.empty_trash(db)
            return [planned]
        guarded = _Guarded(db, name, self._still_chosen)
        if self.keep_last is None:
            removal.delete_thread(guarded, name)
        else:
            removal.keep_last(guarded, name, self.keep_last)
        checkpoints, size = guarded.taken
        gone = guarded.existed and (checkpoints or self.keep_last is None)
        return [replace(planned, checkpoints=checkpoints, bytes=size)] if gone else []

    def _still_chosen(self, thread: Thread) -> bool:
        statuses, older_than, metadata = self._criteria
        if _mark(thread) == self._marks[thread.record.name]:
            return True
        if statuses is not None or older_than is not None:
            return False
        return not metadata or _has_metadata(thread, metadata)


class _Changed(Exception):
    """The thread is no longer the one that was chosen."""


def _discard_unreadable(txn: Transaction, name: str) -> None:
    if not thread_list.is_unreadable(txn, name):
        raise _Changed
    thread_list.discard_unreadable(txn, name)


class _Guarded:
    """A database whose first write happens only if the thread is still to be removed.

    The test shares that write's transaction, so no other writer can come between the two.
    """

    def __init__(self, db: Database, name: str, allows: Callable[[Thread], bool]) -> None:
        self._db, self._name, self._allows = db, name, allows
        self._begun = self.existed = False
        self.taken = 0, 0  # checkpoints and bytes, by that first write
        self.read = db.read

    def write(
        self, function: Callable[[Transaction], Any], purpose: Purpose = Purpose.WRITE
    ) -> Any:
        attempt = function if self._begun else partial(self._first, function)
        result = self._db.write(attempt, purpose)
        self._begun = True
        return result

    def _first(self, function: Callable[[Transaction], Any], txn: Transaction) -> Any:
        thread = Thread.find(txn, self._name)
        if thread and not self._allows(thread):
            raise _Changed
        before = _holdings(thread)
        result = function(txn)
        self.existed = thread is not None
        self.taken = _difference(before, _holdings(Thread.find(txn, self._name)))
        return result


class _Chosen(NamedTuple):
    loss: Loss
    mark: object
    undated: bool


def make(
    db: Database,
    names: Collection[str] | None,
    criteria: Criteria,
    keep_last: int | None,
    open_to_write: Callable[[], Database],
) -> RemovalPlan:
    find = Thread.find if names is None else lookup.thread_named
    by_status = criteria.statuses is None or "damaged" in criteria.statuses
    judged = keep_last is not None or criteria.older_than is not None or criteria.metadata
    outright = by_status and not judged

    def look(txn: Transaction, name: str) -> _Chosen | None:
        if outright and thread_list.is_unreadable(txn, name):
            return _Chosen(Loss(name, "damaged", None, 0, 0), None, False)
        thread = find(txn, name)
        return None if thread is None else _consider(thread, criteria, keep_last)

    complete = True
    if names is None:
        every = thread_list.take(db)
        names, complete = every.names, every.complete
    chosen, damaged = [], []
    for name in dict.fromkeys(names):
        try:
            if one := db.read(partial(look, name=name)):
                chosen.append(one)
        except CorruptionError:
            damaged.append(name)
    return RemovalPlan(
        keep_last,
        tuple(one.loss for one in chosen if not one.undated),
        tuple(one.loss.thread_id for one in chosen if one.undated),
        tuple(damaged),
        complete,
        criteria,
        {one.loss.thread_id: one.mark for one in chosen},
        open_to_write,
    )


def _consider(thread: Thread, criteria: Criteria, keep_last: int | None) -> _Chosen | None:
    record, undated = thread.record, False
    if criteria.older_than is not None:
        now, seconds = timeline.now(thread.txn), criteria.older_than.total_seconds()
        if now.wall - record.updated <= seconds:
            return None
        undated = record.updated < _EARLIEST_REAL_DATE and now.age - record.age <= seconds
    try:
        status = listing.describe(thread).info.status
    except CorruptionError:
        if criteria.statuses is not None and "damaged" not in criteria.statuses:
            raise
        status = "damaged"  # deleting it is one way out of the damage
    if criteria.statuses is not None and status not in criteria.statuses:
        return None
    if criteria.metadata and not _has_metadata(thread, criteria.metadata):
        return None
    mark, updated = _mark(thread), datetime.fromtimestamp(record.updated, UTC)
    lost = _holdings(thread) if keep_last is None else _rehearse(thread, keep_last)
    if keep_last is not None and not lost[0]:
        return None
    return _Chosen(Loss(record.name, status, updated, *lost), mark, undated)


def _rehearse(thread: Thread, keep_last: int) -> tuple[int, int]:
    txn, before = thread.txn, _holdings(thread)
    tombstones.keep_last(thread, keep_last)
    if thread.record.checkpoints < before[0]:
        collect(thread)
    lost = _difference(before, _holdings(thread))
    txn.rollback()  # or they would pile up over a page of threads
    return lost


def _has_metadata(thread: Thread, wanted: Mapping[str, Any]) -> bool:
    stored = listing.describe(thread).metadata
    return filters.matches(plain.decode_mapping(stored) if stored else {}, wanted)


def _mark(thread: Thread) -> object:
    """Changes with every write to the thread, even while the date stands still."""
    return thread.record.number, thread.record.updated, thread.record.age


def _holdings(thread: Thread | None) -> tuple[int, int]:
    return (thread.record.checkpoints, thread.disk_bytes_if_readable()) if thread else (0, 0)


def _difference(before: tuple[int, int], after: tuple[int, int]) -> tuple[int, int]:
    return before[0] - after[0], max(0, before[1] - after[1])
