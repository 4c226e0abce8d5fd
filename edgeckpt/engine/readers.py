"""lock.mdb, which holds LMDB's table of readers."""

import errno
import fcntl
import os
from contextlib import suppress
from struct import Struct

LOCK_FILE_BYTES = 8192  # LMDB's table of 126 readers
_FLOCK = Struct("@hhqqi0q")  # type, whence, start, length, pid
_SET_LOCK = getattr(fcntl, "F_OFD_SETLK", None)  # Linux only


def allocate(directory: str) -> None:
    """LMDB would leave the file sparse, and touching that on a full disk kills the process."""
    descriptor = _open(directory)
    try:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(descriptor, 0, LOCK_FILE_BYTES)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
            raise
    finally:
        os.close(descriptor)


class Claim:
    """This process's place in the table, kept even if the program opens lock.mdb itself.

    LMDB shows that a process is alive by POSIX locks on byte 0 and on the byte of its pid. Closing
    any descriptor of the file drops those, as `shutil.copytree` would, and other processes then
    write over what we are reading. So they are exchanged for locks that belong to one descriptor.
    Make it after LMDB's first read, which takes the second lock, and with no transaction alive.
    """

    def __init__(self, directory: str) -> None:
        self._descriptor = _open(directory)
        if self._lock(fcntl.F_RDLCK, 0, 1):
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, os.getpid())
            if not self._lock(fcntl.F_WRLCK, os.getpid(), 1):
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX, 1, os.getpid())

    def close(self) -> None:
        """Call it after LMDB has closed."""
        self._lock(fcntl.F_UNLCK, 0, 0)  # a child on its way to `exec` may share the descriptor
        os.close(self._descriptor)

    def _lock(self, kind: int, start: int, length: int) -> bool:
        if _SET_LOCK is not None:
            with suppress(OSError):  # without them, LMDB's own locks stay
                fcntl.fcntl(self._descriptor, _SET_LOCK, _FLOCK.pack(kind, 0, start, length, 0))
                return True
        return False


def _open(directory: str) -> int:
    return os.open(os.path.join(directory, "lock.mdb"), os.O_RDWR | os.O_CREAT, 0o600)
