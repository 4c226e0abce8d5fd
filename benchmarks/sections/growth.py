"""A workload runs once at each of two lengths, durably. New processes then read the newest
checkpoint and the one that ended the middle turn: cold, with the files dropped from the page
cache and opening included, and warm. `chat` itself takes quadratic time in LangGraph, so it is
kept short; `--scale 6` takes it to 1,800 turns.
"""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

from langchain_core.runnables import RunnableConfig

from benchmarks import meters, workloads
from benchmarks.backends import BACKENDS
from benchmarks.harness import Bench, in_child
from benchmarks.results import Figures, Section
from benchmarks.trials import RESUMES, cold_resume, digest

TITLE = "Ten times the turns"
_RESUMES = {
    "newest_warm_seconds": "newest, warm",
    "newest_cold_seconds": "newest, cold",
    "old_warm_seconds": "old, warm",
    "old_cold_seconds": "old, cold",
}
TABLES = [{"disk_bytes": "disk", **_RESUMES}]

_SHORT_TURNS = {"chat": 30, "coder": 50, "sensor": 50}

# For "old" and "newest": where the checkpoint is, and the digest of its state.
Marks = dict[str, tuple[RunnableConfig, str]]


def run(bench: Bench, section: Section) -> None:
    if not bench.chosen_backends(section, ["edgeckpt"]):
        return
    for name in bench.chosen_workloads(_SHORT_TURNS):
        short = bench.scaled(_SHORT_TURNS[name], least=2)
        trials = {}
        with ExitStack() as stack:
            for turns in (short, 10 * short):
                case, directory = f"{name}, {turns:,} turns", stack.enter_context(bench.scratch())
                marks = bench.prepare(case, _fill, directory, name, turns)
                trials[case, "edgeckpt"] = partial(_read, directory, name, turns, marks)
            bench.measure(section, trials)
        few, many = trials
        section.at_most(f"{name}: times the disk", section.ratio("disk_bytes", many, few), 12)
        for figure, which in _RESUMES.items():
            ratio = section.ratio(figure, many, few)
            section.at_most(f"{name}: times the resume ({which})", ratio, 13)


def _fill(directory: Path, name: str, turns: int) -> Marks:
    workload, marks = workloads.build(name, turns), {}
    with BACKENDS["edgeckpt"].open(directory) as saver:
        graph = workload.compile(saver)
        for turn, call in enumerate(workload.calls(), 1):
            state = graph.invoke(*call)
            if age := {turns // 2: "old", turns: "newest"}.get(turn):
                config = saver.get_tuple(call.config).config if age == "old" else call.config
                marks[age] = (config, digest(state))
    return marks


def _read(directory: Path, name: str, turns: int, marks: Marks) -> Figures:
    figures: Figures = {"disk_bytes": meters.disk_bytes(directory)}
    for age, (config, stored) in marks.items():
        meters.evict(directory)
        cold, read = in_child(cold_resume, "edgeckpt", directory, name, turns, config)
        if read != stored:
            raise RuntimeError(f"the {age} checkpoint is not what was stored")
        figures[f"{age}_cold_seconds"] = cold
        figures[f"{age}_warm_seconds"] = in_child(_warm_resume, directory, name, turns, config)
    return figures


def _warm_resume(directory: Path, name: str, turns: int, config: RunnableConfig) -> float:
    with BACKENDS["edgeckpt"].open(directory) as saver:
        graph = workloads.build(name, turns).compile(saver)
        return meters.median_seconds(graph.get_state, [config] * RESUMES)
