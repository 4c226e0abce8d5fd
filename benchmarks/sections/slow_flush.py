"""Half the standard run of `sensor`, with a preloaded library that adds 5 ms to each `fsync`, each
`fdatasync` and each write to a synchronous descriptor. This simulates a slow card's flushes, and
nothing else about it.
"""

import ctypes
import os
import shlex
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import Bench, in_child
from benchmarks.results import Figures, Section
from benchmarks.trials import COSTS, check_states_agree, drive

TITLE = "A simulated 5 ms flush"
TABLES = [{**COSTS, "flush_count": "flushes"}]


def run(bench: Bench, section: Section) -> None:
    def trial(backend: str) -> Figures:
        with bench.scratch() as directory:
            env = {"LD_PRELOAD": str(library)}
            return in_child(_drive, backend, directory, bench.scaled(50), env=env)

    if "sensor" not in bench.workloads:
        return
    # Not in the measured directory, since a card is often mounted without execute permission.
    with tempfile.TemporaryDirectory() as build:
        library = Path(build, "slow_flush.so")
        if obstacle := _compile(library):
            bench.skip(section, f"the simulation: {obstacle}")
            return
        backends = bench.chosen_backends(section, ["edgeckpt", "sqlite"])
        bench.measure(section, {("sensor", name): partial(trial, name) for name in backends})
    check_states_agree(section, "sensor")
    faster = section.gain("wall_seconds", "sensor", "sqlite")
    section.at_least("sensor: times faster than sqlite", faster, 0.8)


def _compile(library: Path) -> str | None:
    """Build the library, or say what prevents it."""
    if sys.platform != "linux":
        return "it needs Linux"
    compiler = os.environ.get("CC", "cc")
    source = Path(__file__).with_suffix(".c")
    options = ["-O2", "-shared", "-fPIC", "-DFLUSH_MICROSECONDS=5000", "-o", library]
    try:
        subprocess.run([*shlex.split(compiler), *options, source, "-ldl"], check=True)
    except (OSError, subprocess.CalledProcessError):
        return f"it needs a C compiler, and `{compiler}` did not work"
    return None


def _drive(backend: str, directory: Path, turns: int) -> Figures:
    figures = drive(backend, directory, "sensor", turns)
    flushes = ctypes.CDLL(None).slow_flush_count()
    if flushes < turns:
        raise RuntimeError(f"the simulation saw only {flushes} flushes in {turns} turns")
    return {**figures, "flush_count": flushes}
