"""Removing cache entries: on request, when they have expired, and to make room under the cap."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from edgeckpt.cached import entries
from edgeckpt.retention.items import remove_in_steps
from edgeckpt.retention.removal import DAMAGED_OR_FULL, retry_smaller
from edgeckpt.storage import Engine, Purpose, Transaction, Writable
from edgeckpt.storage.space import CapReachedError, live_limit, shrink_target

T = TypeVar("T")

_ENTRIES_PER_COMMIT = 256


def clear(db: Writable, namespaces: Iterable[tuple[str, ...]] | None = None) -> None:
    if namespaces is None:
        remove_in_steps(db, entries.remove_any)
    for namespace in namespaces or ():
        remove_in_steps(db, partial(entries.remove_namespace, namespace))


def remove_expired(db: Writable) -> int:
    # A dry run first, which spares the writer's lock when nothing is due.
    is_due = db.read(partial(entries.remove_expired, limit=1))
    return remove_in_steps(db, entries.remove_expired) if is_due else 0


def evict(engine: Engine, goal: float) -> bool:
    """Remove what has expired, and then the oldest, until the live bytes are down to `goal`.

    It frees at least a page if it can. True if anything went.
    """

    def remove_oldest(enough: float, limit: int) -> int:
        return engine.write(lambda txn: entries.remove_oldest(txn, limit, enough), Purpose.DELETION)

    progress = False
    with suppress(*DAMAGED_OR_FULL):  # the caller goes on to other data, or gives up
        if not engine.read(entries.has_rows):
            return False
        before = engine.usage().live_bytes
        progress = remove_expired(engine) > 0
        while (excess := engine.usage().live_bytes - min(goal, before - 1)) > 0:
            if not retry_smaller(partial(remove_oldest, excess), _ENTRIES_PER_COMMIT)[0]:
                clear(engine)  # of what damage has left behind
                return progress or engine.usage().live_bytes < before
            progress = True
    return progress


def make_room_for_entry(engine: Engine, needed: int) -> None:
    """Like `cap.make_room`, at the cost of other entries alone.

    None goes for an entry that would not fit anyway. Room is made for later writes too, but that
    takes no more than half of a small cache.
    """
    with engine.eviction_lock:
        _, live, cap = engine.usage()
        if cap is None:
            return
        lacking, wanted = live + needed - live_limit(cap), live + needed - shrink_target(cap)
        held = engine.read(partial(_disk_bytes, most=2 * wanted))
        if held < lacking or not evict(engine, live - max(lacking, min(wanted, held / 2))):
            raise CapReachedError(
                f"{engine.path} has no room for {needed:,} more bytes under its size cap of {cap:,}"
            )


def write_evicting_only_cache(engine: Engine, function: Callable[[Transaction], T]) -> T:
    """Unlike `Database.write`, it raises `CapReachedError` where history would have to go."""
    while True:
        try:
            return engine.write(function)
        except CapReachedError as reached:
            with engine.eviction_lock:
                cap = engine.usage().cap
                if cap is not None and not evict(engine, shrink_target(cap) - reached.needed):
                    raise


def _disk_bytes(txn: Transaction, most: float) -> float:
    """About what the cache takes. The count ends once it is beyond `most`."""
    size = 0.0
    for entry in entries.oldest_first(txn):
        if (size := size + entries.disk_bytes(entry)) > most:
            break
    return size
