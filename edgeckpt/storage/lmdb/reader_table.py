"""lock.mdb, which holds LMDB's table of readers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from edgeckpt.system import files, locks

LOCK_FILE_BYTES = 8192  # LMDB's table of 126 readers


def allocate(directory: str) -> None:
    """LMDB would leave the file sparse, and touching that on a full disk kills the process."""
    descriptor = _open(directory)
    try:
        files.preallocate(descriptor, 0, LOCK_FILE_BYTES)
    finally:
        os.close(descriptor)


@contextmanager
def claimed(directory: str) -> Iterator[None]:
    """Keep this process's place in the table, even if the program opens lock.mdb itself.

    LMDB shows that a process is alive by POSIX locks on byte 0 and on the byte of its pid. Closing
    any descriptor of the file drops those, as `shutil.copytree` would, and other processes then
    write over what we are reading. Enter it after LMDB's first read, which takes the second lock,
    and with no transaction alive. Leave it after LMDB has closed.
    """
    descriptor = _open(directory)
    try:
        locks.move_to_descriptor(descriptor, 0, os.getpid())
        yield
    finally:
        locks.unlock_and_close(descriptor)


def _open(directory: str) -> int:
    return os.open(os.path.join(directory, "lock.mdb"), os.O_RDWR | os.O_CREAT, 0o600)
