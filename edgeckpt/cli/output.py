"""Everything that a command prints goes through here, so that stored text is always escaped.

A command gives its result in both forms. With `--json` only `json` and `json_list` print it, and
without it only `text`, `lines` and `table`. The other form's iterators are never consumed.
"""

import dataclasses
import os
import shutil
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import islice
from json import dump, dumps
from typing import Any, NamedTuple, TextIO

import click

from edgeckpt.errors import EdgeError

Line = tuple[str, str | None]  # its text and its color


class Remark(NamedTuple):
    """It takes a whole line of a table."""

    text: str
    color: str = "cyan"


Row = Sequence[str] | Remark

# Controls, format characters (bidi among them), surrogates, and line and paragraph separators.
_ESCAPED_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
_JOINERS = "\u200c\u200d"  # not escaped, since emoji and several scripts are spelled with them
_COLORS = {"green": 32, "red": 31, "yellow": 33, "cyan": 36, "bold": 1, "dim": 2}
_RIGHT_ALIGNED = frozenset({"CKPTS", "FREES", "ITEMS", "LOSES", "ON DISK", "SIZE", "STEP", "TOOK"})
_GAP = "  "
_MAX_PADDED_WIDTH = 48  # one long id must not push every other row off the screen
_MIN_CLIPPED_WIDTH = 12
_PREVIEW_ROWS = 20


class NotConfirmedError(EdgeError):
    """A removal was declined, or there was no terminal to ask on."""


def choose_format(ctx: click.Context, param: click.Parameter, as_json: bool) -> None:
    """The callback of `--json`."""
    ctx.meta["edgeckpt.json"] = as_json


def wants_json() -> bool:
    return bool(click.get_current_context().meta["edgeckpt.json"])


def json(data: object) -> None:
    """The JSON is ASCII, so every control character in it is escaped."""
    if wants_json():
        dump(data, sys.stdout, indent=2, default=_jsonable)
        sys.stdout.write("\n")


def json_list(members: Iterable[object]) -> None:
    """Print one member to a line, without holding them all in memory."""
    if wants_json():
        sys.stdout.write("[")
        for number, member in enumerate(members):
            sys.stdout.write(f"{',' if number else ''}\n  {dumps(member, default=_jsonable)}")
        sys.stdout.write("\n]\n")


def json_line(data: object) -> None:
    """One object to a line, for output that has no end."""
    if wants_json():
        print(dumps(data, default=_jsonable))


def _jsonable(value: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime) else fields_of(value)


def fields_of(report: Any, *properties: str) -> dict[str, Any]:
    """A dataclass's fields, followed by the named properties."""
    fields = (field.name for field in dataclasses.fields(report))
    return {name: getattr(report, name) for name in (*fields, *properties)}


def text(line: str = "", color: str | None = None) -> None:
    lines([(line, color)])


def lines(colored: Iterable[Line]) -> None:
    if wants_json():
        return
    use_color = _is_terminal(sys.stdout) and not os.environ.get("NO_COLOR")
    for line, color in colored:
        line = _escape(line, sys.stdout)
        print(f"\x1b[{_COLORS[color]}m{line}\x1b[0m" if color and use_color else line)


def raw(data: bytes) -> None:
    """For a format that has its own encoding, line ends and escapes."""
    sys.stdout.buffer.write(data)


def note(line: str) -> None:
    """Print to stderr, with or without `--json`, so that the note stays out of piped data."""
    sys.stdout.flush()
    print(_escape(line, sys.stderr), file=sys.stderr, flush=True)


def _escape(line: str, stream: TextIO) -> str:
    """Escape newlines, whatever could control a terminal, and whatever the stream cannot encode."""
    if not line.isprintable():
        line = "".join(
            ascii(char)[1:-1]
            if unicodedata.category(char) in _ESCAPED_CATEGORIES and char not in _JOINERS
            else char
            for char in line
        )
    encoding = stream.encoding or "ascii"
    return line.encode(encoding, "backslashreplace").decode(encoding)


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def table(
    headings: Sequence[str],
    rows: Iterable[Row],
    *,
    clip_last: bool = False,
    if_empty: str = "",
    continues: Sequence[int] = (),
) -> Sequence[int]:
    """`clip_last` cuts the last column to a terminal's width. `if_empty` is a note for no rows.

    Returns the widths of the columns. Given as `continues`, they add rows to that table.
    """
    if wants_json():
        return continues
    body = [r if isinstance(r, Remark) else [_escape(c, sys.stdout) for c in r] for r in rows]
    if not body:
        if if_empty:
            note(if_empty)
        return continues
    from rich.cells import cell_len, set_cell_size

    columns = zip(headings, *(row for row in body if not isinstance(row, Remark)), strict=True)
    widths = [min(_MAX_PADDED_WIDTH, max(map(cell_len, column))) for column in columns]
    widths = list(map(max, widths, continues or widths))
    room = shutil.get_terminal_size().columns - sum(width + len(_GAP) for width in widths[:-1])
    room = max(room, _MIN_CLIPPED_WIDTH) if clip_last and sys.stdout.isatty() else sys.maxsize

    def padded(cells: list[str]) -> str:
        if cell_len(cells[-1]) > room:
            cells[-1] = set_cell_size(cells[-1], room - 3) + "..."
        for at, cell in enumerate(cells):
            padding = " " * (widths[at] - cell_len(cell))
            cells[at] = padding + cell if headings[at] in _RIGHT_ALIGNED else cell + padding
        return _GAP.join(cells).rstrip(" ")

    if not continues:
        text(padded(list(headings)), "bold")
    lines(row if isinstance(row, Remark) else (padded(row), None) for row in body)
    return widths


def preview(rows: Iterator[Row], hint: str = "") -> Iterator[Row]:
    """The first rows and a count of the rest, for a table that comes before a question."""
    yield from islice(rows, _PREVIEW_ROWS)
    if rest := sum(1 for _ in rows):
        yield Remark(f"... and {rest:,} more{hint}")


def aligned(pairs: dict[str, str]) -> Iterator[Line]:
    """Names and their values in two columns."""
    width = max(map(len, pairs))
    return ((f"{name:<{width}}{_GAP}{value}", None) for name, value in pairs.items())


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Show a bar on stderr, if that is a terminal. It pulses until it gets a count and a total."""
    if not _is_terminal(sys.stderr):
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(file=sys.stderr), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total or None)


def confirm(question: str, *, yes: bool) -> None:
    """Raise `NotConfirmedError` unless the user consents, by `--yes` or on the terminal."""
    if yes:
        return
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise NotConfirmedError("there is no terminal to ask on, so nothing changed. Add --yes.")
    sys.stdout.flush()
    click.echo(_escape(f"{question} [y/N] ", sys.stderr), nl=False, err=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise NotConfirmedError("not confirmed, so nothing changed.")
