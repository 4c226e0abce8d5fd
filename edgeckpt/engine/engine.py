"""One open database, shared by everything in this process that names its directory."""

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

from edgeckpt.codec import Codec
from edgeckpt.engine import commit, files, header
from edgeckpt.engine.environment import Environment
from edgeckpt.engine.repacking import Window, window_below
from edgeckpt.engine.snapshot import Snapshot
from edgeckpt.engine.tables import TABLES, Table
from edgeckpt.engine.transaction import Transaction
from edgeckpt.engine.walker import BOTTOM, TOP
from edgeckpt.engine.writer import Call, Writer
from edgeckpt.errors import BusyError, CorruptionError, EdgeError, StorageFullError

T = TypeVar("T")


class Reclaimer(Protocol):
    def reclaim(self) -> bool:
        """Remove what has expired, before the size cap takes anything else. True if any had."""


class Engine:
    """Get one from `registry.acquire`."""

    def __init__(self, path: str, codec: Codec, key_check: bytes | None) -> None:
        self.path = path
        self.codec = codec
        self.key_check = key_check
        self.env = Environment(path, writable=False)
        self.writer = Writer(self.env, codec)
        self.making_room = threading.RLock()
        self.reclaimers: WeakSet[Reclaimer] = WeakSet()

    def enable_writing(self) -> None:
        if self.env.writable:
            return
        with self.env.quiet():
            self.env.unmap()
            self.env.writable = True
        try:
            self.read(lambda txn: None)
            with files.explained(self.path):
                self.writer.lock.prepare()
                files.remove_draft(self.path)  # of a compaction that was cut short
            self.writer.start()
        except BaseException:
            self.env.writable = False
            raise

    def read(self, function: Callable[[Transaction], T]) -> T:
        """Run `function` on one consistent view. It may run again, and must not call the engine."""
        return self.writer.view(function)  # type: ignore[no-any-return]

    def write(self, call: Call) -> Any:
        done = threading.Lock()
        done.acquire()
        call.finished, call.error = done.release, None
        # Only the main thread gets KeyboardInterrupt, so it is kept out of the writer's insides.
        if threading.current_thread() is threading.main_thread():
            call.patient = False  # the next call would be its own
            self.writer.post(call)
            done.acquire()
        else:
            self.writer.run(call, done)
        return _outcome(call)

    async def awrite(self, call: Call) -> Any:
        """If the task is cancelled, the call still happens, whole."""
        loop = asyncio.get_running_loop()
        done = loop.create_future()

        def wake() -> None:
            if not done.done():
                done.set_result(None)

        def finished() -> None:
            with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
                loop.call_soon_threadsafe(wake)

        call.finished, call.error = finished, None
        self.writer.post(call)
        await done
        return _outcome(call)

    def flush(self) -> None:
        """Commit all pending calls, and raise any failure that nobody has been told of."""
        earlier = self.writer.take_unreported()
        self.commit_pending()
        if earlier:
            raise earlier

    def commit_pending(self) -> None:
        if self.writer.pending:
            self.write(Call(lambda txn: None))

    def usage(self) -> commit.Usage:
        return commit.usage(self.env)

    def repack(self, goal: int, *, thorough: bool = False) -> bool:
        """Pack half-empty pages until the live bytes are down to `goal`. True if any were freed.

        Unless `thorough`, pages are rewritten only where that frees an eighth of them.
        """
        budget, freed = commit.repacking_budget(self.usage().cap), False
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

    def _repack(self, table: Table, window: Window) -> bool:
        call = Call(lambda _: commit.repack(self.env, table, window), alone=True)
        try:
            return bool(self.write(call))
        except (CorruptionError, StorageFullError):  # the rows are still there, and others may do
            return False

    def compact(self, patience: float) -> None:
        """Replace the file with a tightly packed copy. Writers wait; readers go on."""

        def replace(_: object) -> None:
            if not self.env.presence.be_alone(patience):
                raise BusyError(
                    f"{self.path} is open in another process, so its file cannot be replaced. "
                    "Stop that process, or call compact() from it."
                )
            try:
                with files.explained(self.path):
                    self.env.read(lambda snapshot: self._write_draft(snapshot, self.path))
                    self.env.replace_file()
                commit.restore_reserve(self.env)
            finally:
                self.env.presence.take(shared=True)

        self.write(Call(replace, alone=True))

    def backup(self, destination: str) -> None:
        with files.explained(destination):
            files.make_directory(destination)
            made = not set(os.listdir(destination)) - {files.DRAFT_FILE} and files.create(
                destination,
                lambda: self.env.read(lambda snapshot: self._write_draft(snapshot, destination)),
            )
        if not made:
            raise EdgeError(f"{destination} is not empty. Give a new directory for the backup.")

    def _write_draft(self, snapshot: Snapshot, directory: str) -> None:
        marker = header.marker(self.key_check)
        files.write_draft(directory, marker, lambda table: snapshot.rows(table).copy())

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
        self.making_room = threading.RLock()


def _window(snapshot: Snapshot, table: Table, high: bytes, budget: int) -> Window:
    return window_below(snapshot.walker(table), table, high, budget)


def _outcome(call: Call) -> Any:
    if call.error is not None:
        raise call.error
    return call.result
