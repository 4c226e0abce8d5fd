"""Shared and deferred commits.

A call is *staged* first: its function runs against the file and all pending changes, one call at
a time, and what it changed joins a batch. Batches are committed in order, one at a time, while the
next calls are being staged: by a waiting caller if there is one, and else by a thread of our own.
A durable call returns when its batch is on disk, and a deferred call as soon as it is staged.
Deferred batches always come before durable ones, so a crash leaves a prefix of the calls, and
readers see only what has been acknowledged.
"""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from edgeckpt.errors import EdgeError, closed, disk_full
from edgeckpt.storage.cache import Cache
from edgeckpt.storage.codec import Codec
from edgeckpt.storage.commit_delay import CommitDelay
from edgeckpt.storage.lmdb import commit
from edgeckpt.storage.lmdb.environment import Environment
from edgeckpt.storage.lmdb.snapshot import Snapshot
from edgeckpt.storage.locks import WriterLock
from edgeckpt.storage.overlay import Changes, Overlay, weigh
from edgeckpt.storage.row_cache import RowCache
from edgeckpt.storage.space import Purpose
from edgeckpt.storage.transaction import Transaction
from edgeckpt.system import files
from edgeckpt.system.files import translate_os_errors

MAX_PENDING = 8_000_000  # bytes in a deferred batch; the call that would pass it waits for the disk
_RUN_POSITIONS_BUDGET = 3_500_000  # some 5,000 entries


@dataclass(slots=True, eq=False)
class Call:
    """A function to run in a transaction. It may be run again, so it changes nothing else."""

    function: Callable[[Transaction], Any]
    finished: Callable[[], object] = lambda: None  # called once, from any thread
    flush_within: float = 0.0  # seconds by which its commit may follow its return
    purpose: Purpose = Purpose.WRITE
    # Unless it returns False, another call may follow and share its commit.
    share_commit: bool = False
    exclusive: bool = False  # it runs with nothing pending, and is given no transaction
    is_leader: bool = False  # its own thread will come and commit it, if nobody has by then
    result: Any = None
    error: BaseException | None = None

    @property
    def may_use_reserve(self) -> bool:
        """Whether it may be the way out of a full disk."""
        return self.purpose is not Purpose.WRITE


@dataclass(slots=True)
class _Batch:
    deferred: bool
    due: float
    room: int = 0
    layer: Overlay = field(default_factory=Overlay)
    calls: list[Call] = field(default_factory=list)  # the durable ones, which are waiting
    open: bool = True
    failed: bool = False

    @property
    def has_leader(self) -> bool:
        return bool(self.calls) and all(call.is_leader for call in self.calls)


class Writer:
    def __init__(self, env: Environment, codec: Codec) -> None:
        self._env, self._codec = env, codec
        self.lock = WriterLock(env.path)
        self.cache = Cache()
        self._run_positions = Cache(_RUN_POSITIONS_BUDGET)
        self._row_cache = RowCache()
        self.commits = 0
        self._mutex = threading.Lock()
        self._turn = threading.Condition(self._mutex)  # callers wait here
        self._work = threading.Condition(self._mutex)  # the committer waits here
        self._batches: tuple[_Batch, ...] = ()
        self._version = 0  # changes when batches leave; odd while readers must wait
        self._staging = False
        self._may_be_behind = False  # another process has had the chance to write, and to die
        self._draining = False  # no call is staged until all batches have been committed
        self._unreported: BaseException | None = None
        self._closed = self._inbox_closed = False
        self._committing = False
        self._commit_delay = CommitDelay()
        self._inbox: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        with self._mutex:
            if not self._threads:
                for name, target in (("stage", self._stage_inbox), ("commit", self._commit_all)):
                    thread = threading.Thread(target=target, name=f"edgeckpt-{name}", daemon=True)
                    thread.start()
                    self._threads.append(thread)

    @property
    def pending(self) -> bool:
        """Whether any call has returned without being on disk."""
        return any(batch.deferred for batch in self._batches)

    def view(self, use: Callable[[Transaction], Any]) -> Any:
        """Call `use` with a transaction that shows every acknowledged call."""
        self._env.require_in_place()
        stale = object()

        def attempt(snapshot: Snapshot) -> Any:
            layers = [batch.layer.frozen() for batch in self._batches[::-1] if batch.deferred]
            if version != self._version or version % 2:
                return stale  # a batch moved into the file after the snapshot was taken
            return use(self._transaction(snapshot, layers))

        while True:
            version = self._version
            if (result := self._env.read(attempt)) is not stale:
                return result
            time.sleep(0.001 * (version % 2))

    def post(self, call: Call) -> None:
        """Have `call` staged on our own thread, where no signal or event loop is in the way."""
        if not self._threads:
            self.start()
        with self._mutex:
            if self._inbox_closed:
                raise closed(self._env.path)
            self._inbox.put(call)

    def run(self, call: Call, done: "threading.Lock") -> None:
        """Stage `call` and commit it on this thread, until `call.finished` releases `done`.

        Waking the committer, and being woken by it, would take as long as a fast disk does.
        """
        call.is_leader = True
        if self._stage_in_turn(call):
            if call.share_commit and (
                hold := self._commit_delay.hold(behind_a_commit=self._committing)
            ):
                joined = done.acquire(timeout=hold)
                self._commit_delay.note_wait(hold, joined=joined or self._has_company())
                if joined:
                    return
            with self._mutex:
                call.is_leader = call.share_commit = False
                first = self._batches[0] if self._batches else None
                mine = first if first and not self._committing and call in first.calls else None
                if mine:
                    self._begin_commit(mine)
                elif not self._committing:
                    self._work.notify()
            if mine:
                self._commit_batch(mine)
            done.acquire()

    def _has_company(self) -> bool:
        return any(not call.share_commit for batch in self._batches for call in batch.calls)

    def _stage_in_turn(self, call: Call) -> bool:
        """True if it waits for a commit. It reports through `call.finished`, never by raising."""
        if not self._threads:
            self.start()
        waiting = False
        try:
            self._take_turn(call)
            try:
                waiting = self._stage(call)
            finally:
                self._end_turn()
        except BaseException as error:
            call.error = error
        if not waiting:
            call.finished()
        return waiting

    def close(self) -> None:
        """Finish the calls that have been made, and drop a batch that cannot be committed."""
        with self._mutex:
            self._inbox_closed = True
            self._inbox.put(None)
        for stager in self._threads[:1]:
            stager.join()
        with self._mutex:
            self._closed = True
            self._work.notify()
            self._turn.notify_all()
        for committer in self._threads[1:]:
            committer.join()
        self.lock.close()
        if self.pending and self._unreported is None:  # a call in flight was given the failure
            self._unreported = disk_full(self._env.path, "earlier calls could not be stored")

    def take_unreported(self) -> BaseException | None:
        """The failure of a background commit, if no caller has been given it yet."""
        if self._unreported is None:
            return None
        with self._mutex:
            error, self._unreported = self._unreported, None
        return error

    # Staging.

    def _stage_inbox(self) -> None:
        while (call := self._inbox.get()) is not None:
            self._stage_in_turn(call)
            del call  # it may hold the last reference to a saver

    def _take_turn(self, call: Call) -> None:
        with self._mutex:
            while True:
                if self._closed:
                    raise closed(self._env.path)
                stuck = bool(self._batches) and self._batches[0].failed
                if call.exclusive and self._batches and not stuck:
                    self._draining = True
                    self._hurry()
                if not self._staging and (stuck or not self._must_wait(call)):
                    self._staging = True
                    return
                self._turn.wait()

    def _must_wait(self, call: Call) -> bool:
        if self._draining or not (call.flush_within and self._batches):
            return self._draining
        # Behind a deferred call that had to wait for the disk, this one would become durable too,
        # and so would the next: under steady load, calls would never be deferred again.
        last = self._batches[-1]
        return not last.deferred and all(waiting.flush_within for waiting in last.calls)

    def _end_turn(self) -> None:
        with self._mutex:
            self._staging = False
            self._release_if_idle()
            self._turn.notify_all()
            if self._closed:
                self._work.notify()

    def _release_if_idle(self) -> None:
        if not self._batches:
            self._draining = False
            if not self._staging:
                self.lock.release()

    def _stage(self, call: Call) -> bool:
        """Run the call and queue its changes. True if it now waits for a commit."""
        self._env.require_in_place()
        if not self.lock.held:
            with translate_os_errors(self._env.path):
                self.lock.take()
            self._may_be_behind = True
        if call.exclusive:
            if self._batches:
                raise disk_full(self._env.path, "earlier calls are still not stored")
            self._catch_up()
            call.result = call.function(None)  # type: ignore[arg-type]
            return False
        if self._row_cache.full:
            self._row_cache = RowCache()
        changes = self._run(call, self._batches, cached=True)
        call.share_commit = call.share_commit and call.result is not False
        try:
            self._row_cache.apply(changes)
            return self._queue(call, changes)
        except BaseException:
            self.cache, self._row_cache = Cache(), RowCache()
            raise

    def _queue(self, call: Call, changes: Changes) -> bool:
        weight = weigh(changes) if call.flush_within else 0
        room = 0
        while True:
            with self._mutex:
                last = self._batches[-1] if self._batches else None
                if not changes and (last is None or (call.flush_within and last.deferred)):
                    return False
                joinable = last if last and last.open else None
                if not call.flush_within or (
                    last and not (last.deferred and not self._batches[0].failed)
                ):
                    return self._queue_durable(call, changes, joinable)
                if joinable or room:
                    batch = joinable or _Batch(deferred=True, due=float("inf"), room=room)
                    if batch.layer.size + weight > batch.room:
                        return self._queue_durable(call, changes, None)
                    return self._queue_deferred(call, changes, batch)
                ahead = sum(batch.layer.size for batch in self._batches)
            with translate_os_errors(self._env.path):
                room = min(MAX_PENDING, commit.room_for_deferred(self._env) - ahead) or -1

    def _run(self, call: Call, batches: Sequence[_Batch], *, cached: bool = False) -> Changes:
        layers = [batch.layer for batch in reversed(batches)]

        def run(snapshot: Snapshot) -> Changes | None:
            if self._may_be_behind and not self._env.is_as_we_left_it():
                self._row_cache, last = RowCache(), self._env.last_commit()
                if last > snapshot.txn.id():
                    return None
                self._env.own_commit = last
            self._may_be_behind = False
            txn = self._transaction(snapshot, layers, self._row_cache if cached else None)
            call.result = call.function(txn)
            if txn.changes:
                snapshot.require_writable(txn.changes)
                if call.flush_within and snapshot.deletes_damage(txn.changes):
                    call.flush_within = 0.0  # its commit may never work, and must fail it alone
                txn.publish_caches()
            return txn.changes

        while (changes := self._env.read(run, lazily=True)) is None:
            self._catch_up()
        return changes

    def _transaction(
        self, snapshot: Snapshot, layers: Sequence[Overlay], row_cache: RowCache | None = None
    ) -> Transaction:
        opened_at = self._env.opened_at
        return Transaction(
            snapshot, layers, self._codec, self.cache, self._run_positions, opened_at, row_cache
        )

    def _catch_up(self) -> None:
        self._env.catch_up()
        self._row_cache = RowCache()
        self._may_be_behind = False

    def _queue_deferred(self, call: Call, changes: Changes, batch: _Batch) -> bool:
        batch.layer.add(changes)
        if not self._batches or batch is not self._batches[-1]:
            self._batches += (batch,)
        due = 0.0 if self._draining else time.monotonic() + call.flush_within
        if due < batch.due:
            batch.due = due
            self._work.notify()
        return False

    def _queue_durable(self, call: Call, changes: Changes, batch: _Batch | None) -> bool:
        if batch is None or batch.deferred:
            self._hurry()
            batch = _Batch(deferred=False, due=0.0)
            self._batches += (batch,)
        batch.layer.add(changes)
        batch.calls.append(call)
        if not (call.is_leader or self._committing):
            self._work.notify()
        return True

    def _hurry(self) -> None:
        for batch in self._batches:
            if batch.due:
                batch.due = 0.0
                self._work.notify()

    # Committing.

    def _commit_all(self) -> None:
        while batch := self._next_batch():
            self._commit_batch(batch)
            del batch

    def _commit_batch(self, batch: _Batch) -> None:
        started = time.monotonic()
        try:
            if batch.layer.keys:
                purposes = (call.purpose for call in batch.calls)
                self._commit(batch.layer, Purpose.WRITE if batch.deferred else min(purposes))
                self._commit_delay.note_commit(time.monotonic() - started)
        except BaseException as error:
            self._recover(batch, error)
        else:
            if batch.deferred:
                self._report_if_replaced()
            with self._mutex:
                self._drop(self._batches[1:])
                self._end_commit()
            for call in batch.calls:
                call.finished()

    def _report_if_replaced(self) -> None:
        """Calls that had returned are in the file now, but that may have been moved meanwhile."""
        try:
            self._env.require_in_place()
        except EdgeError as error:
            self._unreported = error

    def _begin_commit(self, batch: _Batch) -> None:
        batch.open, self._committing = False, True
        self._draining = self._draining or self.lock.is_wanted()

    def _end_commit(self) -> None:
        self._committing = False
        if self._closed or (self._batches and not self._batches[0].has_leader):
            self._work.notify()

    def _commit(self, layer: Overlay, purpose: Purpose) -> None:
        if not self.commits:  # its creator may have been killed before the file's name was synced
            with translate_os_errors(self._env.path):
                files.sync_directory(self._env.path)
        commit.commit(self._env, self._codec, layer, purpose)
        self.commits += 1

    def _next_batch(self) -> _Batch | None:
        """Wait until the first batch is due, and close it. None once the writer is closed."""
        with self._mutex:
            hold, hold_until = 0.0, None
            while True:
                batch = self._batches[0] if self._batches else None
                hopeless = batch is None or (batch.failed and batch.due)
                if self._closed and not self._staging and hopeless:
                    return None
                if batch is None or self._committing or batch.has_leader:
                    hold, hold_until, batch = 0.0, None, None  # it may keep a dropped saver alive
                    self._work.wait()
                    continue
                now = time.monotonic()
                due = now if self._closed else batch.due
                if batch.calls and all(call.share_commit for call in batch.calls):
                    if hold_until is None:
                        hold = self._commit_delay.hold()
                        hold_until = now + hold
                    due = hold_until
                if due <= now:
                    break
                self._work.wait(min(due - now, threading.TIMEOUT_MAX))
            if hold:
                self._commit_delay.note_wait(hold, joined=self._has_company())
            self._begin_commit(batch)
            return batch

    def _drop(self, remaining: tuple[_Batch, ...]) -> None:
        self._version += 2
        self._batches = remaining
        self._release_if_idle()
        self._turn.notify_all()

    def _recover(self, failed: _Batch, error: BaseException) -> None:
        """After a failed commit: keep what was acknowledged, and retry each waiting call alone."""
        with self._mutex:
            while self._staging:
                self._turn.wait()
            self._staging = True
            self._row_cache = RowCache()
            calls = [call for batch in self._batches for call in batch.calls]
            kept = tuple(batch for batch in self._batches if batch.deferred)
            if failed.deferred:
                if not failed.failed and all(call.may_use_reserve for call in calls):
                    self._unreported = error
                failed.failed, failed.due = True, time.monotonic() + 1
            self._drop(kept)
        hopeless = not failed.deferred and len(failed.calls) == 1
        for call in calls:
            self.cache = Cache()
            try:
                if (hopeless and call is calls[0]) or (self._batches and not call.may_use_reserve):
                    raise error
                self._commit_alone(call)
            except BaseException as own_error:
                call.error = own_error
        self.cache = Cache()
        with self._mutex:
            self._end_commit()
        self._end_turn()
        for call in calls:
            call.finished()

    def _commit_alone(self, call: Call) -> None:
        changes = self._run(call, self._batches)
        layer = Overlay()
        together = bool(self._batches and changes) and not self._may_overtake(call, changes)
        if together:
            for batch in self._batches:
                layer.add(batch.layer.changes)
        layer.add(changes)
        self._version += together
        try:
            if layer.keys:
                self._commit(layer, call.purpose)
            if together:
                with self._mutex:
                    self._drop(())
        finally:
            self._version += self._version % 2

    def _may_overtake(self, call: Call, changes: Changes) -> bool:
        """A deletion may pass the calls that are stuck for lack of room, if it needs none of them.

        Otherwise a crash could leave it stored without a change that it built on.
        """
        if any(key in batch.layer.changes for batch in self._batches for key in changes):
            return False
        self.cache = Cache()
        try:
            return self._run(Call(call.function), ()) == changes
        except EdgeError:
            return False
