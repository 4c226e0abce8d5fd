"""Work on the database as a whole: compaction, and changing the size cap."""

import math

from edgeckpt.checkpoints import trash
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.checkpoints.thread_scan import each_thread
from edgeckpt.errors import StorageFullError
from edgeckpt.retention import cap, garbage, removal, timekeeping, tombstones
from edgeckpt.retention.policy import require_cap
from edgeckpt.storage import Database, Purpose, Transaction, encoding
from edgeckpt.storage.lmdb.pages import PAGE_SIZE
from edgeckpt.storage.lmdb.rows import pages_for_row
from edgeckpt.storage.lmdb.snapshot import OWN_PAGES
from edgeckpt.storage.space import file_limit, live_limit, shrink_target
from edgeckpt.storage.tables import BLOBS, CAP_KEY, CATALOG, ITEMS, TABLES

_BRANCH_SHARE = 0.02  # pages that lead to the rows, for each page of rows


def compact(db: Database, timeout: float) -> None:
    db.require_writable()
    db.flush()
    db.write(trash.end_leases, Purpose.DELETION)
    removal.empty_trash(db)
    for record in each_thread(db, lambda thread: thread.record):
        if record.tombstones or record.has_garbage:
            removal.remove(db, record.name, thorough=True)
    timekeeping.on_close(db.engine)  # now, so that closing leaves the new file as it is
    db.engine.compact(timeout)


def set_cap(db: Database, max_bytes: int | None, timeout: float = 2.0) -> None:
    """A database that is over the new cap loses its oldest history, and is compacted."""
    require_cap(max_bytes)
    db.require_writable()
    db.flush()

    def store(txn: Transaction) -> None:
        if max_bytes is None:
            txn.delete(CATALOG, CAP_KEY)
        else:
            txn.put(CATALOG, CAP_KEY, encoding.pack(max_bytes))

    usage = db.engine.usage()
    if usage.cap != max_bytes:
        if max_bytes is not None and usage.file_bytes > file_limit(max_bytes):
            _fit(db, max_bytes, timeout)
        db.write(store, Purpose.DELETION)
        db.flush()
    # Until the cap was stored, a writer was free to grow the file again.
    if max_bytes is not None and db.engine.usage().file_bytes > max_bytes:
        _fit(db, max_bytes, timeout)


def _fit(db: Database, max_bytes: int, timeout: float) -> None:
    """Nothing is removed for a cap that the latest states alone would break."""
    compact(db, timeout)
    if db.engine.usage().live_bytes <= live_limit(max_bytes):
        return
    goal = shrink_target(max_bytes)
    if (needed := _least_bytes(db)) > goal:
        raise _too_small(db, max_bytes, needed)
    with db.engine.eviction_lock:
        cap.shrink(db.engine, goal)
    compact(db, timeout)


def _least_bytes(db: Database) -> int:
    """What a compacted file would take with only the latest states and the store, or a bit more."""

    def latest_only(thread: Thread) -> float:
        txn = thread.txn
        tombstones.keep_last(thread, 1)
        while not garbage.collect(thread, thorough=True):
            pass
        places = [(table, thread.prefix) for table in trash.THREAD_TABLES]
        rows = (
            row for place in (*places, (CATALOG, thread.key)) for row in txn.scan_unverified(*place)
        )
        pages = sum(pages_for_row(len(key), len(value or b"")) for key, value in rows)
        txn.rollback()
        return pages + pages_for_row(9, len(thread.key))  # its place in the order of use

    store = db.read(lambda txn: txn.table_bytes(ITEMS) + txn.table_bytes(BLOBS)) // PAGE_SIZE
    threads = sum(each_thread(db, latest_only)) * (1 + _BRANCH_SHARE)
    return math.ceil(OWN_PAGES + 2 * len(TABLES) + store + threads) * PAGE_SIZE


def _too_small(db: Database, max_bytes: int, needed: int) -> StorageFullError:
    return StorageFullError(
        f"{db.path}: its latest states and store items take about {needed:,} bytes, so a cap of "
        f"{max_bytes:,} was not set. Delete threads or items first, or choose a larger cap."
    )
