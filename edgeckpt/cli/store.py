"""`store`: the commands for the store's items."""

import json
import math
import sys
from collections.abc import Callable
from datetime import timedelta
from itertools import islice
from typing import Any

import click

from edgeckpt.cli import library, options, output
from edgeckpt.cli.values import Renderer, inline
from edgeckpt.errors import InputError, NotFoundError
from edgeckpt.tools.common import units

Namespace = tuple[str, ...]

_LISTED_CHARACTERS = 200  # of each value in a list of items
_NAMESPACE_HEADINGS = "NAMESPACE", "ITEMS", "SIZE"
_NAMESPACE = options.Parsed("namespace", units.parse_namespace)


class _StoreGroup(options.OrderedGroup):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """`store DB` alone means `store DB namespaces`."""
        if args and not args[0].startswith("-") and args[1:] in ([], ["--json"]):
            args = [args[0], "namespaces", *args[1:]]
        return super().parse_args(ctx, args)


@click.group(
    cls=_StoreGroup,
    epilog=options.epilog(
        "edgeckpt store agent.db",
        "edgeckpt store agent.db items users.ana",
        """edgeckpt store agent.db put users.ana diet '{"text": "vegetarian"}'""",
        "edgeckpt store agent.db rm --prefix users.ana",
    ),
)
@click.argument("db")
@click.pass_context
def store(ctx: click.Context, db: str) -> None:
    """List, get, put and remove the store's items.

    A namespace is written with periods between its labels. With no command, namespaces are listed.
    """
    ctx.obj = db


def _subcommand(*examples: str) -> Callable[[Callable[..., None]], click.Command]:
    """Like `options.command`, but DB is the argument that the group was given."""
    declare = store.command(epilog=options.epilog(*examples))
    return lambda function: options.as_json(declare(click.pass_obj(function)))


@_subcommand("edgeckpt store agent.db namespaces users")
@click.argument("prefix", type=_NAMESPACE, required=False)
def namespaces(db: str, prefix: Namespace | None) -> None:
    """List the namespaces, or those under PREFIX."""
    with library.open_database(db) as database:
        found = library.items.namespaces(database, prefix or ())
    output.json(found)
    output.table(_NAMESPACE_HEADINGS, map(_namespace_row, found), if_empty="No namespaces found.")


@_subcommand("edgeckpt store agent.db items users.ana --limit 20")
@click.argument("prefix", type=_NAMESPACE, required=False)
@click.option("--limit", type=options.COUNT, metavar="N", help="Only the first N.")
def items(db: str, prefix: Namespace | None, limit: int | None) -> None:
    """List the items, or those under PREFIX."""
    with library.open_database(db) as database:
        # Of the two forms of output, only the one that is printed consumes this iterator.
        found = islice(library.items.under(database, prefix or ()), limit)
        output.json_list(found)
        headings = "NAMESPACE", "KEY", "UPDATED", "VALUE"
        output.table(headings, map(_item_row, found), clip_last=True, if_empty="No items found.")


@_subcommand("edgeckpt store agent.db get users.ana diet --json")
@click.argument("namespace", type=_NAMESPACE)
@click.argument("key")
@options.full
def get(db: str, namespace: Namespace, key: str, full: bool) -> None:
    """Show one item. This does not refresh its TTL."""
    with library.open_database(db) as database:
        item = library.items.get(database, namespace, key)
    output.json(item)
    summary = {name: units.local_time(item[f"{name}_at"]) for name in ("created", "updated")}
    if (seconds := item["expires_in_seconds"]) is not None:
        summary["expires"] = f"in {units.age(seconds)}" if seconds > 0 else "at the next sweep"
    if item["vectors"]:
        summary["vectors"] = str(item["vectors"])
    output.lines(output.aligned(summary))
    output.text()
    output.lines(Renderer(full=full).lines(item["value"]))


@_subcommand(
    """edgeckpt store agent.db put users.ana diet '{"text": "vegetarian"}'""",
    "edgeckpt store agent.db put prompts system - --ttl 30d < prompt.json",
)
@click.argument("namespace", type=_NAMESPACE)
@click.argument("key")
@click.argument("value")
@click.option("--ttl", type=options.AGE, help="Let it expire. Otherwise it keeps the TTL it has.")
def put(db: str, namespace: Namespace, key: str, value: str, ttl: timedelta | None) -> None:
    """Store one item. VALUE is a JSON object, or - to read it from stdin.

    The command has no embedder, so the item has no vectors until the store is reindexed.
    """
    if ttl == timedelta(0):
        raise click.BadParameter("it must be above zero.", param_hint="--ttl")
    with library.open_database(db, readonly=False) as database:
        stored = library.items.put(database, namespace, key, _parse_value(value), ttl)
    output.json(stored._asdict())
    output.text(f"{'Replaced' if stored.replaced else 'Added'} {key} in {'.'.join(namespace)}.")
    if stored.needs_reindex:
        output.note("warning: the store has vectors, and this item now has none. A search with")
        output.note("a query leaves it out until the agent puts it again or calls reindex().")


@_subcommand(
    "edgeckpt store agent.db rm users.ana diet",
    "edgeckpt store agent.db rm --prefix users.ana --dry-run",
)
@click.argument("namespace", type=_NAMESPACE)
@click.argument("key", required=False)
@click.option("--prefix", is_flag=True, help="Remove all items in and under NAMESPACE.")
@options.dry_run
@options.yes
def rm(
    db: str, namespace: Namespace, key: str | None, prefix: bool, dry_run: bool, yes: bool
) -> None:
    """Remove one item, or after asking, all under a prefix."""
    if prefix == (key is not None):
        raise click.UsageError("give either a KEY, or --prefix for all items under NAMESPACE.")
    with library.open_database(db, readonly=dry_run) as database:
        if key is not None:
            count = 1  # Either call raises if there is no such item.
            (library.items.get if dry_run else library.items.delete)(database, namespace, key)
        else:
            found = library.items.namespaces(database, namespace)
            if not (count := sum(one["items"] for one in found)):
                raise NotFoundError(f"{database.path} has no items under {'.'.join(namespace)!r}.")
            rows = map(_namespace_row, found)
            output.table(_NAMESPACE_HEADINGS, rows if dry_run else output.preview(rows))
            if not dry_run:
                output.confirm(f"Remove {units.count(count, 'item')}?", yes=yes)
                with output.progress("Removing"):
                    count = library.items.delete_under(database, namespace)
    output.json({"dry_run": dry_run, "items": count})
    output.text(f"{'Would remove' if dry_run else 'Removed'} {units.count(count, 'item')}.")


def _parse_value(value: str) -> Any:
    def finite(text: str) -> float:
        if not math.isfinite(number := float(text)):
            raise ValueError(f"{text} is no finite number")
        return number

    try:
        document = sys.stdin.buffer.read() if value == "-" else value
        return json.loads(document, parse_float=finite, parse_constant=finite)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"""VALUE is not JSON ({error}). Write it like '{{"text": "hello"}}'."""
        ) from error


def _namespace_row(totals: dict[str, Any]) -> output.Row:
    return ".".join(totals["namespace"]), str(totals["items"]), units.size(totals["bytes"])


def _item_row(item: dict[str, Any]) -> output.Row:
    value = units.shortened(inline(item["value"]), _LISTED_CHARACTERS)
    updated = units.local_time(item["updated_at"], seconds=False)
    return ".".join(item["namespace"]), item["key"], updated, value
