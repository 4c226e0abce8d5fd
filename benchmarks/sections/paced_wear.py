"""Flushes and wear, counted as in the `wear` section, when each node sleeps for 0.25 s as if it
waited for a model. Steps are then too far apart to share a flush, and work that a saver does when
idle is counted. The runs are shorter and are not repeated: 30 turns of `sensor`, 100 of `window`,
and 8 for each chat of `crowd`. Shorter chats cost SQLite less wear a turn.
"""

from benchmarks.flush_trials import Case, compare_flushes
from benchmarks.harness import Bench
from benchmarks.results import Section
from benchmarks.sections import wear
from benchmarks.workloads import CROWD_THREADS

TITLE = "Flushes and wear with pauses between steps"
TABLES = wear.TABLES

_PAUSE = 0.25  # Must be longer than any idle timer in edgeckpt.
_TURNS = {"sensor": 30, "window": 100, "crowd": 8 * CROWD_THREADS}


def run(bench: Bench, section: Section) -> None:
    cases = {name: Case(name, bench.scaled(turns), pause=_PAUSE) for name, turns in _TURNS.items()}
    compare_flushes(bench, section, cases, once=True)
    wear.judge_against_sqlite(section)
