"""Detecting that a database's directory or file was moved, deleted or replaced while open.

An open file outlives its name. Writes would go on into a file that nobody will open again, and
reopening by name would mix another database with what is cached of this one.

A process that lets go of the directory's lock may come back to a new file. It takes one whose
marker continues that of the old, and no other.
"""

import os

from edgeckpt.errors import EdgeError
from edgeckpt.storage.lmdb import header
from edgeckpt.storage.lmdb.marker import Marker
from edgeckpt.system import files, syscalls


class _Pin:
    """Holds a file open, since the inode number of a deleted one is soon given to another."""

    def __init__(self, path: str) -> None:
        self._path = os.fsencode(path)
        self._descriptor = files.open_file(path, os.O_RDONLY)
        status = os.fstat(self._descriptor)
        self._id = status.st_dev, status.st_ino

    def status_in_place(self) -> syscalls.Status | None:
        """None if the path no longer leads to it."""
        try:
            status = syscalls.status_of(self._path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return (
            status if status[:2] == self._id or files.is_at(self._descriptor, self._path) else None
        )

    def is_open_as(self, descriptor: int) -> bool:
        return os.path.sameopenfile(self._descriptor, descriptor)

    def close(self) -> None:
        os.close(self._descriptor)


class Identity:
    """The directory and the data file that were at `path` when it was first opened."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._directory: _Pin | None = None
        self._file: _Pin | None = None
        self._left: Marker | None = None  # of the file that was last pinned

    def pin(self) -> None:
        """Call it before each opening, with the directory lock held. It checks the header too."""
        self._directory = self._directory or _Pin(self._path)
        if not self._directory.status_in_place():
            raise self._replaced()
        self.require()
        marker = header.inspect(self._path)
        if self._file is None:
            if self._left and not marker.continues(self._left):
                raise self._replaced()
            self._file = _Pin(os.path.join(self._path, header.DATA_FILE))

    def is_in_place(self) -> bool:
        pin = self._file or self._directory
        return pin is None or pin.status_in_place() is not None

    def require(self, descriptor: int | None = None) -> None:
        """`descriptor` has just been opened by name, and must be of the same file."""
        if not self.is_in_place() or (
            descriptor is not None
            and self._file is not None
            and not self._file.is_open_as(descriptor)
        ):
            raise self._replaced()

    def status(self) -> syscalls.Status:
        """Of the data file. Raises like `require`."""
        if status := self._file and self._file.status_in_place():
            return status
        raise self._replaced()

    def note_marker(self) -> None:
        """Call it before `forget_file`, while the directory lock keeps the file in place."""
        if self._file:
            self._left = header.inspect(self._path)

    def forget_file(self) -> None:
        """Accept a data file that continues this one, as after a compaction."""
        file, self._file = self._file, None
        if file:
            file.close()

    def close(self) -> None:
        self.forget_file()
        directory, self._directory = self._directory, None
        if directory:
            directory.close()

    def _replaced(self) -> EdgeError:
        return EdgeError(
            f"{self._path} was moved, deleted or replaced while this process had it open. "
            "Close its savers and stores, and open it again."
        )
