"""How a command is declared, and the options and argument types that several commands share.

Where it can, an option has the name and the form of the library's keyword argument, so that a
command passes it on as it is.
"""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any

import click

from edgeckpt.cli import output
from edgeckpt.tools.common import units


def command(*examples: str) -> Callable[[Callable[..., Any]], click.Command]:
    """Declare a command that takes DB first and `--json` last, with examples in its help."""

    def declare(function: Callable[..., Any]) -> click.Command:
        name = function.__name__.removesuffix("_")
        with_db = click.argument("db")(function)
        return as_json(click.command(name, epilog=epilog(*examples))(with_db))

    return declare


def epilog(*examples: str) -> str:
    # The \b keeps click from rewrapping the lines.
    return "\b\nExamples:\n" + "\n".join(f"  {example}" for example in examples)


class OrderedGroup(click.Group):
    """Its help lists the commands in the order in which they were added."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args and not ctx.resilient_parsing:  # click before 8.2 takes that for a success
            click.echo(ctx.get_help(), err=True, color=ctx.color)
            ctx.exit(click.UsageError.exit_code)
        return super().parse_args(ctx, args)


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """A type whose values `parse` reads. Typing `none_word`, if there is one, gives None."""

    def __init__(
        self, name: str, parse: Callable[[str], Any], none_word: str | None = None
    ) -> None:
        self.name, self._parse, self._none_word = name, parse, none_word

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str):
            return value
        try:
            return None if value.lower() == self._none_word else self._parse(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def none_if_empty(ctx: click.Context, _: object, given: Sequence[str]) -> Sequence[str] | None:
    """The callback of a repeatable filter. To the library, None means all and () means none."""
    return given or None


def dates(older_than: timedelta | None, newer_than: timedelta | None) -> dict[str, Any]:
    """The library's arguments for these two options."""
    now = datetime.now(timezone.utc)
    return {
        "updated_before": None if older_than is None else now - older_than,
        "updated_after": None if newer_than is None else now - newer_than,
    }


def _parse_metadata(ctx: click.Context, _: object, pairs: Sequence[str]) -> dict[str, Any] | None:
    try:
        return units.parse_metadata(pairs)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


AGE = Parsed("age", units.parse_age)
COUNT = click.IntRange(1, 2**31 - 1)

as_json = click.option(
    "--json", is_flag=True, expose_value=False, callback=output.choose_format, help="Print JSON."
)
full = click.option("--full", is_flag=True, help="Do not shorten long values.")
yes = click.option("-y", "--yes", is_flag=True, help="Do not ask.")
dry_run = click.option("-n", "--dry-run", is_flag=True, help="Only show what would go.")
threads = click.option(
    "--thread",
    "threads",
    multiple=True,
    metavar="ID",
    callback=none_if_empty,
    help="Only this one. May be repeated.",
)
status = click.option(
    "--status",
    type=click.Choice(("idle", "interrupted", "error", "unfinished", "damaged")),
    multiple=True,
    metavar="STATUS",
    callback=none_if_empty,
    help="idle, interrupted, error, unfinished or damaged. May be repeated.",
)
older_than = click.option("--older-than", type=AGE, help="Last written longer ago, such as 30d.")
newer_than = click.option("--newer-than", type=AGE, help="Last written more recently, such as 12h.")
metadata = click.option(
    "--metadata",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_parse_metadata,
    help="In the latest checkpoint's metadata. May be repeated.",
)
wait = click.option(
    "--wait",
    type=AGE,
    default="10s",
    show_default=True,
    help="How long to wait for other processes to let go of DB's file.",
)
