"""`stats`, `cap`, `compact` and `backup`: the commands for the database as a whole."""

import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import click

from edgeckpt.cli import library, options, output
from edgeckpt.cli.errors import Exit
from edgeckpt.cli.options import Parsed
from edgeckpt.tools.common import units

_LARGEST_SHOWN = 5
_SIZE = Parsed("size", units.parse_size, none_word="off")
_PERCENT = Parsed("percent", units.parse_percent, none_word="off")
_NUMBER = Parsed("n", units.parse_count, none_word="off")


def _warn(flag: str, field: str, kind: Parsed, default: str, help: str) -> Callable[..., Any]:
    """An option that sets one field of `Thresholds`."""
    return click.option(flag, field, type=kind, default=default, show_default=True, help=help)


@options.command(
    "edgeckpt stats agent.db",
    "edgeckpt stats agent.db --check --warn-checkpoint 5MB --warn-growth off",
    "edgeckpt stats agent.db --prometheus",
)
@click.option("--prometheus", is_flag=True, help="Print metrics in Prometheus's text format.")
@click.option("--check", is_flag=True, help="Print only warnings, and exit with 10 on any.")
@_warn(
    "--warn-checkpoint", "checkpoint_bytes", _SIZE, "1MB", "Warn of a checkpoint over this size."
)
@_warn("--warn-growth", "daily_growth", _PERCENT, "5%", "Warn of growth over this much a day.")
@_warn("--warn-threads", "threads", _NUMBER, "10000", "Warn of more threads than this.")
def stats(db: str, check: bool, prometheus: bool, **limits: Any) -> Exit:
    """Show sizes, savings, the largest threads and warnings.

    The threshold `off` turns a warning off.
    """
    if prometheus and output.wants_json():
        raise click.UsageError("--prometheus and --json are two formats. Give one.")
    with library.open_database(db) as database:
        report = library.stats.gather(database, {}, library.stats.Thresholds(**limits))
    del report["latency"]  # Only the agent's own process knows it.
    output.json(report)
    if prometheus:
        output.raw(library.prometheus.render(report))
    else:
        if not check:
            _print_stats(report)
        for warning in report["warnings"]:
            output.text(f"warning: {warning['message']}", "yellow")
    return Exit.WARNINGS if check and report["warnings"] else Exit.OK


def _print_stats(report: dict[str, Any]) -> None:
    live, logical, growth = report["live_bytes"], report["logical_bytes"], report["growth"]
    stored = report["store_bytes"]
    ratio = (logical + stored) / live
    savings = f", {ratio:.1f} times what is in use" if logical and ratio > 1 else ""
    summary = {
        "file": f"{units.size(report['file_bytes'])}, of which {units.size(live)} in use",
        "cap": _cap_text(report["max_bytes"]),
        "threads": f"{report['threads']:,}",
        "checkpoints": f"{report['checkpoints']:,}",
        "stored whole": f"{units.size(logical + stored)}{savings}",
        "store": f"{units.count(report['store_items'], 'item')}, {units.size(stored)}",
    }
    if entries := report["cache_entries"]:
        noun = "entry" if entries == 1 else "entries"
        summary["cache"] = f"{entries:,} {noun}, {units.size(report['cache_bytes'])}"
    if growth["per_day"] is not None:
        recent = f"{units.size(growth['bytes'])} in {units.age(growth['seconds'])}"
        summary["growth"] = f"{recent}, {growth['per_day']:.1%} a day"
    output.lines(output.aligned(summary))
    if threads := report["largest_threads"][:_LARGEST_SHOWN]:
        rows = [(t["thread_id"], str(t["checkpoints"]), units.size(t["bytes"])) for t in threads]
        output.text()
        output.table(("LARGEST THREADS", "CKPTS", "ON DISK"), rows)
    if channels := report["largest_channels"][:_LARGEST_SHOWN]:
        rows = [(c["channel"], c["thread_id"], units.size(c["bytes"])) for c in channels]
        output.text()
        output.table(("LARGEST CHANNELS", "THREAD", "SIZE"), rows)
    if report["warnings"]:
        output.text()


@options.command(
    "edgeckpt cap agent.db",
    "edgeckpt cap agent.db 500MB",
    "edgeckpt cap agent.db none",
)
@click.argument("size", required=False)
@options.yes
@options.wait
def cap(db: str, size: str | None, yes: bool, wait: timedelta) -> None:
    """Show, change or lift the size cap.

    SIZE is the new cap, or `none`. If the data is over it, the command asks before it removes
    cache entries and the oldest history. Latest states and store items are never removed.
    """
    with library.open_database(db, readonly=size is None) as database:
        if size is not None:
            # Parsed here, since click would pass None both for `none` and for no SIZE at all.
            limit = Parsed("size", units.parse_size, none_word="none").convert(size, None, None)
            library.policy.require_cap(limit)
            live = database.engine.usage().live_bytes
            if limit is not None and live > library.space.live_limit(limit):
                has_cache = database.read(library.entries.has_rows)
                what = f"{'cache entries, and then ' if has_cache else ''}the oldest history"
                question = f"Remove {what} to fit {units.size(limit)}?"
                output.confirm(f"It holds {units.size(live)}. {question}", yes=yes)
            with output.progress("Setting the cap"):
                library.maintenance.set_cap(database, limit, wait.total_seconds())
        usage = database.engine.usage()
    output.json({"max_bytes": usage.cap, "file_bytes": usage.file_bytes})
    summary = {"cap": _cap_text(usage.cap), "file": units.size(usage.file_bytes)}
    output.lines(output.aligned(summary))


def _cap_text(limit: int | None) -> str:
    return "none" if limit is None else units.size(limit)


@options.command("edgeckpt compact agent.db", "edgeckpt compact agent.db --wait 1m")
@options.wait
def compact(db: str, wait: timedelta) -> None:
    """Shrink the file, leaving no trace of deleted data.

    A running agent pauses, and goes on with the new file. The disk needs room for a copy of the
    live data.
    """
    output.json(run_compaction(db, wait))


def run_compaction(db: str, wait: timedelta) -> dict[str, int]:
    with library.open_database(db, readonly=False) as database, output.progress("Compacting"):
        before = database.engine.usage().file_bytes
        library.maintenance.compact(database, wait.total_seconds())
        after = database.engine.usage().file_bytes
    output.text(f"Compacted from {units.size(before)} to {units.size(after)}.")
    return {"bytes_before": before, "bytes_after": after}


@options.command("edgeckpt backup agent.db /mnt/usb/agent-monday.db")
@click.argument("dest")
def backup(db: str, dest: str) -> None:
    """Make a consistent copy, while the agent runs.

    DEST is a new or empty directory. The copy is itself a database.
    """
    destination = library.storage.absolute(dest)
    with library.open_database(db) as database, output.progress("Copying"):
        database.engine.backup(destination)
    size = sum(entry.stat().st_size for entry in os.scandir(destination))
    output.json({"destination": destination, "bytes": size})
    output.text(f"Copied {units.size(size)} to {dest}.")
