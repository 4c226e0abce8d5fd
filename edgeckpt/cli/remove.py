"""`prune` and `rm`: choose threads, preview the loss, ask, and only then remove."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import click

from edgeckpt.cli import library, maintenance, options, output, views
from edgeckpt.cli.errors import Exit
from edgeckpt.cli.options import none_if_empty
from edgeckpt.errors import EdgeError
from edgeckpt.tools.common import units

_SALVAGE_HINT = "`edgeckpt salvage` makes a sound copy."


def _removal_options(command: Callable[..., Exit]) -> Callable[..., Exit]:
    shared = (
        click.argument("thread_ids", nargs=-1, metavar="[THREAD]...", callback=none_if_empty),
        options.status,
        options.older_than,
        options.metadata,
        click.option("--all", "everything", is_flag=True, help="Choose every thread."),
        options.dry_run,
        options.yes,
    )
    for decorate in reversed(shared):
        command = decorate(command)
    return command


@options.command(
    "edgeckpt prune agent.db --keep-last 10",
    "edgeckpt prune agent.db --status idle --older-than 7d --yes",
)
@_removal_options
@click.option(
    "--keep-last",
    type=options.COUNT,
    metavar="N",
    help="Checkpoints to keep in each namespace; 1 if not given.",
)
def prune(db: str, keep_last: int | None, dry_run: bool, yes: bool, **criteria: Any) -> Exit:
    """Remove old checkpoints, and keep each thread's state.

    A thread must meet all the criteria given. With only --keep-last, every thread is pruned.
    """
    plan = _plan(db, keep_last or 1, needs_criterion=keep_last is None, **criteria)
    outcome = _apply(plan, dry_run=dry_run, yes=yes)
    output.json(outcome)
    return _exit_code(outcome)


@options.command(
    "edgeckpt rm agent.db support-17",
    "edgeckpt rm agent.db --status idle --older-than 30d --dry-run",
    "edgeckpt rm agent.db --metadata user_id=ana --erase",
)
@_removal_options
@click.option("--erase", is_flag=True, help="Then clear the cache and compact, to leave no trace.")
@options.wait
def rm(db: str, erase: bool, wait: timedelta, dry_run: bool, yes: bool, **criteria: Any) -> Exit:
    """Delete whole threads.

    A thread must meet all the criteria given. The store's items are not touched.
    """
    plan = _plan(db, None, needs_criterion=True, **criteria)
    outcome = _apply(plan, dry_run=dry_run, yes=yes) | {"erased": False}
    undone = "the cache, which may hold what was said in them, is not cleared"
    try:
        if erase and not dry_run:
            with library.open_database(db, readonly=False) as database:
                library.maintenance.clear_cache(database)
            undone = "`edgeckpt compact` has still to erase them"
            maintenance.run_compaction(db, wait)
            outcome["erased"] = True
    except EdgeError as error:
        raise type(error)(f"the threads are deleted, and {undone}. {error}") from error
    finally:
        output.json(outcome)  # The threads are deleted even if the compaction failed.
    return _exit_code(outcome)


def _exit_code(outcome: dict[str, Any]) -> Exit:
    return Exit.INCOMPLETE if outcome["damaged"] or not outcome["complete"] else Exit.OK


def _plan(
    db: str, keep_last: int | None, *, needs_criterion: bool, everything: bool, **criteria: Any
) -> "library.RemovalPlan":
    chosen = any(criterion is not None for criterion in criteria.values())
    if chosen and everything:
        raise click.UsageError("--all chooses every thread, so it takes no other criterion.")
    if needs_criterion and not (chosen or everything):
        ways = "--status, --older-than, --metadata" + (", --keep-last" if keep_last else "")
        raise click.UsageError(f"no threads were chosen. Name some, or give {ways} or --all.")
    with library.open_inspector(db) as inspector, output.progress("Choosing"):
        return inspector.plan_removal(keep_last=keep_last, everything=everything, **criteria)


def _apply(plan: "library.RemovalPlan", *, dry_run: bool, yes: bool) -> dict[str, Any]:
    """Preview the plan, and apply it once confirmed. Returns the data for `--json`."""
    losses, damaged = plan.threads, plan.damaged
    spared: Sequence[str] = ()
    for name in damaged:
        output.note(f"Left out {name}: it is damaged. `edgeckpt rm` by its id deletes it.")
    if not plan.complete:
        output.note(f"The list of threads is damaged, and may hide others. {_SALVAGE_HINT}")
    for name in plan.undated:
        output.note(f"Left out {name}: it was written while the clock was not set.")
    rows = map(views.thread_row, losses)
    headings = "THREAD", "STATUS", "UPDATED", "LOSES", "FREES"
    output.table(headings, rows if dry_run else output.preview(rows, ", which --dry-run lists"))
    if losses and not dry_run:
        output.confirm(f"Remove {_summary(plan, losses)}?", yes=yes)
        with output.progress("Removing") as progress:
            report = plan.apply(progress)
        losses, spared = report.removed, report.spared
        damaged += report.damaged
        for name in report.damaged:
            output.note(f"Could not finish with {name}: damage is in the way. {_SALVAGE_HINT}")
    for name in spared:
        output.note(f"Spared {name}: it was written to after it was chosen.")
    done = f"{'Would remove' if dry_run else 'Removed'} {_summary(plan, losses)}."
    output.text(done if losses else f"Nothing {'was removed' if damaged else 'to remove'}.")
    return {
        "dry_run": dry_run,
        "threads": losses,
        "checkpoints": sum(loss.checkpoints for loss in losses),
        "bytes": sum(loss.bytes for loss in losses),
        "spared": spared,
        "undated": plan.undated,
        "damaged": damaged,
        "complete": plan.complete,
    }


def _summary(plan: "library.RemovalPlan", losses: Sequence["library.Loss"]) -> str:
    threads = units.count(len(losses), "thread")
    checkpoints = units.count(sum(loss.checkpoints for loss in losses), "checkpoint")
    size = units.size(sum(loss.bytes for loss in losses))
    what = f"{checkpoints} of {threads}" if plan.keep_last else f"{threads} with {checkpoints}"
    return f"{what}, about {size}"
