"""A chat that keeps its last 40 messages runs at two lengths with `keep_last=5`, on its own and as
a subgraph that is called on every turn. 100 MB of `frames` run under a 20 MB cap, and the files are
measured after every `put` and `put_writes`. `delta_chat` runs with `keep_last=1`. In each case the
reopened database must hold the same state as `InMemorySaver`. These are sizes, so each runs once.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.state import CompiledStateGraph

import edgeckpt
from benchmarks import meters, workloads
from benchmarks.harness import Bench, in_child
from benchmarks.results import Figures, Section, divide
from benchmarks.trials import digest
from benchmarks.workloads import Workload

TITLE = "Bounded disk use"
TABLES = [
    {
        "disk_bytes": "disk at the end",
        "most_bytes": "most at any call",
        "checkpoint_count": "checkpoints left",
    }
]

_WINDOW = 40
_CHATS = {
    "trimmed chat": partial(workloads.trimmed_chat, window=_WINDOW),
    "trimmed chat in a subgraph": partial(workloads.trimmed_chat, window=_WINDOW, nested=True),
}
_CAP = 20_000_000


def run(bench: Bench, section: Section) -> None:
    def measure(name: str, build: Callable[[int], Workload], turns: int, **policy: int) -> Any:
        def trial() -> Figures:
            with bench.scratch() as directory:
                return in_child(_drive, directory, build, turns, policy)

        settings = ", ".join(f"{key}={value}" for key, value in policy.items())
        row = (f"{name}, {turns:,} turns, {settings}", "edgeckpt")
        bench.measure(section, {row: trial}, once=["edgeckpt"])
        return row

    if not bench.chosen_backends(section, ["edgeckpt"]):
        return
    if "chat" in bench.workloads:
        short = bench.scaled(40, least=2)
        for name, build in _CHATS.items():
            few, many = (measure(name, build, turns, keep_last=5) for turns in (short, 10 * short))
            larger = section.ratio("disk_bytes", many, few)
            section.at_most(f"{name}: times the disk for ten times the turns", larger, 1.5)
    if "frames" in bench.workloads:
        frames = partial(workloads.build, "frames")
        row = measure("frames", frames, bench.scaled(50), max_bytes=_CAP)
        most = divide(section.figure("most_bytes", *row), 1e6)
        section.at_most("frames: most MB on disk under the cap", most, _CAP / 1e6)
    if "delta_chat" in bench.workloads:
        chat = partial(workloads.build, "delta_chat")
        measure("delta_chat", chat, bench.scaled(100), keep_last=1)


def _drive(
    directory: Path, build: Callable[[int], Workload], turns: int, policy: dict[str, int]
) -> Figures:
    workload, sizes = build(turns), []
    with edgeckpt.EdgeSaver(directory, retention=edgeckpt.Retention(**policy)) as saver:
        meters.watch_methods(
            saver, ("put", "put_writes"), lambda *_: sizes.append(meters.disk_bytes(directory))
        )
        workload.run(saver)
    figures = {"disk_bytes": meters.disk_bytes(directory), "most_bytes": max(sizes)}
    expected = _final_state(workload, workload.run(InMemorySaver(), durability="exit"))
    with edgeckpt.EdgeSaver(directory, readonly=True) as saver:
        if _final_state(workload, workload.compile(saver)) != expected:
            raise RuntimeError("the stored state is not that of a run which removes nothing")
        return {**figures, "checkpoint_count": sum(1 for _ in saver.list(None))}


def _final_state(workload: Workload, graph: CompiledStateGraph) -> str:
    return digest(graph.get_state(workload.config).values)
