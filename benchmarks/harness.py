"""Runs trials in processes of their own, interleaved, and reduces them to medians."""

import gc
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

from rich.console import Console

from benchmarks.backends import BACKENDS
from benchmarks.results import Figures, Row, Section
from benchmarks.workloads import TURNS

T = TypeVar("T")

# Children are forked from a server that has done these imports and nothing else. That saves a
# second for each of several hundred processes, and keeps imports out of the timings.
_PRELOADED = [
    "Crypto.Cipher.AES",
    "benchmarks.sections",
    "edgeckpt.saver",
    "edgeckpt.store",
    "langgraph.checkpoint.serde.encrypted",
    "langgraph.checkpoint.sqlite.aio",
    "langgraph_checkpoint_lmdb",
    "swarmstate.backends.disk",
    "swarmstate.integrations.langgraph",
]


def in_child(function: Callable[..., T], *args: Any) -> T:
    """Call `function` in a new process."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_call, function, *args).result()


@contextmanager
def children_with(env: Mapping[str, str]) -> Iterator[Callable[..., Any]]:
    """An `in_child` whose processes descend from an interpreter that started with `env`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as parent:
        with mock.patch.dict(os.environ, env):
            parent.submit(os.getpid).result()  # The first task starts the interpreter.
        yield lambda function, *args: parent.submit(in_child, function, *args).result()


def _call(function: Callable[..., T], *args: Any) -> T:
    gc.collect()  # Touches every object, so that a fork's copying of pages is not timed later.
    return function(*args)


@dataclass(frozen=True)
class Bench:
    """What the command line asked for, and the means to measure it."""

    directory: Path
    repeats: int
    scale: float
    workloads: tuple[str, ...]
    backends: tuple[str, ...]
    console: Console

    def scaled(self, count: int, least: int = 1) -> int:
        return max(least, round(count * self.scale))

    def turns(self, workload: str) -> int:
        return self.scaled(TURNS[workload], least=2)

    def chosen_workloads(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.workloads]

    def chosen_backends(self, section: Section, names: Iterable[str]) -> list[str]:
        """Those of `names` that were asked for and can run. The section notes any that cannot."""
        chosen = []
        for name in names:
            if name.partition(":")[0] not in self.backends:
                continue
            if BACKENDS[name].installed():
                chosen.append(name)
            else:
                self.skip(section, f"{name}: the module {BACKENDS[name].needs} is not installed")
        return chosen

    def skip(self, section: Section, reason: str) -> None:
        section.skipped.append(reason)
        self.console.print(f"  skipped {reason}", style="yellow")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="edgeckpt-bench-", dir=self.directory) as name:
            yield Path(name)

    def prepare(self, what: str, function: Callable[..., T], *args: Any) -> T:
        """Do slow work once, in a child, for several trials to read."""
        self.console.print(f"  preparing {what}")
        return in_child(function, *args)

    def measure(
        self,
        section: Section,
        trials: Mapping[tuple[str, str], Callable[[], Figures]],
        once: Collection[str] = (),
    ) -> None:
        """Add a row to `section` for each (case, backend), of medians over the repeats.

        Every trial runs once before any runs again, in alternating order, so that a machine that
        warms up or slows down treats all alike. A trial that raises is reported and has no row.
        The backends in `once` are not repeated.
        """
        samples: dict[tuple[str, str], list[Figures]] = {key: [] for key in trials}
        for repeat in range(self.repeats):
            for case, backend in list(samples)[:: -1 if repeat % 2 else 1]:
                if repeat and backend in once:
                    continue
                self.console.print(f"  {repeat + 1}/{self.repeats} {case}, {backend} ", end="")
                start = time.perf_counter()
                try:
                    samples[case, backend].append(trials[case, backend]())
                except Exception as error:
                    del samples[case, backend]
                    section.failed.append(f"{case}, {backend}: {error!r}")
                    self.console.print(f"failed: {error!r}{error.__cause__ or ''}", style="red")
                else:
                    self.console.print(f"({time.perf_counter() - start:.1f} s)", style="dim")
        for (case, backend), runs in samples.items():
            durable = BACKENDS[backend].durable if backend in BACKENDS else None
            if len({run.get("state") for run in runs}) > 1:
                section.failed.append(f"{case}, {backend}: the repeats ended in different states")
            medians = {name: _median([run[name] for run in runs]) for name in runs[0]}
            spread = [{k: v for k, v in run.items() if not isinstance(v, list)} for run in runs]
            section.rows.append(Row(case, backend, durable, medians, spread))


def _median(values: list[Any]) -> Any:
    if isinstance(values[0], list):
        return [_median(list(column)) for column in zip(*values, strict=True)]
    if isinstance(values[0], int | float):
        return statistics.median(values)
    return values[0]
