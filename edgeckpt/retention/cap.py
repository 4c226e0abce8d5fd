"""Making room under the size cap: expired data goes first, and then the oldest history."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from edgeckpt.checkpoints import index, trash
from edgeckpt.checkpoints.catalog import Thread, ThreadRecord
from edgeckpt.checkpoints.paging import PAGE, Damage, each_thread
from edgeckpt.checkpoints.records import Position
from edgeckpt.engine.commit import live_limit
from edgeckpt.engine.engine import Engine, Reclaimer
from edgeckpt.engine.transaction import Transaction
from edgeckpt.engine.writer import Call
from edgeckpt.errors import CorruptionError, StorageFullError
from edgeckpt.items import raw
from edgeckpt.retention import hide, removal

_SHARE_PER_ROUND = 16  # one part in this many of the history goes at a time
_NAMESPACES_PER_ROUND = 1000


class _Direct:
    """Durable calls that never set off the making of room themselves."""

    def __init__(self, engine: Engine) -> None:
        self.read = engine.read
        self._engine = engine

    def write(self, function: Callable[[Transaction], Any], *, frees: bool) -> Any:
        return self._engine.write(Call(function, frees=frees))


class _History(NamedTuple):
    """The checkpoints of one namespace, apart from its latest."""

    age: int  # of the oldest
    thread: str
    namespace: str
    start: Position
    size: int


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
    with engine.making_room:
        goal = live_limit(cap) - needed - cap // 32
        if engine.writer.commits != commits and engine.usage().live_bytes <= goal:
            return  # another caller has done it
        if not shrink(engine, goal):
            raise full(engine, cap)


def shrink(engine: Engine, goal: int) -> bool:
    """Remove until the live bytes are down to `goal`, but at least once. False if nothing went."""
    db = _Direct(engine)
    progress = False
    steps: list[Callable[[], bool]] = [partial(_empty_trash, db)]
    steps += [partial(_reclaim, engine, reclaimer) for reclaimer in list(engine.reclaimers)]
    steps.append(partial(_collect, db, lambda record: record.hidden > 0))
    for step in steps:
        progress = step() or progress
        if progress and engine.usage().live_bytes <= goal:
            return True
    damaged: set[str] = set()
    while (evicted := _evict_oldest(db, damaged)) is not None:
        progress = progress or evicted > 0
        if progress and engine.usage().live_bytes <= goal:
            return True
    # Overwritten values are rare, and finding them means reading every thread that is in use.
    return _collect(db, lambda record: record.has_waste) or progress


def full(engine: Engine, cap: int) -> StorageFullError:
    damage: list[Damage] = []
    found = each_thread(engine, lambda t: (t.disk_bytes(), t.record.name), damage=damage)
    sizes = sorted(found, reverse=True)
    largest = ", ".join(f"{name[:40]!r} {size:,}" for size, name in sizes[:3])
    return StorageFullError(
        f"{engine.path} is at its size cap of {cap:,} bytes, and no history is left to remove. "
        f"The latest states of {len(sizes):,} threads hold {sum(size for size, _ in sizes):,} "
        f"bytes{f' ({largest})' if largest else ''}, and store items hold "
        f"{engine.read(raw.totals).bytes:,}. "
        f"{'Damaged threads hold more. ' if damage else ''}"
        "Delete threads or items, or raise max_bytes."
    )


def _empty_trash(db: _Direct) -> bool:
    found = bool(db.read(trash.waiting))
    removal.empty_trash(db)
    return found


def _reclaim(engine: Engine, reclaimer: Reclaimer) -> bool:
    before = engine.usage().live_bytes
    try:
        return reclaimer.reclaim()
    except CorruptionError:  # the sound threads have been dealt with, and sweeps report the rest
        return engine.usage().live_bytes < before


def _collect(db: _Direct, chosen: Callable[[ThreadRecord], bool]) -> bool:
    """True if any of the chosen threads has become smaller."""

    def size(txn: Transaction, name: str) -> int:
        thread = Thread.find(txn, name)
        return thread.disk_bytes() if thread else 0

    def look(thread: Thread) -> tuple[str, int] | None:
        return (thread.record.name, thread.disk_bytes()) if chosen(thread.record) else None

    progress = False
    for name, before in filter(None, each_thread(db, look, damage=[])):
        if _remove_unless_damaged(db, name, lambda thread: None):
            progress = db.read(partial(size, name=name)) < before or progress
    return progress


def _evict_oldest(db: _Direct, damaged: set[str]) -> int | None:
    """Remove a share of all history, the oldest first whichever thread it is in.

    Returns how many threads lost some, or None if there is no history.
    """

    def histories(thread: Thread) -> list[_History]:
        name = thread.record.name
        if thread.record.checkpoints < 2 or name in damaged:
            return []
        return [
            _History(index.at(thread, n, n.oldest).row.age, name, n.name, n.oldest, n.count - 1)
            for n in thread.namespaces()
            if n.count > 1 and n.oldest
        ]

    every = sorted(chain.from_iterable(each_thread(db, histories, damage=[])))
    share = -(-sum(history.size for history in every) // _SHARE_PER_ROUND)
    by_age = heapq.merge(*(_ages(db, history) for history in every[:_NAMESPACES_PER_ROUND]))
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for _, thread, namespace in islice(by_age, share):
        counts[thread][namespace] += 1
    for thread, chosen in counts.items():
        if not _remove_unless_damaged(db, thread, partial(_hide, counts=chosen)):
            damaged.add(thread)
    return len(counts.keys() - damaged) if every else None


def _ages(db: _Direct, history: _History) -> Iterator[tuple[int, str, str]]:
    def page(txn: Transaction, start: Position) -> list[tuple[Position, int]]:
        thread = Thread.find(txn, history.thread)
        namespace = thread.namespace(history.namespace) if thread else None
        if thread is None or namespace is None:
            return []
        entries = index.oldest_first(thread, namespace, start)
        later = (e for e in entries if not e.row.hidden and start < e.position != namespace.head)
        return [(entry.position, entry.row.age) for entry in islice(later, PAGE)]

    found = [(history.start, history.age)]
    while found:
        yield from ((age, history.thread, history.namespace) for _, age in found)
        try:
            found = db.read(partial(page, start=found[-1][0]))
        except CorruptionError:  # removing what was found so far will meet it too
            return


def _hide(thread: Thread, counts: Counter[str]) -> None:
    for name, count in counts.items():
        if namespace := thread.namespace(name):
            hide.hide_oldest(thread, namespace, count)


def _remove_unless_damaged(db: _Direct, name: str, choose: Callable[[Thread], None]) -> bool:
    """Damage in one thread must not stop the writes of all others. Its own readers are told."""
    try:
        removal.remove(db, name, choose)
    except CorruptionError:
        return False
    return True
