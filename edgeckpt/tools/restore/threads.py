"""Restoring chosen threads. Each is staged unseen, and then replaces the other in one commit."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from edgeckpt.admin.opening import open_database
from edgeckpt.checkpoints import catalog, trash, undone_runs
from edgeckpt.errors import StorageFullError
from edgeckpt.retention import cache, removal
from edgeckpt.storage import Database, Purpose, Transaction
from edgeckpt.storage.space import CapReachedError
from edgeckpt.tools.check import thread_list
from edgeckpt.tools.common import thread_dump
from edgeckpt.tools.common.thread_dump import StagedThread


def restore(directory: str, backup: Database, names: Iterable[str]) -> None:
    with open_database(directory, backup.cipher) as db:
        for name in names:
            write = partial(_write, db, name)
            # Frees the rows of an attempt that was cut short.
            db.write(partial(trash.end_leases, only=catalog.thread_key(name)), Purpose.DELETION)
            removal.empty_trash(db)
            write(partial(_publish, backup.read(partial(_stage, db, write, name))))
            removal.empty_trash(db)


def _stage(db: Database, write: thread_dump.Write, name: str, txn: Transaction) -> StagedThread:
    """A read of the backup that writes to `db`. Running it again only leaves some trash."""
    thread = catalog.require_thread(txn, name)
    return thread_dump.stage(write, db.engine.codec, thread.record, thread_dump.rows_of(thread))


def _publish(staged: StagedThread, txn: Transaction) -> None:
    name = staged.record.name
    if thread_list.is_unreadable(txn, name):
        thread_list.discard_unreadable(txn, name)
    thread_dump.publish(txn, staged)
    undone_runs.note_restore(txn, catalog.require_thread(txn, name))


def _write(db: Database, name: str, function: Callable[[Transaction], Any]) -> Any:
    """Bypasses `Database.write`, which would evict history to stay under the size cap."""
    try:
        return cache.write_evicting_only_cache(db.engine, function)
    except CapReachedError:
        raise StorageFullError(
            f"{db.path}: thread {name[:100]!r} does not fit under the size cap beside its present "
            "state, and nothing was removed to make room, apart from any cache entries. Raise the "
            "cap, or delete it first."
        ) from None
