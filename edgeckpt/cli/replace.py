"""`restore` and `rekey`: preview, ask, and only then replace what the database has."""

from collections.abc import Iterator
from datetime import timedelta

import click

import edgeckpt
from edgeckpt.cli import library, options, output
from edgeckpt.cli.output import Row
from edgeckpt.tools.common import units

_FOUND = {
    "damage": "is damaged, so it may lose more than is listed",
    "nothing": "does not exist, and would be created",
}


@options.command(
    "edgeckpt restore agent.db /mnt/usb/agent-monday.db",
    "edgeckpt restore agent.db monday.db --thread support-17 --dry-run",
)
@click.argument("backup")
@options.threads
@options.dry_run
@options.yes
@options.wait
def restore(
    db: str, backup: str, threads: list[str] | None, dry_run: bool, yes: bool, wait: timedelta
) -> None:
    """Go back to a backup, whole or for some threads.

    BACKUP is checked first. An agent may be running, and goes on with the restored data.
    """
    with output.progress("Checking the backup") as progress:
        serde = library.serde_for(library.restore.existing_backup(backup))
        plan = library.restore.plan_restore(
            db, backup, threads=threads, serde=serde, progress=progress
        )
    report = plan.report
    if report.found in _FOUND:
        output.note(f"{db} {_FOUND[report.found]}.")
    if report.is_foreign:
        output.note(f"{backup} was made of another database than {db}.")
    rows = _rows(report)
    output.table(
        ("THREAD", "CHANGE", "NOW", "IN THE BACKUP"),
        rows if dry_run else output.preview(rows, ", which --dry-run lists"),
    )
    if report.whole and (report.items_before or report.items):
        now = units.count(report.items_before, "item")
        output.text(f"The store has {now} now, and {report.items:,} in the backup.")
    what = units.totals(report) if report.whole else _threads(report)
    if not dry_run:
        question = f"Replace all of {db} with {what}?" if report.whole else f"Restore {what}?"
        output.confirm(question, yes=yes)
        with output.progress("Restoring"):
            plan.apply(wait.total_seconds())
    output.json({"dry_run": dry_run} | output.fields_of(report))
    output.text(f"{'Would restore' if dry_run else 'Restored'} {what}.")


def _rows(report: "library.RestoreReport") -> Iterator[Row]:
    def state(checkpoints: int, updated: object) -> str:
        when = units.local_time(updated, seconds=False)
        return f"{units.count(checkpoints, 'checkpoint')} to {when}" if updated else "-"

    for each in report.changes:
        before = state(each.checkpoints_before, each.updated_before)
        after = state(each.checkpoints_after, each.updated_after)
        yield each.thread_id, each.change, before, after


def _threads(report: "library.RestoreReport") -> str:
    checkpoints = units.count(report.checkpoints, "checkpoint")
    return f"{units.count(report.threads, 'thread')} with {checkpoints}"


@options.command("edgeckpt rekey agent.db", "edgeckpt rekey agent.db --yes --wait 1m")
@options.yes
@options.wait
def rekey(db: str, yes: bool, wait: timedelta) -> None:
    """Change the key, or encrypt a plain database.

    The present key is in LANGGRAPH_AES_KEY, and the new one in EDGECKPT_NEW_KEY. Stop the agent
    first. The disk needs room for a copy of the live data.
    """
    serde, new_serde = library.serde_for(db), library.new_serde()
    if not yes:
        found = edgeckpt.rekey(db, new_serde, serde=serde, dry_run=True)
        question = f"Encrypt {units.totals(found)} so that only the new key opens them?"
        output.confirm(question, yes=False)
    with output.progress("Encrypting"):
        report = edgeckpt.rekey(db, new_serde, serde=serde, timeout=wait.total_seconds())
    output.json(report)
    output.text(f"Encrypted {units.totals(report)} with the new key.")
    output.text(f"Put it in the agent's {library.KEY_VARIABLE}. Backups are left as they were.")
