"""Options and kinds of argument that several commands share."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import click

from edgeckpt.cli import units

STATUSES = ("idle", "interrupted", "error", "unfinished", "damaged")


def examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


class Typed(click.ParamType):  # type: ignore[type-arg]
    """A value that `parse` reads. The word `nothing`, if there is one, gives None."""

    def __init__(self, name: str, parse: Callable[[str], Any], nothing: str | None = None) -> None:
        self.name, self._parse, self._nothing = name, parse, nothing

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str):
            return value
        try:
            return None if value.lower() == self._nothing else self._parse(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


AGE = Typed("age", units.parse_age)
COUNT = click.IntRange(1, 2**31 - 1)


class _Spelled:
    """Equal to what is typed this way: `42` is the text "42" and the number 42 alike."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __eq__(self, stored: object) -> bool:
        # A missing field reads as None, and `user=null` must not choose all who have no user.
        return stored is not None and self._text in (stored, json.dumps(stored))


def _metadata(ctx: click.Context, param: click.Parameter, pairs: Sequence[str]) -> dict[str, Any]:
    wanted: dict[str, Any] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE.")
        if key in wanted:
            raise click.BadParameter(f"{key!r} is given twice, and no thread has both values.")
        wanted[key] = _Spelled(value)
    return wanted


db = click.argument("db")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
full = click.option("--full", is_flag=True, help="Do not shorten long values.")
yes = click.option("-y", "--yes", is_flag=True, help="Do not ask.")
dry_run = click.option("-n", "--dry-run", is_flag=True, help="Only show what would go.")
status = click.option(
    "--status",
    type=click.Choice(STATUSES),
    multiple=True,
    metavar="STATUS",
    help="idle, interrupted, error, unfinished or damaged. May be repeated.",
)
older_than = click.option("--older-than", type=AGE, help="Last written longer ago, such as 30d.")
metadata = click.option(
    "--metadata",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_metadata,
    help="In the latest checkpoint's metadata. May be repeated.",
)
wait = click.option(
    "--wait",
    type=AGE,
    default="2s",
    show_default=True,
    help="How long compacting waits for other processes to close DB.",
)
