"""A temporary database in which a thread is built or copied, away from writers and retention."""

import errno
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from edgeckpt.admin.opening import open_database
from edgeckpt.checkpoints.catalog import Thread, ThreadRecord
from edgeckpt.errors import BusyError, EdgeError, StorageFullError
from edgeckpt.retention import removal
from edgeckpt.storage import Cipher, Database, Purpose, Transaction, timeline
from edgeckpt.system import files, locks
from edgeckpt.tools.common import thread_dump

T = TypeVar("T")

_FLUSH_INTERVAL = 86_400.0  # nothing here must survive a crash, so nothing is flushed for its sake
_LARGE_BYTES = 8_000_000


class Scratch:
    """Locks `directory` until `close`, which deletes it. What a crash left there is discarded."""

    def __init__(self, directory: str, cipher: Cipher | None) -> None:
        self.directory, self._cipher = directory, cipher
        self._path = os.path.join(directory, "threads")
        self._db: Database | None = None
        self._lock = locks.FileLock(directory)
        with translate_write_errors(directory):
            os.makedirs(directory, 0o700, exist_ok=True)
            if os.path.islink(directory):  # what lies behind it is not ours to delete
                raise OSError(errno.ELOOP, "it is a symbolic link")
            if not self._lock.take(wait=False):
                self._lock.close()
                raise BusyError(
                    f"{directory} is in use by another export or import. Wait for it to end."
                )
        self._delete_database()

    def close(self) -> None:
        try:
            self._delete_database()
        finally:
            self._lock.remove_directory()

    @property
    def db(self) -> Database:
        if self._db is None:
            self._db = open_database(self._path, self._cipher, flush_interval=_FLUSH_INTERVAL)
        return self._db

    def read(self, function: Callable[[Transaction], T]) -> T:
        return self.db.read(function)

    def write(self, function: Callable[[Transaction], T], purpose: Purpose = Purpose.WRITE) -> T:
        """A removal is an ordinary write here, or each thread would cost a commit."""
        return self.db.write(function)

    def clear_if_large(self) -> None:
        """Call this when the threads so far are no longer needed."""
        if self._db and self._db.engine.usage().live_bytes > _LARGE_BYTES:
            self._delete_database()

    def load(self, record: ThreadRecord, rows: Iterable[thread_dump.Row]) -> None:
        """Store a dumped thread. It replaces any with the same id, and the others may go too."""
        self.clear_if_large()
        staged = thread_dump.stage(self.db.write, self.db.engine.codec, record, rows)
        self.db.write(lambda txn: thread_dump.publish(txn, staged))

    def copy_in(self, thread: Thread) -> None:
        """Copy a thread of another database, and GC the copy so that no removed byte remains."""
        record = replace(thread.record, age=timeline.now(thread.txn).age)
        self.load(record, thread_dump.rows_of(thread))
        removal.remove(self, record.name, protect_runs=False, thorough=True)

    def _delete_database(self) -> None:
        db, self._db = self._db, None
        try:
            if db:
                db.close()
        finally:
            shutil.rmtree(self._path, ignore_errors=True)


def read_thread(db: Database, name: str, function: Callable[[Thread], T]) -> T | None:
    """Run `function` on a thread, as a transaction function. None if there is no such thread."""
    return db.read(lambda txn: function(thread) if (thread := Thread.find(txn, name)) else None)


@contextmanager
def translate_write_errors(path: str) -> Iterator[None]:
    """Like `files.translate_os_errors`, for a path that is not a database."""
    try:
        yield
    except OSError as error:
        raise (StorageFullError if error.errno in files.NO_ROOM else EdgeError)(
            f"{path} cannot be written: {error.strerror}. Make room, or choose another place."
        ) from error
