"""Each thread holds 10 KB of random bytes. A new process opens the database and reads one thread:
once with the files dropped from the page cache, then 101 more times. The target is for opening, and
allows a quarter for noise. The first read checks the pages on its way, and a large tree has more.
"""

import random
import statistics
import time
from functools import partial
from pathlib import Path

from benchmarks import meters, workloads
from benchmarks.backends import BACKENDS
from benchmarks.fill import fill
from benchmarks.harness import Bench, in_child
from benchmarks.results import Figures, Section

TITLE = "Opening a large database"
TABLES = [
    {
        "disk_bytes": "disk",
        "cold_seconds": "cold open and read",
        "open_seconds": "open",
        "read_seconds": "first read",
    }
]


def run(bench: Bench, section: Section) -> None:
    if not bench.chosen_backends(section, ["edgeckpt"]):
        return
    trials = {}
    with bench.scratch() as scratch:
        for threads in (10, bench.scaled(20_000, least=100)):
            case, directory = f"{threads:,} threads", scratch / str(threads)
            bench.prepare(case, fill, directory, threads, _noise)
            trials[case, "edgeckpt"] = partial(in_child, _open_often, directory)
        bench.measure(section, trials)
    small, large = trials
    ratio = section.ratio("open_seconds", large, small)
    section.at_most("opening the large one, times the small", ratio, 1.25)


def _noise(seed: int) -> bytes:
    return random.Random(seed).randbytes(10_000)


def _open_often(directory: Path) -> Figures:
    def open_and_read() -> tuple[float, float]:
        start = time.perf_counter()
        with BACKENDS["edgeckpt"].open(directory) as saver:
            opened = time.perf_counter()
            found = saver.get_tuple(workloads.thread("thread-5"))
            elapsed = opened - start, time.perf_counter() - opened
        if found.checkpoint["channel_values"]["notes"] != _noise(5):
            raise RuntimeError("the thread is not what was stored")
        return elapsed

    meters.evict(directory)
    cold = sum(open_and_read())
    opens, reads = zip(*(open_and_read() for _ in range(101)), strict=True)
    return {
        "disk_bytes": meters.disk_bytes(directory),
        "cold_seconds": cold,
        "open_seconds": statistics.median(opens),
        "read_seconds": statistics.median(reads),
    }
