"""Files and directories: making them durable, giving them space, and explaining their errors."""

import errno
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from edgeckpt.errors import EdgeError, disk_full
from edgeckpt.system import syscalls

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

read_at, write_at, sync = os.pread, os.pwrite, os.fsync
sync_data = getattr(os, "fdatasync", sync)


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
        f"{path} cannot be used: {error.strerror}. Check that it is there and writable, "
        "or open it with readonly=True."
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
        make_directory(parent)
        try:
            os.mkdir(path, 0o700)
        except FileExistsError:
            if not os.path.isdir(path):
                raise
        sync_directory(parent)


def copy_access(source: str, descriptor: int) -> None:
    """Give an open file the mode, group and owner of `source`, as far as this user may."""
    status = os.stat(source)
    with suppress(PermissionError):
        os.fchmod(descriptor, status.st_mode & 0o666)
        os.fchown(descriptor, -1, status.st_gid)
        os.fchown(descriptor, status.st_uid, -1)


def sync_directory(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def rename_durably(source: str, target: str) -> None:
    os.rename(source, target)
    sync_directory(os.path.dirname(target))


def preallocate(descriptor: int, start: int, length: int) -> bool:
    """Reserve disk blocks without writing them. False if the file system cannot."""
    if not hasattr(os, "posix_fallocate"):
        return False
    try:
        os.posix_fallocate(descriptor, start, length)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
            raise
        return False
    return True
