"""The database's own time, which a wrong or jumping date cannot disturb.

*Age* is the database's running total of uptime, in seconds. It stands still while the machine is
off, so whatever expires by it may expire late, but never early.

*Order* is the date in microseconds, pushed forward where needed so that it never repeats or runs
backwards. Threads and items are sorted by the order of their last write.

*Downtime* is the time with the power off. Only the date can tell it, so it is stored apart from
the age, as a list of gaps, and only the calendar clock adds it.
"""

from functools import lru_cache
from typing import Literal, NamedTuple, get_args

from edgeckpt.errors import InputError
from edgeckpt.storage import encoding
from edgeckpt.storage.tables import CATALOG
from edgeckpt.storage.transaction import Transaction
from edgeckpt.system import clock

ClockName = Literal["uptime", "calendar"]

TIME_KEY, _DOWNTIME_KEY = b"!time", b"!downtime"
_EARLIEST_DATE = 1_735_689_600  # 2025. A clock that shows less has not been set
_DRIFT = 60.0  # seconds by which the date may wander from the uptime without having jumped
_SHORTEST_BOOT = 0.1  # so that what comes before a reboot is older than what comes after
_MOST_GAPS = 48


class Moment(NamedTuple):
    boot: bytes
    uptime: float
    wall: float
    age: float
    order: int  # the highest that has been handed out

    @property
    def origin(self) -> float:
        """The date less the age. Downtime raises it, and only setting the date back lowers it."""
        return self.wall - self.age


class Downtime(NamedTuple):
    """While the date may be behind, `last_trusted` has the age and the origin from before that."""

    gaps: tuple[tuple[float, float], ...] = ()  # the age at a power-off, and its seconds
    last_trusted: tuple[float, float] | None = None

    def since(self, age: float) -> float:
        return sum([seconds for at, seconds in self.gaps if age < at])

    def age_before(self, now: float, seconds: float) -> float:
        """The earliest age since which at most `seconds` have passed, downtime included."""
        for at, gap in reversed(self.gaps):
            if now - at >= seconds:
                break
            seconds = max(now - at, seconds - gap)
        return now - seconds


class Stopwatch(NamedTuple):
    """Tells how long ago something was, by one of the two clocks."""

    age: float
    downtime: Downtime

    def since(self, age: float) -> float:
        return self.age - age + self.downtime.since(age)


def require_clock(name: object) -> None:
    if name not in get_args(ClockName):
        raise InputError(f'clock is {name!r}. Give "uptime" or "calendar".')


def now(txn: Transaction) -> Moment:
    return _advance(txn, recorded(txn))


def stopwatch(txn: Transaction, name: ClockName) -> Stopwatch:
    last = recorded(txn)
    moment = _advance(txn, last)
    if name == "uptime" or last is None:
        return Stopwatch(moment.age, Downtime())
    return Stopwatch(moment.age, _downtime(txn, last, moment))


def recorded(txn: Transaction) -> Moment | None:
    row = txn.get(CATALOG, TIME_KEY)
    return None if row is None else parse_moment(row)


@lru_cache(4)  # every write reads it
def parse_moment(row: bytes) -> Moment:
    return Moment(*encoding.unpack(row))


def record(txn: Transaction, moment: Moment) -> None:
    """Keep `moment`, so that the age goes on from there after a reboot."""
    last = recorded(txn)
    if last and (last.boot != moment.boot or has_jumped(last, moment)):
        downtime = _downtime(txn, last, moment)
        if downtime != _stored_downtime(txn):
            txn.put(CATALOG, _DOWNTIME_KEY, encoding.pack(downtime))
    txn.put(CATALOG, TIME_KEY, encoding.pack(moment))


def has_jumped(last: Moment, moment: Moment) -> bool:
    """Whether the date has moved by more, or less, than the age."""
    return abs(moment.origin - last.origin) > _DRIFT


def _advance(txn: Transaction, last: Moment | None) -> Moment:
    boot, uptime = clock.uptime()
    wall = clock.wall()
    if last is None:
        return Moment(boot, uptime, wall, 0.0, 0)
    if boot == last.boot:
        # One offset for the whole boot, so that rounding in the uptime cannot add up.
        return Moment(boot, uptime, wall, last.age + uptime - last.uptime, last.order)
    # The file may have come from another machine, so the date must agree that this time passed,
    # except for the time that it has been open here.
    open_for = uptime - txn.opened_at.uptime if txn.opened_at.boot == boot else 0.0
    elapsed = max(_SHORTEST_BOOT + open_for, min(uptime, wall - last.wall))
    return Moment(boot, uptime, wall, last.age + elapsed, last.order)


def _stored_downtime(txn: Transaction) -> Downtime:
    row = txn.get(CATALOG, _DOWNTIME_KEY)
    return Downtime() if row is None else Downtime(*encoding.unpack(row))


def _downtime(txn: Transaction, last: Moment, moment: Moment) -> Downtime:
    """What is stored, and what has happened between `last` and `moment`."""
    gaps, last_trusted = _stored_downtime(txn)
    # A thread's age may be a second past the recorded one, and an item's is cut to milliseconds.
    here = last.age + min(2.0, (moment.age - last.age) / 2) - 0.002, last.origin
    trusted = here if last.wall >= _EARLIEST_DATE else None
    origin, opened = moment.origin, txn.opened_at
    if opened.boot == moment.boot != last.boot:  # a jump since the opening has been seen
        origin = min(origin, opened.wall + moment.uptime - opened.uptime - moment.age)
    # When a slow date is corrected, that jump is not downtime for what was written meanwhile.
    start = last_trusted if last_trusted and origin > last_trusted[1] - _DRIFT else trusted
    if moment.boot != last.boot and start and origin - start[1] > _DRIFT:
        gaps = _merge_excess_gaps(sorted([*gaps, (start[0], origin - start[1])]), moment.age)
    # A date that has not moved over a reboot may have been restored from a file, and so be behind.
    level = moment.origin + (_DRIFT if moment.boot == last.boot else -_DRIFT)
    ahead = [pair for pair in (last_trusted, trusted) if pair and pair[1] >= level]
    return Downtime(gaps, ahead[0] if ahead else None)


def _merge_excess_gaps(
    gaps: list[tuple[float, float]], age: float
) -> tuple[tuple[float, float], ...]:
    """Merge one gap into the one before it. What was written between them expires a little late.

    It chooses the pair for which that delay is smallest, relative to how long ago it was.
    """
    if len(gaps) > _MOST_GAPS:
        watch = Stopwatch(age, Downtime(tuple(gaps)))
        n = min(
            range(1, len(gaps)),
            key=lambda n: (gaps[n - 1][1] + gaps[n][1]) / watch.since(gaps[n - 1][0]),
        )
        gaps[n - 1 : n + 1] = [(gaps[n - 1][0], gaps[n - 1][1] + gaps[n][1])]
    return tuple(gaps)
