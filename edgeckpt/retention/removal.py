"""Deleting threads and checkpoints, in commits small enough to work on a full disk."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import TypeVar

from edgeckpt.checkpoints import index, trash
from edgeckpt.checkpoints.catalog import Thread, name_in_errors
from edgeckpt.checkpoints.records import IndexEntry
from edgeckpt.checkpoints.thread_scan import Damage, each_thread, skip_if_damaged
from edgeckpt.errors import CorruptionError, StorageFullError
from edgeckpt.retention import garbage, tombstones
from edgeckpt.storage import Purpose, Transaction, Writable

T = TypeVar("T")

# These may concern only the rows that a removal touched, so a smaller or another one is tried.
DAMAGED_OR_FULL = CorruptionError, StorageFullError


def delete_thread(db: Writable, name: str) -> None:
    def delete(txn: Transaction) -> None:
        if thread := Thread.find(txn, name):
            trash.discard(thread)

    with name_in_errors(name):
        write_and_empty_trash(db, delete)


def write_and_empty_trash(
    db: Writable, function: Callable[[Transaction], T], purpose: Purpose = Purpose.DELETION
) -> T:
    """Both share one commit, unless that does not fit or meets damage."""
    try:
        result, emptied = db.write(lambda txn: (function(txn), trash.delete_rows(txn)), purpose)
    except DAMAGED_OR_FULL:
        result, emptied = db.write(function, purpose), False
    if not emptied:
        empty_trash(db)
    return result


def empty_trash(db: Writable) -> None:
    """Rows on or beside a damaged page cannot go. They are postponed, or no removal would work."""

    def delete_rows(only: bytes | None, rows: int) -> None:
        db.write(partial(trash.delete_rows, only=only, allowance=rows), Purpose.DELETION)

    while waiting := db.read(trash.waiting):
        prefix, thread_key = waiting[0]
        for only in (None, prefix):  # any thread's rows, and after damage only the first thread's
            with suppress(CorruptionError):
                retry_smaller(partial(delete_rows, only), trash.ROWS_PER_COMMIT)
                break
        else:
            db.write(
                partial(trash.renew_lease, prefix=prefix, thread_key=thread_key), Purpose.DELETION
            )


def retry_smaller(delete: Callable[[int], T], step: int) -> tuple[T, int]:
    """Call `delete(step)`, with ever smaller steps while the disk is full. Returns the step too.

    A commit copies each page that it changes, so a full file may have room to delete only a little.
    """
    while step > 1:
        with suppress(StorageFullError):
            return delete(step), step
        step = max(1, step // 8)
    return delete(1), 1


def keep_last(db: Writable, name: str, count: int) -> None:
    remove(db, name, lambda thread: tombstones.keep_last(thread, count))


def delete_runs(db: Writable, run_ids: Collection[str]) -> None:
    """A damaged thread is skipped, and raises once the others are done."""

    def of_runs(thread: Thread, entries: Iterable[IndexEntry]) -> list[IndexEntry]:
        return [entry for entry in entries if index.header(thread, entry).run_id in run_ids]

    def name_if_affected(thread: Thread) -> list[str]:
        affected = any(of_runs(thread, index.oldest_first(thread, n)) for n in thread.namespaces())
        return [thread.record.name] if affected else []

    def mark(thread: Thread) -> None:
        for namespace in thread.namespaces():
            visible = tombstones.visible(thread, namespace, namespace.count)
            tombstones.mark(thread, namespace, of_runs(thread, visible))

    damage: list[Damage] = []
    for name in chain.from_iterable(each_thread(db, name_if_affected, damage=damage)):
        with skip_if_damaged(name, damage):
            remove(db, name, mark, protect_runs=False)
    if damage:
        raise damage[0].error


def remove(
    db: Writable,
    name: str,
    mark: Callable[[Thread], None] | None = None,
    *,
    protect_runs: bool = True,
    thorough: bool = False,
) -> int:
    """Let `mark` tombstone checkpoints of a thread, and run GC on it. Returns the bytes freed.

    The first commit removes the checkpoints, and later ones may be needed to free all their space.
    `garbage.collect` explains the options.
    """

    def step(txn: Transaction, first: bool = False, low_space: bool = False) -> tuple[bool, int]:
        thread = Thread.find(txn, name)
        if thread is None:
            return True, 0
        before = thread.disk_bytes_if_readable()
        if first and mark:
            mark(thread)
        if not (thread.record.needs_collection or (thorough and thread.record.has_garbage)):
            return True, 0
        # Later commits meet only the tombstones of other writers.
        protect = protect_runs or not first
        done = garbage.collect(thread, thorough=thorough, protect_runs=protect, low_space=low_space)
        return done, before - thread.disk_bytes_if_readable()

    with name_in_errors(name):
        try:
            done, freed = db.write(partial(step, first=True), Purpose.UPKEEP)
        except StorageFullError:
            done, freed = db.write(partial(step, first=True, low_space=True), Purpose.UPKEEP)
        try:
            while not done:
                done, more = db.write(step, Purpose.UPKEEP)
                freed += more
        except StorageFullError:
            if thorough:  # otherwise the removal stands, and only some of its space is not back
                raise
    empty_trash(db)
    return freed
