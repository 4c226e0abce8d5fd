"""A preloaded library adds 5 ms to each `fsync`, each `fdatasync` and each write to a synchronous
descriptor. This simulates a slow card's flushes, and nothing else about it. The runs are short, of
100 to 200 checkpoints, and the table gives their turns. So states stay smaller than in the other
sections, and the flushes of opening and closing weigh more. A case marked "sync" has
`durability="sync"`, as `documents` always does.
"""

from benchmarks.flush_trials import COUNTS, Case, compare_flushes
from benchmarks.harness import Bench
from benchmarks.results import Section
from benchmarks.trials import COSTS

TITLE = "A simulated 5 ms flush"
TABLES = [{"turn_count": "turns", **COSTS, **COUNTS}]

_DELAY = 0.005
_TURNS = {
    "chat": 25,
    "coder": 40,
    "rag": 7,
    "frames": 10,
    "delta_chat": 25,
    "sensor": 12,
    "window": 25,
    "crowd": 40,
    "create_agent": 20,
    "documents": 4,
}
_JUDGED = ("sensor", "window")


def run(bench: Bench, section: Section) -> None:
    turns = {name: bench.scaled(count) for name, count in _TURNS.items()}
    cases = {name: Case(name, count, flush_delay=_DELAY) for name, count in turns.items()}
    for name in _JUDGED:
        cases[f"{name} (sync)"] = Case(name, turns[name], "sync", flush_delay=_DELAY)
    compare_flushes(bench, section, cases)
    for name, case in cases.items():
        if case.workload in _JUDGED:
            faster = section.gain("wall_seconds", name, "sqlite")
            section.at_least(f"{name}: times faster than sqlite", faster, 1.6)
