"""`search`: the command that finds messages by their words."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import click

import edgeckpt
from edgeckpt.cli import library, options, output
from edgeckpt.tools.common import units


@options.command(
    "edgeckpt search agent.db boiler",
    'edgeckpt search agent.db "error F28" --metadata user_id=ana --limit 3',
)
@click.argument("query", nargs=-1, required=True, metavar="QUERY")
@options.older_than
@options.newer_than
@options.metadata
@click.option(
    "--limit", type=options.COUNT, default=10, show_default=True, metavar="N", help="The best N."
)
def search(
    db: str,
    query: tuple[str, ...],
    older_than: timedelta | None,
    newer_than: timedelta | None,
    **filters: Any,
) -> None:
    """Find messages by their words, best first.

    Case and accents do not matter. The filters choose threads, as for `threads`.
    """
    with library.open_inspector(db) as inspector:
        hits = inspector.search(" ".join(query), **options.dates(older_than, newer_than), **filters)
    output.json(hits)
    output.lines(_lines(hits))
    if not (hits or output.wants_json()):
        output.note("No messages found.")


def _lines(hits: list["edgeckpt.SearchHit"]) -> Iterator[output.Line]:
    for number, hit in enumerate(hits):
        if number:
            yield "", None
        time = units.local_time(hit.time, seconds=False)
        yield f"{hit.thread_id}  {hit.checkpoint_id}  {time}", "bold"
        yield f"  {hit.role}: {hit.snippet}", None
