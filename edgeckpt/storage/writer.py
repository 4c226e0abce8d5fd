"""Writing: each call is one record in the write-ahead log, or part of one LMDB commit.

Under the lock, a call catches up with the log, runs its function, and stores the changed rows. It
then unlocks, and waits for a flush, which it shares with whoever else waits.

Invariants:

1. The database is the last LMDB commit, overlaid with the log's records that have that commit's
   salt. Memory holds only copies of that, so a process may die at any point.
2. Only the holder of the lock changes either file, and it has first read the log to its end.
3. A record is written only once LMDB is sure to have room for its rows (`wal.room`).
4. A commit that changes the salt has all of the log's rows, and is on disk before the log is
   reused. One that keeps the salt has only rows of records that are on disk (`wal.folding`).
5. A process appends only over a seal, and only if its last commit succeeded with that file open.
   So nothing is written behind a torn record or a failed flush, whoever left it.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

from edgeckpt.errors import EdgeError, StorageFullError, closed
from edgeckpt.storage.codec import Codec
from edgeckpt.storage.group_commit import CommitQueue, QueuedCall
from edgeckpt.storage.group_flush import GroupFlush
from edgeckpt.storage.lmdb import commit
from edgeckpt.storage.lmdb.environment import Environment, LmdbError, Stamp
from edgeckpt.storage.lmdb.marker import FORMAT_VERSION, Marker
from edgeckpt.storage.lmdb.snapshot import Snapshot
from edgeckpt.storage.locks import WriterLock
from edgeckpt.storage.overlay import Changes
from edgeckpt.storage.space import Purpose
from edgeckpt.storage.tables import CAP_KEY, CATALOG
from edgeckpt.storage.transaction import Transaction
from edgeckpt.storage.upgrade import Upgrade
from edgeckpt.storage.wal import file as wal_file
from edgeckpt.storage.wal import folding, records
from edgeckpt.storage.wal.file import START, WalFile
from edgeckpt.storage.wal.follower import Follower
from edgeckpt.storage.wal.records import HEAD_BYTES, LARGEST_RECORD
from edgeckpt.storage.wal.room import LARGEST_CLAIM, Room
from edgeckpt.storage.wal.tail import Tail, follow
from edgeckpt.storage.wal.usual_record import usual_record
from edgeckpt.system import files, process
from edgeckpt.system.background import Alarm

logger = logging.getLogger("edgeckpt")
T = TypeVar("T")

_IDLE = 0.1  # seconds with no call, after which the log is sealed, and folded if it is fairly full
_RETRY = 1.0  # seconds after a failed flush in the background


# A call's result; its ticket for `GroupFlush.wait`, or 0; and whether that wait may be delayed.
Receipt = tuple[Any, int, bool]


class Writer:
    """Ctrl-C could leave a lock held, so see `handover`."""

    def __init__(
        self,
        env: Environment,
        codec: Codec,
        follower: Follower,
        upgrade: Upgrade,
        new_transaction: Callable[[], Transaction],
    ) -> None:
        self._env, self._codec, self._new_transaction = env, codec, new_transaction
        self._follower, self._upgrade = follower, upgrade
        self.flusher = GroupFlush(self._flush_log)
        self._flush_alarm = Alarm(self._flush_in_background, "edgeckpt-flush")
        self._idle_alarm = Alarm(self._when_idle, "edgeckpt-fold")
        self._deferred = self._confirmed = 0  # tickets: see `flush`
        self._idle_at = 0.0
        self._queue = CommitQueue()

        self._mutex = threading.Lock()  # with `lock`, it is "the lock", and guards all below
        self.lock = WriterLock(env.path)
        self.commits = 0
        self._closed = False
        self._may_append = False  # invariant 5
        self._stamp: Stamp | None = None  # of the LMDB file that the next four describe
        self._marker = Marker.new(None)
        self._tail = Tail()
        self._room: Room | None = None
        self._txn: Transaction | None = None  # of the last call, unless that failed

    def write(
        self,
        function: Callable[[Transaction], Any],
        purpose: Purpose,
        flush_within: float,
        may_delay: bool,
    ) -> Receipt:
        """Store the changes of `function`. Every process sees them when this returns."""
        queued = None
        if self._mutex.locked() and purpose is Purpose.WRITE:
            queued = self._queue.add(function)
        with self._mutex:
            if queued:
                if queued.error:
                    with files.translate_os_errors(self._env.path):
                        raise queued.error
                if queued.is_done:
                    return queued.result, 0, False
                self._queue.discard(queued)
            result, ticket = self._with_file_lock(self._write, function, purpose, flush_within > 0)
        may_defer = flush_within and ticket and process.ensure_exit_hooks()
        if may_defer and self._flush_alarm.at(time.monotonic() + flush_within):
            self._deferred = max(self._deferred, ticket)
            return result, 0, False
        return result, ticket, may_delay and result is not False

    def flush(self) -> None:
        """Return once every call so far is on disk, in the database that is at the path."""
        deferred = self._deferred
        self.flusher.wait(self.flusher.last_ticket)
        if deferred > self._confirmed:  # a failure here is raised by every later flush too
            self._env.require_in_place()
            self._confirmed = deferred
            self._if_free(self._seal)

    def flush_in_signal_handler(self) -> None:
        """It needs none of the locks that the interrupted thread may hold."""
        if file := self._tail.file:
            with files.translate_os_errors(self._env.path):
                file.flush()

    def fold(self, *, keep_log: bool = True) -> None:
        """Move the log's rows into LMDB. Unless `keep_log`, remove its file too."""
        self.locked(partial(self.fold_while_locked, keep_log=keep_log))

    def fold_while_locked(self, *, keep_log: bool = True) -> None:
        if self._tail.file and not (keep_log and self._tail.is_empty):
            self._commit({}, Purpose.FOLD, keep_log=keep_log)

    def drop_log_while_locked(self) -> None:
        """The data file has been replaced. A removed log keeps its contents while it is open."""
        self._follower.latest = self._tail = Tail()
        self._stamp = None

    def drop_log_if_replaced(self) -> None:
        """After a pause. It never waits, since a call that has the mutex will catch up anyway."""
        self._follower.latest = Tail()
        if self._mutex.acquire(blocking=False):
            try:
                with suppress(EdgeError):
                    if not self._env.read(Snapshot.marker).has_log:  # or a flush may be owed
                        self.drop_log_while_locked()
            finally:
                self._mutex.release()

    def stop_threads(self) -> None:
        """From now on, every call waits for its flush."""
        self._flush_alarm.stop()
        self._idle_alarm.stop()

    def close(self) -> None:
        with self._mutex:
            self._closed = True
            self.lock.close()
            if self._txn:
                self._txn.rollback()
            self._tail, self._txn = Tail(), None

    def locked(self, work: Callable[..., T], *arguments: Any) -> T:
        """Call `work` under the lock, once the log has been read to its end."""
        with self._mutex:
            return self._with_file_lock(work, *arguments)

    def _with_file_lock(self, work: Callable[..., T], *arguments: Any) -> T:
        if self._closed:
            raise closed(self._env.path)
        try:
            if not self.lock.take_if_free():
                if not self.lock.is_open:  # opening it must not add to another directory
                    self._env.require_in_place()
                self.lock.take()
            try:
                self._catch_up()
                return work(*arguments)
            finally:
                self.lock.release()
        except OSError as error:
            raise files.explain(self._env.path, error) from error

    # Under the lock.

    def _catch_up(self) -> None:
        stamp, tail = self._env.stamp(), self._tail
        if stamp != self._stamp:
            self._env.catch_up()
            marker = self._env.read(Snapshot.marker)
            if marker != self._marker or not self._stamp or stamp[0] != self._stamp[0]:
                self._room = None
            self._marker, self._stamp = marker, stamp
            if self._txn:
                self._txn.stored_rows = {}
        elif tail.seal and tail.file and tail.file.holds(tail.end, tail.seal):
            return  # nobody else has written
        self._upgrade.note_use(self._marker.version)
        self._stamp = None  # if this fails, the next call must not take the seal for enough
        new = follow(tail, self._marker, self._codec, writable=True)
        self._env.note_writes(new.writes, self._env.known_writes)
        self._may_append = self._may_append and new.file is tail.file
        self._tail, self._stamp = new, stamp

    def _write(
        self,
        function: Callable[[Transaction], T],
        purpose: Purpose,
        deferred: bool,
        alone: bool = False,
    ) -> tuple[T, int]:
        """Returns the result, and the ticket of a flush if one is needed."""
        txn, self._txn = self._txn, None
        if txn is None:
            txn = self._new_transaction()
            txn.stored_rows = {}
        group: list[QueuedCall] | None = None if alone or purpose is not Purpose.WRITE else []
        writes = self._tail.writes
        try:
            result, needs_flush = self._run_and_store(txn, function, purpose, deferred, group)
        except BaseException as error:
            txn.rollback()  # or what it keeps, which refers back to it, would hold its rows
            if not (group and self._may_run_again(group, writes, error)):
                raise
        else:
            for call in group or ():
                call.is_done = True
            txn.finish()
            self._txn = txn
            return result, self.flusher.take_ticket() if needs_flush else 0
        # Any call of the group may be at fault, so each tries alone, and gets its own error.
        return self._write(function, purpose, deferred, alone=True)

    def _may_run_again(self, group: list[QueuedCall], writes: int, error: BaseException) -> bool:
        """False if the failed commit may be in the file all the same. It then fails every call."""
        self._may_append, is_undone = False, False
        try:
            self._catch_up()
            is_undone = self._tail.writes == writes
        finally:
            for call in () if is_undone else group:
                call.error = error
        return is_undone

    def _run_and_store(
        self,
        txn: Transaction,
        function: Callable[[Transaction], T],
        purpose: Purpose,
        deferred: bool,
        group: list[QueuedCall] | None,
    ) -> tuple[T, bool]:
        """If it bypasses the log, the calls that share its commit are added to `group`."""
        tail, room = self._tail, self._room
        txn.overlay, changes, record, claim = tail.overlay, txn.changes, None, None
        try:
            result = function(txn)
            if changes and purpose is Purpose.WRITE and room and self._may_append:
                record = usual_record(tail, changes, room, self._codec, deferred)
            if changes and not record:
                claim = self._claim(txn.snapshot, changes, purpose)
                if claim is None and group is not None:
                    self._queue.run_in(txn, group)
                    if group:
                        txn.snapshot.require_writable(changes)
        except LmdbError as error:
            raise self._env.explain(error) from error
        finally:
            if snapshot := txn.begun:
                txn.begun = None
                self._env.end(snapshot)
                self._upgrade.note_use(self._marker.version)

        is_small = bool(record)
        if claim is not None:
            body = records.encode(self._codec, tail.overlay, changes, claim, deferred)
            if is_small := len(body) <= LARGEST_RECORD:
                record = self._make_room(body, changes, claim)
        if not changes:  # it may still rely on records that are not on disk yet
            needs_flush = tail.end > tail.flushed_end()
        elif not (needs_flush := record is not None and self._append(*record)):
            self._commit(changes, purpose, start_log=is_small)
            txn.note_commit()
        return result, needs_flush

    def _claim(self, snapshot: Snapshot, changes: Changes, purpose: Purpose) -> int | None:
        """None for changes that go straight to LMDB.

        A removal does, so that it frees its room at once. So does one whose commit may fail.
        """
        snapshot.require_writable(changes)
        if purpose is not Purpose.WRITE:
            return None
        self._room = self._room or Room(self._env, snapshot)
        return self._room.add_claim(snapshot, self._tail, changes)

    def _make_room(self, body: bytes, changes: Changes, claim: int) -> tuple[bytes, Tail] | None:
        """None if the log cannot take the record. The commit made instead reports any failure."""
        tail, file, room = self._tail, self._tail.file, self._room
        needed = tail.end + len(body) + 2 * HEAD_BYTES
        is_sound = self._may_append and tail.seal
        if not (is_sound and file and not file.failed and room and needed <= room.wal_bytes):
            return None
        try:
            room.allocate(claim)
            if needed > file.flushed_size:
                file.extend(needed, room.wal_bytes)
        except OSError:
            return None
        return tail.next_record(body, changes, claim)

    def _append(self, record: bytes, after: Tail) -> bool:
        """False if the write fails. That is left to a commit too."""
        assert after.file
        try:
            after.file.write(self._tail.end, record)
        except OSError:
            return False
        self._tail = self._follower.latest = after
        self._env.note_writes(after.writes, 0)
        before, self._idle_at = self._idle_at, time.monotonic() + _IDLE
        if self._idle_at - before > _IDLE / 2:  # or the alarm is still set, and sets itself anew
            self._idle_alarm.at(self._idle_at)
        return True

    def _commit(
        self, changes: Changes, purpose: Purpose, *, keep_log: bool = True, start_log: bool = False
    ) -> None:
        """Fold the log, and store `changes` in the fold's last commit."""
        self._may_append = False
        if self._txn:
            self._txn.stored_rows = {}
        if not self.commits:  # its creator may have been killed before the file's name was synced
            files.sync_directory(self._env.path)
        # A new cap sets the log's size, and holds only for the commit that stores it.
        sets_cap = CATALOG.tag + CAP_KEY in changes
        rest = self._tail.overlay.changes() if sets_cap else self._fold_all_but_the_last_step()
        is_old = self._marker.version < FORMAT_VERSION
        try:
            with self._upgrade.attempt() if is_old else nullcontext(True) as is_current:
                file = (
                    self._next_log(start_log) if keep_log and is_current and not sets_cap else None
                )
                marker, writes = self._marker, self._tail.writes + bool(changes)
                if is_current:
                    marker = marker.restarted(START if file else 0, writes)
                commit.commit(self._env, self._codec, rest | changes, purpose, marker)
        except StorageFullError:
            if not (rest and changes):
                raise
            # The fold has its room, and `changes` may fit once that has gone.
            self._commit({}, Purpose.FOLD)
            self._commit(changes, purpose, keep_log=keep_log, start_log=start_log)
            return
        had_log, self._tail = bool(self._tail.file), Tail(marker.salt, marker.writes, file)
        self._follower.latest, self._marker, self._room = self._tail, marker, None
        self.commits += 1
        self._env.note_writes(marker.writes, 0)
        self._upgrade.note_use(marker.version)
        self.flusher.note_flushed(self.flusher.last_ticket)
        # The call is stored, so nothing may fail it now. The next call meets any lasting fault.
        with suppress(OSError, EdgeError):
            if file:
                self._tail.write_seal()
            else:
                wal_file.remove(self._env.path)  # also one that a crash has left
                if had_log:
                    commit.trim(self._env)
            self._stamp, self._may_append = self._env.stamp(), True

    def _fold_all_but_the_last_step(self) -> Changes:
        """Returns the rows that are left."""
        tail, changes = self._tail, self._tail.overlay.changes()
        if not (changes and tail.file):
            return {}
        *first, last = self._env.read(partial(folding.steps, changes=changes))
        try:
            if first and (tail.flushed_end() < tail.end or tail.file.failed):
                tail.file.flush()
        except OSError:  # invariant 4 then leaves only a fold in one commit
            return changes
        for step in first:
            marker = self._marker._replace(flushed=tail.end)
            commit.commit(self._env, self._codec, step, Purpose.FOLD, marker)
        return last

    def _next_log(self, start: bool) -> WalFile | None:
        """The file for the records after a commit. One that is in doubt is dropped."""
        if file := self._tail.file:
            return file if file.is_usable() else None
        if start and process.ensure_exit_hooks():
            try:
                return WalFile.create(self._env.path)
            except OSError:  # go on without one. If the disk is at fault, the commit says so
                with suppress(OSError):
                    wal_file.remove(self._env.path)
        return None

    def _seal(self) -> None:
        if self._tail.seal and self._tail.file and self._tail.file.is_usable():
            self._tail.write_seal()

    def _tidy(self) -> None:
        """Fold a log that is fairly full now, so that no call has to when it is quite full."""
        self._seal()
        tail, room = self._tail, self._room
        share = room and max(tail.end / (room.wal_bytes or 1), tail.claim / LARGEST_CLAIM)
        if tail.file and ((share or 0) > 3 / 4 or not tail.file.is_usable()):
            self._commit({}, Purpose.FOLD)

    # Flushing, and work in the background.

    def _flush_log(self) -> None:
        """After a failed flush the records are stored by folding them, from memory."""
        tail = self._tail
        try:
            if tail.file:
                tail.file.flush()
                tail.file.last_flush = tail.salt, tail.end
        except OSError:
            self.fold(keep_log=False)

    def _flush_in_background(self) -> None:
        try:
            self.flush()
        except Exception:
            logger.exception("%s: calls that have returned could not be flushed", self._env.path)
            if self.flusher.pending:
                self._flush_alarm.within(_RETRY)

    def _when_idle(self) -> None:
        if (left := self._idle_at - time.monotonic()) > 0:
            self._idle_alarm.within(left)
        else:
            self._if_free(self._tidy)

    def _if_free(self, work: Callable[[], None]) -> None:
        """For work that loses nothing if it is left undone. Whoever is writing will see to it."""
        try:
            if not (self._mutex.locked() or self.lock.is_held_elsewhere()):
                self.locked(work)
        except (EdgeError, OSError) as error:
            logger.warning("the write-ahead log was left as it is: %s", error)
