"""The trial that most sections share: one workload on one backend."""

import hashlib
import json
import time
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Durability

from benchmarks import meters, workloads
from benchmarks.backends import BACKENDS
from benchmarks.harness import Bench, in_child
from benchmarks.results import Figures, Section

RESUMES = 21
COSTS = {"disk_bytes": "disk", "wall_seconds": "wall time", "written_bytes": "written"}


def compare(
    bench: Bench,
    section: Section,
    workload: str,
    backends: Iterable[str],
    *,
    cold: bool = False,
    once: Collection[str] = (),
) -> None:
    """Add a row for each backend's run of `workload`, if that workload was asked for."""

    def trial(backend: str) -> Figures:
        with bench.scratch() as directory:
            arguments = (backend, directory, workload, bench.turns(workload))
            figures = in_child(drive, *arguments)
            if cold and BACKENDS[backend].on_disk:
                meters.evict(directory)
                figures["cold_seconds"], state = in_child(cold_resume, *arguments)
                if state != figures["last_thread_state"]:
                    raise RuntimeError("a new process read another state than was stored")
            return figures

    if workload in bench.workloads:
        trials = {(workload, name): partial(trial, name) for name in backends}
        bench.measure(section, trials, once)
        check_states_agree(section, workload)


def check_states_agree(section: Section, case: str) -> None:
    """A backend that is fast because it loses data must not pass unnoticed."""
    states = {row.backend: row.medians["state"] for row in section.rows if row.case == case}
    if len(set(states.values())) > 1:
        section.failed.append(f"{case}: the backends ended in different states: {states}")


def drive(
    backend: str,
    directory: Path,
    name: str,
    turns: int,
    durability: Durability | None = None,
    pause: float = 0,
) -> Figures:
    """Run a workload. Wall time is opening, every invoke, and closing."""
    workload = workloads.build(name, turns, pause=pause)
    durability = durability or workload.durability
    calls, turn_seconds, turn_disk_bytes = workload.calls(), [], []
    memory, written = meters.reset_peak(), meters.written_bytes()
    with ExitStack() as stack:
        start = time.perf_counter()
        saver = stack.enter_context(BACKENDS[backend].open(directory))
        wall = time.perf_counter() - start
        latencies = meters.time_methods(saver, "put", "put_writes", "get_tuple")
        graph = workload.compile(saver)
        for call in calls:
            turn_seconds.append(meters.seconds(graph.invoke, *call, durability=durability))
            turn_disk_bytes.append(meters.disk_bytes(directory))
        if hasattr(saver, "flush"):  # Or the last commit would hide behind the resumes below.
            wall += meters.seconds(saver.flush)
        figures = {
            f"{method}_p{rank}_seconds": meters.percentile(samples, rank)
            for method, samples in latencies.items()
            for rank in (50, 99)
        }
        figures["peak_bytes"] = meters.growth(memory, meters.peak_bytes())
        figures["resume_seconds"] = meters.median_seconds(
            graph.get_state, [workload.config] * RESUMES
        )
        figures["last_thread_state"] = digest(graph.get_state(workload.config).values)
        figures["state"] = digest([graph.get_state(each).values for each in workload.threads])
        wall += meters.seconds(stack.close)
    figures |= {"wall_seconds": wall + sum(turn_seconds), "turn_seconds": turn_seconds}
    if BACKENDS[backend].on_disk:
        figures["disk_bytes"] = meters.disk_bytes(directory)
        figures["written_bytes"] = meters.growth(written, meters.written_bytes())
        figures["turn_disk_bytes"] = turn_disk_bytes
    return figures


def cold_resume(
    backend: str, directory: Path, name: str, turns: int, config: RunnableConfig | None = None
) -> tuple[float, str]:
    """The time to open a database and read one state, and that state's digest."""
    workload = workloads.build(name, turns)
    graph = workload.builder.compile()
    start = time.perf_counter()
    with BACKENDS[backend].open(directory) as graph.checkpointer:
        state = graph.get_state(config or workload.config)
        return time.perf_counter() - start, digest(state.values)


def digest(state: Any) -> str:
    plain = json.dumps(state, sort_keys=True, default=_plain)
    return hashlib.sha256(plain.encode()).hexdigest()[:16]


def _plain(value: Any) -> Any:
    return value.hex() if isinstance(value, bytes) else value.model_dump()
