"""`prune` and `rm`: choose, preview, ask, and only then remove."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

from edgeckpt.cli import access, options, terminal, units, upkeep
from edgeckpt.cli.failures import Exit
from edgeckpt.cli.options import examples
from edgeckpt.errors import BusyError

if TYPE_CHECKING:
    from edgeckpt.tools.inspect.plans import Loss, RemovalPlan

_PREVIEW = 20  # threads listed before the question; a dry run lists them all
_SALVAGE = "`edgeckpt salvage` makes a sound copy."


def _choosing(command: Callable[..., None]) -> Callable[..., None]:
    shared = (
        options.db,
        click.argument("threads", nargs=-1, metavar="[THREAD]..."),
        options.status,
        options.older_than,
        options.metadata,
        click.option("--all", "everything", is_flag=True, help="Choose every thread."),
        options.dry_run,
        options.yes,
        options.as_json,
    )
    for decorate in reversed(shared):
        command = decorate(command)
    return command


@click.command(
    epilog=examples(
        "edgeckpt prune agent.db --keep-last 10",
        "edgeckpt prune agent.db --status idle --older-than 7d --yes",
    )
)
@_choosing
@click.option(
    "--keep-last",
    type=options.COUNT,
    metavar="N",
    help="Checkpoints to keep in each namespace; 1 if not given.",
)
def prune(
    db: str, keep_last: int | None, dry_run: bool, yes: bool, as_json: bool, **choice: Any
) -> None:
    """Remove old checkpoints, and keep each thread's state.

    A thread must meet all the criteria given. With only --keep-last, every thread is pruned.
    """
    plan = _plan(db, keep_last or 1, needs_choice=keep_last is None, **choice)
    outcome = _carry_out(plan, dry_run=dry_run, yes=yes, as_json=as_json)
    if as_json:
        terminal.say_json(outcome)
    _exit_if_incomplete(outcome)


@click.command(
    epilog=examples(
        "edgeckpt rm agent.db support-17",
        "edgeckpt rm agent.db --status idle --older-than 30d --dry-run",
        "edgeckpt rm agent.db --metadata user_id=ana --erase",
    )
)
@_choosing
@click.option("--erase", is_flag=True, help="Then compact, so that the file holds no trace.")
@options.wait
def rm(
    db: str, erase: bool, wait: timedelta, dry_run: bool, yes: bool, as_json: bool, **choice: Any
) -> None:
    """Delete whole threads.

    A thread must meet all the criteria given. The store's items are not touched.
    """
    plan = _plan(db, None, needs_choice=True, **choice)
    outcome = _carry_out(plan, dry_run=dry_run, yes=yes, as_json=as_json) | {"erased": False}
    try:
        if erase and not dry_run:
            upkeep.run_compaction(db, wait, quiet=as_json)
            outcome["erased"] = True
    except BusyError as error:
        raise BusyError(
            f"the threads are deleted but not yet erased, since {db} is open in another process. "
            "Stop that process, and run `edgeckpt compact`."
        ) from error
    finally:
        if as_json:
            terminal.say_json(outcome)
    _exit_if_incomplete(outcome)


def _exit_if_incomplete(outcome: dict[str, Any]) -> None:
    if outcome["damaged"] or not outcome["complete"]:
        click.get_current_context().exit(Exit.INCOMPLETE)


def _plan(
    db: str,
    keep_last: int | None,
    *,
    needs_choice: bool,
    threads: tuple[str, ...],
    status: Any,
    older_than: timedelta | None,
    metadata: dict[str, Any],
    everything: bool,
) -> "RemovalPlan":
    chosen = bool(threads or status or metadata or older_than is not None)
    if chosen and everything:
        raise click.UsageError("--all chooses every thread, so it takes no other criterion.")
    if needs_choice and not (chosen or everything):
        ways = "--status, --older-than, --metadata" + (", --keep-last" if keep_last else "")
        raise click.UsageError(f"no threads were chosen. Name some, or give {ways} or --all.")
    with access.inspector(db) as inspector, terminal.progress("Choosing"):
        return inspector.plan_removal(
            threads or None,
            status=status or None,
            older_than=older_than,
            metadata=metadata,
            keep_last=keep_last,
            everything=everything,
        )


def _carry_out(plan: "RemovalPlan", *, dry_run: bool, yes: bool, as_json: bool) -> dict[str, Any]:
    losses: Sequence[Loss] = plan.threads
    spared: Sequence[str] = ()
    damaged = list(plan.damaged)
    for name in damaged:
        terminal.note(f"Left out {name}: it is damaged. `edgeckpt rm` by its id deletes it.")
    if not plan.complete:
        terminal.note(f"The list of threads is damaged, and may hide others. {_SALVAGE}")
    for name in plan.undated:
        terminal.note(f"Left out {name}: it was written while the clock was not set.")
    if losses and not as_json:
        _preview(losses, len(losses) if dry_run else _PREVIEW)
    if losses and not dry_run:
        terminal.confirm(f"Remove {_summary(plan, losses)}?", yes=yes)
        with terminal.progress("Removing") as progress:
            report = plan.apply(progress)
        losses, spared = report.removed, report.spared
        damaged += report.damaged
        for name in report.damaged:
            terminal.note(f"Could not finish with {name}: damage is in the way. {_SALVAGE}")
    for name in spared:
        terminal.note(f"Spared {name}: it was written to after it was chosen.")
    if not as_json:
        done = f"{'Would remove' if dry_run else 'Removed'} {_summary(plan, losses)}."
        terminal.say(done if losses else f"Nothing {'was removed' if damaged else 'to remove'}.")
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


def _preview(losses: Sequence["Loss"], most: int) -> None:
    rows = [
        (
            loss.thread_id,
            loss.status,
            units.moment(loss.updated_at, seconds=False),
            str(loss.checkpoints),
            units.size(loss.bytes),
        )
        for loss in losses[:most]
    ]
    hidden = len(losses) - len(rows)
    more = [f"... and {hidden:,} more, which --dry-run lists"] if hidden else []
    headings = ("THREAD", "STATUS", "UPDATED", "LOSES", "FREES")
    terminal.table(headings, [*rows, *more], right=("LOSES", "FREES"))


def _summary(plan: "RemovalPlan", losses: Sequence["Loss"]) -> str:
    threads = units.count(len(losses), "thread")
    checkpoints = units.count(sum(loss.checkpoints for loss in losses), "checkpoint")
    size = units.size(sum(loss.bytes for loss in losses))
    what = f"{checkpoints} of {threads}" if plan.keep_last else f"{threads} with {checkpoints}"
    return f"{what}, about {size}"
