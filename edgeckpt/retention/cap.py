"""Making room under the size cap: expired data and slack go first, and then the oldest history."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from edgeckpt.checkpoints import index, trash
from edgeckpt.checkpoints.catalog import Thread, ThreadRecord
from edgeckpt.checkpoints.paging import PAGE, Damage, each_thread
from edgeckpt.checkpoints.records import Position
from edgeckpt.engine.commit import Purpose, live_limit
from edgeckpt.engine.engine import Engine, Reclaimer
from edgeckpt.engine.transaction import Transaction
from edgeckpt.engine.writer import Call
from edgeckpt.errors import CorruptionError, StorageFullError
from edgeckpt.items import raw
from edgeckpt.retention import hide, removal

_FIRST_SHARE = 1 / 16  # of the history, that goes at a time. It doubles while that is too little
_NAMESPACES_PER_ROUND = 1000


class _Direct:
    """Durable calls that never set off the making of room themselves."""

    def __init__(self, engine: Engine) -> None:
        self.read = engine.read
        self._engine = engine

    def write(
        self, function: Callable[[Transaction], Any], *, frees: bool = False, upkeep: bool = False
    ) -> Any:
        return self._engine.write(Call(function, purpose=Purpose.of(frees, upkeep)))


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


def repack_some(engine: Engine) -> bool:
    """For upkeep that has met the cap, and must remove nothing for its own sake."""
    cap = engine.usage().cap
    return cap is not None and engine.repack(live_limit(cap) - cap // 32, thorough=True)


def shrink(engine: Engine, goal: int) -> bool:
    """Remove until the live bytes are down to `goal`, but at least once. False if nothing went."""
    progress = False
    for freed in _steps(engine, goal):
        progress = progress or freed
        if progress and engine.usage().live_bytes <= goal:
            break
    return progress


def _steps(engine: Engine, goal: int) -> Iterator[bool]:
    """Each way to free room, the least painful first. Yields whether it did anything."""
    db = _Direct(engine)
    yield _empty_trash(db)
    for reclaimer in list(engine.reclaimers):
        yield _reclaim(engine, reclaimer)
    yield _collect(db, lambda record: record.hidden > 0)
    passed_over: set[str] = set()
    share = _FIRST_SHARE
    while True:
        # What a small thread loses is only room inside its pages, until they are repacked.
        yield engine.repack(goal)
        if (evicted := _evict_oldest(db, share, passed_over)) is None:
            break
        yield evicted > 0
        share = min(1.0, 2 * share)
    # Overwritten values are rare, and finding them means reading every thread that is in use.
    yield _collect(db, lambda record: record.has_waste)
    yield _collect(db, _has_littered_blocks, thorough=True)
    yield engine.repack(goal, thorough=True)


def _has_littered_blocks(record: ThreadRecord) -> bool:
    """An ordinary collection leaves up to a quarter of a closed block dead."""
    return record.littered and bool(record.log[1] or record.data[1])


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
    except (CorruptionError, StorageFullError):  # it has done what it could; sweeps report the rest
        return engine.usage().live_bytes < before


def _collect(
    db: _Direct, chosen: Callable[[ThreadRecord], bool], *, thorough: bool = False
) -> bool:
    """True if any of the chosen threads has become smaller."""

    def size(txn: Transaction, name: str) -> int:
        thread = Thread.find(txn, name)
        return thread.disk_bytes() if thread else 0

    def look(thread: Thread) -> tuple[str, int] | None:
        return (thread.record.name, thread.disk_bytes()) if chosen(thread.record) else None

    progress = False
    for name, before in filter(None, each_thread(db, look, damage=[])):
        if _try_to_remove(db, name, lambda thread: None, thorough=thorough):
            progress = db.read(partial(size, name=name)) < before or progress
    return progress


def _evict_oldest(db: _Direct, share: float, passed_over: set[str]) -> int | None:
    """Remove a share of all history, the oldest first whichever thread it is in.

    Returns how many threads lost some, or None if there is no history.
    """

    def histories(thread: Thread) -> list[_History]:
        name = thread.record.name
        if thread.record.checkpoints < 2 or name in passed_over:
            return []
        return [
            _History(index.at(thread, n, n.oldest).row.age, name, n.name, n.oldest, n.count - 1)
            for n in thread.namespaces()
            if n.count > 1 and n.oldest
        ]

    every = sorted(chain.from_iterable(each_thread(db, histories, damage=[])))
    count = math.ceil(share * sum(history.size for history in every))
    by_age = heapq.merge(*(_ages(db, history) for history in every[:_NAMESPACES_PER_ROUND]))
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for _, thread, namespace in islice(by_age, count):
        counts[thread][namespace] += 1
    for thread, chosen in counts.items():
        if not _try_to_remove(db, thread, partial(_hide, counts=chosen)):
            passed_over.add(thread)
    return len(counts.keys() - passed_over) if every else None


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


def _try_to_remove(
    db: _Direct, name: str, choose: Callable[[Thread], None], *, thorough: bool = False
) -> bool:
    """One thread that is damaged, or too large to collect just now, must not stop all writes."""
    try:
        removal.remove(db, name, choose, thorough=thorough)
    except (CorruptionError, StorageFullError):
        return False
    return True
