"""What a platform provides. A method that has a body here is one that some platforms do without."""

import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import IntEnum

Hook = Callable[[], object]


class Hold(IntEnum):
    NONE = 0
    SHARED = 1
    EXCLUSIVE = 2


class Platform(ABC):
    """Failures are raised as `OSError`."""

    # Files.

    replaces_open_files = True
    shrinks_mapped_files = True
    read_only_maps_grow = True
    """Whether such a map may be longer than its file, and then shows what is added."""

    @abstractmethod
    def open(self, path: str, flags: int) -> int:
        """A file or a directory, which others may still rename. A new file is private."""

    @abstractmethod
    def stat(self, path: bytes) -> os.stat_result:
        """Its device and inode can be compared with those from `os.fstat`."""

    @abstractmethod
    def read_at(self, descriptor: int, length: int, offset: int, /) -> bytes: ...

    @abstractmethod
    def write_at(self, descriptor: int, data: bytes, offset: int, /) -> int: ...

    @abstractmethod
    def sync(self, descriptor: int, /) -> None:
        """Flush the file through the drive's own cache."""

    def sync_data(self, descriptor: int, /) -> None:
        """Like `sync`, but its dates may be left out."""
        self.sync(descriptor)

    def sync_written_through(self, descriptor: int) -> None:
        """Like `sync`, for data whose writer has already asked for it to be on the drive."""
        return

    @abstractmethod
    def sync_directory(self, path: str) -> None: ...

    @abstractmethod
    def replace(self, source: str, target: str) -> None:
        """Rename atomically. It may be refused while `target` is open."""

    @abstractmethod
    def remove(self, path: str, *, wait: bool) -> None:
        """Free the name at once, even if we have the file open elsewhere. It need not exist.

        Another program that has it open may prevent that. `wait` gives it a moment to finish.
        """

    def preallocate(self, descriptor: int, start: int, length: int) -> bool:
        """Reserve disk blocks without writing them. False if the file system cannot."""
        return False

    def allocated_size(self, status: os.stat_result) -> int:
        return status.st_size

    def copy_access(self, source: str, descriptor: int) -> None:
        """Give an open file the mode, group and owner of `source`, as far as this user may."""
        return

    # Locks between processes. The kernel drops them when a process dies.

    directory_lock_file: str | None = None
    """The file that `open_directory_lock` adds to a directory, if it needs one."""

    @abstractmethod
    def open_directory_lock(self, path: str) -> int: ...

    @abstractmethod
    def lock(self, descriptor: int, *, shared: bool, wait: bool, directory: bool = False) -> bool:
        """Like flock: the descriptor owns it, and changing its kind may drop it for a moment."""

    @abstractmethod
    def unlock(self, descriptor: int, *, directory: bool = False) -> None: ...

    def close_lock(self, descriptor: int, *, directory: bool = False) -> None:
        os.close(descriptor)

    def hold_byte_for_process(
        self, descriptor: int, offset: int, hold: Hold, *, wait: bool
    ) -> bool:
        """A POSIX lock, which the process loses on closing any descriptor of the file."""
        return True

    def hold_byte(self, descriptor: int, offset: int, hold: Hold, *, wait: bool) -> bool:
        """A lock that excludes POSIX locks, and that the descriptor owns. False if not taken."""
        return False

    def reset_semaphore(self, name: bytes) -> None:
        """Give a named POSIX semaphore the value 1, if it exists."""
        return

    # Clocks.

    @abstractmethod
    def boot_id(self) -> bytes | None:
        """16 bytes, the same in every process until the machine boots again. None if unknown."""

    @abstractmethod
    def uptime(self) -> float:
        """Seconds, with sleep included. Without a boot id, they may count from any moment."""

    # Processes.

    broken_pipe_errors: tuple[int, ...] = (errno.EPIPE,)
    watchdog_status: int
    """The exit status of a process that `set_watchdog` has ended."""

    def at_fork(self, before: Hook, in_parent: Hook, in_child: Hook) -> None:
        return

    def has_memory_limit(self) -> bool:
        return False

    def peak_memory(self) -> int:
        """The most bytes that the process has had resident. Needed only under a limit."""
        return 0

    @abstractmethod
    def expect_crashes(self) -> None:
        """Make this process crash without a dialog, or a dump that could hold decrypted data."""

    @abstractmethod
    def set_watchdog(self, seconds: int) -> None:
        """End this process then, even inside C code. 0 cancels. Call `expect_crashes` first."""

    @abstractmethod
    def crash_name(self, status: int) -> str | None:
        """The fault that ended a process with this exit status, if one did."""
