"""The command line: `python -m benchmarks --help`."""

import json
import os
import platform
import sqlite3
import time
from dataclasses import asdict
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from benchmarks import headline, report
from benchmarks.backends import PRODUCTS
from benchmarks.harness import Bench
from benchmarks.results import Section
from benchmarks.sections import SECTIONS
from benchmarks.workloads import NEEDS, TURNS
from edgeckpt.values import delta

_DIRECTORY = click.Path(file_okay=False, writable=True, path_type=Path)
_QUICK_SCALE = 0.1
_QUICK_SECTIONS = ("savers", "slow_flush", "wear", "flush_interval", "calls", "encoders")
_QUICK_BACKENDS = ("edgeckpt", "sqlite", "nothing")


def _selection(flag: str, names: list[str]) -> Any:
    """An option whose value is the chosen names in their usual order, or none if not given."""

    def parse(_context: click.Context, _option: click.Option, given: str | None) -> tuple[str, ...]:
        chosen = [] if given is None else given.split(",")
        if unknown := [name for name in chosen if name not in names]:
            raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(names)}")
        return tuple(name for name in names if name in chosen)

    text = f"Only these, with commas between: {', '.join(names)}."
    return click.option(flag, metavar="NAMES", callback=parse, help=text)


@click.command()
@click.option(
    "--dir",
    "directory",
    type=_DIRECTORY,
    help="A directory on the disk to measure, with 1 GB free; the default is --out. "
    "What is in it is left alone.",
)
@click.option(
    "--out",
    type=_DIRECTORY,
    default="build/benchmarks",
    show_default=True,
    help="Where results.json, results.md and the plots go.",
)
@click.option(
    "--quick",
    is_flag=True,
    help=f"About a minute: the defaults become --scale {_QUICK_SCALE} --repeats 1 "
    f"--sections {','.join(_QUICK_SECTIONS)} --backends {','.join(_QUICK_BACKENDS)}.",
)
@click.option("--repeats", type=click.IntRange(1), help="Runs behind each median.  [default: 5]")
@click.option(
    "--scale",
    type=click.FloatRange(0, min_open=True),
    help="Multiplies every count of turns, threads and items.  [default: 1]",
)
@_selection("--sections", list(SECTIONS))
@_selection("--workloads", list(TURNS))
@_selection("--backends", PRODUCTS)
def main(
    directory: Path | None,
    out: Path,
    quick: bool,
    repeats: int | None,
    scale: float | None,
    sections: tuple[str, ...],
    workloads: tuple[str, ...],
    backends: tuple[str, ...],
) -> None:
    """Measure edgeckpt beside other savers, and set each result beside its target.

    Exits with 1 if a measurement failed. A missed target is a result, not a failure.
    """
    # Not the system's temporary directory: that is often in memory, where a flush costs nothing.
    directory = directory or out
    try:
        for path in (directory, out):
            path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise click.ClickException(f"cannot create {path}: {error.strerror}") from error
    os.environ["LANGSMITH_TRACING_V2"] = "false"  # This name outranks its three synonyms.
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    repeats, scale = repeats or (1 if quick else 5), scale or (_QUICK_SCALE if quick else 1)
    sections = sections or (_QUICK_SECTIONS if quick else tuple(SECTIONS))
    workloads = _installed(workloads or tuple(TURNS), console)
    backends = backends or (_QUICK_BACKENDS if quick else tuple(PRODUCTS))
    bench = Bench(directory, repeats, scale, workloads, backends, console)

    setup, start = _setup(bench), time.monotonic()
    results: dict[str, Section] = {}
    for number, name in enumerate(sections, 1):
        console.print(f"[{number}/{len(sections)}] {name}", style="bold")
        results[name] = _run(name, bench)
        setup["minutes"] = round((time.monotonic() - start) / 60, 1)
        _save(setup, results, out)  # After each section, so that Ctrl-C loses only one.

    if "savers" in results and find_spec("matplotlib"):
        from benchmarks import plots

        plots.draw(results["savers"].rows, out)
    elif "savers" in results:
        console.print("Skipped the plots: matplotlib is not installed.", style="yellow")
    click.echo(_markdown(setup, results))
    verdicts = [target.met for section in results.values() for target in section.targets]
    if verdicts and scale >= 1:
        console.print(f"{sum(verdicts)} of {len(verdicts)} targets met.")
    console.print(f"Results are in {out}.")
    if failed := [name for name, section in results.items() if section.failed]:
        raise click.ClickException(f"measurements failed in: {', '.join(failed)}")


def _installed(workloads: tuple[str, ...], console: Console) -> tuple[str, ...]:
    missing = [name for name in workloads if name in NEEDS and not find_spec(NEEDS[name])]
    for name in missing:
        console.print(f"Skipped {name}: {NEEDS[name]} is not installed.", style="yellow")
    return tuple(name for name in workloads if name not in missing)


def _run(name: str, bench: Bench) -> Section:
    module = SECTIONS[name]
    section = Section(module.TITLE, " ".join(module.__doc__.split()), module.TABLES)
    start = time.monotonic()
    try:
        module.run(bench, section)
    except Exception as error:
        bench.console.print_exception()
        section.failed.append(repr(error))
    section.seconds = round(time.monotonic() - start, 1)
    return section


def _setup(bench: Bench) -> dict[str, Any]:
    return {
        "machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        "python": platform.python_version(),
        "sqlite": sqlite3.sqlite_version,
        **{name: version(name) for name in ("langgraph", "langgraph-checkpoint", "lmdb")},
        "encoder": delta.ENCODER,
        "repeats": bench.repeats,
        "scale": bench.scale,
    }


def _markdown(setup: dict[str, Any], results: dict[str, Section]) -> str:
    return report.markdown(setup, results.values(), headline.summarize(results))


def _save(setup: dict[str, Any], results: dict[str, Section], out: Path) -> None:
    sections = {name: asdict(section) for name, section in results.items()}
    (out / "results.json").write_text(json.dumps({"setup": setup, "sections": sections}) + "\n")
    (out / "results.md").write_text(_markdown(setup, results), encoding="utf-8")


if __name__ == "__main__":
    main()
