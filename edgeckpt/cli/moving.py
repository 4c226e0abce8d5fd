"""The commands that move data in and out."""

from typing import TYPE_CHECKING

import click

from edgeckpt.cli import access, options, terminal, units
from edgeckpt.cli.failures import Exit
from edgeckpt.cli.options import examples

if TYPE_CHECKING:
    from edgeckpt.tools.common.reports import ExportReport, ImportReport, PushReport

_UNNAMED = {"threads": "any threads that cannot be found", "store": "items of the store"}

_threads = click.option(
    "--thread", "threads", multiple=True, metavar="ID", help="Only this one. May be repeated."
)
_no_store = click.option("--no-store", is_flag=True, help="Leave out the store's items.")
_prefix = click.option("--prefix", default="", help="Put this before each thread's id.")
_plaintext = click.option("--plaintext", is_flag=True, help="Write encrypted data in the clear.")


@click.command(
    epilog=examples(
        "edgeckpt export agent.db agent.export",
        "edgeckpt export agent.db bug.export --thread support-17 --no-store",
    )
)
@options.db
@click.argument("file")
@_threads
@_no_store
@_plaintext
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@options.as_json
def export(
    db: str,
    file: str,
    threads: tuple[str, ...],
    no_store: bool,
    plaintext: bool,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Write threads and the store to one portable file."""
    if file == "-":
        raise click.BadParameter("an export cannot go to stdout. Name a file.", param_hint="FILE")
    serde = access.serde_for(db)
    from edgeckpt.tools.export.export_to import export_to

    with terminal.progress("Exporting") as progress:
        report = export_to(
            db,
            file,
            threads=threads or None,
            store=not no_store,
            serde=serde,
            plaintext=plaintext,
            overwrite=overwrite,
            progress=progress,
        )
    size = units.size(report.bytes) + (", encrypted" if report.encrypted else "")
    _finish(report, f"Exported {_contents(report)} to {file} ({size}).", as_json)


@click.command(
    "import",
    epilog=examples(
        "edgeckpt import agent.db checkpoints.sqlite",
        "edgeckpt import fleet.db pi-7.export --prefix pi-7/",
    ),
)
@options.db
@click.argument("source")
@_prefix
@_plaintext
@click.option("--update-items", is_flag=True, help="Let a store item replace an older one.")
@options.as_json
def import_(
    db: str, source: str, prefix: str, plaintext: bool, update_items: bool, as_json: bool
) -> None:
    """Read an export, or another saver's data, into DB.

    SOURCE is an export, a SqliteSaver or SqliteStore file, or a langgraph-checkpoint-lmdb
    directory. DB is created if need be, and is then encrypted if LANGGRAPH_AES_KEY is set. Run it
    again to finish after an interruption.
    """
    from edgeckpt.tools.importers.import_from import import_from

    serde = access.keyed_serde()
    with terminal.progress("Importing") as progress:
        report = import_from(
            db,
            source,
            prefix=prefix,
            serde=serde,
            plaintext=plaintext,
            update_items=update_items,
            progress=progress,
        )
    _finish(report, f"Imported {_contents(report)}.{_unchanged(report)}", as_json)


@click.command(
    epilog=examples(
        "edgeckpt push agent.db postgresql://agent@hub/fleet --prefix pi-7/",
        "edgeckpt push agent.db postgresql://agent@hub/fleet --thread support-17",
    )
)
@options.db
@click.argument("url")
@_prefix
@_threads
@_no_store
@_plaintext
@options.as_json
def push(
    db: str,
    url: str,
    prefix: str,
    threads: tuple[str, ...],
    no_store: bool,
    plaintext: bool,
    as_json: bool,
) -> None:
    """Copy what is new to Postgres.

    Give the password in PGPASSWORD or ~/.pgpass, since other users can see a command line.
    """
    serde = access.serde_for(db)
    from edgeckpt.tools.push.push import push

    with terminal.progress("Pushing") as progress:
        report = push(
            db,
            url,
            store=not no_store,
            prefix=prefix,
            threads=threads or None,
            serde=serde,
            plaintext=plaintext,
            progress=progress,
        )
    _finish(report, f"Pushed {_contents(report)}.{_unchanged(report)}", as_json)


def _contents(report: "ExportReport | ImportReport | PushReport") -> str:
    return units.contents(report.threads, report.checkpoints, report.items)


def _unchanged(report: "ImportReport | PushReport") -> str:
    threads, items = report.threads_unchanged, report.items_unchanged
    there = (
        f" {units.count(threads, 'thread')} and {units.count(items, 'item')} were there already."
    )
    return there if threads or items else ""


def _finish(
    report: "ExportReport | ImportReport | PushReport", summary: str, as_json: bool
) -> None:
    if as_json:
        terminal.say_json(report)
    else:
        for skipped in report.skipped:
            what = _UNNAMED.get(skipped.kind) or f"{skipped.kind} {skipped.name}"
            terminal.say(f"Skipped {what}: {skipped.reason}", "yellow")
        terminal.say(summary)
    if report.skipped:
        click.get_current_context().exit(Exit.INCOMPLETE)
