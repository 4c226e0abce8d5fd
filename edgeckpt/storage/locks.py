"""The two locks that the processes of one database share."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from edgeckpt.storage.lmdb.header import LOCK_FILE
from edgeckpt.system import syscalls
from edgeckpt.system.locks import FileLock


class DirectoryLock(FileLock):
    """Every process that has the database open shares it. Replacing the file takes it alone."""

    def join(self) -> None:
        """Take the shared lock, unless we have it or the exclusive one already."""
        if self.descriptor is None:
            try:
                self.take(shared=True)
            except BaseException:  # an interrupt, while a compaction kept us waiting
                self.close()
                raise

    def make_exclusive(self, timeout: float) -> bool:
        """Wait for the other processes to leave. `take(shared=True)` lets them back in."""
        self.join()
        deadline = time.monotonic() + timeout
        while not self.take(wait=False):
            self.take(shared=True)  # a failed conversion may have dropped the shared lock
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
        return True


class WriterLock:
    """Lets one process write. It is held from a call's first read until its rows are written.

    A process waits for it while holding a second lock, the queue. That keeps the holder from taking
    the lock straight back.
    """

    def __init__(self, directory: str, flags: int = os.O_RDWR | os.O_CREAT) -> None:
        self._lock = FileLock(os.path.join(directory, LOCK_FILE), flags)
        self._queue = FileLock(os.path.join(directory, "queue.lock"), flags)
        self.held = False

    @property
    def is_open(self) -> bool:
        return self._lock.descriptor is not None

    def take_if_free(self) -> bool:
        """False also while its files are not open."""
        queue, lock = self._queue.descriptor, self._lock.descriptor
        if queue is not None and lock is not None:
            self.held = syscalls.try_lock_in_turn(queue, lock)
        return self.held

    def take(self) -> None:
        self._queue.take()
        try:
            self._lock.take()
            self.held = True
        finally:
            self._queue.release()

    def release(self) -> None:
        if self.held and self._lock.descriptor is not None:
            self.held = False
            syscalls.unlock(self._lock.descriptor)

    def is_held_elsewhere(self) -> bool:
        probe = FileLock(self._lock.path, os.O_RDONLY)
        try:
            return not self.held and not probe.take(shared=True, wait=False)
        except FileNotFoundError:
            return False
        finally:
            probe.let_go()

    def create_files(self) -> None:
        """Create the files now, while the disk has room for them."""
        for lock in (self._lock, self._queue):
            lock.open()

    def close(self) -> None:
        self.held = False
        self._lock.close()
        self._queue.close()

    def let_go(self) -> None:
        """Like `FileLock.let_go`."""
        try:
            self.release()
        finally:
            self.close()


@contextmanager
def writers_paused(directory: str) -> Iterator[None]:
    """Keep writers out, with read access only. It does nothing if it cannot read the lock files."""
    lock = WriterLock(directory, os.O_RDONLY)
    try:
        with suppress(FileNotFoundError, PermissionError):
            lock.take()
        yield
    finally:
        lock.let_go()
