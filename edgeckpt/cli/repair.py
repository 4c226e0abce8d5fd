"""`check` and `salvage`: the commands for a database that may be damaged."""

import click

import edgeckpt
from edgeckpt.cli import library, options, output
from edgeckpt.cli.errors import Exit
from edgeckpt.tools.common import units


@options.command("edgeckpt check agent.db", "edgeckpt check agent.db --json")
def check(db: str) -> Exit:
    """Verify every record, and name what is damaged.

    Exits with 4 if anything is.
    """
    with output.progress("Checking") as progress:
        report = edgeckpt.check(db, serde=library.serde_for(db), progress=progress)
    output.json(output.fields_of(report, "ok", "damaged_threads"))
    for problem in report.problems:
        output.text(str(problem), "red")
    found = "no damage" if report.ok else units.count(len(report.problems), "problem")
    output.text(f"Checked {units.totals(report)}: {found}.")
    if not report.ok:
        output.text("`edgeckpt salvage DB DEST` copies what is intact to a new database.")
    elif not report.pages_checked:
        output.text("A writer was busy, so LMDB's own page lists were not verified.")
    return Exit.OK if report.ok else Exit.DAMAGED


@options.command("edgeckpt salvage agent.db rescued.db")
@click.argument("dest")
def salvage(db: str, dest: str) -> Exit:
    """Copy all that is intact to a new database.

    DEST is a new or empty directory, and DB is never changed. Exits with 11 if anything was lost.
    """
    with output.progress("Salvaging") as progress:
        report = edgeckpt.salvage(db, dest, serde=library.serde_for(db), progress=progress)
    output.json(output.fields_of(report, "ok"))
    for loss in (*report.losses, *report.problems):
        output.text(str(loss), "red")
    if report.last_commit_may_be_missing:
        output.text("The last commit may be missing.", "red")
    verdict = " Nothing was lost." if report.ok else ""
    output.text(f"Saved {units.totals(report)} to {dest}.{verdict}")
    return Exit.OK if report.ok else Exit.INCOMPLETE
