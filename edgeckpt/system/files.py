"""Files and directories: making them durable, giving them space, and explaining their errors."""

import errno
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager

from edgeckpt.errors import EdgeError, disk_full
from edgeckpt.system import syscalls
from edgeckpt.system.platforms import host

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

open_file, remove = host.open, host.remove
read_at, write_at, preallocate = host.read_at, host.write_at, host.preallocate
sync, sync_data, sync_written_through = host.sync, host.sync_data, host.sync_written_through
sync_directory, copy_access = host.sync_directory, host.copy_access


@contextmanager
def translate_os_errors(path: str) -> Iterator[None]:
    """Raise an `EdgeError` about the database at `path` in place of an `OSError`."""
    try:
        yield
    except OSError as error:
        raise explain(path, error) from error


def explain(path: str, error: OSError) -> EdgeError:
    if error.errno in NO_ROOM:
        return disk_full(path, error.strerror)
    if isinstance(error, NotADirectoryError | FileExistsError):
        return EdgeError(
            f"{path} is a file, or lies under one, and a database is a directory. "
            "Choose another path; `edgeckpt import` reads a SQLite file."
        )
    return EdgeError(
        f"{path} cannot be used: {str(error.strerror).rstrip('.')}. Check that it is there and "
        "writable, or open it with readonly=True."
    )


def write_all_at(descriptor: int, data: bytes, offset: int, may_block: bool = True) -> None:
    """For a few pages. A short write is continued, so that its cause is raised."""
    write = write_at if may_block else syscalls.write_at
    while (written := write(descriptor, data, offset)) < len(data):
        data, offset = data[written:], offset + written


def map_to_read(descriptor: int, length: int) -> mmap.mmap:
    return mmap.mmap(descriptor, length, access=mmap.ACCESS_READ)


def make_directory(path: str) -> None:
    """Create `path` and its parents, private to the user and safe from a power cut."""
    if not os.path.isdir(path):
        parent = os.path.dirname(path)
        if parent != path:  # as it is for a drive that is not there
            make_directory(parent)
        try:
            os.mkdir(path, 0o700)
        except FileExistsError:
            if not os.path.isdir(path):
                raise
        sync_directory(parent)


def rename_durably(source: str, target: str) -> None:
    host.replace(source, target)
    sync_directory(os.path.dirname(target))


def shrink_mapped(descriptor: int, size: int) -> None:
    """It does nothing where a mapped file cannot shrink."""
    if host.shrinks_mapped_files:
        os.ftruncate(descriptor, size)


def is_at(descriptor: int, path: bytes) -> bool:
    """Whether `path` leads to the open file. On overlayfs, the numbers of both may change."""
    try:
        return os.path.samestat(host.stat(path), os.fstat(descriptor))
    except (FileNotFoundError, NotADirectoryError):
        return False
