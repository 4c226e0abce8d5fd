"""macOS."""

import errno
import fcntl
import resource
import time
import uuid
from ctypes import byref, c_size_t, create_string_buffer

from edgeckpt.system.platforms.posix import Posix

_F_FULLFSYNC = 51
_UNSUPPORTED = errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL


class MacOS(Posix):
    def sync(self, descriptor: int, /) -> None:
        """`fsync` leaves the data in the drive's cache. It is all that some network shares have."""
        try:
            fcntl.fcntl(descriptor, _F_FULLFSYNC)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:  # after any other, fsync's success proves nothing
                raise
            super().sync(descriptor)

    def boot_id(self) -> bytes | None:
        text, size = create_string_buffer(64), c_size_t(64)
        if self.libc.sysctlbyname(b"kern.bootsessionuuid", text, byref(size), None, c_size_t(0)):
            return None
        return uuid.UUID(text.value.decode()).bytes

    def uptime(self) -> float:
        """`CLOCK_MONOTONIC` is derived from the date here, and `time.monotonic` stops in sleep."""
        return time.clock_gettime(time.CLOCK_MONOTONIC_RAW)

    def peak_memory(self) -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # in bytes here
