"""Readings of time, disk and memory. One that needs Linux's /proc is None elsewhere."""

import functools
import math
import os
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

Method = Callable[..., Any]
_PROC = Path("/proc/self")


def seconds(function: Callable[..., Any], *args: Any, **kwargs: Any) -> float:
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def median_seconds(function: Callable[[Any], Any], arguments: Iterable[Any]) -> float:
    return statistics.median(seconds(function, argument) for argument in arguments)


def percentile(samples: Sequence[float], rank: int) -> float:
    return sorted(samples)[math.ceil(len(samples) * rank / 100) - 1]


def wrap_methods(
    target: object, names: Iterable[str], wrap: Callable[[str, Method], Method]
) -> None:
    """Replace each of these methods with what `wrap` makes of its name and its function.

    The target stays an instance of its class and the methods keep their signatures: LangGraph
    inspects both, and passes `task_path` only to a `put_writes` that names it.
    """
    original = type(target)
    methods = {name: getattr(original, name) for name in names}
    wrapped = {name: functools.wraps(old)(wrap(name, old)) for name, old in methods.items()}
    target.__class__ = type(original.__name__, (original,), wrapped)


def watch_methods(
    target: object, names: Iterable[str], after: Callable[[str, float], object]
) -> None:
    """Tell `after` the name and the seconds of each call of these methods."""

    def watched(name: str, method: Method) -> Method:
        clock = time.perf_counter

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            start = clock()
            result = method(*args, **kwargs)
            after(name, clock() - start)
            return result

        return wrapper

    wrap_methods(target, names, watched)


def time_methods(target: object, *names: str) -> dict[str, list[float]]:
    """The lists fill with the seconds of each call, for under a microsecond a call."""
    samples: dict[str, list[float]] = {name: [] for name in names}
    watch_methods(target, names, lambda name, elapsed: samples[name].append(elapsed))
    return samples


def disk_bytes(directory: Path) -> int:
    """Allocated blocks, so that a sparse file counts for what it occupies."""
    return sum(path.stat().st_blocks * 512 for path in directory.rglob("*") if path.is_file())


def evict(directory: Path) -> None:
    """Drop the files from the page cache, as a reboot would, where the system allows it."""
    for path in directory.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
                if hasattr(os, "posix_fadvise"):
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def written_bytes() -> int | None:
    """All that this process has handed to write calls."""
    return _field("io", "wchar", 1)


def peak_bytes() -> int | None:
    """The most resident memory, mapped files included, since `reset_peak`."""
    return _field("status", "VmHWM", 1024)


def reset_peak() -> int | None:
    """Lower the peak to the present resident size, and return that."""
    try:
        (_PROC / "clear_refs").write_text("5")
    except OSError:
        return None
    return peak_bytes()


def growth(before: int | None, after: int | None) -> int | None:
    return None if before is None or after is None else after - before


def _field(file: str, name: str, unit: int) -> int | None:
    try:
        lines = (_PROC / file).read_text().splitlines()
    except OSError:
        return None
    return next((int(line.split()[1]) * unit for line in lines if line.startswith(name)), None)
