"""Locks between processes. The kernel drops them when a process dies."""

import os
import shutil
from contextlib import suppress

from edgeckpt.system.platforms import host


class FileLock:
    """A lock on a file, or with no `flags` on a directory. That is opened on first use."""

    def __init__(self, path: str, flags: int | None = None) -> None:
        self.path, self._flags = path, flags
        self._is_directory = flags is None
        self.descriptor: int | None = None

    def open(self) -> int:
        if self.descriptor is None:
            if self._flags is None:
                self.descriptor = host.open_directory_lock(self.path)
            else:
                self.descriptor = host.open(self.path, self._flags)
        return self.descriptor

    def take(self, *, shared: bool = False, wait: bool = True) -> bool:
        return host.lock(self.open(), shared=shared, wait=wait, directory=self._is_directory)

    def release(self) -> None:
        if self.descriptor is not None:
            host.unlock(self.descriptor, directory=self._is_directory)

    def close(self) -> None:
        """In a forked child this leaves the parent's lock in place, which `release` would not."""
        descriptor, self.descriptor = self.descriptor, None
        if descriptor is not None:
            host.close_lock(descriptor, directory=self._is_directory)

    def let_go(self) -> None:
        """Release and close. Closing alone would leave the lock to a child forked meanwhile."""
        try:
            self.release()
        finally:
            self.close()

    def remove_entry(self, name: str) -> None:
        """From the directory that is locked, even if that has been moved."""
        if host.directory_lock_file:  # which is open, and so keeps the directory in place
            os.unlink(os.path.join(self.path, name))
        else:
            os.unlink(name, dir_fd=self.open())

    def remove_directory(self) -> None:
        """Remove as much as can be, and close the lock."""
        shutil.rmtree(self.path, ignore_errors=True)
        self.close()
        if host.directory_lock_file:  # which may have been there until it was closed
            with suppress(OSError):
                os.rmdir(self.path)


def entries(directory: str) -> set[str]:
    """The names in a directory, but for what a `FileLock` on it may have added."""
    return set(os.listdir(directory)) - {host.directory_lock_file}
