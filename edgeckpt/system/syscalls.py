"""The system calls that every write makes, none of which waits for the disk or another process.

Their C twins keep the GIL. Beside a busy graph, getting it back costs more than any of them.
"""

import fcntl
import os

from edgeckpt.system import native

Status = tuple[int, int, int]  # device, inode, and mtime in nanoseconds


def try_lock_in_turn(queue: int, lock: int) -> bool:
    """Take the flock on `lock`, unless someone holds that or the one on `queue`."""
    try:
        fcntl.flock(queue, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        finally:
            fcntl.flock(queue, fcntl.LOCK_UN)
    except BlockingIOError:
        return False
    return True


def unlock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)


def holds(descriptor: int, data: bytes, offset: int) -> bool:
    """Whether the file has `data`, of at most 64 bytes, at `offset`."""
    return os.pread(descriptor, len(data), offset) == data


def write_at(descriptor: int, data: bytes, offset: int) -> int:
    """For a few pages that the file already has, which only go to the page cache."""
    return os.pwrite(descriptor, data, offset)


def status_of(path: bytes) -> Status:
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_mtime_ns


if _c := native.load("edgeckpt.system._syscalls"):
    try_lock_in_turn, unlock = _c.try_lock_in_turn, _c.unlock
    holds, write_at, status_of = _c.holds, _c.write_at, _c.status_of
