"""Linux."""

import errno
import fcntl
import math
import os
import time
import uuid
from pathlib import Path
from struct import Struct

from edgeckpt.system.platforms.interface import Hold
from edgeckpt.system.platforms.posix import Posix

_UPTIME = Path("/proc/uptime")
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")

_FLOCK = Struct("@hhqqi0q")  # type, whence, start, length, pid
_TYPES = fcntl.F_UNLCK, fcntl.F_RDLCK, fcntl.F_WRLCK  # by `Hold`
_F_OFD_SETLK, _F_OFD_SETLKW = 37, 38  # a Python that was built on old headers lacks the names


class Linux(Posix):
    sync_data = staticmethod(os.fdatasync)

    def __init__(self) -> None:
        self._anchor = math.inf, 0.0  # a reading of the steady clock, and the uptime then

    def preallocate(self, descriptor: int, start: int, length: int) -> bool:
        try:
            os.posix_fallocate(descriptor, start, length)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                raise
            return False
        return True

    def hold_byte(self, descriptor: int, offset: int, hold: Hold, *, wait: bool) -> bool:
        command = _F_OFD_SETLKW if wait else _F_OFD_SETLK
        try:
            fcntl.fcntl(descriptor, command, _FLOCK.pack(_TYPES[hold], 0, offset, 1, 0))
        except OSError as error:
            # Some sandboxes, and kernels before 3.15, have no such locks, and say EINVAL.
            if error.errno not in (errno.EAGAIN, errno.EACCES, errno.EINVAL):
                raise
            return False
        return True

    def boot_id(self) -> bytes | None:
        try:
            _UPTIME.read_bytes()
            return uuid.UUID(_BOOT_ID.read_text().strip()).bytes
        except (OSError, ValueError):
            return None

    def uptime(self) -> float:
        # Only the kernel's own figure is the same in every process: a preloaded library can shift
        # the C clocks. It is slow to read, so the steady clock carries it for a second at a time.
        steady = time.clock_gettime(time.CLOCK_BOOTTIME)
        read_at, seconds = self._anchor
        if not 0 <= steady - read_at < 1:
            seconds = float(_UPTIME.read_bytes().split()[0]) if _UPTIME.exists() else steady
            read_at, seconds = self._anchor = steady, seconds
        return seconds + steady - read_at
