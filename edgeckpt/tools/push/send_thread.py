"""Sending one thread, from many short reads beside an agent that writes and prunes it."""

from contextlib import ExitStack, suppress
from functools import partial

from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.compat import serialized
from edgeckpt.compat.serialized import TransferError
from edgeckpt.storage import Database
from edgeckpt.tools.common.reports import Adapted, AdaptedKind, Tally
from edgeckpt.tools.common.scratch import read_thread
from edgeckpt.tools.push import adapting, loading, planning, target_limits
from edgeckpt.tools.push.loading import Loaded
from edgeckpt.tools.push.origin import Origin
from edgeckpt.tools.push.planning import Plan
from edgeckpt.tools.push.send_steps import CameBackChangedError, StepSender
from edgeckpt.tools.push.summaries import Key, NotFetchedError, Summary, TargetCopy
from edgeckpt.tools.push.targets import Target

BATCH_BYTES = 8_000_000  # of the checkpoints that one read loads
_MOST_PLANS = 20


def send_thread(
    db: Database, target: Target, tally: Tally, prefix: str, name: str, *, whole: bool = True
) -> None:
    """Without `whole`, only the thread's end is compared, unless that shows the need for more."""
    if not target_limits.is_text(prefix + name):
        raise TransferError("its id has a NUL or broken Unicode. Copy it to another id")
    sender = _ThreadSender(db, target, tally, name, prefix + name, whole)
    before = target.checkpoints_sent
    try:
        target.attempt(sender.send)
        tally.counts["threads" if sender.written else "threads_unchanged"] += 1
    finally:
        tally.counts["checkpoints"] += 0 if sender.was_undone else target.checkpoints_sent - before


class _ThreadSender:
    """`send` may be called again after a failure, and continues from what the target has."""

    def __init__(
        self, db: Database, target: Target, tally: Tally, name: str, there: str, whole: bool
    ) -> None:
        self._db, self._target, self._tally, self._whole = db, target, tally, whole
        self._name, self._target_name = name, there
        self._was_absent: bool | None = None  # from the target, at the first call
        self._adapted: set[AdaptedKind] = set()
        self.written: set[Key] = set()  # as the target names them
        self.was_undone = False

    def send(self) -> None:
        try:
            # The first batch is read with its plan, so each plan gets something through.
            for _ in range(_MOST_PLANS):
                planned = self._plan()
                if planned is None or self._follow(*planned):
                    return
        except CameBackChangedError:
            self._undo()
            raise
        raise TransferError("it changes faster than it can be sent. Push again")

    def _undo(self) -> None:
        """Delete the target's copy, if it has nothing but what this push has sent."""
        copy = TargetCopy(is_whole=True)
        copy.add(self._target.summarize(self._target_name))
        if self._was_absent and copy.by_key().keys() <= self.written:
            with suppress(NotImplementedError):
                self._target.saver.delete_thread(self._target_name)
                self.was_undone = True
                self._tally.adapted[:] = (a for a in self._tally.adapted if a.name != self._name)

    def _note(self, kinds: set[AdaptedKind]) -> None:
        """At once, since the process may be told to stop before the thread is through."""
        for kind in sorted(kinds - self._adapted):
            self._tally.adapted.append(Adapted(self._name, kind, adapting.DETAILS[kind]))
        self._adapted |= kinds

    def _plan(self) -> tuple[Plan, list[Loaded]] | None:
        """None if the thread has been deleted."""
        target, database = self._target, self._db.engine.database_id()
        abilities, now = target.abilities, target.now()

        def plan(thread: Thread) -> tuple[Plan, list[Loaded]]:
            made = planning.plan(thread, Origin.of(database, thread), copy, abilities, now)
            return made, _load_batch(thread, made, 0)

        copy, wanted = TargetCopy(is_whole=False), () if self._whole else ("",)
        while True:
            for namespace in wanted:
                copy.add(target.summarize_tail(self._target_name, namespace), [namespace])
            if not wanted:
                copy = TargetCopy(is_whole=True)
                copy.add(target.summarize(self._target_name))
            try:
                planned = read_thread(self._db, self._name, plan)
            except NotFetchedError as missing:
                wanted = missing.args
                continue
            if self._was_absent is None:
                self._was_absent = copy.is_whole and not copy.namespaces
            return planned

    def _follow(self, plan: Plan, batch: list[Loaded]) -> bool:
        """False if the thread has changed so that the rest needs a new plan."""
        sender = StepSender(self._target, self._target_name, plan, self._note)
        batch.reverse()
        with suppress(_OutdatedError), ExitStack() as atomic:
            if plan.atomic_steps:
                atomic.enter_context(self._target.transaction())
            for number, step in enumerate(plan.steps):
                if not batch:
                    load = partial(_load_batch, plan=plan, first=number)
                    batch = (read_thread(self._db, self._name, load) or [])[::-1]
                if not batch:
                    raise _OutdatedError
                if step.put or step.put_writes:
                    self.written.add(plan.names.key(*step.key))
                sender.send(step, batch.pop())
                if number + 1 == plan.atomic_steps:
                    atomic.close()
            return True
        return False


class _OutdatedError(Exception):
    """A checkpoint of the plan has been removed, or has gained writes."""


def _load_batch(thread: Thread, plan: Plan, first: int) -> list[Loaded]:
    """For the steps from `first` on, as far as their checkpoints are still as they were."""
    batch: list[Loaded] = []
    size, is_same = 0, Origin.of(plan.origin.database, thread) == plan.origin
    for number in range(first, len(plan.steps) if is_same else 0):
        step = plan.steps[number]
        loaded = loading.load(thread, step.key) if size < BATCH_BYTES else None
        if loaded is None or _progress(loaded) != step.progress:
            break
        batch.append(loaded)
        size += loaded.size
    return batch


def _progress(loaded: Loaded) -> int:
    writes = (
        (w.task_id, w.channel, serialized.plain(w.value) if w.slot < 0 else None)
        for w in loaded.stored.writes
    )
    return len(Summary.of(None, None, None, writes).progress)
