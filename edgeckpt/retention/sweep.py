"""Periodic sweeps: finding the threads that each of the `rules` selects, and applying it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

from edgeckpt.checkpoints import trash
from edgeckpt.checkpoints.catalog import Thread, ThreadRecord, name_in_errors
from edgeckpt.checkpoints.thread_scan import PAGE, Damage, scan
from edgeckpt.errors import EdgeError, StorageFullError
from edgeckpt.retention import dead_rows, garbage, removal, steps, timekeeping, tombstones
from edgeckpt.retention.policy import Retention
from edgeckpt.retention.rules import Rule, rules_of
from edgeckpt.storage import Database, Purpose, Transaction, timeline
from edgeckpt.system.background import Periodic

_CHECKPOINTS_PER_COMMIT = 4  # threads share a commit up to this, so that no put waits for long


@dataclass(frozen=True, slots=True)
class SweepReport:
    """What a sweep removed, or with `dry_run` what it would remove."""

    threads_deleted: tuple[str, ...] = ()
    threads_pruned: tuple[str, ...] = ()  # they lost history, and keep their latest state
    checkpoints_removed: int = 0
    bytes_freed: int = 0  # an estimate; the file reuses them, and shrinks only on `compact`
    dry_run: bool = False


@dataclass(slots=True)
class _Outcome:
    thread: str
    deleted: bool
    checkpoints: int
    bytes: int
    gc_done: bool = True  # False if freeing its space takes more commits
    is_long: bool = False  # too long to share a commit, so it is still to be pruned


class Sweeper:
    def __init__(self, db: Database, policy: Retention) -> None:
        self._db, self.policy = db, policy
        self._periodic: Periodic | None = None
        self._timekeeper = timekeeping.Timekeeper(db)
        self._rules = rules_of(policy)
        # Each rule is done with the threads up to this `order`. A write moves a thread beyond it.
        self._cursors = dict.fromkeys(self._rules, 0)

    def start(self) -> None:
        """Sweep in the background. The interval runs on across restarts, for short programs."""
        if not self._rules:
            return
        interval = self.policy.sweep_interval.total_seconds()
        waited = self._db.read(partial(timekeeping.since_last_sweep, clock=self.policy.clock))
        if waited is None:  # as a deletion, so that a full database opens; it happens once
            self._db.write(timekeeping.note_sweep, Purpose.DELETION)
        first = max(0.0, interval - (waited or 0.0))
        self._periodic = Periodic(self._background_sweep, interval, "edgeckpt-sweep", first=first)
        self._db.engine.reclaimers.add(self)
        self.keep_running()

    def stop(self) -> None:
        if self._periodic:
            self._periodic.stop()
        self._timekeeper.stop()

    def keep_running(self) -> None:
        """Restart the background work after a fork."""
        if self._periodic:
            self._periodic.ensure_running()
            if any(rule.min_unused > 0 for rule in self._rules):
                self._timekeeper.ensure_running()

    def reclaim(self) -> bool:
        """Eviction calls this first, so that expired data goes first. True if any went."""
        if self._db.closed:
            return False
        report = self.sweep(unlimited=True)
        return bool(report.threads_deleted or report.checkpoints_removed)

    def sweep(
        self,
        *,
        dry_run: bool = False,
        unlimited: bool = False,
        stopping: Callable[[], bool] | None = None,
    ) -> SweepReport:
        """A thread that is damaged, or that there is no room to prune, raises at the end."""
        if not dry_run:
            self._db.require_writable()
            removal.empty_trash(self._db)
        outcomes: list[_Outcome] = []
        failures: list[EdgeError] = []
        cursors = dict(self._cursors)  # kept only if the whole sweep succeeds
        seen: set[str] = set()
        for rule in self._rules:
            selected = self._select(rule, cursors, failures)
            for batch in _batches(islice(selected, None if unlimited else rule.limit), seen):
                if stopping and stopping():
                    return SweepReport()
                try:
                    outcomes += self._apply(rule, batch, dry_run)
                except removal.DAMAGED_OR_FULL:
                    for record in batch:
                        try:
                            outcomes += self._apply(rule, [record], dry_run, low_space=True)
                        except removal.DAMAGED_OR_FULL as error:
                            failures.append(error)
        if self._rules and not dry_run:
            self._db.write(timekeeping.note_sweep, Purpose.UPKEEP)
        if failures:
            raise failures[0]
        if not dry_run:
            self._cursors = cursors
        return SweepReport(
            tuple(outcome.thread for outcome in outcomes if outcome.deleted),
            tuple(o.thread for o in outcomes if o.checkpoints and not o.deleted),
            sum(outcome.checkpoints for outcome in outcomes),
            sum(outcome.bytes for outcome in outcomes),
            dry_run,
        )

    def _background_sweep(self) -> None:
        if not self._db.closed:
            self.sweep(stopping=lambda: self._periodic is not None and self._periodic.stopping)

    def _select(
        self, rule: Rule, cursors: dict[Rule, int], failures: list[EdgeError]
    ) -> Iterator[ThreadRecord]:
        """The threads that `rule` selects, the longest unused first. Advances its cursor."""
        now, advancing = self._db.read(timeline.now), True

        def judge(thread: Thread) -> tuple[ThreadRecord, bool] | None:
            unused = self._unused_seconds(thread)
            return (
                None if unused < rule.min_unused else (thread.record, rule.selects(thread, unused))
            )

        for order, result in scan(self._db, judge, after=cursors[rule], page_size=PAGE // 8):
            if order > now.order or result is None:  # all later threads are more recent still
                return
            if isinstance(result, Damage):
                failures.append(result.error)
                continue
            record, selected = result
            # GC may keep tombstones during the grace period, so such a thread is visited again.
            advancing = advancing and now.age - record.age >= dead_rows.GRACE_PERIOD
            if advancing:
                cursors[rule] = order
            if selected:
                yield record

    def _unused_seconds(self, thread: Thread) -> float:
        return timeline.stopwatch(thread.txn, self.policy.clock).since(thread.record.age)

    def _apply(
        self, rule: Rule, batch: list[ThreadRecord], dry_run: bool, *, low_space: bool = False
    ) -> list[_Outcome]:
        """With `low_space`, GC rewrites no block, and a deletion may use the whole reserve."""

        def is_selected(thread: Thread) -> bool:
            """Every write changes its record, so only then must the rule be asked again."""
            if thread.record in batch:
                return True
            unused = self._unused_seconds(thread)
            return unused >= rule.min_unused and rule.selects(thread, unused)

        def choose(thread: Thread) -> list[tombstones.Chosen]:
            return tombstones.all_but_last(thread, rule.keep) if is_selected(thread) else []

        def apply(txn: Transaction) -> list[_Outcome]:
            outcomes = []
            for name in (record.name for record in batch):
                with name_in_errors(name):
                    thread = Thread.find(txn, name)
                    if thread and rule.keep and not dry_run and not steps.is_short(thread):
                        outcomes.append(_Outcome(name, False, 0, 0, is_long=True))
                    elif thread and is_selected(thread):
                        outcomes.append(_prune_or_delete(thread, rule.keep, dry_run, low_space))
            return outcomes

        if dry_run:
            return self._db.read(apply)
        purpose = Purpose.DELETION if low_space and not rule.keep else Purpose.UPKEEP
        outcomes = removal.write_and_empty_trash(self._db, apply, purpose)
        for outcome in outcomes:
            if outcome.is_long:
                outcome.checkpoints, freed = removal.remove(self._db, outcome.thread, choose)
                outcome.bytes = max(0, freed)
            elif not outcome.gc_done:
                with suppress(StorageFullError):  # only some of the space is not back yet
                    outcome.bytes += max(0, removal.remove(self._db, outcome.thread).bytes)
        return outcomes


def _prune_or_delete(thread: Thread, keep: int, dry_run: bool, low_space: bool) -> _Outcome:
    record = thread.record
    checkpoints, size = record.checkpoints, thread.disk_bytes_if_readable()
    if not keep:
        trash.discard(thread)
        return _Outcome(record.name, True, checkpoints, size)
    tombstones.keep_last(thread, keep)
    done = garbage.collect(thread, low_space=low_space)
    while dry_run and not done:  # a dry run has no later commits
        done = garbage.collect(thread)
    freed = max(0, size - thread.disk_bytes())
    return _Outcome(record.name, False, checkpoints - record.checkpoints, freed, done)


def _batches(records: Iterator[ThreadRecord], seen: set[str]) -> Iterator[list[ThreadRecord]]:
    """The threads whose names are not yet `seen`, in one list for each commit."""
    batch: list[ThreadRecord] = []
    checkpoints = 0
    for record in records:
        if record.name not in seen:
            seen.add(record.name)
            batch.append(record)
            checkpoints += max(1, record.checkpoints + record.tombstones)
        if checkpoints >= _CHECKPOINTS_PER_COMMIT:
            yield batch
            batch, checkpoints = [], 0
    if batch:
        yield batch
