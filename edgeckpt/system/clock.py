"""The two clocks of a machine: the date, which may be wrong, and the time since it booted."""

import time
import uuid
from functools import cache
from typing import NamedTuple

from edgeckpt.system.platforms import host


class Reading(NamedTuple):
    boot: bytes
    uptime: float
    wall: float


def read() -> Reading:
    return Reading(*uptime(), wall())


def wall() -> float:
    return time.time()


_boot_id = cache(host.boot_id)


def can_tell_boots() -> bool:
    return _boot_id() is not None


_PROCESS_ID = uuid.uuid4().bytes
_PROCESS_START = host.uptime()


def uptime() -> tuple[bytes, float]:
    """An id of this boot, and the seconds since. With no such id, each process counts as a boot."""
    if boot := _boot_id():
        return boot, host.uptime()
    return _PROCESS_ID, host.uptime() - _PROCESS_START
