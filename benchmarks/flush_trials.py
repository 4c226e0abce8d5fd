"""Trials of edgeckpt and SqliteSaver, both durable, under the flush meter."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from langgraph.types import Durability

from benchmarks import flush_meter
from benchmarks.harness import Bench, children_with
from benchmarks.results import Figures, Section
from benchmarks.trials import check_states_agree, drive

COUNTS = {"flush_count": "flushes", "wear_bytes": "wear"}


@dataclass(frozen=True)
class Case:
    workload: str
    turns: int
    durability: Durability | None = None
    flush_delay: float = 0
    """Seconds added to each flush."""
    pause: float = 0
    """Seconds that each node sleeps."""


def compare_flushes(
    bench: Bench, section: Section, cases: Mapping[str, Case], *, once: bool = False
) -> None:
    """Add a row for each backend's run of each case whose workload was asked for."""

    def trial(backend: str, case: Case) -> Figures:
        with bench.scratch() as directory:
            return in_metered_child(_drive, backend, directory, case)

    chosen = {name: case for name, case in cases.items() if case.workload in bench.workloads}
    if not chosen:
        return
    # Not in the measured directory, since a card is often mounted without execute permission.
    with tempfile.TemporaryDirectory() as build:
        try:
            env = flush_meter.build(Path(build))
        except flush_meter.Unavailable as obstacle:
            bench.skip(section, f"the flush meter: {obstacle}")
            return
        backends = bench.chosen_backends(section, ["edgeckpt", "sqlite"])
        with children_with(env) as in_metered_child:
            for name, case in chosen.items():
                trials = {(name, backend): partial(trial, backend, case) for backend in backends}
                bench.measure(section, trials, backends if once else ())
                check_states_agree(section, name)


def check_counts(counts: Mapping[str, int], turns: int) -> None:
    """A durable turn flushes at least one page. Less means that the meter missed some calls."""
    flushes, pages = counts["flush_count"], counts["wear_bytes"] // 4096
    if min(flushes, pages) < turns:
        raise RuntimeError(
            f"the meter saw only {flushes} flushes of {pages} pages in {turns} turns"
        )


def _drive(backend: str, directory: Path, case: Case) -> Figures:
    with flush_meter.counting(directory, case.flush_delay) as counts:
        figures = drive(backend, directory, case.workload, case.turns, case.durability, case.pause)
    check_counts(counts, case.turns)
    return figures | counts | {"turn_count": case.turns}
