"""Time to live: its settings, the refreshes that reads earn, and sweeping."""

import logging
import math
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice, takewhile

from langgraph.store.base import TTLConfig

from edgeckpt.errors import EdgeError, InputError, StorageFullError
from edgeckpt.items import layout, reading
from edgeckpt.items.editor import Editor
from edgeckpt.items.layout import Row
from edgeckpt.retention import timekeeping
from edgeckpt.retention.items import remove_in_steps
from edgeckpt.storage import Database, Purpose, Transaction, timeline
from edgeckpt.storage.timeline import Stopwatch
from edgeckpt.system import process

logger = logging.getLogger("edgeckpt")

# A refresh is stored when half of the life that other processes see has passed, within these.
_SOONEST, _LATEST = 0.1, 60.0
_MOST_PENDING = 10_000
_STEP = 256  # items changed in one commit


def minutes(value: object, name: str, path: str) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e15:
        raise InputError(f"{path}: {name} is {value!r}. Give a positive number of minutes or None.")
    return float(value)


def checked_config(config: TTLConfig | None, path: str) -> TTLConfig | None:
    if config is None:
        return None
    known = TTLConfig.__annotations__.keys()
    if not isinstance(config, Mapping) or config.keys() - known:
        raise InputError(f"{path}: ttl is {config!r}. Give a dict of any of {', '.join(known)}.")
    minutes(config.get("default_ttl"), "default_ttl", path)
    minutes(config.get("sweep_interval_minutes"), "sweep_interval_minutes", path)
    for name in "refresh_on_read", "omit_expired":
        if config.get(name, False) not in (True, False):
            raise InputError(f"{path}: {name} is {config.get(name)!r}. Give True or False.")
    return TTLConfig(**config)


class Lifetimes:
    """A read's refresh holds here at once, and is stored later, many in one commit."""

    def __init__(self, db: Database, clock: timeline.ClockName) -> None:
        self._db, self.clock = db, clock
        self._recorded_age = -math.inf
        self._start_afresh()
        _instances.add(self)

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._pending: dict[bytes, int] = {}  # an item's address -> its new expiry
        self._hidden_at = -math.inf  # an age to record, so that a reboot unhides nothing
        self._timer: threading.Timer | None = None
        self._due = math.inf

    def _is_expired(self, row: Row, watch: Stopwatch) -> bool:
        if row.expires is None:
            return False
        expires = max(row.expires, self._pending.get(row.address, 0))
        return _life_left(expires, row.ttl, watch) <= 0

    def hides(self, row: Row, watch: Stopwatch) -> bool:
        """For a read that omits what has expired."""
        if not self._is_expired(row, watch):
            return False
        recorded = watch._replace(age=self._recorded_age)
        if not self._db.readonly and not self._is_expired(row, recorded):
            with self._lock:
                self._hidden_at = max(self._hidden_at, watch.age)
                self._store_within(_LATEST)
        return True

    def refresh(self, row: Row, watch: Stopwatch) -> None:
        if row.ttl is None or row.expires is None or self._db.readonly:
            return
        with self._lock:
            self._pending[row.address] = layout.milliseconds(watch.age + row.ttl * 60)
            crowded = len(self._pending) >= _MOST_PENDING
            self._store_within(0 if crowded else _life_left(row.expires, row.ttl, watch) / 2)

    def _store_within(self, seconds: float) -> None:
        seconds = max(_SOONEST, min(seconds, _LATEST))
        if time.monotonic() + seconds < self._due - _SOONEST / 2:
            self._cancel_timer()
            self._due = time.monotonic() + seconds
            self._timer = threading.Timer(seconds, self.flush_or_log)
            self._timer.name, self._timer.daemon = "edgeckpt-refresh", True
            process.ensure_exit_hooks()
            with suppress(RuntimeError):  # the interpreter is exiting, and starts no more threads
                self._timer.start()

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._due = None, math.inf

    def flush(self) -> None:
        """A refresh stays pending until it is stored, so a failure here loses none."""
        with self._lock:
            self._cancel_timer()
            refreshes = list(self._pending.items())
        for start in range(0, len(refreshes), _STEP):
            step = refreshes[start : start + _STEP]
            self._store(step)
            with self._lock:
                for address, expires in step:
                    if self._pending.get(address) == expires:
                        del self._pending[address]
        if self._hidden_at > self._recorded_age:
            self._recorded_age = self._db.write(timekeeping.record_now, Purpose.UPKEEP)

    def _store(self, refreshes: list[tuple[bytes, int]]) -> None:
        """They take next to no room, and a full disk must not make what is in use expire."""
        try:
            self._db.write(partial(_extend, refreshes), Purpose.UPKEEP)
        except StorageFullError:
            if len(refreshes) == 1:
                raise
            self._store(refreshes[: len(refreshes) // 2])
            self._store(refreshes[len(refreshes) // 2 :])

    def flush_or_log(self) -> None:
        try:
            self.flush()
        except EdgeError:
            if not self._db.closed:
                logger.exception("could not store TTL refreshes, and will try again")
                with self._lock:
                    self._store_within(_LATEST)

    def sweep(self, stopping: Callable[[], bool] = bool) -> int:
        self._db.require_writable()
        removed, last = 0, None
        while not stopping():
            due, last = self._db.read(partial(self._expired_page, after=last))
            if due:
                removed += remove_in_steps(self._db, partial(self._remove_expired, due))
            if last is None:
                break
        timekeeping.on_tick(self._db.engine)
        return removed

    def _expired_page(self, txn: Transaction, after: Row | None) -> tuple[list[Row], Row | None]:
        """The expired items among the next few, and the last of those few if more may follow."""
        watch = timeline.stopwatch(txn, self.clock)
        # Downtime brings each expiry forward by a different amount, and none by more than this.
        latest = layout.milliseconds(watch.age + watch.downtime.since(-math.inf))
        candidates = takewhile(
            lambda row: (row.expires or 0) <= latest, reading.by_expiry(txn, after)
        )
        rows = list(islice(candidates, _STEP))
        due = [row for row in rows if self._is_expired(row, watch)]
        return due, rows[-1] if len(rows) == _STEP else None

    def _remove_expired(self, due: list[Row], txn: Transaction, limit: int) -> int:
        """Judges each again, since it may have been put or refreshed meanwhile."""
        watch = timeline.stopwatch(txn, self.clock)
        current = (reading.row_if_any(txn, row.stem, row.order) for row in due)
        rows = list(islice((row for row in current if row and self._is_expired(row, watch)), limit))
        with Editor(txn) as editor:
            for row in rows:
                editor.remove(row)
        return len(rows)


def _life_left(expires: int, ttl: float | None, watch: Stopwatch) -> float:
    """In seconds. An item was last put or refreshed one `ttl` before it `expires`."""
    downtime = watch.downtime.since(expires / 1000 - (ttl or 0) * 60)
    return (expires - layout.milliseconds(watch.age + downtime)) / 1000


def _extend(refreshes: list[tuple[bytes, int]], txn: Transaction) -> None:
    with Editor(txn) as editor:
        for address, expires in refreshes:
            # An item that has been put again since has another address, and a life of its own.
            if row := reading.row_if_any(txn, *layout.split_address(address)):
                editor.extend_expiry(row, expires)


_instances: weakref.WeakSet[Lifetimes] = weakref.WeakSet()


@process.at_exit
def _flush_all() -> None:
    for lifetimes in list(_instances):
        lifetimes.flush_or_log()


def _leave_refreshes_to_the_parent() -> None:
    for lifetimes in _instances:
        lifetimes._start_afresh()


process.at_fork(in_child=_leave_refreshes_to_the_parent)
