"""Deleting threads and checkpoints, in commits small enough to work on a full disk."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import TypeVar

from edgeckpt.checkpoints import index, trash
from edgeckpt.checkpoints.catalog import Thread, name_in_errors
from edgeckpt.checkpoints.thread_scan import Damage, each_thread, skip_if_damaged
from edgeckpt.errors import CorruptionError, StorageFullError
from edgeckpt.retention import garbage, steps, tombstones
from edgeckpt.retention.incremental import Collector, Removed
from edgeckpt.retention.tombstones import Chosen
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


def keep_last(db: Writable, name: str, count: int) -> Removed:
    return remove(db, name, partial(tombstones.all_but_last, count=count))


def delete_runs(db: Writable, run_ids: Collection[str]) -> None:
    """A damaged thread is skipped, and raises once the others are done."""

    def of_runs(thread: Thread) -> Iterator[Chosen]:
        for namespace in thread.namespaces():
            for entry in index.oldest_first(thread, namespace):
                if index.header(thread, entry).run_id in run_ids:
                    yield namespace.name, entry

    def name_if_affected(thread: Thread) -> list[str]:
        return [thread.record.name] if any(of_runs(thread)) else []

    damage: list[Damage] = []
    for name in chain.from_iterable(each_thread(db, name_if_affected, damage=damage)):
        with skip_if_damaged(name, damage):
            remove(db, name, of_runs, protect_runs=False)
    if damage:
        raise damage[0].error


def remove(
    db: Writable,
    name: str,
    choose: Callable[[Thread], Iterable[Chosen]] = lambda thread: (),
    *,
    protect_runs: bool = True,
    thorough: bool = False,
    collect: bool = True,
) -> Removed:
    """Tombstone the checkpoints of a thread that `choose` picks, and `collect` its garbage.

    A short thread loses them in one commit, and a long one in the order given. Later commits may
    be needed to free all their space. `garbage.collect` explains the other options.
    """

    def plan(txn: Transaction) -> tuple[Collector, list[Chosen], bool] | None:
        thread = Thread.find(txn, name)
        if thread is None or steps.is_short(thread):
            return None
        chosen = list(tombstones.with_subgraph_runs(thread, choose(thread)))
        return Collector(db, thread), chosen, bool(chosen) or thread.record.needs_collection

    with name_in_errors(name):
        if (planned := db.read(plan)) is None:
            removed = _remove_at_once(db, name, choose, protect_runs, thorough)
        else:
            collector, chosen, has_garbage = planned
            done = False
            # One transaction frees room as it takes some, and need not read the dead checkpoints.
            with suppress(*DAMAGED_OR_FULL):
                collector.tombstone(chosen, will_collect=collect)
                done = not thorough and (
                    not (collect and has_garbage) or collector.collect(protect_runs)
                )
            removed = collector.removed
            if not done:
                rest = _remove_at_once(
                    db, name, partial(collector.if_same_thread, chosen), protect_runs, thorough
                )
                removed = removed.plus(rest)
    empty_trash(db)
    return removed


def _remove_at_once(
    db: Writable,
    name: str,
    choose: Callable[[Thread], Iterable[Chosen]],
    protect_runs: bool,
    thorough: bool,
) -> Removed:
    def step(
        txn: Transaction, first: bool = False, low_space: bool = False
    ) -> tuple[bool, Removed]:
        thread = Thread.find(txn, name)
        if thread is None:
            return True, Removed()
        record = thread.record
        checkpoints, size = record.checkpoints, thread.disk_bytes_if_readable()
        if first:
            tombstones.mark_chosen(thread, list(choose(thread)))
        if not (record.needs_collection or (thorough and record.has_garbage)):
            return True, Removed()
        # Later commits meet only the tombstones of other writers.
        protect = protect_runs or not first
        done = garbage.collect(thread, thorough=thorough, protect_runs=protect, low_space=low_space)
        freed = size - thread.disk_bytes_if_readable()
        return done, Removed(checkpoints - record.checkpoints, freed)

    try:
        done, removed = db.write(partial(step, first=True), Purpose.UPKEEP)
    except StorageFullError:
        done, removed = db.write(partial(step, first=True, low_space=True), Purpose.UPKEEP)
    try:
        while not done:
            done, more = db.write(step, Purpose.UPKEEP)
            removed = removed.plus(more)
    except StorageFullError:
        if thorough:  # otherwise the removal stands, and only some of its space is not back
            raise
    return removed
