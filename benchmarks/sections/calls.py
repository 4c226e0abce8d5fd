"""A real run's calls are recorded, and then made again in the same order on a new database, from a
thread that is not the main one, as LangGraph's are. With a long `flush_interval`, no call waits for
the disk. A call's time is the CPU time of the thread that makes it, and a figure is the median for
that kind of call. A median hides occasional work, so the last column is a mean: the CPU time of
all threads, closing included and reads left out, for each `put` or `put_writes`.
"""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from langgraph.checkpoint.base import BaseCheckpointSaver

from benchmarks import meters, workloads
from benchmarks.backends import BACKENDS
from benchmarks.harness import Bench, in_child
from benchmarks.results import Figures, Section, divide

TITLE = "The CPU time of one call"
TABLES = [
    {"put_seconds": "put", "put_writes_seconds": "put_writes", "mean_seconds": "mean of all work"}
]

_BACKEND = "edgeckpt:flush_interval=3600"
_METHODS = ("put", "put_writes", "get_tuple")
_MICROSECONDS = {"sensor": {"put": 50, "put_writes": 30}, "window": {"put": 150, "put_writes": 50}}


class Recorded(NamedTuple):
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def run(bench: Bench, section: Section) -> None:
    def trial(name: str) -> Figures:
        with bench.scratch() as directory:
            return in_child(measure, directory, name, bench.turns(name))

    if not bench.chosen_backends(section, [_BACKEND]):
        return
    names = bench.chosen_workloads(_MICROSECONDS)
    bench.measure(section, {(name, _BACKEND): partial(trial, name) for name in names})
    for name in names:
        for method, bound in _MICROSECONDS[name].items():
            measured = divide(section.figure(f"{method}_seconds", name, _BACKEND), 1e-6)
            section.at_most(f"{name}: µs for a {method}", measured, bound)


def measure(directory: Path, name: str, turns: int) -> Figures:
    workload, open_saver = workloads.build(name, turns), BACKENDS[_BACKEND].open
    with open_saver(directory / "recorded") as saver:
        calls = _record(workload, saver)
    with open_saver(directory / "replayed") as saver, ThreadPoolExecutor(1) as pool:
        start = time.process_time()
        samples = pool.submit(_replay, calls, saver).result()
    work = time.process_time() - start - sum(samples["get_tuple"])

    with open_saver(directory / "recorded") as first, open_saver(directory / "replayed") as second:
        if first.get_tuple(workload.config) != second.get_tuple(workload.config):
            raise RuntimeError("the replay ended in another checkpoint than the run")
    return {
        "put_seconds": statistics.median(samples["put"]),
        "put_writes_seconds": statistics.median(samples["put_writes"]),
        "mean_seconds": work / (len(samples["put"]) + len(samples["put_writes"])),
    }


def _record(workload: workloads.Workload, saver: BaseCheckpointSaver) -> list[Recorded]:
    """Keeps the very arguments, so that values share their objects as they did in the run."""
    calls = []

    def recording(name: str, method: meters.Method) -> meters.Method:
        def wrapper(self: BaseCheckpointSaver, *args: Any, **kwargs: Any) -> Any:
            calls.append(Recorded(name, args, kwargs))
            return method(self, *args, **kwargs)

        return wrapper

    meters.wrap_methods(saver, _METHODS, recording)
    workload.run(saver)
    return calls


def _replay(calls: list[Recorded], saver: BaseCheckpointSaver) -> dict[str, list[float]]:
    samples: dict[str, list[float]] = {name: [] for name in _METHODS}
    for name, args, kwargs in calls:
        method, start = getattr(saver, name), time.thread_time()
        method(*args, **kwargs)
        samples[name].append(time.thread_time() - start)
    return samples
