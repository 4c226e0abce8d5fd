"""Eviction: making room under the size cap. The cache goes first, and `_steps` has the rest."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from edgeckpt.cached import entries
from edgeckpt.checkpoints import index, trash
from edgeckpt.checkpoints.catalog import Thread, ThreadRecord, find_namespace
from edgeckpt.checkpoints.records import Position
from edgeckpt.checkpoints.thread_scan import PAGE, Damage, each_thread
from edgeckpt.errors import CorruptionError, StorageFullError
from edgeckpt.items import raw
from edgeckpt.retention import cache, removal, tombstones
from edgeckpt.storage import Engine, Transaction
from edgeckpt.storage.space import live_limit, shrink_target

_FIRST_SHARE = 1 / 16  # of all history, evicted in the first round; each further round doubles it
_NAMESPACES_PER_ROUND = 1000


class _History(NamedTuple):
    """The checkpoints of one namespace, apart from its latest."""

    age: int  # the database's age when the oldest was stored, so smaller is older
    thread: str
    namespace: str
    start: Position
    checkpoints: int


def make_room(engine: Engine, needed: int) -> None:
    """Free something, aiming at `needed` bytes and a little more. Raises if nothing may go."""
    cap = engine.usage().cap
    if cap is None:
        return
    if needed > live_limit(cap):
        raise StorageFullError(
            f"{engine.path}: a write of {needed:,} bytes can never fit under the size cap of "
            f"{cap:,}. Store less at once, or raise max_bytes."
        )
    commits = engine.writer.commits
    with engine.eviction_lock:
        goal = shrink_target(cap) - needed
        if engine.writer.commits != commits and engine.usage().live_bytes <= goal:
            return  # another caller has done it
        # The cache alone may be enough for this write, even if it falls short of the goal.
        if not (cache.evict(engine, goal) or shrink(engine, goal)):
            raise _nothing_left(engine, cap)


def shrink(engine: Engine, goal: int) -> bool:
    """Remove until the live bytes are down to `goal`, but at least once. False if nothing went."""
    progress = False
    for freed in _steps(engine, goal):
        progress = progress or freed
        if progress and engine.usage().live_bytes <= goal:
            break
    return progress


def _steps(engine: Engine, goal: int) -> Iterator[bool]:
    """Run each way to free room, the least harmful first, and yield whether it freed any."""
    had_trash = bool(engine.read(trash.waiting))
    removal.empty_trash(engine)
    yield had_trash
    for reclaimer in list(engine.reclaimers):  # each open saver's sweeper; no store item goes
        before = engine.usage().live_bytes
        try:
            freed = reclaimer.reclaim()
        except removal.DAMAGED_OR_FULL:  # it has done what it could; sweeps report the rest
            freed = engine.usage().live_bytes < before
        yield freed
    yield _collect(engine, lambda record: record.holds_removed_history)
    skipped: set[str] = set()
    share = _FIRST_SHARE
    while True:
        yield cache.evict(engine, goal)  # what other processes have added meanwhile
        # Evicting from a small thread only leaves gaps inside its pages, until they are repacked.
        yield engine.repack(goal)
        if (evicted := _evict_oldest(engine, share, skipped)) is None:
            break
        yield evicted > 0
        share = min(1.0, 2 * share)
    # Overwritten values are rare, and finding them means reading every thread that is in use.
    yield _collect(engine, lambda record: record.needs_collection)
    yield _collect(engine, _has_garbage_in_blocks, thorough=True)
    yield engine.repack(goal, thorough=True)


def _has_garbage_in_blocks(record: ThreadRecord) -> bool:
    """Ordinary GC leaves up to a quarter of a closed block dead."""
    closed_bytes = record.log[1] + record.data[1]
    return record.has_garbage and closed_bytes > 0


def _nothing_left(engine: Engine, cap: int) -> StorageFullError:
    damage: list[Damage] = []
    found = each_thread(engine, lambda t: (t.disk_bytes(), t.record.name), damage=damage)
    sizes = sorted(found, reverse=True)
    largest = ", ".join(f"{name[:40]!r} {size:,}" for size, name in sizes[:3])
    cached = 0
    with suppress(CorruptionError):
        cached = engine.read(entries.totals).bytes
    return StorageFullError(
        f"{engine.path} is at its size cap of {cap:,} bytes, and no history is left to remove. "
        f"The latest states of {len(sizes):,} threads hold {sum(size for size, _ in sizes):,} "
        f"bytes{f' ({largest})' if largest else ''}, and store items hold "
        f"{engine.read(raw.totals).bytes:,}. "
        f"{f'Cache entries that could not be removed hold {cached:,}. ' if cached else ''}"
        f"{'Damaged threads hold more. ' if damage else ''}"
        "Delete threads or items, or raise max_bytes."
    )


def _collect(
    engine: Engine, chosen: Callable[[ThreadRecord], bool], *, thorough: bool = False
) -> bool:
    """Run GC on the chosen threads. True if any has become smaller."""
    progress = False
    for record in each_thread(engine, lambda thread: thread.record, damage=[]):
        if chosen(record):
            # A thread that is damaged, or too large for GC just now, must not stop all writes.
            with suppress(*removal.DAMAGED_OR_FULL):
                progress |= removal.remove(engine, record.name, thorough=thorough).bytes > 0
    return progress


def _evict_oldest(engine: Engine, share: float, skipped: set[str]) -> int | None:
    """Remove a share of all history, the oldest first whichever thread it is in.

    Returns how many threads lost some, or None if there is no history. A thread for which it
    fails is added to `skipped`.
    """

    def histories(thread: Thread) -> list[_History]:
        name = thread.record.name
        if thread.record.checkpoints < 2 or name in skipped:
            return []
        return [
            _History(index.at(thread, n, n.oldest).row.age, name, n.name, n.oldest, n.count - 1)
            for n in thread.namespaces()
            if n.count > 1 and n.oldest
        ]

    every = sorted(chain.from_iterable(each_thread(engine, histories, damage=[])))
    count = math.ceil(share * sum(history.checkpoints for history in every))
    by_age = heapq.merge(*(_ages(engine, history) for history in every[:_NAMESPACES_PER_ROUND]))
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for _, thread, namespace in islice(by_age, count):
        counts[thread][namespace] += 1
    for thread, chosen in counts.items():
        try:
            removal.remove(engine, thread, partial(_oldest, counts=chosen))
        except removal.DAMAGED_OR_FULL:
            skipped.add(thread)
    return len(counts.keys() - skipped) if every else None


def _ages(engine: Engine, history: _History) -> Iterator[tuple[int, str, str]]:
    """The age, thread and namespace of each checkpoint in `history`, the oldest first."""

    def page(txn: Transaction, start: Position) -> list[tuple[Position, int]]:
        located = find_namespace(txn, history.thread, history.namespace)
        if located is None:
            return []
        thread, namespace = located
        entries = index.oldest_first(thread, namespace, start)
        later = (
            e for e in entries if not e.row.tombstoned and start < e.position != namespace.head
        )
        return [(entry.position, entry.row.age) for entry in islice(later, PAGE)]

    found = [(history.start, history.age)]
    while found:
        yield from ((age, history.thread, history.namespace) for _, age in found)
        try:
            found = engine.read(partial(page, start=found[-1][0]))
        except CorruptionError:  # removing what was found so far meets the damage too
            return


def _oldest(thread: Thread, counts: Counter[str]) -> Iterator[tombstones.Chosen]:
    for name, count in counts.items():
        if namespace := thread.namespace(name):
            yield from tombstones.oldest(thread, namespace, count)
