"""Removals that are asked for by name. Each is a few commits, and works on a full disk."""

from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar

from edgeckpt.checkpoints import index, trash
from edgeckpt.checkpoints.catalog import Thread, name_in_errors
from edgeckpt.checkpoints.records import Entry
from edgeckpt.checkpoints.thread_scan import Damage, each_thread
from edgeckpt.errors import CorruptionError, StorageFullError
from edgeckpt.retention import tombstones
from edgeckpt.retention.garbage import collect
from edgeckpt.storage import Purpose, Transaction, Writable

T = TypeVar("T")


def delete_thread(db: Writable, name: str) -> None:
    def delete(txn: Transaction) -> None:
        if thread := Thread.find(txn, name):
            trash.discard(thread)

    with name_in_errors(name):
        discarding(db, delete)


def discarding(
    db: Writable, function: Callable[[Transaction], T], purpose: Purpose = Purpose.DELETION
) -> T:
    """Run a removal and empty the trash, in one commit if that fits and meets no damage."""
    try:
        result, emptied = db.write(lambda txn: (function(txn), trash.empty_some(txn)), purpose)
    except (CorruptionError, StorageFullError):
        result, emptied = db.write(function, purpose), False
    if not emptied:
        empty_trash(db)
    return result


def empty_trash(db: Writable) -> None:
    """Rows on or beside a damaged page cannot go. They are put off, or no removal would work."""
    while waiting := db.read(trash.waiting):
        try:
            _empty_some(db)
        except CorruptionError:
            prefix, thread_key = waiting[0]
            try:
                _empty_some(db, only=prefix)
            except CorruptionError:
                db.write(
                    partial(trash.put_off, prefix=prefix, thread_key=thread_key),
                    Purpose.DELETION,
                )


def _empty_some(db: Writable, only: bytes | None = None) -> None:
    """A commit copies each page that it changes, so a full file may take only a few rows."""
    rows = trash.ROWS_PER_COMMIT
    while True:
        try:
            db.write(partial(trash.empty_some, only=only, allowance=rows), Purpose.DELETION)
            return
        except StorageFullError:
            if rows == 1:
                raise
            rows = max(1, rows // 16)


def keep_last(db: Writable, name: str, count: int) -> None:
    remove(db, name, lambda thread: tombstones.keep_last(thread, count))


def delete_runs(db: Writable, run_ids: Collection[str]) -> None:
    """A damaged thread is passed over, and reported by raising once the rest is done."""

    def of_runs(thread: Thread) -> list[tuple[str, Entry]]:
        return [
            (namespace.name, entry)
            for namespace in thread.namespaces()
            for entry in index.oldest_first(thread, namespace)
            if index.header(thread, entry).run_id in run_ids
        ]

    def hide_runs(thread: Thread) -> None:
        doomed = {(name, entry.id) for name, entry in of_runs(thread)}
        for namespace in thread.namespaces():
            entries = tombstones.visible(thread, namespace, namespace.count)
            tombstones.mark(
                thread, namespace, [e for e in entries if (namespace.name, e.id) in doomed]
            )

    damage: list[Damage] = []
    threads = each_thread(db, lambda t: (t.record.name, bool(of_runs(t))), damage=damage)
    for name, affected in threads:
        try:
            if affected:
                remove(db, name, hide_runs, spare=False)
        except CorruptionError as error:
            damage.append(Damage(name, error))
    if damage:
        raise damage[0].error


def remove(
    db: Writable,
    name: str,
    choose: Callable[[Thread], object] = lambda thread: None,
    *,
    spare: bool = True,
    thorough: bool = False,
) -> None:
    """Let `choose` hide checkpoints of a thread, and collect them in the same commit."""

    def begin(txn: Transaction, frugal: bool) -> bool:
        thread = Thread.find(txn, name)
        if thread is None:
            return True
        choose(thread)
        if not (thread.record.needs_collection or (thorough and thread.record.has_garbage)):
            return True
        return collect(thread, thorough=thorough, spare=spare, frugal=frugal)

    with name_in_errors(name):
        try:
            done = db.write(partial(begin, frugal=False), Purpose.UPKEEP)
        except StorageFullError:
            done = db.write(partial(begin, frugal=True), Purpose.UPKEEP)
        if not done:
            finish(db, name, thorough=thorough)
    empty_trash(db)


def finish(db: Writable, name: str, *, thorough: bool = False) -> int:
    """Go on with a collection that takes several commits. Returns the bytes that this frees."""

    def step(txn: Transaction) -> tuple[bool, int]:
        thread = Thread.find(txn, name)
        if thread is None:
            return True, 0
        before = thread.disk_bytes()
        return collect(thread, thorough=thorough), max(0, before - thread.disk_bytes())

    done, freed = False, 0
    try:
        while not done:
            done, more = db.write(step, Purpose.UPKEEP)
            freed += more
    except StorageFullError:
        if thorough:  # otherwise the removal stands, and only some of its space is not back
            raise
    return freed
