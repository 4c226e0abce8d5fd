"""`sensor` and `window`, with LangGraph's default durability and with `durability="sync"`. A
preloaded library adds 5 ms to each `fsync`, each `fdatasync` and each write to a synchronous
descriptor. This simulates a slow card's flushes, and nothing else about it.
"""

from benchmarks.flush_trials import COUNTS, Case, compare_flushes
from benchmarks.harness import Bench
from benchmarks.results import Section
from benchmarks.trials import COSTS

TITLE = "A simulated 5 ms flush"
TABLES = [{**COSTS, **COUNTS}]

_DELAY = 0.005


def run(bench: Bench, section: Section) -> None:
    cases = {}
    for name in ("sensor", "window"):
        cases[name] = Case(name, bench.turns(name), flush_delay=_DELAY)
        cases[f"{name} (sync)"] = Case(name, bench.turns(name), "sync", flush_delay=_DELAY)
    compare_flushes(bench, section, cases)
    for case in cases:
        faster = section.gain("wall_seconds", case, "sqlite")
        section.at_least(f"{case}: times faster than sqlite", faster, 1.6)
