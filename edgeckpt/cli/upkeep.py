"""The commands that measure and look after the database's file."""

import os
from datetime import timedelta
from typing import Any

import click

from edgeckpt.cli import access, options, terminal, units
from edgeckpt.cli.failures import Exit
from edgeckpt.cli.options import Typed, examples

_LARGEST = 5


@click.command(
    epilog=examples(
        "edgeckpt stats agent.db",
        "edgeckpt stats agent.db --check --warn-checkpoint 5MB --warn-growth off",
    )
)
@options.db
@click.option("--check", is_flag=True, help="Print only warnings, and exit with 10 on any.")
@click.option(
    "--warn-checkpoint",
    type=Typed("size", units.parse_size, "off"),
    default="1MB",
    show_default=True,
    help="Warn of a checkpoint over this size.",
)
@click.option(
    "--warn-growth",
    type=Typed("percent", units.parse_share, "off"),
    default="5%",
    show_default=True,
    help="Warn of growth over this much a day.",
)
@click.option(
    "--warn-threads",
    type=Typed("n", units.parse_count, "off"),
    default="10000",
    show_default=True,
    help="Warn of more threads than this.",
)
@options.as_json
def stats(
    db: str,
    check: bool,
    warn_checkpoint: int | None,
    warn_growth: float | None,
    warn_threads: int | None,
    as_json: bool,
) -> None:
    """Show sizes, savings, the largest threads and warnings.

    The threshold `off` turns a warning off.
    """
    from edgeckpt.admin.stats import Thresholds, gather

    with access.database(db) as database:
        report = gather(database, {}, Thresholds(warn_checkpoint, warn_growth, warn_threads))
    del report["latency"]  # only the agent's own process knows it
    if as_json:
        terminal.say_json(report)
    else:
        if not check:
            _say_stats(report)
        for warning in report["warnings"]:
            terminal.say(f"warning: {warning['message']}", "yellow")
    if check and report["warnings"]:
        click.get_current_context().exit(Exit.WARNINGS)


def _say_stats(report: dict[str, Any]) -> None:
    live, logical, growth = report["live_bytes"], report["logical_bytes"], report["growth"]
    stored = report["store_bytes"]
    ratio = (logical + stored) / live
    savings = f", {ratio:.1f} times what is in use" if logical and ratio > 1 else ""
    facts = {
        "file": f"{units.size(report['file_bytes'])}, of which {units.size(live)} in use",
        "cap": _cap(report["max_bytes"]),
        "threads": f"{report['threads']:,}",
        "checkpoints": f"{report['checkpoints']:,}",
        "stored whole": f"{units.size(logical + stored)}{savings}",
        "store": f"{units.count(report['store_items'], 'item')}, {units.size(stored)}",
    }
    if growth["per_day"] is not None:
        recent = f"{units.size(growth['bytes'])} in {units.age(growth['seconds'])}"
        facts["growth"] = f"{recent}, {growth['per_day']:.1%} a day"
    terminal.facts(facts)
    threads = [
        (one["thread_id"], str(one["checkpoints"]), units.size(one["bytes"]))
        for one in report["largest_threads"][:_LARGEST]
    ]
    channels = [
        (one["channel"], one["thread_id"], units.size(one["bytes"]))
        for one in report["largest_channels"][:_LARGEST]
    ]
    for headings, rows in (
        (("LARGEST THREADS", "CKPTS", "ON DISK"), threads),
        (("LARGEST CHANNELS", "THREAD", "SIZE"), channels),
    ):
        if rows:
            terminal.say()
            terminal.table(headings, rows, right=("CKPTS", "ON DISK", "SIZE"))
    if report["warnings"]:
        terminal.say()


@click.command(
    epilog=examples(
        "edgeckpt cap agent.db", "edgeckpt cap agent.db 500MB", "edgeckpt cap agent.db none"
    )
)
@options.db
@click.argument("size", required=False)
@options.yes
@options.wait
@options.as_json
def cap(db: str, size: str | None, yes: bool, wait: timedelta, as_json: bool) -> None:
    """Show, change or lift the size cap.

    SIZE is the new cap, or `none`. If the data is over it, the command asks before it removes the
    oldest history. Latest states and store items are never removed.
    """
    from edgeckpt.admin import maintenance
    from edgeckpt.retention import policy
    from edgeckpt.storage.space import live_limit

    with access.database(db, readonly=size is None) as database:
        if size is not None:
            context = click.get_current_context()
            limit = Typed("size", units.parse_size, "none").convert(size, None, context)
            policy.require_cap(limit)
            live = database.engine.usage().live_bytes
            if limit is not None and live > live_limit(limit):
                held = f"It holds {units.size(live)}."
                terminal.confirm(f"{held} Remove the oldest history to fit {_cap(limit)}?", yes=yes)
            with terminal.progress("Setting the cap"):
                maintenance.set_cap(database, limit, wait.total_seconds())
        usage = database.engine.usage()
    if as_json:
        terminal.say_json({"max_bytes": usage.cap, "file_bytes": usage.file_bytes})
    else:
        terminal.facts({"cap": _cap(usage.cap), "file": units.size(usage.file_bytes)})


def _cap(limit: int | None) -> str:
    return "none" if limit is None else units.size(limit)


@click.command(epilog=examples("edgeckpt compact agent.db", "edgeckpt compact agent.db --wait 1m"))
@options.db
@options.wait
@options.as_json
def compact(db: str, wait: timedelta, as_json: bool) -> None:
    """Shrink the file, leaving no trace of deleted data.

    No other process may have DB open, and the disk needs room for a copy of the live data.
    """
    sizes = run_compaction(db, wait, quiet=as_json)
    if as_json:
        terminal.say_json(sizes)


def run_compaction(db: str, wait: timedelta, *, quiet: bool) -> dict[str, int]:
    from edgeckpt.admin import maintenance

    with access.database(db, readonly=False) as database, terminal.progress("Compacting"):
        before = database.engine.usage().file_bytes
        maintenance.compact(database, wait.total_seconds())
        after = database.engine.usage().file_bytes
    if not quiet:
        terminal.say(f"Compacted from {units.size(before)} to {units.size(after)}.")
    return {"bytes_before": before, "bytes_after": after}


@click.command(epilog=examples("edgeckpt backup agent.db /mnt/usb/agent-monday.db"))
@options.db
@click.argument("dest")
@options.as_json
def backup(db: str, dest: str, as_json: bool) -> None:
    """Make a consistent copy, while the agent runs.

    DEST is a new or empty directory. The copy is itself a database.
    """
    from edgeckpt.storage import absolute

    destination = absolute(dest)
    with access.database(db) as database, terminal.progress("Copying"):
        database.engine.backup(destination)
    size = sum(entry.stat().st_size for entry in os.scandir(destination))
    if as_json:
        terminal.say_json({"destination": destination, "bytes": size})
    else:
        terminal.say(f"Copied {units.size(size)} to {dest}.")
