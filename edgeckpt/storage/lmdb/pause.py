"""Asking the processes that have a database open to close it for a moment.

The request is an exclusive lock on the finished draft of a new data file, so it ends if its maker
dies. Each process looks for one every `POLL` seconds, and none opens LMDB while one stands.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from edgeckpt.storage.lmdb.data_file import DRAFT_FILE
from edgeckpt.system.locks import FileLock
from edgeckpt.system.platforms import host

POLL = 0.25  # seconds
IS_POSSIBLE = host.replaces_open_files  # a process that pauses keeps the old file pinned


@contextmanager
def request(directory: str) -> Iterator[None]:
    lock = _lock(directory)
    try:
        lock.take()
        yield
    finally:
        lock.let_go()


def is_requested(directory: str) -> bool:
    return not _pass(directory, wait=False)


def wait_for_end(directory: str) -> None:
    _pass(directory, wait=True)


def _pass(directory: str, *, wait: bool) -> bool:
    lock = _lock(directory)
    try:
        return not IS_POSSIBLE or lock.take(shared=True, wait=wait)
    except OSError:  # there is no draft, or it is not finished and so still private to its maker
        return True
    finally:
        lock.let_go()


def _lock(directory: str) -> FileLock:
    return FileLock(os.path.join(directory, DRAFT_FILE), os.O_RDONLY)
