"""Applying a retention policy: a little with each put, and the rest in sweeps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from edgeckpt import keys, timeline
from edgeckpt.background import Periodic
from edgeckpt.checkpoints import catalog, index, listing, trash
from edgeckpt.checkpoints.catalog import Namespace, Thread, naming
from edgeckpt.checkpoints.paging import PAGE
from edgeckpt.checkpoints.records import POINTER, is_control
from edgeckpt.checkpoints.status import status_at
from edgeckpt.database import Database
from edgeckpt.engine.cache import Cache
from edgeckpt.engine.tables import CATALOG
from edgeckpt.engine.transaction import Transaction
from edgeckpt.errors import CorruptionError
from edgeckpt.retention import collect, hide, removal
from edgeckpt.retention.policy import Retention

_LAST_SWEEP = b"!swept"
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
        waited = self._db.read(_since_last_sweep)
        if waited is None:
            self._db.write(_note_sweep, frees=True)
        first = max(0.0, interval - (waited or 0.0))
        self._periodic = Periodic(self._sweep_unattended, interval, "edgeckpt-sweep", first=first)
        self._db.engine.reclaimers.add(self)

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

    def reclaim(self) -> bool:
        """For the size cap, which takes expired data first."""
        if self._db.closed:
            return False
        report = self.sweep()
        self._db.engine.commit_pending()
        return bool(report.threads_deleted or report.checkpoints_removed)

    def sweep(self, *, dry_run: bool = False, stop: Callable[[], bool] = bool) -> SweepReport:
        """A damaged thread is passed over, and reported by raising once the rest is done."""
        db = self._db
        if not dry_run:
            db.require_writable()
            removal.empty_trash(db)
        outcomes: list[_Outcome] = []
        damage: list[CorruptionError] = []
        marks = [self._expired_to, self._trimmed_to]
        for names in self._due(marks, damage):
            if stop():
                return SweepReport()
            try:
                outcomes += self._apply(names, dry_run)
            except CorruptionError:
                for name in names:
                    try:
                        outcomes += self._apply([name], dry_run)
                    except CorruptionError as error:
                        damage.append(error)
        if not dry_run and (self.policy.ttl or self.policy.keep_last):
            db.write(_note_sweep, frees=True)
        if damage:
            raise damage[0]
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

    def _due(self, marks: list[int], damage: list[CorruptionError]) -> Iterator[list[str]]:
        """Groups of threads that have something to lose. Moves `marks` past those that have not."""
        chosen: set[str] = set()
        if self.policy.ttl is not None:
            expired = self._scan(marks, 0, self._expiry_verdict, damage)
            yield from _grouped(islice(expired, self.policy.sweep_limit), chosen)
        if self.policy.keep_last is not None:
            yield from _grouped(self._scan(marks, 1, self._trim_verdict, damage), chosen)

    def _scan(
        self,
        marks: list[int],
        which: int,
        verdict: Callable[[Thread, float], tuple[bool, bool] | None],
        damage: list[CorruptionError],
    ) -> Iterator[tuple[str, int]]:
        """A verdict is (needs work, is settled after it), or None to end the scan."""
        after, settled = marks[which], True
        end = self._db.read(timeline.now).order

        def page(txn: Transaction) -> list[tuple[catalog.ThreadRecord, tuple[bool, bool]]]:
            age, found = timeline.now(txn).age, []
            for thread in islice(catalog.oldest_first(txn, after), PAGE // 8):
                try:
                    with naming(thread.record.name):
                        result = verdict(thread, age) if thread.record.order <= end else None
                except CorruptionError as error:
                    damage.append(error)
                    result = False, False
                if result is None:
                    break
                found.append((thread.record, result))
            return found

        while found := self._db.read(page):
            for record, (needs_work, is_settled) in found:
                after, settled = record.order, settled and is_settled
                if settled:
                    marks[which] = after
                if needs_work:
                    yield record.name, record.checkpoints + record.hidden

    def _expiry_verdict(self, thread: Thread, age: float) -> tuple[bool, bool] | None:
        if not self._has_expired(thread, age):
            return None
        old = age - thread.record.age >= collect.GRACE
        if self.policy.on_expiry == "keep_latest":
            return _has_more_than(thread, 1), old
        running = not old and _may_be_running_on_history(thread)
        return not running, old

    def _trim_verdict(self, thread: Thread, age: float) -> tuple[bool, bool]:
        old = age - thread.record.age >= collect.GRACE
        return _has_more_than(thread, self.policy.keep_last or 0), old

    def _has_expired(self, thread: Thread, age: float) -> bool:
        ttl = self.policy.ttl
        return ttl is not None and age - thread.record.age >= ttl.total_seconds()

    def _apply(self, names: list[str], dry_run: bool) -> list[_Outcome]:
        if dry_run:
            return self._db.read(partial(self._rehearse, names=names))
        outcomes, emptied = self._db.write(
            lambda txn: (self._treat(txn, names), trash.empty_some(txn)), frees=True
        )
        if not emptied:
            removal.empty_trash(self._db)
        return outcomes

    def _rehearse(self, txn: Transaction, names: list[str]) -> list[_Outcome]:
        txn.cache = Cache()  # a reader's changes are dropped, and must leave no trace
        return self._treat(txn, names)

    def _treat(self, txn: Transaction, names: list[str]) -> list[_Outcome]:
        """Judges each thread again, since it may have been written to after it was chosen."""
        age, outcomes = timeline.now(txn).age, []
        for name in names:
            with naming(name):
                if thread := Thread.find(txn, name):
                    outcomes.append(self._treat_thread(thread, age))
        return outcomes

    def _treat_thread(self, thread: Thread, age: float) -> _Outcome:
        record, keep = thread.record, self.policy.keep_last
        verdict = self._expiry_verdict(thread, age)
        if verdict and verdict[0] and self.policy.on_expiry == "delete":
            trash.discard(thread)
            return _Outcome(record.name, True, record.checkpoints, thread.disk_bytes())
        if verdict and self.policy.on_expiry == "keep_latest":
            keep = 1
        checkpoints, size = record.checkpoints, thread.disk_bytes()
        if keep is not None:
            hide.keep_last(thread, keep)
        if record.hidden:
            collect.collect(thread)
        freed = max(0, size - thread.disk_bytes())
        return _Outcome(record.name, False, checkpoints - record.checkpoints, freed)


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


def _has_more_than(thread: Thread, count: int) -> bool:
    record = thread.record
    return record.hidden > 0 or (
        record.checkpoints > count and any(n.count > count for n in thread.namespaces())
    )


def _may_be_running_on_history(thread: Thread) -> bool:
    """A run with a step longer than the ttl can do without its past, unless it replays that."""
    namespace = listing.main_namespace(thread)
    head = index.latest(thread, namespace) if namespace else None
    if namespace is None or head is None:
        return False
    header = index.header(thread, head)
    versioned = header.plain_fields().get("channel_versions") or ()
    leans = (
        thread.record.namespaces > 1
        or bool(header.snapshots)
        or any(ref[0] == POINTER for ref in header.values.values())
        or any(c not in header.values and not is_control(c) for c in versioned)
    )
    return leans and status_at(thread, namespace, head.id, header) == "unfinished"


def _since_last_sweep(txn: Transaction) -> float | None:
    row = txn.get(CATALOG, _LAST_SWEEP)
    return None if row is None else timeline.now(txn).age - keys.unpack(row)


def _note_sweep(txn: Transaction) -> None:
    moment = timeline.now(txn)
    timeline.record(txn, moment)  # or a quiet device would lose this uptime at its next boot
    txn.put(CATALOG, _LAST_SWEEP, keys.pack(moment.age))
