"""Fifty threads run at once through `ainvoke` on one event loop, with a workload's turns dealt
out among them. A peer that has a separate async class runs as that class.
"""

import asyncio
import time
from functools import partial
from pathlib import Path

from benchmarks import meters, workloads
from benchmarks.backends import BACKENDS, PRODUCTS
from benchmarks.harness import Bench, in_child
from benchmarks.results import Figures, Section
from benchmarks.trials import COSTS, check_states_agree, digest

TITLE = "Fifty threads at once"
TABLES = [{**COSTS, "turn_p50_seconds": "ainvoke p50", "turn_p99_seconds": "ainvoke p99"}]

_THREADS = 50
_FASTER = {"sqlite": 1.3, "lmdb": 1}


def run(bench: Bench, section: Section) -> None:
    def trial(backend: str, workload: str) -> Figures:
        with bench.scratch() as directory:
            turns = max(_THREADS, bench.turns(workload))
            return in_child(_drive, backend, directory, workload, turns)

    backends = bench.chosen_backends(section, PRODUCTS)
    for case in bench.chosen_workloads(["chat"]):
        bench.measure(section, {(case, name): partial(trial, name, case) for name in backends})
        check_states_agree(section, case)
        for peer, bound in _FASTER.items():
            faster = section.gain("wall_seconds", case, peer)
            section.at_least(f"{case}: times faster than {peer}", faster, bound)


def _drive(backend: str, directory: Path, name: str, turns: int) -> Figures:
    workload = workloads.build(name, turns)
    graph, calls, latencies = workload.builder.compile(), workload.calls(), []

    async def converse(number: int) -> object:
        for call in calls[number::_THREADS]:
            start = time.perf_counter()
            state = await graph.ainvoke(call.input, workloads.thread(f"thread-{number}"))
            latencies.append(time.perf_counter() - start)
        return state

    async def everyone() -> list[object]:
        async with BACKENDS[backend].open_async(directory) as graph.checkpointer:
            return await asyncio.gather(*map(converse, range(_THREADS)))

    written, start = meters.written_bytes(), time.perf_counter()
    states = asyncio.run(everyone())
    figures = {
        "wall_seconds": time.perf_counter() - start,
        "turn_p50_seconds": meters.percentile(latencies, 50),
        "turn_p99_seconds": meters.percentile(latencies, 99),
        "state": digest(states),
    }
    if BACKENDS[backend].on_disk:
        figures["disk_bytes"] = meters.disk_bytes(directory)
        figures["written_bytes"] = meters.growth(written, meters.written_bytes())
    return figures
