"""Work on the database as a whole: compaction, clearing the cache, and changing the size cap."""

from contextlib import suppress

from edgeckpt.cached import entries
from edgeckpt.checkpoints import trash
from edgeckpt.checkpoints.catalog import Thread, recent_key
from edgeckpt.checkpoints.thread_scan import each_thread
from edgeckpt.errors import StorageFullError
from edgeckpt.retention import cache, cap, garbage, removal, timekeeping, tombstones
from edgeckpt.retention.policy import require_cap
from edgeckpt.storage import Database, Purpose, Transaction, encoding, space
from edgeckpt.storage.replacement import TIMEOUT
from edgeckpt.storage.tables import AFTER_CACHE, BLOBS, CAP_KEY, CATALOG, ITEMS


def compact(db: Database, timeout: float) -> None:
    db.require_writable()
    db.write(trash.end_leases, Purpose.DELETION)
    removal.empty_trash(db)
    cache.remove_expired(db)
    for record in each_thread(db, lambda thread: thread.record):
        if record.tombstones or record.has_garbage:
            removal.remove(db, record.name, thorough=True)
    timekeeping.on_close(db.engine)  # now, so that closing leaves the new file as it is
    db.engine.compact(timeout)


def clear_cache(db: Database) -> None:
    """For an erasure, since any cached result may hold what was said in a deleted thread."""
    cache.clear(db)


def set_cap(db: Database, max_bytes: int | None, timeout: float = TIMEOUT) -> None:
    """A database that is over the new cap loses cache entries, then history, and is compacted."""
    require_cap(max_bytes)
    db.require_writable()

    def store(txn: Transaction) -> None:
        if max_bytes is None:
            txn.delete(CATALOG, CAP_KEY)
        else:
            txn.put(CATALOG, CAP_KEY, encoding.pack(max_bytes))

    if db.engine.usage().cap != max_bytes:
        with suppress(StorageFullError):  # then the commit that stores the cap folds it
            db.engine.fold(keep_log=False)
        if max_bytes is not None and db.engine.usage().file_bytes > space.file_limit(max_bytes):
            _shrink_to_fit(db, max_bytes, timeout)
        db.write(store, Purpose.DELETION)
    # Until the cap was stored, a writer was free to grow the file again.
    if max_bytes is not None and db.engine.usage().file_bytes > max_bytes:
        _shrink_to_fit(db, max_bytes, timeout)


def _shrink_to_fit(db: Database, max_bytes: int, timeout: float) -> None:
    """Raises, with nothing removed, if the latest states and the store alone exceed the cap."""
    compact(db, timeout)
    if db.engine.usage().live_bytes <= space.live_limit(max_bytes):
        return
    goal = space.shrink_target(max_bytes)
    if (needed := _minimum_size(db)) > goal:
        raise StorageFullError(
            f"{db.path}: its latest states and store items take about {needed:,} bytes, so a cap "
            f"of {max_bytes:,} was not set. Delete threads or items first, or choose a larger cap."
        )
    if cache.evict(db.engine, goal):
        compact(db, timeout)
        if db.engine.usage().live_bytes <= space.live_limit(max_bytes):
            return
    with db.engine.eviction_lock:
        cap.shrink(db.engine, goal)
    compact(db, timeout)


def _minimum_size(db: Database) -> int:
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
        size = sum(space.compacted_bytes(len(key), len(value or b"")) for key, value in rows)
        txn.rollback()
        return size + space.compacted_bytes(len(recent_key(0)), len(thread.key))

    store = db.read(_store_size)
    return space.whole_pages(space.EMPTY_FILE_BYTES + store + sum(each_thread(db, latest_only)))


def _store_size(txn: Transaction) -> float:
    """In a compacted file. Its rows are counted one by one only if the cache shares its tables."""
    if not entries.has_rows(txn):
        return txn.table_bytes(ITEMS) + txn.table_bytes(BLOBS)
    rows = (row for t in (ITEMS, BLOBS) for row in txn.scan_unverified(t, b"", start=AFTER_CACHE))
    return sum(space.compacted_bytes(len(key), len(value or b"")) for key, value in rows)
