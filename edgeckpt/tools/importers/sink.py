"""Writing imported threads and items to the database: each atomically, and many to a commit."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from edgeckpt.checkpoints import trash
from edgeckpt.checkpoints.catalog import Thread, ThreadRecord
from edgeckpt.errors import CorruptionError, InputError, StorageFullError
from edgeckpt.items import raw
from edgeckpt.retention import cache, removal
from edgeckpt.storage import Database, Purpose, Transaction
from edgeckpt.storage.space import CapReachedError
from edgeckpt.tools.check.threads import verify
from edgeckpt.tools.common import fingerprints, thread_dump
from edgeckpt.tools.common.reports import ItemOutcome, Tally, skipped_item
from edgeckpt.tools.common.scratch import Scratch, read_thread
from edgeckpt.tools.common.thread_dump import StagedThread

T = TypeVar("T")

_ITEMS_PER_COMMIT = 512
_DIFFERENT = "the database has a different thread of this id. Import with a prefix, or delete that"
_IN_USE = "a thread of this id was written to during the import. Import again"
_DAMAGED = "the database is damaged there. Remove what `edgeckpt check` names, and import again"
_OTHER_ITEM = "the database has a different item with this key, written later. Delete that first"
_OLDER_ITEM = "the database has a different item with this key. --update-items replaces it"


class ImportSink:
    def __init__(
        self, db: Database, scratch: Scratch, tally: Tally, prefix: str, update_items: bool
    ) -> None:
        self.scratch, self.tally = scratch, tally
        self._db, self._prefix, self._update_items = db, prefix, update_items
        # The next commit's threads, each with the record of the earlier state that it replaces.
        self._threads: list[tuple[StagedThread, ThreadRecord | None]] = []
        self._items: list[raw.RawItem] = []
        self._size = 0
        db.write(trash.end_leases, Purpose.DELETION)  # of an import that was interrupted
        removal.empty_trash(db)

    def add_thread(self, name: str, created: float, updated: float) -> None:
        """Copy the thread `name` from the scratch database, and give it these dates."""
        new_name = self._prefix + name
        try:
            earlier, stored_hashes = read_thread(self._db, new_name, _fingerprint) or (None, set())
        except CorruptionError:
            self.tally.skip_thread(new_name, _DAMAGED)
            return
        if earlier:
            new_hashes = read_thread(self.scratch.db, name, fingerprints.of_thread) or set()
            if new_hashes <= stored_hashes:  # a subset is an earlier state of the same thread
                self.tally.counts["threads_unchanged"] += 1
                return
            if not stored_hashes < new_hashes:
                self.tally.skip_thread(new_name, _DIFFERENT)
                return

        # This read of the scratch database writes to the real one. Running it again is safe, since
        # rows that are staged and never published are only trash.
        def stage(thread: Thread) -> StagedThread:
            record = replace(thread.record, name=new_name, created=created, updated=updated)
            rows = thread_dump.rows_of(thread)
            return thread_dump.stage(self._write, self._db.engine.codec, record, rows)

        if staged := read_thread(self.scratch.db, name, stage):
            self._threads.append((staged, earlier))
            self._size += staged.size
            # With a number it has rows in the trash already, whose lease must not run out.
            if staged.number is not None or self._size >= thread_dump.COMMIT_BYTES:
                self.flush()

    def add_item(self, item: raw.RawItem) -> None:
        self._items.append(item)
        self._size += len(item.value[1]) + sum(map(len, item.vectors))
        if len(self._items) >= _ITEMS_PER_COMMIT or self._size >= thread_dump.COMMIT_BYTES:
            self.flush()

    def flush(self) -> None:
        threads, items = self._threads, self._items
        self._threads, self._items, self._size = [], [], 0
        if threads:
            results = self._write(lambda txn: [_publish(txn, *thread) for thread in threads])
            for (staged, earlier), published in zip(threads, results, strict=True):
                if published:
                    added = staged.record.checkpoints - (earlier.checkpoints if earlier else 0)
                    self.tally.counts.update(threads=1, checkpoints=added)
                else:
                    self.tally.skip_thread(staged.record.name, _IN_USE)
            removal.empty_trash(self._db)
        if items:
            self.tally.copy_items(items, self._put_items, InputError)

    def _put_items(self, items: list[raw.RawItem]) -> list[ItemOutcome]:
        def put(txn: Transaction) -> list[ItemOutcome]:
            outcomes = [_compare_item(txn, item, self._update_items) for item in items]
            raw.put(txn, (item for item, new in zip(items, outcomes, strict=True) if new is True))
            return outcomes

        return self._write(put)

    def _write(self, function: Callable[[Transaction], T]) -> T:
        """Bypasses `Database.write`, which would evict history to stay under the size cap."""
        try:
            return cache.write_evicting_only_cache(self._db.engine, function)
        except CapReachedError:
            raise StorageFullError(
                f"{self._db.path}: the import does not fit under its size cap, and nothing was "
                "removed to make room, apart from any cache entries. Raise max_bytes or delete "
                "threads, and import again."
            ) from None


def _fingerprint(thread: Thread) -> tuple[ThreadRecord, set[bytes]]:
    verify(thread)  # or a damaged thread could compare equal to its backup
    return thread.record, fingerprints.of_thread(thread)


def _publish(txn: Transaction, staged: StagedThread, earlier: ThreadRecord | None) -> bool:
    """False if the thread has been written to since it was compared."""
    present = Thread.find(txn, staged.record.name)
    if present and present.record != earlier:
        return False
    thread_dump.publish(txn, staged)
    return True


def _compare_item(txn: Transaction, item: raw.RawItem, update: bool) -> ItemOutcome:
    """True to copy the item, False if there is no need, or why it is skipped.

    Items with the same creation date are taken for states of one item.
    """
    try:
        existing = raw.get(txn, item.namespace, item.key)
    except CorruptionError:
        return skipped_item(item.namespace, item.key, _DAMAGED)
    if existing is None or existing.value == item.value:
        return existing is None
    same_item = existing.created == item.created
    if existing.updated > item.updated:
        return False if same_item else skipped_item(item.namespace, item.key, _OTHER_ITEM)
    # Equal dates prove nothing, because SQLite's are in whole seconds.
    if update or (same_item and existing.updated < item.updated):
        return True
    return skipped_item(item.namespace, item.key, _OLDER_ITEM)
