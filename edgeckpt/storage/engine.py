"""One open database, shared by every handle in this process that names its directory."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

from edgeckpt.errors import CorruptionError, EdgeError, StorageFullError
from edgeckpt.storage import replacement, space
from edgeckpt.storage.cache import Cache
from edgeckpt.storage.codec import Codec
from edgeckpt.storage.handover import Call, Handover
from edgeckpt.storage.lmdb import commit, data_file
from edgeckpt.storage.lmdb.environment import Environment
from edgeckpt.storage.lmdb.header import PAGE_SIZE
from edgeckpt.storage.lmdb.lock_file import LOCK_FILE_BYTES
from edgeckpt.storage.lmdb.marker import Marker
from edgeckpt.storage.lmdb.repacking import Window, window_below
from edgeckpt.storage.lmdb.snapshot import Snapshot
from edgeckpt.storage.lmdb.walker import BOTTOM, TOP
from edgeckpt.storage.space import Purpose
from edgeckpt.storage.tables import TABLES, Table
from edgeckpt.storage.transaction import Transaction
from edgeckpt.storage.upgrade import Upgrade
from edgeckpt.storage.wal.file import START
from edgeckpt.storage.wal.follower import Follower
from edgeckpt.storage.wal.tail import Tail
from edgeckpt.storage.watcher import Watcher
from edgeckpt.storage.writer import Receipt, Writer
from edgeckpt.system import background, files, locks
from edgeckpt.system.callers import Callers
from edgeckpt.system.files import translate_os_errors

logger = logging.getLogger("edgeckpt")
T = TypeVar("T")

_RUN_POSITIONS_BUDGET = 3_500_000  # some 5,000 entries


class Reclaimer(Protocol):
    def reclaim(self) -> bool:
        """Remove expired data, before the size cap evicts anything else. True if there was any."""


class Engine:
    """Get one from `registry.acquire`."""

    def __init__(self, path: str, codec: Codec, key_check: bytes | None) -> None:
        self.path = path
        self.codec = codec
        self.key_check = key_check
        self.env = Environment(path, writable=False)
        self.reclaimers: WeakSet[Reclaimer] = WeakSet()
        self.callers = Callers()
        self._start_afresh()

    def _start_afresh(self) -> None:
        """Everything that has a lock or a thread."""
        self.eviction_lock = threading.RLock()  # held by whoever makes room under the size cap
        self.cache, self._run_positions = Cache(), Cache(_RUN_POSITIONS_BUDGET)
        self._upgrade = Upgrade(self.env, self.cache.clear)
        self._follower = Follower(self.env, self.codec, self._upgrade)
        self.writer = Writer(
            self.env, self.codec, self._follower, self._upgrade, self._new_transaction
        )
        self._handover = Handover(self.writer.flusher)
        self._watcher = Watcher(self.env, self._drop_old_file)
        self.env.on_open = self._watcher.ensure_running

    def _drop_old_file(self) -> None:
        self.cache.clear()
        self.writer.drop_log_if_replaced()

    def enable_writing(self) -> None:
        if self.env.writable:
            return
        with self.env.quiesce():
            self.env.unmap()
            self.env.writable = True
        try:
            self._view(lambda snapshot, tail: self._prepare_directory())
        except BaseException:
            self.env.writable = False
            raise

    def _prepare_directory(self) -> None:
        with translate_os_errors(self.path):
            self.writer.lock.create_files()
            replacement.remove_abandoned_draft(self.path)

    # Reading.

    def read(self, function: Callable[[Transaction], T]) -> T:
        """Run `function` on a snapshot that includes every write that has returned."""

        def run(snapshot: Snapshot, tail: Tail) -> T:
            txn = self._new_transaction()
            txn.begun, txn.overlay = snapshot, tail.overlay
            return function(txn)

        result: T = self.callers.run(self._view_in_place, run)
        return result

    def usage(self) -> space.Usage:
        def measure(snapshot: Snapshot, tail: Tail) -> space.Usage:
            size = self.env.file_size() + LOCK_FILE_BYTES + (tail.file.size() if tail.file else 0)
            live = snapshot.live_pages() * PAGE_SIZE + tail.end - START
            return space.Usage(size, live, snapshot.cap())

        return self._view(measure)

    def marker(self) -> Marker:
        """For a file that has all the calls so far, and so no log."""
        return self._view(_marker_without_log)

    def database_id(self) -> str | None:
        """None at format 1, which has none."""
        return self.marker().database_id.hex() or None

    def _view(self, use: Callable[[Snapshot, Tail], T]) -> T:
        result: T = self.callers.run(self._view_in_place, use)
        return result

    def _view_in_place(self, use: Callable[[Snapshot, Tail], T]) -> T:
        self.env.require_in_place()
        return self._follower.read(use)

    def _new_transaction(self) -> Transaction:
        return Transaction(
            self.codec, self.cache, self._run_positions, self.env.opened_at, self.env.begin
        )

    # Writing.

    def write(
        self,
        function: Callable[[Transaction], T],
        purpose: Purpose = Purpose.WRITE,
        *,
        flush_within: float = 0.0,
        share_flush: bool = False,
    ) -> T:
        """Run `function`, and store all of its changes, or none if it raises.

        They are on disk when this returns, unless `flush_within` allows that many seconds more.
        `share_flush` gives up no durability: the call waits a moment for another write to share
        its flush, unless `function` returns False.
        """
        is_main = background.is_main_thread()
        # On the main thread, the next write would come from the thread that is waiting.
        may_delay = share_flush and not is_main
        work = partial(self.writer.write, function, purpose, flush_within, may_delay)
        return self.callers.run(self._perform, work, is_main)  # type: ignore[no-any-return]

    async def awrite(
        self, function: Callable[[Transaction], T], *, flush_within: float, share_flush: bool
    ) -> T:
        """Like `write`. If the task is cancelled, the write still happens, whole."""
        loop = asyncio.get_running_loop()
        done = loop.create_future()

        def wake() -> None:
            if not done.done():
                done.set_result(None)

        def finished() -> None:
            with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
                loop.call_soon_threadsafe(wake)

        work = partial(self.writer.write, function, Purpose.WRITE, flush_within, share_flush)
        if not self.callers.run(self._handover.post, call := Call(work, finished)):
            return self.write(function, flush_within=flush_within)
        await done
        return call.outcome()  # type: ignore[no-any-return]

    def _perform(self, work: Callable[[], Receipt], is_main_thread: bool) -> Any:
        if is_main_thread:
            done = threading.Lock()
            done.acquire()
            if self._handover.post(call := Call(work, done.release)):
                done.acquire()
                return call.outcome()
        result, ticket, may_delay = work()
        if ticket:
            self.writer.flusher.wait(ticket, may_delay=may_delay)
        return result

    def _call(self, function: Callable[[], T]) -> T:
        """For a method of the writer that needs no flush afterwards."""
        is_main = background.is_main_thread()
        result: T = self.callers.run(self._perform, lambda: (function(), 0, False), is_main)
        return result

    def flush(self) -> None:
        if self.callers.include_this_thread():  # a signal handler has interrupted a call
            self.writer.flush_in_signal_handler()
        else:
            self._call(self.writer.flush)

    def fold(self, *, keep_log: bool = True) -> None:
        """Move the log's rows into LMDB, so that `usage` is exact."""
        self._call(partial(self.writer.fold, keep_log=keep_log))

    # Looking after the files.

    def repack(self, goal: int, *, thorough: bool = False) -> bool:
        """Pack half-empty pages until the live bytes are down to `goal`. True if any were freed.

        Unless `thorough`, pages are rewritten only where that frees an eighth of them.
        """
        self.fold()
        budget, freed = space.repacking_budget(self.usage().cap), False
        for table in TABLES:
            high = TOP
            while high != BOTTOM:
                window = self._view(partial(_window, table, high, budget))
                high = window.low
                worthwhile = window.gain >= max(1, 0 if thorough else window.pages / 8)
                if worthwhile and self._repack(table, window):
                    freed = True
                    if self.usage().live_bytes <= goal:
                        return True
        return freed

    def repack_under_cap(self) -> bool:
        """Make room under the size cap without removing anything. True if any was freed."""
        cap = self.usage().cap
        return cap is not None and self.repack(space.shrink_target(cap), thorough=True)

    def _repack(self, table: Table, window: Window) -> bool:
        def repack() -> bool:
            self.writer.fold_while_locked()  # or it could use up the log's room
            return commit.repack(self.env, table, window)

        try:
            return self._call(partial(self.writer.locked, repack))
        except (CorruptionError, StorageFullError):  # nothing changed, and other windows may work
            return False

    def compact(self, timeout: float) -> None:
        """Replace the file with a tightly packed copy."""

        def draft(snapshot: Snapshot, tail: Tail) -> None:
            self._write_copy(self.path, _marker_without_log(snapshot, tail), snapshot, tail)

        self.replace_file(lambda: self._view(draft), timeout)

    def replace_file(
        self, write_draft: Callable[[], None], timeout: float, *, go_on: bool = True
    ) -> None:
        """Writers wait throughout, and readers for a moment. `replacement` has the steps.

        Unless `go_on`, the new file is not one that those who have the old can go on with. Other
        processes are then not asked to pause, and this engine can only be closed afterwards.
        """
        env = self.env

        def replace() -> None:
            with replacement.draft_removed_on_error(env.directory_lock):
                write_draft()
                with env.quiesce():
                    env.require_in_place()
                    replacement.publish(
                        env.directory_lock, timeout, ask=go_on, close_own=env.close_for_replacement
                    )
            self.cache.clear()
            self.writer.drop_log_while_locked()
            if go_on:
                commit.restore_reserve(env)

        self._call(partial(self.writer.locked, replace))

    def backup(self, destination: str) -> None:
        def copy(snapshot: Snapshot, tail: Tail) -> None:
            marker = _marker_without_log(snapshot, tail).of_backup()
            self._write_copy(destination, marker, snapshot, tail)

        def draft() -> None:
            self.callers.run(self._follower.read, copy)

        with translate_os_errors(destination):
            files.make_directory(destination)
            is_empty = not locks.entries(destination) - {data_file.DRAFT_FILE}
            if not (is_empty and data_file.create(destination, draft)):
                raise EdgeError(f"{destination} is not empty. Give a new directory for the backup.")

    def _write_copy(self, directory: str, marker: Marker, snapshot: Snapshot, tail: Tail) -> None:
        """As a draft, which has the log's rows too."""
        logged = commit.as_stored(self.codec, tail.overlay.changes())
        data_file.write_draft(directory, marker, lambda t: snapshot.rows(t).copy(logged.get(t, ())))

    # The end.

    def finish(self) -> None:
        """Stop the threads, flush, and fold and remove the log. Calls still work afterwards."""
        self._handover.stop()
        self._upgrade.stop()
        self.writer.stop_threads()
        try:
            self._call(self.writer.flush)
            self._remove_log()
        finally:
            self._watcher.stop()  # last: whoever has the writer's lock may be waiting for us

    def _remove_log(self) -> None:
        if self.env.writable and self._follower.latest.file:
            try:
                self.fold(keep_log=False)
            except EdgeError as error:  # its records are on disk, and the next opening reads them
                logger.warning("the write-ahead log was left as it is: %s", error)

    def close(self) -> None:
        try:
            self.finish()
        finally:
            self.callers.run(self.writer.close)
            self.env.close()
            self._follower.latest = Tail()

    def after_fork_in_child(self) -> None:
        """The parent keeps its locks and threads, and flushes its own calls."""
        self.writer.lock.close()
        self.env.leave_directory()
        self.callers.forget_other_threads()
        self._start_afresh()


def _marker_without_log(snapshot: Snapshot, tail: Tail) -> Marker:
    return snapshot.marker()._replace(flushed=0, writes=tail.writes)


def _window(table: Table, high: bytes, budget: int, snapshot: Snapshot, _: Tail) -> Window:
    return window_below(snapshot.walker(table), table, high, budget)
