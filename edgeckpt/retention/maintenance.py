"""Work on the database as a whole: compaction, and changing the size cap."""

from edgeckpt import keys
from edgeckpt.checkpoints import trash
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.checkpoints.paging import each_thread
from edgeckpt.database import Database
from edgeckpt.engine.cache import Cache
from edgeckpt.engine.commit import file_limit, live_limit
from edgeckpt.engine.tables import CAP_KEY, CATALOG
from edgeckpt.engine.transaction import Transaction
from edgeckpt.errors import StorageFullError
from edgeckpt.retention import cap, collect, hide, removal
from edgeckpt.retention.policy import require_cap


def compact(db: Database, timeout: float) -> None:
    db.require_writable()
    db.flush()
    db.write(trash.end_leases, frees=True)
    removal.empty_trash(db)
    for record in each_thread(db, lambda thread: thread.record):
        if record.hidden or record.littered:
            removal.remove(db, record.name, thorough=True)
    db.engine.compact(timeout)


def set_cap(db: Database, max_bytes: int | None, timeout: float = 2.0) -> None:
    """A database that is over the new cap loses its oldest history, and is compacted."""
    require_cap(max_bytes)
    db.require_writable()
    db.flush()
    usage = db.engine.usage()
    if usage.cap == max_bytes:
        return
    if max_bytes is not None and usage.file_bytes > file_limit(max_bytes):
        compact(db, timeout)
        if db.engine.usage().live_bytes > live_limit(max_bytes):
            _shed_history(db, max_bytes)
            compact(db, timeout)
        if (needed := db.engine.usage().live_bytes) > live_limit(max_bytes):
            raise _too_small(db, max_bytes, needed)

    def store(txn: Transaction) -> None:
        if max_bytes is None:
            txn.delete(CATALOG, CAP_KEY)
        else:
            txn.put(CATALOG, CAP_KEY, keys.pack(max_bytes))

    db.write(store, frees=True)
    db.flush()


def _shed_history(db: Database, max_bytes: int) -> None:
    """Nothing is removed for a cap that the latest states alone would break."""

    def removable(thread: Thread) -> int:
        thread.txn.cache = Cache()  # a reader's changes are dropped, and must leave no trace
        before = thread.disk_bytes()
        hide.keep_last(thread, 1)
        while thread.record.hidden and not collect.collect(thread):
            pass
        return before - thread.disk_bytes()

    needed = db.engine.usage().live_bytes - sum(each_thread(db, removable))
    if needed > max_bytes:
        raise _too_small(db, max_bytes, needed)
    with db.engine.making_room:
        cap.shrink(db.engine, live_limit(max_bytes) - max_bytes // 32)


def _too_small(db: Database, max_bytes: int, needed: int) -> StorageFullError:
    return StorageFullError(
        f"{db.path}: its latest states and store items take about {needed:,} bytes, so a cap of "
        f"{max_bytes:,} was not set. Delete threads or items first, or choose a larger cap."
    )
