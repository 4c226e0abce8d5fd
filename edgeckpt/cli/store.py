"""The commands for the store's items."""

import json
import math
import sys
from datetime import timedelta
from itertools import islice
from typing import Any

import click

from edgeckpt.cli import access, options, terminal, units
from edgeckpt.cli.options import examples
from edgeckpt.cli.values import Renderer, inline
from edgeckpt.errors import InputError, NotFoundError

Namespace = tuple[str, ...]

_GLIMPSE = 200  # characters of a value in a listing
_PREVIEW = 20


def _labels(text: str) -> Namespace:
    labels = tuple(text.split("."))
    if not all(labels):
        raise ValueError(f"{text!r} has an empty label. Write a namespace like users.ana.")
    return labels


_NAMESPACE = options.Typed("namespace", _labels)
_namespace = click.argument("namespace", type=_NAMESPACE)
_prefix = click.argument("prefix", type=_NAMESPACE, required=False)


class _StoreGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and not args[0].startswith("-") and args[1:] in ([], ["--json"]):
            args = [args[0], "namespaces", *args[1:]]
        return super().parse_args(ctx, args)


@click.group(
    cls=_StoreGroup,
    epilog=examples(
        "edgeckpt store agent.db",
        "edgeckpt store agent.db items users.ana",
        """edgeckpt store agent.db put users.ana diet '{"text": "vegetarian"}'""",
        "edgeckpt store agent.db rm --prefix users.ana",
    ),
)
@options.db
@click.pass_context
def store(ctx: click.Context, db: str) -> None:
    """List, get, put and remove the store's items.

    A namespace is written with periods between its labels. With no command, namespaces are listed.
    """
    ctx.obj = db


@store.command(epilog=examples("edgeckpt store agent.db namespaces users"))
@_prefix
@options.as_json
@click.pass_obj
def namespaces(db: str, prefix: Namespace | None, as_json: bool) -> None:
    """List the namespaces, or those under PREFIX."""
    from edgeckpt.tools.inspect import items

    with access.database(db) as database:
        found = items.namespaces(database, prefix or ())
    if as_json:
        terminal.say_json(found)
    elif found:
        _namespace_table(found)
    else:
        terminal.note("No namespaces found.")


@store.command("items", epilog=examples("edgeckpt store agent.db items users.ana --limit 20"))
@_prefix
@click.option("--limit", type=options.COUNT, metavar="N", help="Only the first N.")
@options.as_json
@click.pass_obj
def list_items(db: str, prefix: Namespace | None, limit: int | None, as_json: bool) -> None:
    """List the items, or those under PREFIX."""
    from edgeckpt.tools.inspect import items

    with access.database(db) as database:
        found = islice(items.under(database, prefix or ()), limit)
        if as_json:
            terminal.say_json_list(found)
        elif rows := list(map(_item_row, found)):
            terminal.table(("NAMESPACE", "KEY", "UPDATED", "VALUE"), rows, clip_last=True)
        else:
            terminal.note("No items found.")


@store.command(epilog=examples("edgeckpt store agent.db get users.ana diet --json"))
@_namespace
@click.argument("key")
@options.full
@options.as_json
@click.pass_obj
def get(db: str, namespace: Namespace, key: str, full: bool, as_json: bool) -> None:
    """Show one item. This does not refresh its TTL."""
    from edgeckpt.tools.inspect import items

    with access.database(db) as database:
        item = items.get(database, namespace, key)
    if as_json:
        terminal.say_json(item)
        return
    facts = {name: units.moment(item[f"{name}_at"]) for name in ("created", "updated")}
    if (life := item["expires_in_seconds"]) is not None:
        facts["expires"] = f"in {units.age(life)}" if life > 0 else "at the next sweep"
    if item["vectors"]:
        facts["vectors"] = str(item["vectors"])
    terminal.facts(facts)
    terminal.say()
    terminal.say_lines(Renderer(full=full).lines(item["value"]))


@store.command(
    epilog=examples(
        """edgeckpt store agent.db put users.ana diet '{"text": "vegetarian"}'""",
        "edgeckpt store agent.db put prompts system - --ttl 30d < prompt.json",
    )
)
@_namespace
@click.argument("key")
@click.argument("value")
@click.option("--ttl", type=options.AGE, help="Let it expire. Otherwise it keeps the TTL it has.")
@options.as_json
@click.pass_obj
def put(
    db: str, namespace: Namespace, key: str, value: str, ttl: timedelta | None, as_json: bool
) -> None:
    """Store one item. VALUE is a JSON object, or - to read it from stdin.

    The command has no embedder, so the item has no vectors until the store is reindexed.
    """
    from edgeckpt.tools.inspect import items

    if ttl is not None and not ttl:
        raise click.BadParameter("it must be above zero.", param_hint="--ttl")
    with access.database(db, readonly=False) as database:
        stored = items.put(database, namespace, key, _parsed(value), ttl)
    if as_json:
        terminal.say_json(stored._asdict())
    else:
        terminal.say(f"{'Replaced' if stored.replaced else 'Added'} {key} in {_dotted(namespace)}.")
    if stored.needs_reindex:
        terminal.note("warning: the store has vectors, and this item now has none. A search with")
        terminal.note("a query leaves it out until the agent puts it again or calls reindex().")


@store.command(
    epilog=examples(
        "edgeckpt store agent.db rm users.ana diet",
        "edgeckpt store agent.db rm --prefix users.ana --dry-run",
    )
)
@_namespace
@click.argument("key", required=False)
@click.option("--prefix", is_flag=True, help="Remove all items in and under NAMESPACE.")
@options.dry_run
@options.yes
@options.as_json
@click.pass_obj
def rm(
    db: str,
    namespace: Namespace,
    key: str | None,
    prefix: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Remove one item, or after asking, all under a prefix."""
    from edgeckpt.tools.inspect import items

    if prefix == (key is not None):
        raise click.UsageError("give either a KEY, or --prefix for all items under NAMESPACE.")
    with access.database(db, readonly=dry_run) as database:
        if key is not None:
            count = 1
            (items.get if dry_run else items.delete)(database, namespace, key)
        else:
            found = items.namespaces(database, namespace)
            if not (count := sum(one["items"] for one in found)):
                raise NotFoundError(f"{database.path} has no items under {_dotted(namespace)!r}.")
            if not as_json:
                _namespace_table(found if dry_run else found[:_PREVIEW], len(found))
            if not dry_run:
                terminal.confirm(f"Remove {units.count(count, 'item')}?", yes=yes)
                with terminal.progress("Removing"):
                    count = items.delete_under(database, namespace)
    if as_json:
        terminal.say_json({"dry_run": dry_run, "items": count})
    else:
        terminal.say(f"{'Would remove' if dry_run else 'Removed'} {units.count(count, 'item')}.")


def _parsed(value: str) -> Any:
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


def _dotted(namespace: Any) -> str:
    return ".".join(namespace)


def _namespace_table(found: list[dict[str, Any]], total: int = 0) -> None:
    rows = [
        (_dotted(one["namespace"]), str(one["items"]), units.size(one["bytes"])) for one in found
    ]
    more = [f"... and {total - len(rows):,} more"] if total > len(rows) else []
    terminal.table(("NAMESPACE", "ITEMS", "SIZE"), [*rows, *more], right=("ITEMS", "SIZE"))


def _item_row(item: dict[str, Any]) -> tuple[str, ...]:
    value = inline(item["value"])
    value = value if len(value) <= _GLIMPSE else f"{value[:_GLIMPSE]}..."
    updated = units.moment(item["updated_at"], seconds=False)
    return _dotted(item["namespace"]), item["key"], updated, value
