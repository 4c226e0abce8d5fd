"""`chat` runs with and without `keep_last=5`. The newest 50 threads are listed from a small and a
large database; the target allows half as long again. Then every thread of the large one expires,
and one run times durable puts beside `sweep()`, against the same puts with no policy. The
hold-up is how far their p99 exceeds a median put alone, counted in such puts, so noise can only
raise it. The target takes "a few commits" as five.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from pathlib import Path

import edgeckpt
from benchmarks import meters, workloads
from benchmarks.fill import Thread, fill
from benchmarks.harness import Bench, in_child
from benchmarks.results import Figures, Section
from benchmarks.trials import COSTS, compare

TITLE = "Retention"
TABLES = [
    COSTS,
    {"list_seconds": "threads(limit=50)"},
    {
        "sweep_seconds": "sweep",
        "put_count": "puts beside it",
        "beside_p50_seconds": "p50",
        "beside_p99_seconds": "p99",
        "beside_p100_seconds": "worst",
        "alone_p50_seconds": "alone p50",
        "alone_p99_seconds": "alone p99",
        "alone_p100_seconds": "alone worst",
    },
]

_KEEP_LAST = "edgeckpt:keep_last=5"
_TTL = timedelta(seconds=1)


def run(bench: Bench, section: Section) -> None:
    backends = bench.chosen_backends(section, ["edgeckpt", _KEEP_LAST])
    if not backends:
        return
    compare(bench, section, "chat", backends)
    slower = section.ratio("wall_seconds", ("chat", _KEEP_LAST), ("chat", "edgeckpt"))
    section.at_most("chat: keep_last=5, times the time without it", slower, 1.25)

    listings = {}
    with bench.scratch() as scratch:
        for threads in (bench.scaled(1000, least=50), bench.scaled(100_000, least=500)):
            case, directory = f"{threads:,} threads", scratch / str(threads)
            bench.prepare(case, fill, directory, threads)
            listings[case, "edgeckpt"] = partial(in_child, _list_newest, directory)
        bench.measure(section, listings)
        sweep = (f"{threads:,} expired threads", "edgeckpt")
        trial = partial(in_child, _sweep, directory, threads)
        bench.measure(section, {sweep: trial}, once=["edgeckpt"])

    small, large = listings
    slower = section.ratio("list_seconds", large, small)
    section.at_most(f"listing among {large[0]}, times that among {small[0]}", slower, 1.5)
    held_up = section.figure("held_up_count", *sweep)
    section.at_most("the sweep's hold-up of a put, in commits", held_up, 5)


def _list_newest(directory: Path) -> Figures:
    def newest(limit: int) -> None:
        if len(list(saver.threads(limit=limit))) != limit:
            raise RuntimeError(f"fewer than {limit} threads were listed")

    with edgeckpt.EdgeSaver(directory) as saver:
        return {"list_seconds": meters.median_seconds(newest, [50] * 101)}


def _sweep(directory: Path, threads: int) -> Figures:
    def put(step: int) -> float:
        time.sleep(0.005)  # As an agent works between its steps.
        return meters.seconds(live.put, saver, step)

    live, beside = Thread("live"), []
    with edgeckpt.EdgeSaver(directory) as saver:
        alone = [put(step) for step in range(100)]
    policy = edgeckpt.Retention(ttl=_TTL, sweep_interval=timedelta(days=1))
    with edgeckpt.EdgeSaver(directory, retention=policy) as saver, ThreadPoolExecutor(1) as pool:
        time.sleep(1.2 * _TTL.total_seconds())
        live.put(saver, 0)
        sweep = pool.submit(meters.seconds, saver.sweep)
        while not (beside and sweep.done()):
            beside.append(put(len(beside)))
        figures = {"sweep_seconds": sweep.result(), "put_count": len(beside)}
        for number in (0, threads // 2, threads - 1):
            if saver.get_tuple(workloads.thread(f"thread-{number}")):
                raise RuntimeError(f"the sweep left the expired thread-{number}")
    for name, samples in {"alone": alone, "beside": beside}.items():
        for rank in (50, 99, 100):
            figures[f"{name}_p{rank}_seconds"] = meters.percentile(samples, rank)
    rise = figures["beside_p99_seconds"] - figures["alone_p50_seconds"]
    return {**figures, "held_up_count": rise / figures["alone_p50_seconds"]}
