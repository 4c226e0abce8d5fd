"""The log's file. It is written in advance and then reused.

A flush of a file that grows, or was only preallocated, makes the file system write its own journal
too. The file doubles as needed, so a short program pays for little of it.
"""

import errno
import os
import threading
import weakref

from edgeckpt.errors import damaged
from edgeckpt.storage.lmdb.header import DATA_FILE
from edgeckpt.system import files, syscalls

WAL_FILE = "data.wal"
SIGNATURE = b"edgeckpt wal\n"  # tells an empty log from a wiped one
START = 512  # of the first record. The sector before it is written once, so it cannot tear
SMALLEST = 16 << 10
LARGEST = 1 << 20
_PIECE = 4096  # a longer write gets a large folio, which the kernel may then write back whole


class WalFile:
    """It stays open for as long as anything refers to it. Its methods raise `OSError`."""

    def __init__(self, directory: str, flags: int) -> None:
        self.path = os.path.join(directory, WAL_FILE)
        self._descriptor = files.open_file(self.path, flags)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self.flushed_size = 0  # of the file, as far as this process has made sure
        self.last_flush = b"", 0  # the log's salt and end at this process's last flush
        # The kernel reports a failure to only one flush. A signal handler may flush within one.
        self._flush_lock = threading.RLock()
        self._is_flushing = False
        self.failed = False  # a write or a flush has failed, so no later flush proves anything

    @classmethod
    def open(cls, directory: str, *, writable: bool) -> "WalFile":
        """For a database that says that it has a log."""
        try:
            file = cls(directory, os.O_RDWR if writable else os.O_RDONLY)
        except FileNotFoundError:
            raise damaged(
                directory, f"{WAL_FILE}, which has its latest calls, is missing"
            ) from None
        if file.read(0, len(SIGNATURE)) != SIGNATURE:
            raise damaged(directory, f"the start of {WAL_FILE} is unreadable")
        return file

    @classmethod
    def create(cls, directory: str) -> "WalFile":
        """For a database that says that it has none. The file is on disk when this returns."""
        remove(directory)
        file = cls(directory, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        files.copy_access(os.path.join(directory, DATA_FILE), file._descriptor)
        file.write(0, SIGNATURE.ljust(_PIECE, b"\0"))
        file.extend(SMALLEST, SMALLEST)
        files.sync_directory(directory)
        return file

    def is_usable(self) -> bool:
        """Whether what is written to it and flushed will be found again."""
        return not self.failed and files.is_at(self._descriptor, os.fsencode(self.path))

    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def read(self, offset: int, length: int) -> bytes:
        return files.read_at(self._descriptor, length, offset)

    def holds(self, offset: int, data: bytes) -> bool:
        return syscalls.holds(self._descriptor, data, offset)

    def write(self, offset: int, data: bytes) -> None:
        # A write may wait for the disk if it adds a page, or if its page is being flushed.
        may_block = self._is_flushing or offset + len(data) > self.flushed_size
        try:
            files.write_all_at(self._descriptor, data, offset, may_block)
        except OSError:
            self.failed = True
            raise

    def extend(self, needed: int, limit: int) -> None:
        """Make it at least `needed` bytes long on disk, before records are written there.

        So no power cut leaves a record that runs past the end, and a file with one has been cut.
        """
        size = self.size()
        goal = size if needed <= size else max(needed, min(2 * size, limit))
        for offset in range(size, goal, _PIECE):
            files.write_all_at(self._descriptor, bytes(min(_PIECE, goal - offset)), offset)
        self.flush()
        self.flushed_size = goal

    def flush(self) -> None:
        with self._flush_lock:
            if self.failed:
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            try:
                self._is_flushing = True
                files.sync_data(self._descriptor)
            except OSError:
                self.failed = True
                raise
            finally:
                self._is_flushing = False


def remove(directory: str, *, wait: bool = False) -> None:
    files.remove(os.path.join(directory, WAL_FILE), wait=wait)
