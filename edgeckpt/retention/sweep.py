"""Applying a retention policy in periodic sweeps. `on_put` has the part that runs with a put."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from edgeckpt.checkpoints import trash
from edgeckpt.checkpoints.catalog import Thread, ThreadRecord, name_in_errors
from edgeckpt.checkpoints.thread_scan import PAGE, Damage, scan
from edgeckpt.errors import CorruptionError, EdgeError, StorageFullError
from edgeckpt.retention import garbage, removal, timekeeping, tombstones, verdicts
from edgeckpt.retention.policy import Retention
from edgeckpt.retention.verdicts import Verdict
from edgeckpt.storage import Database, Purpose, Transaction, timeline
from edgeckpt.storage.timeline import Stopwatch
from edgeckpt.system.background import Periodic

_CHECKPOINTS_PER_COMMIT = 4  # threads share a commit up to this, and so hold up no put for long


@dataclass(frozen=True, slots=True)
class SweepReport:
    """What a sweep removed, or with `dry_run` what it would remove."""

    threads_deleted: tuple[str, ...] = ()
    threads_pruned: tuple[str, ...] = ()  # they lost history, and keep their latest state
    checkpoints_removed: int = 0
    bytes_freed: int = 0  # about; the file reuses them, and shrinks only on `compact`
    dry_run: bool = False


@dataclass(slots=True)
class _Outcome:
    thread: str
    deleted: bool
    checkpoints: int
    bytes: int
    collected: bool = True  # or the space takes more commits to free


class Sweeper:
    def __init__(self, db: Database, policy: Retention) -> None:
        self._db, self.policy = db, policy
        self._periodic: Periodic | None = None
        self._timekeeper = timekeeping.Timekeeper(db)
        # The orders up to which no thread needs another look, until it is written to again.
        self._expired_to = self._trimmed_to = 0

    def start(self) -> None:
        """Sweep in the background. The interval runs on across restarts, for short programs."""
        if self.policy.ttl is None and self.policy.keep_last is None:
            return
        interval = self.policy.sweep_interval.total_seconds()
        waited = self._db.read(partial(timekeeping.since_last_sweep, clock=self.policy.clock))
        if waited is None:  # as a deletion, so that a full database opens; it happens once
            self._db.write(timekeeping.note_sweep, Purpose.DELETION)
        first = max(0.0, interval - (waited or 0.0))
        self._periodic = Periodic(self._sweep_unattended, interval, "edgeckpt-sweep", first=first)
        self._db.engine.reclaimers.add(self)
        self.keep_running()

    def stop(self) -> None:
        if self._periodic:
            self._periodic.stop()
        self._timekeeper.stop()

    def keep_running(self) -> None:
        if self._periodic:
            self._periodic.ensure_running()
            if self.policy.ttl is not None:
                self._timekeeper.ensure_running()

    def reclaim(self) -> bool:
        """For the size cap, which takes expired data first."""
        if self._db.closed:
            return False
        try:
            report = self.sweep(unlimited=True)
        finally:
            self._db.engine.commit_pending()
        return bool(report.threads_deleted or report.checkpoints_removed)

    def sweep(
        self, *, dry_run: bool = False, unlimited: bool = False, stop: Callable[[], bool] = bool
    ) -> SweepReport:
        """A thread that is damaged, or that there is no room to prune, raises at the end."""
        db = self._db
        if not dry_run:
            db.require_writable()
            removal.empty_trash(db)
        outcomes: list[_Outcome] = []
        failures: list[EdgeError] = []
        marks = [self._expired_to, self._trimmed_to]
        for names in self._due(marks, failures, None if unlimited else self.policy.sweep_limit):
            if stop():
                return SweepReport()
            try:
                outcomes += self._apply(names, dry_run)
            except (CorruptionError, StorageFullError):
                for name in names:
                    try:
                        outcomes += self._apply([name], dry_run, frugal=True)
                    except (CorruptionError, StorageFullError) as error:
                        failures.append(error)
        if not dry_run and (self.policy.ttl or self.policy.keep_last):
            db.write(timekeeping.note_sweep, Purpose.UPKEEP)
        if failures:
            raise failures[0]
        if not dry_run:
            self._expired_to, self._trimmed_to = marks
        return SweepReport(
            tuple(outcome.thread for outcome in outcomes if outcome.deleted),
            tuple(o.thread for o in outcomes if o.checkpoints and not o.deleted),
            sum(outcome.checkpoints for outcome in outcomes),
            sum(outcome.bytes for outcome in outcomes),
            dry_run,
        )

    def _sweep_unattended(self) -> None:
        if not self._db.closed:
            self.sweep(stop=lambda: self._periodic is not None and self._periodic.stopping)

    def _due(
        self, marks: list[int], failures: list[EdgeError], limit: int | None
    ) -> Iterator[list[str]]:
        """Groups of threads that have something to lose. Moves `marks` past those that have not."""
        chosen: set[str] = set()
        if self.policy.ttl is not None:
            expired = self._scan(marks, 0, verdicts.on_expiry, failures)
            yield from _grouped(islice(expired, limit), chosen)
        if self.policy.keep_last is not None:
            yield from _grouped(self._scan(marks, 1, verdicts.on_length, failures), chosen)

    def _scan(
        self,
        marks: list[int],
        which: int,
        judge: Callable[[Retention, Thread, Stopwatch], Verdict | None],
        failures: list[EdgeError],
    ) -> Iterator[tuple[str, int]]:
        """Goes from the longest unused thread, until `judge` has no verdict."""
        end, settled = self._db.read(timeline.now).order, True

        def look(thread: Thread) -> tuple[ThreadRecord, Verdict] | None:
            verdict = judge(self.policy, thread, timeline.stopwatch(thread.txn, self.policy.clock))
            return verdict and (thread.record, verdict)

        for order, result in scan(self._db, look, after=marks[which], page_size=PAGE // 8):
            if order > end or result is None:
                return
            if isinstance(result, Damage):
                failures.append(result.error)
                settled = False
                continue
            record, verdict = result
            if settled := settled and verdict.settled:
                marks[which] = order
            if verdict.needs_work:
                yield record.name, record.checkpoints + record.tombstones

    def _apply(self, names: list[str], dry_run: bool, *, frugal: bool = False) -> list[_Outcome]:
        """`frugal` needs the least room. It is for one thread, whose deletion is never refused."""
        if dry_run:
            return self._db.read(partial(self._treat, names=names, at_once=True))
        deletes = frugal and self._db.read(partial(self._is_doomed, name=names[0]))
        treat = partial(self._treat, names=names, frugal=frugal)
        outcomes = removal.discarding(
            self._db, treat, Purpose.DELETION if deletes else Purpose.UPKEEP
        )
        for outcome in outcomes:
            if not outcome.collected:
                outcome.bytes += removal.finish(self._db, outcome.thread)
        return outcomes

    def _treat(
        self, txn: Transaction, names: list[str], *, at_once: bool = False, frugal: bool = False
    ) -> list[_Outcome]:
        """Judges each thread again, since it may have been written to after it was chosen."""
        watch, outcomes = timeline.stopwatch(txn, self.policy.clock), []
        for name in names:
            with name_in_errors(name):
                if thread := Thread.find(txn, name):
                    outcomes.append(self._treat_thread(thread, watch, at_once, frugal))
        return outcomes

    def _is_doomed(self, txn: Transaction, name: str) -> bool:
        with name_in_errors(name):
            thread, watch = Thread.find(txn, name), timeline.stopwatch(txn, self.policy.clock)
            return thread is not None and self._deletes(
                verdicts.on_expiry(self.policy, thread, watch)
            )

    def _deletes(self, expired: Verdict | None) -> bool:
        return expired is not None and expired.needs_work and self.policy.on_expiry == "delete"

    def _treat_thread(
        self, thread: Thread, watch: Stopwatch, at_once: bool, frugal: bool
    ) -> _Outcome:
        record, keep = thread.record, self.policy.keep_last
        checkpoints, size = record.checkpoints, thread.disk_bytes_if_readable()
        expired = verdicts.on_expiry(self.policy, thread, watch)
        if self._deletes(expired):
            trash.discard(thread)
            return _Outcome(record.name, True, checkpoints, size)
        if expired and self.policy.on_expiry == "keep_latest":
            keep = 1
        if keep is not None:
            tombstones.keep_last(thread, keep)
        collected = not record.tombstones or garbage.collect(thread, frugal=frugal)
        while at_once and not collected:
            collected = garbage.collect(thread)
        freed = max(0, size - thread.disk_bytes())
        return _Outcome(record.name, False, checkpoints - record.checkpoints, freed, collected)


def _grouped(threads: Iterator[tuple[str, int]], chosen: set[str]) -> Iterator[list[str]]:
    group: list[str] = []
    weight = 0
    for name, checkpoints in threads:
        if name not in chosen:
            chosen.add(name)
            group.append(name)
            weight += max(1, checkpoints)
        if weight >= _CHECKPOINTS_PER_COMMIT:
            yield group
            group, weight = [], 0
    if group:
        yield group
