"""Recording the database's age when nothing else writes. A reboot loses what was not recorded."""

import logging

from edgeckpt.cached import entries
from edgeckpt.errors import EdgeError
from edgeckpt.items import reading
from edgeckpt.storage import Database, Engine, Purpose, Transaction, encoding, registry, timeline
from edgeckpt.storage.tables import CATALOG
from edgeckpt.system import process
from edgeckpt.system.background import Periodic

logger = logging.getLogger("edgeckpt")

TICK = 60.0  # seconds
_LONGEST_UNRECORDED = 900.0  # seconds
_LAST_SWEEP = b"!swept"


class Timekeeper:
    """Records the age now and then while a TTL applies, since a power cut skips `on_close`."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._periodic: Periodic | None = None

    def ensure_running(self) -> None:
        if not self._db.readonly:
            self._periodic = self._periodic or Periodic(self._tick, TICK, "edgeckpt-clock", first=0)
            self._periodic.ensure_running()

    def stop(self) -> None:
        if self._periodic:
            self._periodic.stop()

    def _tick(self) -> None:
        on_tick(self._db.engine)


def on_tick(engine: Engine) -> None:
    """Record the age ever less often, so that a power cut loses a tenth of the time open."""

    def is_due(txn: Transaction) -> bool:
        seconds = min(max(TICK / 2, _open_for(txn) / 10), _LONGEST_UNRECORDED)
        return _has_expiry(txn) and _is_unrecorded(txn, seconds)

    if engine.read(is_due):
        engine.write(record_now, Purpose.UPKEEP)


def on_close(engine: Engine) -> None:
    """Record the age. A failure only makes data expire later, so it does not raise."""

    def is_due(txn: Transaction) -> bool:
        # Where nothing expires yet, a short time open is not worth a commit.
        return _is_unrecorded(txn, 1.0) and (_open_for(txn) >= TICK or _has_expiry(txn))

    try:
        due = engine.env.writable and engine.read(is_due)
    except EdgeError:  # the file is damaged or replaced, and other calls have reported that
        return
    try:
        if due:
            engine.write(record_now, Purpose.UPKEEP)
    except EdgeError as error:
        logger.warning("could not record the database's age: %s", error)


@process.at_exit
def _on_exit() -> None:
    for engine in registry.engines():
        on_close(engine)


def since_last_sweep(txn: Transaction, clock: timeline.ClockName) -> float | None:
    row = txn.get(CATALOG, _LAST_SWEEP)
    return None if row is None else timeline.stopwatch(txn, clock).since(encoding.unpack(row))


def note_sweep(txn: Transaction) -> None:
    txn.put(CATALOG, _LAST_SWEEP, encoding.pack(record_now(txn)))


def record_now(txn: Transaction) -> float:
    moment = timeline.now(txn)
    timeline.record(txn, moment)
    return moment.age


def _is_unrecorded(txn: Transaction, seconds: float) -> bool:
    last, now = timeline.recorded(txn), timeline.now(txn)
    return last is not None and (now.age - last.age >= seconds or timeline.has_jumped(last, now))


def _open_for(txn: Transaction) -> float:
    now = timeline.now(txn)
    return now.uptime - (txn.opened_at.uptime if txn.opened_at.boot == now.boot else 0.0)


def _has_expiry(txn: Transaction) -> bool:
    """Whether a saver with a policy has had it open, or an item or a cache entry has a TTL."""
    return txn.get(CATALOG, _LAST_SWEEP) is not None or entries.has_ttl(txn) or reading.has_ttl(txn)
