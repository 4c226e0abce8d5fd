"""`threads`, `history`, `show` and `diff`: the commands that inspect threads."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import click

import edgeckpt
from edgeckpt.cli import library, options, output, views
from edgeckpt.cli.errors import Exit
from edgeckpt.cli.values import Renderer
from edgeckpt.errors import NotFoundError

_namespace = click.option("--namespace", metavar="NS", help="Look only in this namespace.")
_limit = click.option("--limit", type=options.COUNT, metavar="N", help="Only the newest N.")
_raw = click.option(
    "--raw", is_flag=True, help="Do not reconstruct a DeltaChannel from its writes."
)


@contextmanager
def _inspecting(db: str, prefix: str) -> Iterator[tuple["edgeckpt.Inspector", str]]:
    with library.open_inspector(db) as inspector:
        yield inspector, whole_id(inspector, prefix)


def whole_id(inspector: "edgeckpt.Inspector", prefix: str) -> str:
    if (thread := inspector.find_thread(prefix)) != prefix:
        output.note(f"thread {thread}")
    return thread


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
        previews = [(info, inspector.preview(info.thread_id)) for info in found]
    output.json([output.fields_of(info) | {"preview": preview} for info, preview in previews])
    headings = "THREAD", "STATUS", "UPDATED", "CKPTS", "SIZE", "PREVIEW"
    rows = ([*views.thread_row(info), preview] for info, preview in previews)
    output.table(headings, rows, clip_last=True, if_empty="No threads found.")


@options.command(
    "edgeckpt history agent.db support-17",
    "edgeckpt history agent.db support-17 --namespace '' --limit 10",
    "edgeckpt history agent.db support-17 --limit 5 --follow",
)
@click.argument("thread")
@_namespace
@_limit
@click.option("-f", "--follow", is_flag=True, help="Go on with new steps, until Ctrl-C.")
def history(db: str, thread: str, follow: bool, **scope: Any) -> Exit:
    """List a thread's steps, with forks, subgraphs and failures.

    The oldest comes first. NODE made the checkpoint. SIZE is that of the whole state, before deltas
    and compression. THREAD is any unique start of an id.
    """
    with _inspecting(db, thread) as (inspector, thread):
        if follow:
            with suppress(KeyboardInterrupt):
                _print_as_they_come(inspector.follow(thread, **scope))
            return Exit.INTERRUPTED
        found = inspector.history(thread, **scope)
    output.json(found)
    hint = "No checkpoints found. `edgeckpt show` lists any writes that wait for one."
    output.table(views.HISTORY_HEADINGS, views.history_rows(found), clip_last=True, if_empty=hint)
    return Exit.OK


def _print_as_they_come(batches: Iterator[list[views.Record]]) -> None:
    widths: Sequence[int] = ()
    printed: set[views.Key] = set()
    for batch in batches:
        for row in batch:
            output.json_line(row)
        rows = views.history_rows(batch, printed)
        widths = output.table(views.HISTORY_HEADINGS, rows, clip_last=True, continues=widths)
        printed.update(map(views.key_of, batch))
        sys.stdout.flush()


@options.command(
    "edgeckpt show agent.db support-17",
    "edgeckpt show agent.db support-17 1f1e0a3c-52d1 --channel messages",
)
@click.argument("thread")
@click.argument("checkpoint", required=False)
@_namespace
@click.option("--channel", multiple=True, metavar="NAME", help="Only this one. May be repeated.")
@options.full
@_raw
def show(
    db: str,
    thread: str,
    checkpoint: str | None,
    namespace: str | None,
    channel: tuple[str, ...],
    full: bool,
    raw: bool,
) -> None:
    """Show a thread's state, interrupts and errors.

    THREAD and CHECKPOINT are unique starts of ids. Without CHECKPOINT, the latest is shown.
    """
    with _inspecting(db, thread) as (inspector, thread):
        state = inspector.show(thread, checkpoint, namespace=namespace)
    if channel:
        names = dict.fromkeys([*state["channels"], *(w["channel"] for w in state["writes"])])
        if unknown := [name for name in channel if name not in names]:
            known = ", ".join(names) or "none"
            raise NotFoundError(f"that checkpoint has no channel {unknown[0]!r}. It has {known}.")
        state["channels"] = {n: state["channels"][n] for n in channel if n in state["channels"]}
        state["writes"] = [write for write in state["writes"] if write["channel"] in channel]
    output.json(state)
    output.lines(views.state_lines(state, Renderer(full=full), raw=raw))


@options.command(
    "edgeckpt diff agent.db support-17 1f1e0a3c-52d1 1f1e0a3c-7b90",
    "edgeckpt diff agent.db support-17 1f1e0a3c-52d1",
)
@click.argument("thread")
@click.argument("a")
@click.argument("b", required=False)
@_namespace
@options.full
@_raw
def diff(
    db: str, thread: str, a: str, b: str | None, namespace: str | None, full: bool, raw: bool
) -> None:
    """Show what changed between two checkpoints.

    THREAD, A and B are unique starts of ids. Without B, A is compared with the latest.
    """
    with _inspecting(db, thread) as (inspector, thread):
        found = inspector.diff(thread, a, b, namespace=namespace)
    output.json(found)
    output.lines(views.diff_lines(found, Renderer(full=full), raw=raw))
