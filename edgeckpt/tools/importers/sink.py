"""The receiving end of an import: threads and items go in whole, many to a commit."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from edgeckpt.checkpoints import trash
from edgeckpt.checkpoints.catalog import Thread, ThreadRecord
from edgeckpt.errors import CorruptionError, InputError, StorageFullError
from edgeckpt.items import raw
from edgeckpt.retention import removal
from edgeckpt.storage import Database, Purpose, Transaction
from edgeckpt.storage.space import CapReachedError
from edgeckpt.tools.check.threads import verify
from edgeckpt.tools.common import overlap, thread_dump
from edgeckpt.tools.common.reports import ImportReport, Skipped, SourceKind
from edgeckpt.tools.common.scratch import with_thread
from edgeckpt.tools.common.selection import skipped_item

_ITEMS_PER_COMMIT = 512
_DIFFERENT = "the database has a different thread of this id. Import with a prefix, or delete that"
_IN_USE = "a thread of this id was written to during the import. Import again"
_DAMAGED = "the database is damaged there. Remove what `edgeckpt check` names, and import again"
_OTHER_ITEM = "the database has a different item with this key, written later. Delete that first"
_OLDER_ITEM = "the database has a different item with this key. --update-items replaces it"

# A thread, and the record of the earlier state of it that it is to replace.
_Arrival = tuple[thread_dump.Parcel, ThreadRecord | None]


class ImportSink:
    def __init__(self, db: Database, *, update_items: bool = False) -> None:
        self._db, self._update_items = db, update_items
        self._threads: list[_Arrival] = []
        self._items: list[raw.RawItem] = []
        self._size = 0
        self._counts = dict.fromkeys(
            ("threads", "checkpoints", "items", "threads_unchanged", "items_unchanged"), 0
        )
        self.skipped: list[Skipped] = []
        db.write(trash.end_leases, Purpose.DELETION)  # of an import that was cut short
        removal.empty_trash(db)

    def add_thread(self, thread: Thread, record: ThreadRecord) -> None:
        """Take `thread` of another database, under the name and dates in `record`."""
        look = partial(with_thread, name=record.name, function=_holdings)
        try:
            earlier, held = self._db.read(look) or (None, set())
        except CorruptionError:
            self.skipped.append(Skipped("thread", record.name, _DAMAGED))
            return
        if earlier:
            offered = overlap.facts(thread)
            if offered <= held:
                self._counts["threads_unchanged"] += 1
                return
            if not held < offered:
                self.skipped.append(Skipped("thread", record.name, _DIFFERENT))
                return
        parcel = thread_dump.receive(
            self._write, self._db.engine.codec, record, thread_dump.rows_of(thread)
        )
        self._threads.append((parcel, earlier))
        self._size += parcel.size
        if parcel.number is not None or self._size >= thread_dump.COMMIT_BYTES:
            self._flush()

    def add_item(self, item: raw.RawItem) -> None:
        self._items.append(item)
        self._size += len(item.value[1]) + sum(map(len, item.vectors))
        if len(self._items) >= _ITEMS_PER_COMMIT or self._size >= thread_dump.COMMIT_BYTES:
            self._flush()

    def finish(self, source: SourceKind) -> ImportReport:
        self._flush()
        return ImportReport(source, **self._counts, skipped=tuple(self.skipped))

    def _flush(self) -> None:
        threads, items = self._threads, self._items
        self._threads, self._items, self._size = [], [], 0
        if threads:
            landed = self._write(lambda txn: [_publish(txn, *arrival) for arrival in threads])
            for (parcel, earlier), ok in zip(threads, landed, strict=True):
                if ok:
                    self._counts["threads"] += 1
                    before = earlier.checkpoints if earlier else 0
                    self._counts["checkpoints"] += parcel.record.checkpoints - before
                else:
                    self.skipped.append(Skipped("thread", parcel.record.name, _IN_USE))
            removal.empty_trash(self._db)
        if items:
            self._put_items(items)

    def _put_items(self, items: list[raw.RawItem]) -> None:
        try:
            put = partial(_put_new, items=items, update=self._update_items)
            unchanged, refused = self._write(put)
        except InputError as error:  # one of them is at fault, so halve them to find it
            if len(items) == 1:
                self.skipped.append(skipped_item(items[0].namespace, items[0].key, error))
            else:
                self._put_items(items[: len(items) // 2])
                self._put_items(items[len(items) // 2 :])
            return
        self._counts["items"] += len(items) - unchanged - len(refused)
        self._counts["items_unchanged"] += unchanged
        self.skipped += refused

    def _write(self, function: Callable[[Transaction], Any]) -> Any:
        """An ordinary write would make room under a size cap by removing history."""
        try:
            return self._db.engine.write(function)
        except CapReachedError:
            raise StorageFullError(
                f"{self._db.path}: the import does not fit under its size cap, and nothing was "
                "removed to make room. Raise max_bytes or delete threads, and import again."
            ) from None


def _holdings(thread: Thread) -> tuple[ThreadRecord, set[Hashable]]:
    verify(thread)  # or a damaged thread could pass for the same as its backup
    return thread.record, overlap.facts(thread)


def _publish(txn: Transaction, parcel: thread_dump.Parcel, earlier: ThreadRecord | None) -> bool:
    present = Thread.find(txn, parcel.record.name)
    if present:
        if present.record != earlier:
            return False
        trash.discard(present)
    thread_dump.publish(txn, parcel)
    return True


def _put_new(txn: Transaction, items: list[raw.RawItem], update: bool) -> tuple[int, list[Skipped]]:
    new, refused = [], []
    for item in items:
        try:
            held = raw.get(txn, item.namespace, item.key)
        except CorruptionError:
            refused.append(skipped_item(item.namespace, item.key, _DAMAGED))
            continue
        if held and held.value == item.value:
            continue
        if held is None or (held.created == item.created and held.updated < item.updated):
            new.append(item)
        elif held.updated <= item.updated:  # SQLite's dates are in whole seconds
            if update:
                new.append(item)
            else:
                refused.append(skipped_item(item.namespace, item.key, _OLDER_ITEM))
        elif held.created != item.created:
            refused.append(skipped_item(item.namespace, item.key, _OTHER_ITEM))
    raw.put(txn, new)
    return len(items) - len(new) - len(refused), refused
