"""The commands for a database that may be damaged."""

import click

from edgeckpt.cli import access, options, terminal, units
from edgeckpt.cli.failures import Exit
from edgeckpt.cli.options import examples


@click.command(epilog=examples("edgeckpt check agent.db", "edgeckpt check agent.db --json"))
@options.db
@options.as_json
def check(db: str, as_json: bool) -> None:
    """Verify every record, and name what is damaged.

    Exits with 4 if anything is.
    """
    from edgeckpt.tools.check.check import check

    with terminal.progress("Checking") as progress:
        report = check(db, serde=access.serde_for(db), progress=progress)
    if as_json:
        verdict = {"ok": report.ok, "damaged_threads": report.damaged_threads}
        terminal.say_json(terminal.fields_of(report) | verdict)
    else:
        for problem in report.problems:
            terminal.say(str(problem), "red")
        checked = f"Checked {units.contents(report.threads, report.checkpoints, report.items)}"
        found = "no damage" if report.ok else units.count(len(report.problems), "problem")
        terminal.say(f"{checked}: {found}.")
        if not report.pages_checked and report.ok:
            terminal.say("A writer was busy, so LMDB's own page lists were not verified.")
        if not report.ok:
            terminal.say("`edgeckpt salvage DB DEST` copies what is intact to a new database.")
    if not report.ok:
        click.get_current_context().exit(Exit.DAMAGED)


@click.command(epilog=examples("edgeckpt salvage agent.db rescued.db"))
@options.db
@click.argument("dest")
@options.as_json
def salvage(db: str, dest: str, as_json: bool) -> None:
    """Copy all that is intact to a new database.

    DEST is a new or empty directory, and DB is never changed. Exits with 11 if anything was lost.
    """
    from edgeckpt.tools.salvage.salvage import salvage

    with terminal.progress("Salvaging") as progress:
        report = salvage(db, dest, serde=access.serde_for(db), progress=progress)
    if as_json:
        terminal.say_json(terminal.fields_of(report) | {"ok": report.ok})
    else:
        for loss in (*report.losses, *report.problems):
            terminal.say(str(loss), "red")
        if report.last_commit_may_be_missing:
            terminal.say("The last commit may be missing.", "red")
        saved = units.contents(report.threads, report.checkpoints, report.items)
        terminal.say(f"Saved {saved} to {dest}.{' Nothing was lost.' if report.ok else ''}")
    if not report.ok:
        click.get_current_context().exit(Exit.INCOMPLETE)
