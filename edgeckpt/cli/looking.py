"""The commands that show threads."""

from datetime import UTC, datetime, timedelta
from typing import Any

import click

from edgeckpt.cli import access, options, terminal, units, views
from edgeckpt.cli.options import examples
from edgeckpt.cli.values import Renderer
from edgeckpt.errors import NotFoundError

_thread = click.argument("thread")
_namespace = click.option("--namespace", metavar="NS", help="Look only in this namespace.")


@click.command(
    epilog=examples(
        "edgeckpt threads agent.db --limit 20",
        "edgeckpt threads agent.db --status interrupted --older-than 2d",
        "edgeckpt threads agent.db --metadata user_id=ana --json",
    )
)
@options.db
@options.status
@options.older_than
@click.option("--newer-than", type=options.AGE, help="Last written more recently, such as 12h.")
@options.metadata
@click.option("--limit", type=options.COUNT, metavar="N", help="Only the newest N.")
@options.as_json
def threads(
    db: str,
    status: Any,
    older_than: timedelta | None,
    newer_than: timedelta | None,
    metadata: dict[str, Any],
    limit: int | None,
    as_json: bool,
) -> None:
    """List threads, the most recently written first."""
    now = datetime.now(UTC)
    with access.inspector(db) as inspector:
        found = inspector.threads(
            status=status or None,
            updated_before=None if older_than is None else now - older_than,
            updated_after=None if newer_than is None else now - newer_than,
            metadata=metadata,
            limit=limit,
        )
    if as_json:
        terminal.say_json(found)
    elif not found:
        terminal.note("No threads found.")
    else:
        terminal.table(
            ("THREAD", "STATUS", "UPDATED", "CKPTS", "SIZE"),
            [
                (
                    info.thread_id,
                    info.status,
                    units.moment(info.updated_at, seconds=False),
                    str(info.checkpoints),
                    units.size(info.bytes),
                )
                for info in found
            ],
            right=("CKPTS", "SIZE"),
        )


@click.command(
    epilog=examples(
        "edgeckpt history agent.db support-17",
        "edgeckpt history agent.db support-17 --namespace '' --limit 10",
    )
)
@options.db
@_thread
@_namespace
@click.option("--limit", type=options.COUNT, metavar="N", help="Only the newest N.")
@options.as_json
def history(db: str, thread: str, namespace: str | None, limit: int | None, as_json: bool) -> None:
    """List a thread's checkpoints, with forks and subgraphs.

    The oldest comes first. SIZE is that of the whole state, before deltas and compression.
    """
    with access.inspector(db) as inspector:
        found = inspector.history(thread, namespace=namespace, limit=limit)
    if as_json:
        terminal.say_json(found)
    elif not found:
        terminal.note("No checkpoints found. `edgeckpt show` lists any writes that wait for one.")
    else:
        rows = views.history_rows(found)
        terminal.table(views.HISTORY_HEADINGS, rows, right=("STEP", "SIZE"), clip_last=True)


@click.command(
    epilog=examples(
        "edgeckpt show agent.db support-17",
        "edgeckpt show agent.db support-17 1f1e0a3c-52d1 --channel messages",
    )
)
@options.db
@_thread
@click.argument("checkpoint", required=False)
@_namespace
@click.option("--channel", multiple=True, metavar="NAME", help="Only this one. May be repeated.")
@options.full
@options.as_json
def show(
    db: str,
    thread: str,
    checkpoint: str | None,
    namespace: str | None,
    channel: tuple[str, ...],
    full: bool,
    as_json: bool,
) -> None:
    """Show a thread's state, interrupts and errors.

    CHECKPOINT is any unique start of an id. Without it, the latest is shown.
    """
    with access.inspector(db) as inspector:
        state = inspector.show(thread, checkpoint, namespace=namespace)
    if channel:
        names = dict.fromkeys([*state["channels"], *(w["channel"] for w in state["writes"])])
        if unknown := [name for name in channel if name not in names]:
            known = ", ".join(names) or "none"
            raise NotFoundError(f"that checkpoint has no channel {unknown[0]!r}. It has {known}.")
        state["channels"] = {n: state["channels"][n] for n in channel if n in state["channels"]}
        state["writes"] = [write for write in state["writes"] if write["channel"] in channel]
    if as_json:
        terminal.say_json(state)
    else:
        terminal.facts(views.state_facts(state))
        terminal.say_lines(views.state_lines(state, Renderer(full=full)))


@click.command(
    epilog=examples(
        "edgeckpt diff agent.db support-17 1f1e0a3c-52d1 1f1e0a3c-7b90",
        "edgeckpt diff agent.db support-17 1f1e0a3c-52d1",
    )
)
@options.db
@_thread
@click.argument("a")
@click.argument("b", required=False)
@_namespace
@options.full
@options.as_json
def diff(
    db: str, thread: str, a: str, b: str | None, namespace: str | None, full: bool, as_json: bool
) -> None:
    """Show what changed between two checkpoints.

    A and B are unique starts of ids. Without B, A is compared with the latest.
    """
    with access.inspector(db) as inspector:
        found = inspector.diff(thread, a, b, namespace=namespace)
    if as_json:
        terminal.say_json(found)
    else:
        terminal.say_lines(views.diff_lines(found, Renderer(full=full)))
