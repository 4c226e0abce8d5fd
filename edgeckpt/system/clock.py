"""The two clocks of a machine: the date, which may be wrong, and the time since it booted."""

import time
import uuid
from functools import cache
from pathlib import Path
from typing import NamedTuple

_UPTIME = Path("/proc/uptime")
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)

_anchor = (float("inf"), 0.0)  # a reading of the steady clock, and the uptime at that moment


class Reading(NamedTuple):
    boot: bytes
    uptime: float
    wall: float


def read() -> Reading:
    return Reading(*uptime(), wall())


def wall() -> float:
    return time.time()


@cache
def _kernel_boot_id() -> bytes | None:
    try:
        _UPTIME.read_bytes()
        return uuid.UUID(_BOOT_ID.read_text().strip()).bytes
    except (OSError, ValueError):
        return None


def can_tell_boots() -> bool:
    return _kernel_boot_id() is not None


_PROCESS_ID = uuid.uuid4().bytes
_PROCESS_START = time.clock_gettime(_STEADY)


def uptime() -> tuple[bytes, float]:
    """An id of this boot, and the seconds since. Without /proc, each process counts as a boot."""
    global _anchor
    steady = time.clock_gettime(_STEADY)
    boot = _kernel_boot_id()
    if boot is None:
        return _PROCESS_ID, steady - _PROCESS_START
    # Only the kernel's own figure is the same in every process: a preloaded library can shift
    # the C clocks. It is slow to read, so the steady clock carries it for a second at a time.
    read_at, seconds = _anchor
    if not 0 <= steady - read_at < 1:
        read_at, seconds = _anchor = steady, float(_UPTIME.read_bytes().split()[0])
    return boot, seconds + steady - read_at
