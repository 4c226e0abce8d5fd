"""Builds and reads flush_meter.c, which counts a process's flushes and wear."""

import ctypes
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Unavailable(Exception):
    """The meter cannot run here. The message says why."""


def build(directory: Path) -> dict[str, str]:
    """Compile the library into `directory`, and return the environment that preloads it."""
    if sys.platform != "linux":
        raise Unavailable("it needs Linux")
    compiler = os.environ.get("CC", "cc")
    source, library = Path(__file__).with_suffix(".c"), directory / "flush_meter.so"
    options = ["-O1", "-shared", "-fPIC", "-pthread", "-o", str(library), str(source), "-ldl"]
    try:
        subprocess.run([*shlex.split(compiler), *options], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Unavailable(f"it needs a C compiler, and `{compiler}` did not work") from error
    return {"LD_PRELOAD": str(library)}


@contextmanager
def counting(directory: Path, delay: float = 0) -> Iterator[dict[str, int]]:
    """Add `delay` seconds to each flush in the block, and count the wear under `directory`.

    The result has `flush_count` and `wear_bytes` once the block has ended.
    """
    process = ctypes.CDLL(None)
    if not hasattr(process, "flush_meter_start"):
        raise Unavailable("flush_meter.so is not preloaded in this process")
    counts: dict[str, int] = {}
    flushes, wear = ctypes.c_int64(), ctypes.c_int64()
    process.flush_meter_start(os.fsencode(directory.resolve()), ctypes.c_long(round(delay * 1e6)))
    try:
        yield counts
    finally:
        process.flush_meter_stop(ctypes.byref(flushes), ctypes.byref(wear))
    counts.update(flush_count=flushes.value, wear_bytes=wear.value)
