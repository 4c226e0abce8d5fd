"""Choosing threads to prune or delete, telling what that would remove, and then removing it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta, timezone
from functools import partial
from typing import Any, NamedTuple

from edgeckpt.checkpoints import listing
from edgeckpt.checkpoints.catalog import Thread, require_thread
from edgeckpt.checkpoints.status import Status
from edgeckpt.checkpoints.thread_scan import Damage, skip_if_damaged
from edgeckpt.compat import filters, plain
from edgeckpt.errors import CorruptionError
from edgeckpt.retention import removal, tombstones
from edgeckpt.retention.garbage import collect
from edgeckpt.storage import Database, Purpose, Transaction, timeline
from edgeckpt.tools.check import thread_list

# LangGraph is younger than this, so an earlier date comes from a clock that had not been set.
_EARLIEST_REAL_DATE = datetime(2024, 1, 1, tzinfo=timezone.utc).timestamp()

_Function = Callable[[Transaction], Any]


class Criteria(NamedTuple):
    """A thread must meet all that are given."""

    statuses: Collection[Status] | None
    older_than: timedelta | None
    metadata: Mapping[str, Any] | None

    def allows(self, status: Status) -> bool:
        return self.statuses is None or status in self.statuses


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
    complete: bool  # False if damage may have kept other threads from being found
    _criteria: Criteria = field(repr=False)
    _fingerprints: Mapping[str, object] = field(repr=False)
    _open: Callable[[], Database] = field(repr=False)

    def apply(self, progress: Callable[[int, int], object] | None = None) -> RemovalReport:
        """Remove thread by thread, each durably. `progress` gets the count done and the total."""
        removed, changed = [], []
        damage: list[Damage] = []
        with self._open() as db:
            for done, planned in enumerate(self.threads, 1):
                try:
                    with skip_if_damaged(planned.thread_id, damage):
                        removed += self._remove(db, planned)
                except _Changed:
                    changed.append(planned.thread_id)
                if progress:
                    progress(done, len(self.threads))
        return RemovalReport(tuple(removed), tuple(changed), tuple(one.thread for one in damage))

    def _remove(self, db: Database, planned: Loss) -> list[Loss]:
        name = planned.thread_id
        if planned.updated_at is None:
            db.write(partial(_discard_unreadable, name=name), Purpose.DELETION)
            removal.empty_trash(db)
            return [planned]
        guarded = _Guarded(db, partial(self._run_if_chosen, planned))
        if self.keep_last is None:
            removal.delete_thread(guarded, name)
            return guarded.removed or []
        checkpoints, size = removal.keep_last(guarded, name, self.keep_last)
        return (
            [replace(planned, checkpoints=checkpoints, bytes=max(0, size))] if checkpoints else []
        )

    def _run_if_chosen(
        self, planned: Loss, remove: _Function, txn: Transaction
    ) -> tuple[Any, list[Loss]]:
        """Test the thread and run `remove` in one transaction, so no write can come between."""
        thread = Thread.find(txn, planned.thread_id)
        if thread and not self._is_still_chosen(thread):
            raise _Changed
        checkpoints, size = _size(thread)
        return remove(txn), [
            replace(planned, checkpoints=checkpoints, bytes=size)
        ] if thread else []

    def _is_still_chosen(self, thread: Thread) -> bool:
        statuses, older_than, metadata = self._criteria
        if _fingerprint(thread) == self._fingerprints[thread.record.name]:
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
    """A database for a removal of several commits, which passes the first through `guard`."""

    def __init__(self, db: Database, guard: Callable[..., tuple[Any, list[Loss]]]) -> None:
        self._db, self._guard, self.read = db, guard, db.read
        self.removed: list[Loss] | None = None  # all that it held, once the first write is done

    def write(self, function: _Function, purpose: Purpose = Purpose.WRITE) -> Any:
        if self.removed is not None:
            return self._db.write(function, purpose)
        result, self.removed = self._db.write(partial(self._guard, function), purpose)
        return result


class _Chosen(NamedTuple):
    loss: Loss
    fingerprint: object
    undated: bool


def make(
    db: Database,
    names: Collection[str] | None,
    criteria: Criteria,
    keep_last: int | None,
    open_to_write: Callable[[], Database],
) -> RemovalPlan:
    find = Thread.find if names is None else require_thread
    # A thread whose record is unreadable can be deleted, and can meet no criterion but its status.
    needs_record = keep_last is not None or criteria.older_than is not None or criteria.metadata

    def choose(txn: Transaction, name: str) -> _Chosen | None:
        if criteria.allows("damaged") and not needs_record and thread_list.is_unreadable(txn, name):
            return _Chosen(Loss(name, "damaged", None, 0, 0), None, False)
        thread = find(txn, name)
        return None if thread is None else _consider(thread, criteria, keep_last)

    complete = True
    if names is None:
        every = thread_list.list_threads(db)
        names, complete = every.names, every.complete
    chosen = []
    damage: list[Damage] = []
    for name in dict.fromkeys(names):
        with skip_if_damaged(name, damage):
            if one := db.read(partial(choose, name=name)):
                chosen.append(one)
    return RemovalPlan(
        keep_last,
        tuple(one.loss for one in chosen if not one.undated),
        tuple(one.loss.thread_id for one in chosen if one.undated),
        tuple(one.thread for one in damage),
        complete,
        criteria,
        {one.loss.thread_id: one.fingerprint for one in chosen},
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
        if not criteria.allows("damaged"):
            raise
        status = "damaged"  # deleting it is one way out of the damage
    if not criteria.allows(status):
        return None
    if criteria.metadata and not _has_metadata(thread, criteria.metadata):
        return None
    fingerprint = _fingerprint(thread)
    updated = datetime.fromtimestamp(record.updated, timezone.utc)
    lost = _size(thread) if keep_last is None else _prune_as_dry_run(thread, keep_last)
    if keep_last is not None and not lost[0]:
        return None
    return _Chosen(Loss(record.name, status, updated, *lost), fingerprint, undated)


def _prune_as_dry_run(thread: Thread, keep_last: int) -> tuple[int, int]:
    """The thread is in a read transaction of its own, whose changes are never stored."""
    before = _size(thread)
    tombstones.keep_last(thread, keep_last)
    if thread.record.checkpoints < before[0]:
        collect(thread)
    return _lost_since(before, thread)


def _has_metadata(thread: Thread, wanted: Mapping[str, Any]) -> bool:
    stored = listing.describe(thread).metadata
    return filters.matches(plain.decode_mapping(stored) if stored else {}, wanted)


def _fingerprint(thread: Thread) -> object:
    """Changes with every write to the thread, even while the date stands still."""
    return thread.record.number, thread.record.updated, thread.record.age


def _size(thread: Thread | None) -> tuple[int, int]:
    return (thread.record.checkpoints, thread.disk_bytes_if_readable()) if thread else (0, 0)


def _lost_since(before: tuple[int, int], thread: Thread | None) -> tuple[int, int]:
    checkpoints, size = _size(thread)
    return before[0] - checkpoints, max(0, before[1] - size)
