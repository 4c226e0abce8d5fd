"""Putting a new data file in the place of the old, for a compaction, a restore or a new key.

1. Take the writer's lock, and write the draft. Other processes go on reading.
2. Ask them to pause (`lmdb.pause`). Each ends its reads, closes LMDB and unlocks the directory.
3. Lock the directory exclusively, which proves that nobody has the old file open.
4. Rename the draft, and remove the log. The draft says that it has none, so a power cut leaves the
   old database or the new.
5. Unlock. The others open the new file, if it continues the one that they had (`lmdb.identity`).
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TypeVar

from edgeckpt.errors import BusyError
from edgeckpt.storage.lmdb import data_file, header, pause
from edgeckpt.storage.lmdb.data_file import DRAFT_FILE
from edgeckpt.storage.lmdb.header import DATA_FILE
from edgeckpt.storage.locks import DirectoryLock, WriterLock
from edgeckpt.storage.wal import file as wal_file
from edgeckpt.system import files

_Lock = TypeVar("_Lock", DirectoryLock, WriterLock)

TIMEOUT = 10.0  # seconds for which other processes are waited for, by default
_TIME_TO_NOTICE = 4 * pause.POLL


@contextmanager
def draft_removed_on_error(lock: DirectoryLock) -> Iterator[None]:
    """From the directory that is locked, since the path may lead elsewhere by then."""
    lock.join()
    try:
        yield
    except BaseException:
        with suppress(OSError):
            lock.remove_entry(DRAFT_FILE)
        raise


def publish(
    lock: DirectoryLock,
    timeout: float,
    *,
    ask: bool = True,
    close_own: Callable[[], None] = lambda: None,
) -> None:
    """Steps 2 to 5. Unless `ask`, other processes have to close the database by themselves."""
    directory, ask = lock.path, ask and pause.IS_POSSIBLE
    _copy_access(directory)
    try:
        with pause.request(directory) if ask else nullcontext():
            if not lock.make_exclusive(max(timeout, _TIME_TO_NOTICE if ask else 0)):
                raise _did_not_pause(directory) if ask else _in_use(directory)
        close_own()
        try:
            data_file.publish_draft(directory)
        except PermissionError as error:
            raise BusyError(
                f"{directory}: its file cannot be replaced, as when another program, such as "
                "a backup tool, has it open. Try again when that has ended."
            ) from error
        wal_file.remove(directory, wait=True)
        files.sync_directory(directory)  # since the log may hold rows that are to be erased
    finally:
        lock.take(shared=True)


def replace_unopened(directory: str, write_draft: Callable[[], None], timeout: float) -> None:
    """All the steps, for a database that is missing or too damaged to open."""
    with files.translate_os_errors(directory):
        files.make_directory(directory)
        with (
            _released(WriterLock(directory)) as writers,
            _released(DirectoryLock(directory)) as lock,
        ):
            writers.take()
            with draft_removed_on_error(lock):
                write_draft()
                publish(lock, timeout)


def wait_until_closed(directory: str, timeout: float) -> None:
    """By every process, this one included. Any may open it again afterwards."""
    with files.translate_os_errors(directory), _released(DirectoryLock(directory)) as lock:
        if not lock.make_exclusive(timeout):
            raise _in_use(directory)


def has_draft(directory: str) -> bool:
    return os.path.exists(os.path.join(directory, DRAFT_FILE))


def remove_abandoned_draft(directory: str) -> None:
    """One that a crash has left. A draft that is being written has the writer's lock."""
    if has_draft(directory):
        with _released(WriterLock(directory)) as writers:
            writers.create_files()
            if writers.take_if_free():
                data_file.remove_draft(directory)


def remove_abandoned_log(directory: str) -> None:
    """The old file's, after a crash in the middle of step 4."""
    with files.translate_os_errors(directory), _released(WriterLock(directory)) as writers:
        writers.take()
        if not header.inspect(directory).has_log:
            with open(os.path.join(directory, DATA_FILE), "r+b") as file:
                files.sync(file.fileno())  # what says so must be on disk first
            files.sync_directory(directory)
            wal_file.remove(directory, wait=True)
            files.sync_directory(directory)


@contextmanager
def _released(lock: _Lock) -> Iterator[_Lock]:
    try:
        yield lock
    finally:
        lock.let_go()


def _copy_access(directory: str) -> None:
    """So that the agent can still open its file after root has replaced that."""
    if data_file.exists(directory):
        with open(os.path.join(directory, DRAFT_FILE), "r+b") as draft:
            files.copy_access(os.path.join(directory, DATA_FILE), draft.fileno())
            files.sync(draft.fileno())


def _in_use(directory: str) -> BusyError:
    return BusyError(
        f"{directory} is open in another process or saver, so its file cannot be replaced. "
        "Stop that process, and try again."
    )


def _did_not_pause(directory: str) -> BusyError:
    return BusyError(
        f"{directory} is open in another process that did not pause, so its file was not replaced. "
        "That process is in a long read such as a backup or a check, is suspended, or runs an "
        "older edgeckpt. Try again, wait longer, or stop it."
    )
