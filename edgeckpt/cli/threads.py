"""`threads`, `history`, `show` and `diff`: the commands that inspect threads."""

from datetime import timedelta
from typing import Any

import click

from edgeckpt.cli import library, options, output, views
from edgeckpt.cli.values import Renderer
from edgeckpt.errors import NotFoundError

_namespace = click.option("--namespace", metavar="NS", help="Look only in this namespace.")
_limit = click.option("--limit", type=options.COUNT, metavar="N", help="Only the newest N.")


@options.command(
    "edgeckpt threads agent.db --limit 20",
    "edgeckpt threads agent.db --status interrupted --older-than 2d",
    "edgeckpt threads agent.db --metadata user_id=ana --json",
)
@options.status
@options.older_than
@options.newer_than
@options.metadata
@_limit
def threads(
    db: str, older_than: timedelta | None, newer_than: timedelta | None, **filters: Any
) -> None:
    """List threads, the most recently written first."""
    with library.open_inspector(db) as inspector:
        found = inspector.threads(**options.dates(older_than, newer_than), **filters)
    output.json(found)
    headings = "THREAD", "STATUS", "UPDATED", "CKPTS", "SIZE"
    output.table(headings, map(views.thread_row, found), if_empty="No threads found.")


@options.command(
    "edgeckpt history agent.db support-17",
    "edgeckpt history agent.db support-17 --namespace '' --limit 10",
)
@click.argument("thread")
@_namespace
@_limit
def history(db: str, thread: str, namespace: str | None, limit: int | None) -> None:
    """List a thread's checkpoints, with forks and subgraphs.

    The oldest comes first. SIZE is that of the whole state, before deltas and compression.
    """
    with library.open_inspector(db) as inspector:
        found = inspector.history(thread, namespace=namespace, limit=limit)
    output.json(found)
    hint = "No checkpoints found. `edgeckpt show` lists any writes that wait for one."
    output.table(views.HISTORY_HEADINGS, views.history_rows(found), clip_last=True, if_empty=hint)


@options.command(
    "edgeckpt show agent.db support-17",
    "edgeckpt show agent.db support-17 1f1e0a3c-52d1 --channel messages",
)
@click.argument("thread")
@click.argument("checkpoint", required=False)
@_namespace
@click.option("--channel", multiple=True, metavar="NAME", help="Only this one. May be repeated.")
@options.full
def show(
    db: str,
    thread: str,
    checkpoint: str | None,
    namespace: str | None,
    channel: tuple[str, ...],
    full: bool,
) -> None:
    """Show a thread's state, interrupts and errors.

    CHECKPOINT is any unique start of an id. Without it, the latest is shown.
    """
    with library.open_inspector(db) as inspector:
        state = inspector.show(thread, checkpoint, namespace=namespace)
    if channel:
        names = dict.fromkeys([*state["channels"], *(w["channel"] for w in state["writes"])])
        if unknown := [name for name in channel if name not in names]:
            known = ", ".join(names) or "none"
            raise NotFoundError(f"that checkpoint has no channel {unknown[0]!r}. It has {known}.")
        state["channels"] = {n: state["channels"][n] for n in channel if n in state["channels"]}
        state["writes"] = [write for write in state["writes"] if write["channel"] in channel]
    output.json(state)
    output.lines(views.state_lines(state, Renderer(full=full)))


@options.command(
    "edgeckpt diff agent.db support-17 1f1e0a3c-52d1 1f1e0a3c-7b90",
    "edgeckpt diff agent.db support-17 1f1e0a3c-52d1",
)
@click.argument("thread")
@click.argument("a")
@click.argument("b", required=False)
@_namespace
@options.full
def diff(db: str, thread: str, a: str, b: str | None, namespace: str | None, full: bool) -> None:
    """Show what changed between two checkpoints.

    A and B are unique starts of ids. Without B, A is compared with the latest.
    """
    with library.open_inspector(db) as inspector:
        found = inspector.diff(thread, a, b, namespace=namespace)
    output.json(found)
    output.lines(views.diff_lines(found, Renderer(full=full)))
