"""Locks between processes. The kernel drops them when a process dies."""

import fcntl
import os
from contextlib import suppress
from struct import Struct

from edgeckpt.system import syscalls

_FLOCK = Struct("@hhqqi0q")  # type, whence, start, length, pid
_SET_DESCRIPTOR_LOCK = getattr(fcntl, "F_OFD_SETLK", None)  # Linux only

DIRECTORY = os.O_RDONLY | os.O_DIRECTORY  # the flags for a `FileLock` on a directory


class FileLock:
    """An flock on a file or a directory, which is opened on first use."""

    def __init__(self, path: str, flags: int) -> None:
        self.path, self._flags = path, flags
        self.descriptor: int | None = None

    def open(self) -> int:
        if self.descriptor is None:
            self.descriptor = os.open(self.path, self._flags, 0o600)
        return self.descriptor

    def take(self, *, shared: bool = False, wait: bool = True) -> bool:
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(self.open(), mode if wait else mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def release(self) -> None:
        if self.descriptor is not None:
            syscalls.unlock(self.descriptor)

    def close(self) -> None:
        """In a forked child this leaves the parent's lock in place, which `release` would not."""
        descriptor, self.descriptor = self.descriptor, None
        if descriptor is not None:
            os.close(descriptor)


def move_to_descriptor(descriptor: int, shared_byte: int, exclusive_byte: int) -> None:
    """Exchange this process's POSIX locks on two bytes for locks that `descriptor` owns.

    A process loses its POSIX locks when it closes any descriptor of the file. It keeps these.
    Where the system has no such locks, the POSIX ones stay.
    """
    if _lock_range(descriptor, fcntl.F_RDLCK, shared_byte, 1):
        fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, exclusive_byte)
        if not _lock_range(descriptor, fcntl.F_WRLCK, exclusive_byte, 1):
            fcntl.lockf(descriptor, fcntl.LOCK_EX, 1, exclusive_byte)


def unlock_and_close(descriptor: int) -> None:
    _lock_range(descriptor, fcntl.F_UNLCK, 0, 0)  # a child on its way to `exec` may share it
    os.close(descriptor)


def _lock_range(descriptor: int, kind: int, start: int, length: int) -> bool:
    if _SET_DESCRIPTOR_LOCK is not None:
        with suppress(OSError):
            fcntl.fcntl(descriptor, _SET_DESCRIPTOR_LOCK, _FLOCK.pack(kind, 0, start, length, 0))
            return True
    return False
