"""A private database in which a thread is put together, out of reach of writers and retention."""

import errno
import fcntl
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Self, TypeVar

from edgeckpt.checkpoints import trash
from edgeckpt.checkpoints.catalog import Thread, ThreadRecord
from edgeckpt.errors import BusyError, EdgeError, StorageFullError
from edgeckpt.retention import removal
from edgeckpt.storage import Cipher, Database, Transaction, timeline
from edgeckpt.tools.common import thread_dump

T = TypeVar("T")

_NEVER = 86_400.0  # nothing here has to outlast a crash, so commits wait until memory is short
_WORTH_RENEWING = 8_000_000


class Scratch:
    """A context manager. It holds a lock on `directory`, and takes over what a crash left there."""

    def __init__(self, directory: str, cipher: Cipher | None) -> None:
        self.directory, self._cipher = directory, cipher
        self._path = os.path.join(directory, "threads")
        self._db: Database | None = None

    def __enter__(self) -> Self:
        with writing(self.directory):
            os.makedirs(self.directory, 0o700, exist_ok=True)
            self._lock = os.open(self.directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise BusyError(
                f"{self.directory} is in use by another export or import. Wait for it to end."
            ) from None
        self._drop()
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self._drop()
        finally:
            shutil.rmtree(self.directory, ignore_errors=True)
            os.close(self._lock)

    @property
    def db(self) -> Database:
        if self._db is None:
            self._db = Database(self._path, cipher=self._cipher, flush_interval=_NEVER)
        return self._db

    def make_room(self) -> None:
        """The threads so far are no longer needed."""
        if self._db and self._db.engine.usage().live_bytes > _WORTH_RENEWING:
            self._drop()

    def install(self, record: ThreadRecord, rows: Iterable[thread_dump.Row]) -> None:
        parcel = thread_dump.receive(self.db.write, self.db.engine.codec, record, rows)

        def publish(txn: Transaction) -> None:
            if earlier := Thread.find(txn, record.name):
                trash.discard(earlier)
            thread_dump.publish(txn, parcel)

        self.db.write(publish)

    def take(self, thread: Thread) -> None:
        """Copy a thread of another database, without a byte of what was removed from it."""
        self.make_room()
        record = replace(thread.record, age=timeline.now(thread.txn).age)
        self.install(record, thread_dump.rows_of(thread))
        removal.remove(self.db, record.name, spare=False, thorough=True)

    def look(self, name: str, function: Callable[[Thread], T]) -> T | None:
        return self.db.read(partial(with_thread, name=name, function=function))

    def _drop(self) -> None:
        db, self._db = self._db, None
        try:
            if db:
                db.close()
        finally:
            shutil.rmtree(self._path, ignore_errors=True)


def with_thread(txn: Transaction, name: str, function: Callable[[Thread], T]) -> T | None:
    thread = Thread.find(txn, name)
    return None if thread is None else function(thread)


@contextmanager
def writing(path: str) -> Iterator[None]:
    """Turn the operating system's errors into ours."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        raise (StorageFullError if full else EdgeError)(
            f"{path} cannot be written: {error.strerror}. Make room, or choose another place."
        ) from error
