"""The system calls that every read or write makes. None waits for the disk or another process.

Their C twins keep the GIL. Beside a busy graph, getting it back costs more than any of them.
"""

from edgeckpt.system import native
from edgeckpt.system.platforms import host
from edgeckpt.system.platforms.interface import Hold

Status = tuple[int, int, int]  # device, inode, and mtime in nanoseconds


def try_lock_in_turn(queue: int, lock: int) -> bool:
    """Lock `lock`, unless someone holds that or `queue`."""
    if not host.lock(queue, shared=False, wait=False):
        return False
    try:
        return host.lock(lock, shared=False, wait=False)
    finally:
        host.unlock(queue)


def unlock(descriptor: int) -> None:
    host.unlock(descriptor)


def try_hold_byte(descriptor: int, offset: int, hold: Hold) -> bool:
    """`Platform.hold_byte`, without waiting."""
    return host.hold_byte(descriptor, offset, hold, wait=False)


def holds(descriptor: int, data: bytes, offset: int) -> bool:
    """Whether the file has `data`, of at most 64 bytes, at `offset`."""
    return host.read_at(descriptor, len(data), offset) == data


def write_at(descriptor: int, data: bytes, offset: int) -> int:
    """For a few pages that the file already has, which only go to the page cache."""
    return host.write_at(descriptor, data, offset)


def status_of(path: bytes) -> Status:
    status = host.stat(path)
    return status.st_dev, status.st_ino, status.st_mtime_ns


if _c := native.load("edgeckpt.system._syscalls"):
    try_lock_in_turn, unlock, try_hold_byte = _c.try_lock_in_turn, _c.unlock, _c.try_hold_byte
    holds, write_at, status_of = _c.holds, _c.write_at, _c.status_of
