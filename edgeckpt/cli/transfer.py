"""`export`, `import` and `push`: the commands that move data in and out."""

import sys
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import click

import edgeckpt
from edgeckpt.cli import library, options, output
from edgeckpt.cli.errors import Exit
from edgeckpt.system import signals
from edgeckpt.tools.common import units

# How to describe the kinds of `Skipped` that have no name.
_UNNAMED = {"threads": "any threads that cannot be found", "store": "items of the store"}

_no_store = click.option("--no-store", is_flag=True, help="Leave out the store's items.")
_prefix = click.option("--prefix", default="", help="Put this before each thread's id.")
_plaintext = click.option("--plaintext", is_flag=True, help="Write encrypted data in the clear.")


@options.command(
    "edgeckpt export agent.db agent.export",
    "edgeckpt export agent.db bug.export --thread support-17 --no-store",
)
@click.argument("file")
@options.threads
@_no_store
@_plaintext
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
def export(db: str, file: str, no_store: bool, **settings: Any) -> Exit:
    """Write threads and the store to one portable file."""
    if file == "-":
        raise click.BadParameter("an export cannot go to stdout. Name a file.", param_hint="FILE")
    settings |= {"store": not no_store, "serde": library.serde_for(db)}
    with output.progress("Exporting") as progress:
        report = edgeckpt.export_to(db, file, progress=progress, **settings)
    size = units.size(report.bytes) + (", encrypted" if report.encrypted else "")
    return _print_report(report, f"Exported {units.totals(report)} to {file} ({size}).")


@options.command(
    "edgeckpt import agent.db checkpoints.sqlite",
    "edgeckpt import fleet.db pi-7.export --prefix pi-7/",
)
@click.argument("source")
@_prefix
@_plaintext
@click.option("--update-items", is_flag=True, help="Let a store item replace an older one.")
def import_(db: str, source: str, **settings: Any) -> Exit:
    """Read an export, or another saver's data, into DB.

    SOURCE is an export, a SqliteSaver or SqliteStore file, or a langgraph-checkpoint-lmdb
    directory. DB is created if need be, and is then encrypted if LANGGRAPH_AES_KEY is set. Run it
    again to finish after an interruption.
    """
    serde = library.serde_from_environment()
    with output.progress("Importing") as progress:
        report = edgeckpt.import_from(db, source, serde=serde, progress=progress, **settings)
    unchanged = _unchanged(report.threads_unchanged, report.items_unchanged)
    return _print_report(report, f"Imported {units.totals(report)}.{unchanged}")


@options.command(
    "edgeckpt push agent.db postgresql://agent@hub/fleet --prefix pi-7/",
    "edgeckpt push agent.db postgresql://agent@hub/fleet --thread support-17",
    "edgeckpt push agent.db postgresql://agent@hub/fleet --watch 1m",
)
@click.argument("url")
@_prefix
@options.threads
@_no_store
@_plaintext
@click.option("--watch", type=options.AGE, help="Keep pushing at this interval, such as 1m.")
def push(db: str, url: str, no_store: bool, watch: timedelta | None, **settings: Any) -> Exit:
    """Copy what is new to Postgres.

    Give the password in PGPASSWORD or ~/.pgpass, since other users can see a command line.
    """
    settings["store"] = not no_store
    if watch is not None:
        return _watch(db, url, watch, settings)
    with output.progress("Pushing") as progress:
        report = edgeckpt.push(db, url, serde=library.serde_for(db), progress=progress, **settings)
    output.json(report)
    output.lines(_push_lines(report))
    return Exit.INCOMPLETE if report.skipped else Exit.OK


def _watch(db: str, url: str, interval: timedelta, settings: dict[str, Any]) -> Exit:
    with signals.termination() as stop:  # first, since loading LangChain takes seconds on a board
        serde = library.serde_for(db)
        for report in edgeckpt.keep_pushing(db, url, interval, serde=serde, stop=stop, **settings):
            output.json_line(report)
            output.lines(_push_lines(report))
            sys.stdout.flush()
    return Exit.OK


def _push_lines(report: "library.PushReport") -> Iterator[output.Line]:
    for adapted in report.adapted:
        yield f"Adapted thread {adapted.name}: {adapted.detail}.", None
    yield from _skipped_lines(report)
    unchanged = _unchanged(report.threads_unchanged, report.items_unchanged)
    yield f"Pushed {units.totals(report)}.{unchanged}", None


def _unchanged(threads: int, items: int) -> str:
    counts = f"{units.count(threads, 'thread')} and {units.count(items, 'item')}"
    return f" {counts} were there already." if threads or items else ""


def _print_report(report: "library.TransferReport", summary: str) -> Exit:
    output.json(report)
    output.lines([*_skipped_lines(report), (summary, None)])
    return Exit.INCOMPLETE if report.skipped else Exit.OK


def _skipped_lines(report: "library.TransferReport") -> Iterator[output.Line]:
    for skipped in report.skipped:
        what = _UNNAMED.get(skipped.kind) or f"{skipped.kind} {skipped.name}"
        yield f"Skipped {what}: {skipped.reason}", "yellow"
