"""lock.mdb, which holds LMDB's table of readers.

LMDB names a reader by its process id, and shows that it is alive by a POSIX lock on the byte of
that number. Containers break this, since many of their processes have the same id: the second
cannot take the lock, and one that closes LMDB clears the other's readers along with its own.

So on Linux a process holds the byte shared, and only while it has transactions. It holds it alone
to open and to close LMDB. While it waits for that, it holds a gate, which asks the others to pause.
These locks, and one on byte 0 that says that the table is in use, belong to a descriptor. Unlike
LMDB's, they survive when the program opens the file, as `copytree` would.
"""

import math
import os
import time
from collections.abc import Callable, Sized
from contextlib import ExitStack
from typing import Any

import lmdb

from edgeckpt.errors import BusyError
from edgeckpt.storage.lmdb.semaphores import Semaphores
from edgeckpt.system import background, files, process, syscalls
from edgeckpt.system.platforms import host
from edgeckpt.system.platforms.interface import Hold

LOCK_FILE_BYTES = 8192  # LMDB's table of 126 readers
_NAMESAKE_WAIT = 30.0  # seconds
_GATES = 1 << 29  # a process's gate is the byte this far past its id
_NONE, _SHARED = Hold.NONE, Hold.SHARED

# Ends a read, and frees its place in the table. In py-lmdb's C module, `abort` keeps the place for
# as long as anything, such as a traceback, refers to the transaction, and so beyond our lock.
end_read: Callable[[Any], object] = (
    lmdb.Transaction.abort
    if lmdb.Transaction.__module__ == "lmdb.cffi"
    else process.clearer_of(lmdb.Transaction)
)


class LockFile:
    """It opens and closes LMDB. Making one raises `OSError` on a read-only medium."""

    def __init__(self, directory: str) -> None:
        self._directory, self._pid = directory, os.getpid()
        self._is_shared = False  # LMDB is open, and the descriptor owns the locks
        self._next_look = 0.0  # at the gate
        path = os.path.join(directory, "lock.mdb")
        with ExitStack() as opened:
            self._descriptor = files.open_file(path, os.O_RDWR | os.O_CREAT)
            opened.callback(os.close, self._descriptor)
            # LMDB would leave the file sparse, and touching that on a full disk kills the process.
            files.preallocate(self._descriptor, 0, LOCK_FILE_BYTES)
            self._opened = opened.pop_all()

    def open_lmdb(
        self, open_lmdb: Callable[[], Any], prepare: Callable[[Any], None], data_file: int
    ) -> Any:
        """`prepare` must read, which makes LMDB take its locks. A failed call may be repeated."""
        # This is the lock that LMDB is about to take, and LMDB would not wait for it.
        if not self._wait_to_be_alone(host.hold_byte_for_process, _NAMESAKE_WAIT):
            raise BusyError(
                f"{self._directory} is held by a process in another container that has the same "
                f"id ({self._pid}). It is in a long read, such as a backup, or runs an older "
                "edgeckpt. Try again, or upgrade it."
            )
        semaphores = Semaphores(self._descriptor, data_file)
        env, self.as_writer = semaphores.open(open_lmdb), semaphores.as_writer
        try:
            prepare(env)
        except BaseException:
            env.close()
            raise
        # The stack unwinds from its end. Closing the descriptor is not enough to unlock, since a
        # child on its way to `exec` may share it.
        self._opened.callback(self._try, self._pid, Hold.NONE)
        self._opened.callback(env.close)
        self._opened.callback(self._try, 0, Hold.NONE)  # lets LMDB see that it is the last
        if self._try(0, Hold.SHARED):
            self._opened.callback(process.keep_alive(env))  # or exiting would close it, unlocked
            self._is_shared = True
            host.hold_byte_for_process(self._descriptor, self._pid, Hold.NONE, wait=False)
        return env

    def close(self) -> None:
        """Call it with no transaction alive."""

        def wait_and_close() -> None:
            self._wait_to_be_alone(host.hold_byte, math.inf)
            self._opened.close()

        was_shared, self._is_shared = self._is_shared, False
        if not was_shared or self._try(self._pid, Hold.EXCLUSIVE):
            self._opened.close()
        else:
            self._try(self._pid, Hold.NONE)  # or two that close at once would wait for each other
            background.uninterrupted(wait_and_close, "edgeckpt-close")

    def give_way(self, transactions: Sized) -> None:
        """Pause for a namesake that waits, since overlapping reads would keep it out for ever.

        Call it before a transaction, while no other can start.
        """
        if (now := time.monotonic()) < self._next_look or not self._is_shared:
            return
        self._next_look = now + 0.05
        if self._is_gate_free():
            return
        if _wait_until(lambda: not transactions, 0.25):
            self.leave()
            _wait_until(self._is_gate_free, 0.05)
        else:  # a long read, for whose end the short ones need not wait
            self._next_look = now + 1.25

    def attend(self) -> None:
        """Before each transaction."""
        if self._is_shared and not syscalls.try_hold_byte(self._descriptor, self._pid, _SHARED):
            host.hold_byte(self._descriptor, self._pid, _SHARED, wait=True)

    def leave(self) -> None:
        """After the last transaction, while no other can start."""
        if self._is_shared:
            syscalls.try_hold_byte(self._descriptor, self._pid, _NONE)

    def has_dead_namesake(self, env: Any) -> bool:
        """Whether a killed process with our id has left readers. If so, close LMDB to clear them.

        Call it while no transaction is alive or can start.
        """
        pids = (line.split()[0] for line in env.readers().splitlines())
        return str(self._pid) in pids and (
            not self._is_shared or self._try(self._pid, Hold.EXCLUSIVE)
        )

    def _try(self, offset: int, hold: Hold) -> bool:
        return syscalls.try_hold_byte(self._descriptor, offset, hold)

    def _is_gate_free(self) -> bool:
        try:
            return self._try(_GATES + self._pid, Hold.SHARED)
        finally:
            syscalls.try_hold_byte(self._descriptor, _GATES + self._pid, _NONE)

    def _wait_to_be_alone(self, hold_byte: Callable[..., bool], seconds: float) -> bool:
        def take() -> bool:
            self._try(_GATES + self._pid, Hold.EXCLUSIVE)  # or another waiter has it
            return hold_byte(self._descriptor, self._pid, Hold.EXCLUSIVE, wait=False)

        try:
            return _wait_until(take, seconds)
        finally:
            self._try(_GATES + self._pid, Hold.NONE)


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True
