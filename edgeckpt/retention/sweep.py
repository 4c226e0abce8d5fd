"""Applying a retention policy: a little with each put, and the rest in sweeps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from edgeckpt import timeline
from edgeckpt.background import Periodic
from edgeckpt.checkpoints import catalog, trash
from edgeckpt.checkpoints.catalog import Namespace, Thread, ThreadRecord, naming
from edgeckpt.checkpoints.paging import PAGE, Damage, look_at
from edgeckpt.database import Database
from edgeckpt.engine.cache import Cache
from edgeckpt.engine.transaction import Transaction
from edgeckpt.errors import CorruptionError, EdgeError, StorageFullError
from edgeckpt.retention import collect, hide, removal, timekeeping, verdicts
from edgeckpt.retention.policy import Retention
from edgeckpt.retention.verdicts import Verdict
from edgeckpt.timeline import Stopwatch

_HIDDEN_PER_PUT = 64  # more than one only where history is older than the policy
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
        # The orders up to which no thread needs another look, until it is written to again.
        self._expired_to = self._trimmed_to = 0

    def start(self) -> None:
        """Sweep in the background. The interval runs on across restarts, for short programs."""
        if self.policy.ttl is None and self.policy.keep_last is None:
            return
        interval = self.policy.sweep_interval.total_seconds()
        waited = self._db.read(partial(timekeeping.since_last_sweep, clock=self.policy.clock))
        if waited is None:  # as a deletion, so that a full database opens; it happens once
            self._db.write(timekeeping.note_sweep, frees=True)
        first = max(0.0, interval - (waited or 0.0))
        self._periodic = Periodic(self._sweep_unattended, interval, "edgeckpt-sweep", first=first)
        self._db.engine.reclaimers.add(self)
        self.keep_running()

    def stop(self) -> None:
        if self._periodic:
            self._periodic.stop()

    def after_put(self, thread: Thread, namespace: Namespace) -> None:
        """Runs inside the put's transaction, and saves the thread."""
        if self.policy.keep_last is not None:
            excess = namespace.count - self.policy.keep_last
            hide.hide_oldest(thread, namespace, min(excess, _HIDDEN_PER_PUT))
        thread.save()
        if collect.is_due(thread):
            collect.collect(thread)

    def keep_running(self) -> None:
        if self._periodic:
            self._periodic.ensure_running()
            if self.policy.ttl is not None:
                self._db.keep_time()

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
            db.write(timekeeping.note_sweep, upkeep=True)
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
        after, settled = marks[which], True
        end = self._db.read(timeline.now).order

        def page(txn: Transaction) -> list[tuple[int, tuple[ThreadRecord, Verdict] | Damage]]:
            watch, found = timeline.stopwatch(txn, self.policy.clock), []

            def look(thread: Thread) -> tuple[ThreadRecord, Verdict] | None:
                verdict = judge(self.policy, thread, watch)
                return verdict and (thread.record, verdict)

            for listed in islice(catalog.oldest_first(txn, after), PAGE // 8):
                if listed.order > end or (result := look_at(txn, listed, look)) is None:
                    break
                found.append((listed.order, result))
            return found

        while found := self._db.read(page):
            after = found[-1][0]
            for order, result in found:
                if isinstance(result, Damage):
                    failures.append(result.error)
                    settled = False
                    continue
                record, verdict = result
                if settled := settled and verdict.settled:
                    marks[which] = order
                if verdict.needs_work:
                    yield record.name, record.checkpoints + record.hidden

    def _apply(self, names: list[str], dry_run: bool, *, frugal: bool = False) -> list[_Outcome]:
        """`frugal` needs the least room. It is for one thread, whose deletion is never refused."""
        if dry_run:
            return self._db.read(partial(self._rehearse, names=names))
        deletes = frugal and self._db.read(partial(self._is_doomed, name=names[0]))
        treat = partial(self._treat, names=names, frugal=frugal)
        outcomes = removal.discarding(self._db, treat, upkeep=not deletes)
        for outcome in outcomes:
            if not outcome.collected:
                outcome.bytes += removal.finish(self._db, outcome.thread)
        return outcomes

    def _rehearse(self, txn: Transaction, names: list[str]) -> list[_Outcome]:
        txn.cache = Cache()  # a reader's changes are dropped, and must leave no trace
        return self._treat(txn, names, at_once=True)

    def _treat(
        self, txn: Transaction, names: list[str], *, at_once: bool = False, frugal: bool = False
    ) -> list[_Outcome]:
        """Judges each thread again, since it may have been written to after it was chosen."""
        watch, outcomes = timeline.stopwatch(txn, self.policy.clock), []
        for name in names:
            with naming(name):
                if thread := Thread.find(txn, name):
                    outcomes.append(self._treat_thread(thread, watch, at_once, frugal))
        return outcomes

    def _is_doomed(self, txn: Transaction, name: str) -> bool:
        with naming(name):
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
        checkpoints, size = record.checkpoints, _size(thread)
        expired = verdicts.on_expiry(self.policy, thread, watch)
        if self._deletes(expired):
            trash.discard(thread)
            return _Outcome(record.name, True, checkpoints, size)
        if expired and self.policy.on_expiry == "keep_latest":
            keep = 1
        if keep is not None:
            hide.keep_last(thread, keep)
        collected = not record.hidden or collect.collect(thread, frugal=frugal)
        while at_once and not collected:
            collected = collect.collect(thread)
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


def _size(thread: Thread) -> int:
    """Damage must not keep a thread from being deleted."""
    try:
        return thread.disk_bytes()
    except CorruptionError:
        return 0
