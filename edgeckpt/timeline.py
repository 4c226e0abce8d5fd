"""The database's own time, which a wrong or jumping date cannot disturb.

*Age* counts only seconds that a machine vouches for: those since it booted. It stands still while
the machine is off, so whatever expires by it may expire late, but never early. *Order* is the date
in microseconds, pushed forward where needed so that it never repeats or runs backwards.
"""

from typing import NamedTuple

from edgeckpt import clock, keys
from edgeckpt.engine.tables import CATALOG
from edgeckpt.engine.transaction import Transaction

_KEY = b"!time"


class Moment(NamedTuple):
    boot: bytes
    uptime: float
    wall: float
    age: float
    order: int  # the highest that has been handed out


def now(txn: Transaction) -> Moment:
    boot, uptime = clock.uptime()
    wall = clock.wall()
    row = txn.get(CATALOG, _KEY)
    if row is None:
        return Moment(boot, uptime, wall, 0.0, 0)
    last = Moment(*keys.unpack(row))
    if boot == last.boot:
        # One offset for the whole boot, so that rounding in the uptime cannot add up.
        return Moment(boot, uptime, wall, last.age + uptime - last.uptime, last.order)
    # The file may have come from another machine, so the date must agree that this time passed.
    elapsed = max(0.0, min(uptime, wall - last.wall))
    return Moment(boot, uptime, wall, last.age + elapsed, last.order)


def record(txn: Transaction, moment: Moment) -> None:
    """Keep `moment`, so that the age goes on from there after a reboot."""
    txn.put(CATALOG, _KEY, keys.pack(moment))
