"""What Linux, macOS and the BSDs have in common."""

import errno
import fcntl
import os
import resource
import signal
import time
from contextlib import suppress
from ctypes import CDLL, c_char_p, c_int, c_void_p, get_errno
from functools import cached_property

from edgeckpt.system.platforms.interface import Hold, Hook, Platform

_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)
_LOCKF = fcntl.LOCK_UN, fcntl.LOCK_SH, fcntl.LOCK_EX  # by `Hold`
_SEM_FAILED = None, c_void_p(-1).value  # on Linux, and on macOS


class Posix(Platform):
    watchdog_status = -signal.SIGALRM
    read_at = staticmethod(os.pread)
    write_at = staticmethod(os.pwrite)

    @cached_property
    def libc(self) -> CDLL:
        libc = CDLL(None, use_errno=True)
        libc.sem_open.argtypes, libc.sem_open.restype = (c_char_p, c_int), c_void_p
        libc.sem_trywait.argtypes = libc.sem_post.argtypes = libc.sem_close.argtypes = (c_void_p,)
        return libc

    def open(self, path: str, flags: int) -> int:
        return os.open(path, flags, 0o600)

    def stat(self, path: bytes) -> os.stat_result:
        return os.stat(path)

    def sync(self, descriptor: int, /) -> None:
        os.fsync(descriptor)

    def sync_directory(self, path: str) -> None:
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            self.sync(descriptor)
        finally:
            os.close(descriptor)

    def replace(self, source: str, target: str) -> None:
        os.rename(source, target)

    def remove(self, path: str, *, wait: bool) -> None:
        with suppress(FileNotFoundError):
            os.unlink(path)

    def allocated_size(self, status: os.stat_result) -> int:
        return status.st_blocks * 512

    def copy_access(self, source: str, descriptor: int) -> None:
        status = os.stat(source)
        with suppress(PermissionError):
            os.fchmod(descriptor, status.st_mode & 0o666)
            os.fchown(descriptor, -1, status.st_gid)
            os.fchown(descriptor, status.st_uid, -1)

    def open_directory_lock(self, path: str) -> int:
        return os.open(path, os.O_RDONLY | os.O_DIRECTORY)

    def lock(self, descriptor: int, *, shared: bool, wait: bool, directory: bool = False) -> bool:
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(descriptor, mode if wait else mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(self, descriptor: int, *, directory: bool = False) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)

    def hold_byte_for_process(
        self, descriptor: int, offset: int, hold: Hold, *, wait: bool
    ) -> bool:
        mode = _LOCKF[hold] | (fcntl.LOCK_NB if hold and not wait else 0)
        while True:
            try:
                fcntl.lockf(descriptor, mode, 1, offset)
                return True
            except (BlockingIOError, PermissionError):
                return False
            except OSError as error:
                # The kernel takes a process's threads for one, and so sees cycles that are none.
                if error.errno != errno.EDEADLK:
                    raise
            time.sleep(0.001)

    def reset_semaphore(self, name: bytes) -> None:
        libc = self.libc
        if (semaphore := libc.sem_open(name, 0)) in _SEM_FAILED:
            if get_errno() == errno.ENOENT:
                return
            raise _last_error()
        try:
            while not libc.sem_trywait(semaphore):  # macOS cannot tell a semaphore's value
                pass
            if get_errno() != errno.EAGAIN or libc.sem_post(semaphore):
                raise _last_error()
        finally:
            libc.sem_close(semaphore)

    def boot_id(self) -> bytes | None:
        return None

    def uptime(self) -> float:
        return time.monotonic()

    def at_fork(self, before: Hook, in_parent: Hook, in_child: Hook) -> None:
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)

    def has_memory_limit(self) -> bool:
        address_space, data = resource.RLIMIT_AS, resource.RLIMIT_DATA
        unlimited = resource.RLIM_INFINITY
        return not resource.getrlimit(address_space)[0] == resource.getrlimit(data)[0] == unlimited

    def peak_memory(self) -> int:
        return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    def expect_crashes(self) -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGALRM, signal.SIG_DFL)  # which ends a process even inside C code
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])

    def set_watchdog(self, seconds: int) -> None:
        signal.alarm(seconds)

    def crash_name(self, status: int) -> str | None:
        return signal.Signals(-status).name if -status in _CRASHES else None


def _last_error() -> OSError:
    """Of a call through `Posix.libc`."""
    return OSError(code := get_errno(), os.strerror(code))
