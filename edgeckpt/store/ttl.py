"""Time to live: its settings, refreshing items when they are read, and sweeping expired ones."""

import _thread
import logging
import math
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from itertools import islice, takewhile

from langgraph.store.base import TTLConfig

from edgeckpt.errors import EdgeError, InputError, StorageFullError
from edgeckpt.items import layout, reading
from edgeckpt.items.editor import Editor, remove_all
from edgeckpt.items.layout import Row
from edgeckpt.retention import timekeeping
from edgeckpt.retention.items import remove_in_steps
from edgeckpt.storage import Database, Purpose, Transaction, timeline
from edgeckpt.storage.timeline import Stopwatch
from edgeckpt.system import process
from edgeckpt.system.background import Periodic

logger = logging.getLogger("edgeckpt")

# A refresh is written once half the time to the stored expiry has passed, within these bounds.
_SOONEST, _LATEST = 0.1, 60.0  # seconds
_MAX_PENDING = 10_000
_STEP = 256  # items changed in one commit


def checked_minutes(value: object, name: str, path: str) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e15:
        raise InputError(f"{path}: {name} is {value!r}. Give a positive number of minutes or None.")
    return float(value)


def checked_config(config: TTLConfig | None, path: str) -> TTLConfig | None:
    if config is None:
        return None
    known = {**TTLConfig.__annotations__, "omit_expired": bool}.keys()  # LangGraph's from 4.2
    if not isinstance(config, Mapping) or config.keys() - known:
        raise InputError(f"{path}: ttl is {config!r}. Give a dict of any of {', '.join(known)}.")
    checked_minutes(config.get("default_ttl"), "default_ttl", path)
    checked_minutes(config.get("sweep_interval_minutes"), "sweep_interval_minutes", path)
    for name in "refresh_on_read", "omit_expired":
        if config.get(name, False) not in (True, False):
            raise InputError(f"{path}: {name} is {config.get(name)!r}. Give True or False.")
    return TTLConfig(**config)


class ExpiryTracker:
    """Decides what has expired. A refresh counts here at once, and is stored later with others."""

    def __init__(self, db: Database, clock: timeline.ClockName, owner: object) -> None:
        self._db, self.clock = db, clock
        self._recorded_age = -math.inf
        self._reset()
        _instances.add(self)
        # If `owner` is dropped unclosed, the timer would keep the database open for up to a minute.
        # Python's collector may run inside any of our locks, so the flush gets its own thread.
        weakref.finalize(owner, _thread.start_new_thread, self.flush_or_log, ()).atexit = False

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._pending: dict[bytes, int] = {}  # an item's address -> its new expiry
        self._omitted_at = -math.inf  # the age at which a read last omitted an item
        self._timer: threading.Timer | None = None
        self._due = math.inf

    def _is_expired(self, row: Row, watch: Stopwatch) -> bool:
        if row.expires is None:
            return False
        expires = max(row.expires, self._pending.get(row.address, 0))
        return _seconds_left(expires, row.ttl, watch) <= 0

    def should_omit(self, row: Row, watch: Stopwatch) -> bool:
        """Whether it has expired. The age gets recorded then, so that a reboot cannot revive it."""
        if not self._is_expired(row, watch):
            return False
        recorded = watch._replace(age=self._recorded_age)
        if not self._db.readonly and not self._is_expired(row, recorded):
            with self._lock:
                self._omitted_at = max(self._omitted_at, watch.age)
                self._flush_within(_LATEST)
        return True

    def refresh(self, row: Row, watch: Stopwatch) -> None:
        if row.ttl is None or row.expires is None or self._db.readonly:
            return
        with self._lock:
            self._pending[row.address] = layout.milliseconds(watch.age + row.ttl * 60)
            crowded = len(self._pending) >= _MAX_PENDING
            self._flush_within(0 if crowded else _seconds_left(row.expires, row.ttl, watch) / 2)

    def _flush_within(self, seconds: float) -> None:
        seconds = max(_SOONEST, min(seconds, _LATEST))
        if time.monotonic() + seconds < self._due - _SOONEST / 2:
            self._cancel_timer()
            self._due = time.monotonic() + seconds
            self._timer = threading.Timer(seconds, self.flush_or_log)
            self._timer.name, self._timer.daemon = "edgeckpt-refresh", True
            if process.ensure_exit_hooks():
                with suppress(RuntimeError):  # an ending interpreter starts no more threads
                    self._timer.start()

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._due = None, math.inf

    def flush(self) -> None:
        """A refresh stays pending until it is stored, so a failure here loses none."""
        self._db.run_as_call(self._flush)

    def _flush(self) -> None:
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
        if self._omitted_at > self._recorded_age:
            self._recorded_age = self._db.write(timekeeping.record_now, Purpose.UPKEEP)

    def _store(self, refreshes: list[tuple[bytes, int]]) -> None:
        """On a full disk it takes smaller commits, or items that are in use would expire."""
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
                    self._flush_within(_LATEST)

    def sweep(self, stopping: Callable[[], bool] = lambda: False) -> int:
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
        """Checks each again, since it may have been put or refreshed meanwhile."""
        watch = timeline.stopwatch(txn, self.clock)
        current = (reading.row_if_any(txn, row.stem, row.order) for row in due)
        expired = (row for row in current if row and self._is_expired(row, watch))
        return remove_all(txn, list(islice(expired, limit)))


class Sweeper:
    """A thread that sweeps every `seconds`, until its future is done or this object is dropped."""

    def __init__(self, expiry: ExpiryTracker, seconds: float) -> None:
        self._expiry = expiry
        self.seconds = seconds
        self.future: Future[None] = Future()
        # It sweeps at once too, or a program that never runs for a whole interval never would.
        self.periodic = periodic = Periodic(self._sweep, seconds, "edgeckpt-ttl", first=0)
        self.future.add_done_callback(lambda _: periodic.stop(0))

    def _sweep(self) -> None:
        self._expiry.sweep(stopping=self.future.done)

    def stop(self, timeout: float | None) -> bool:
        with suppress(InvalidStateError):  # it was cancelled, or stopped before
            self.future.set_result(None)
        return self.periodic.stop(timeout)


def _seconds_left(expires: int, ttl: float | None, watch: Stopwatch) -> float:
    """An item was last put or refreshed one `ttl` before it `expires`."""
    downtime = watch.downtime.since(expires / 1000 - (ttl or 0) * 60)
    return (expires - layout.milliseconds(watch.age + downtime)) / 1000


def _extend(refreshes: list[tuple[bytes, int]], txn: Transaction) -> None:
    with Editor(txn) as editor:
        for address, expires in refreshes:
            # An item that has been put again since has another address, so it keeps its expiry.
            if row := reading.row_if_any(txn, *layout.split_address(address)):
                editor.extend_expiry(row, expires)


_instances: weakref.WeakSet[ExpiryTracker] = weakref.WeakSet()


@process.at_exit
def _flush_all() -> None:
    for tracker in list(_instances):
        tracker.flush_or_log()


def _leave_refreshes_to_the_parent() -> None:
    for tracker in _instances:
        tracker._reset()


process.at_fork(in_child=_leave_refreshes_to_the_parent)
