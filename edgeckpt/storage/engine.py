"""One open database, shared by every handle in this process that names its directory."""

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

from edgeckpt.errors import BusyError, CorruptionError, EdgeError, StorageFullError
from edgeckpt.storage import space
from edgeckpt.storage.codec import Codec
from edgeckpt.storage.lmdb import commit, data_file, header
from edgeckpt.storage.lmdb.environment import Environment
from edgeckpt.storage.lmdb.repacking import Window, window_below
from edgeckpt.storage.lmdb.snapshot import Snapshot
from edgeckpt.storage.lmdb.walker import BOTTOM, TOP
from edgeckpt.storage.space import Purpose
from edgeckpt.storage.tables import TABLES, Table
from edgeckpt.storage.transaction import Transaction
from edgeckpt.storage.writer import Call, Writer
from edgeckpt.system import files
from edgeckpt.system.files import translate_os_errors

T = TypeVar("T")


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
        self.writer = Writer(self.env, codec)
        self.eviction_lock = threading.RLock()  # held by whoever makes room under the size cap
        self.reclaimers: WeakSet[Reclaimer] = WeakSet()

    def enable_writing(self) -> None:
        if self.env.writable:
            return
        with self.env.quiesce():
            self.env.unmap()
            self.env.writable = True
        try:
            self.read(lambda txn: None)
            with translate_os_errors(self.path):
                self.writer.lock.create_files()
                data_file.remove_draft(self.path)  # of a compaction that was cut short
            self.writer.start()
        except BaseException:
            self.env.writable = False
            raise

    def read(self, function: Callable[[Transaction], T]) -> T:
        """Run `function` on a snapshot that includes every write that has returned."""
        return self.writer.view(function)  # type: ignore[no-any-return]

    def write(
        self,
        function: Callable[[Transaction], T],
        purpose: Purpose = Purpose.WRITE,
        *,
        flush_within: float = 0.0,
        share_commit: bool = False,
    ) -> T:
        """Run `function`, and store all of its changes, or none if it raises.

        They are on disk when this returns, unless `flush_within` allows that many seconds more.
        `share_commit` gives up no durability: the call waits a moment for another write to join
        its commit, unless `function` returns False.
        """
        call = Call(function, flush_within=flush_within, purpose=purpose, share_commit=share_commit)
        return self._submit(call)  # type: ignore[no-any-return]

    def _submit(self, call: Call) -> Any:
        done = threading.Lock()
        done.acquire()
        call.finished = done.release
        # KeyboardInterrupt can strike the main thread anywhere, so it hands its calls over.
        if threading.current_thread() is threading.main_thread():
            call.share_commit = False  # the next write would come from this thread, which waits
            self.writer.post(call)
            done.acquire()
        else:
            self.writer.run(call, done)
        return _outcome(call)

    async def awrite(
        self, function: Callable[[Transaction], T], *, flush_within: float, share_commit: bool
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

        call = Call(function, finished, flush_within=flush_within, share_commit=share_commit)
        self.writer.post(call)
        await done
        return _outcome(call)  # type: ignore[no-any-return]

    def flush(self) -> None:
        """Commit all pending calls, and raise any failure that no caller has been given yet."""
        earlier = self.writer.take_unreported()
        self.commit_pending()
        if earlier:
            raise earlier

    def commit_pending(self) -> None:
        if self.writer.pending:
            self.write(lambda txn: None)

    def usage(self) -> space.Usage:
        return commit.usage(self.env)

    def repack(self, goal: int, *, thorough: bool = False) -> bool:
        """Pack half-empty pages until the live bytes are down to `goal`. True if any were freed.

        Unless `thorough`, pages are rewritten only where that frees an eighth of them.
        """
        budget, freed = space.repacking_budget(self.usage().cap), False
        for table in TABLES:
            high = TOP
            while high != BOTTOM:
                window = self.env.read(partial(_window, table=table, high=high, budget=budget))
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
        call = Call(lambda _: commit.repack(self.env, table, window), exclusive=True)
        try:
            return bool(self._submit(call))
        except (CorruptionError, StorageFullError):  # nothing changed, and other windows may work
            return False

    def compact(self, timeout: float) -> None:
        """Replace the file with a tightly packed copy. Writers wait; readers go on."""

        def replace(_: object) -> None:
            if not self.env.directory_lock.make_exclusive(timeout):
                raise BusyError(
                    f"{self.path} is open in another process, so its file cannot be replaced. "
                    "Stop that process, or call compact() from it."
                )
            try:
                with translate_os_errors(self.path):
                    self.env.read(lambda snapshot: self._write_draft(snapshot, self.path))
                    self.env.replace_file()
                commit.restore_reserve(self.env)
            finally:
                self.env.directory_lock.take(shared=True)

        self._submit(Call(replace, exclusive=True))

    def backup(self, destination: str) -> None:
        with translate_os_errors(destination):
            files.make_directory(destination)
            made = not set(os.listdir(destination)) - {data_file.DRAFT_FILE} and data_file.create(
                destination,
                lambda: self.env.read(lambda snapshot: self._write_draft(snapshot, destination)),
            )
        if not made:
            raise EdgeError(f"{destination} is not empty. Give a new directory for the backup.")

    def _write_draft(self, snapshot: Snapshot, directory: str) -> None:
        marker = header.marker(self.key_check)
        data_file.write_draft(directory, marker, lambda table: snapshot.rows(table).copy())

    def close(self) -> None:
        try:
            self.writer.close()
        finally:
            self.env.close()
        if error := self.writer.take_unreported():
            raise error

    def after_fork_in_child(self) -> None:
        """The parent keeps its locks, threads and pending calls. The child starts afresh."""
        self.writer.lock.close()
        self.env.after_fork_in_child()
        self.writer = Writer(self.env, self.codec)
        self.eviction_lock = threading.RLock()


def _window(snapshot: Snapshot, table: Table, high: bytes, budget: int) -> Window:
    return window_below(snapshot.walker(table), table, high, budget)


def _outcome(call: Call) -> Any:
    if call.error is not None:
        raise call.error
    return call.result
