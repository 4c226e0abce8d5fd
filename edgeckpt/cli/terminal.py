"""All that the command prints goes through here, so that stored text stays text."""

import dataclasses
import json
import os
import shutil
import sys
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TextIO

import click

from edgeckpt.errors import EdgeError

# Controls, format characters (bidi among them), surrogates, and line and paragraph separators.
_ACTIVE = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
_JOINERS = "\u200c\u200d"  # part of the spelling of emoji and of several scripts
_COLORS = {"green": 32, "red": 31, "yellow": 33, "cyan": 36, "bold": 1, "dim": 2}
_GAP = "  "
_WIDEST_PADDING = 48  # one long id must not push every other row off the screen
_NARROWEST_CLIP = 12


class NotConfirmedError(EdgeError):
    """A removal was declined, or there was nobody to ask."""


def safe(text: str, stream: TextIO | None = None) -> str:
    """One line that the stream can encode, with anything that could act spelled as an escape."""
    if not text.isprintable():
        text = "".join(
            ascii(char)[1:-1]
            if unicodedata.category(char) in _ACTIVE and char not in _JOINERS
            else char
            for char in text
        )
    encoding = (stream or sys.stdout).encoding or "ascii"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "", color: str | None = None) -> None:
    _write(sys.stdout, text, color)


def say_lines(lines: Iterable[tuple[str, str | None]]) -> None:
    for text, color in lines:
        say(text, color)


def note(text: str) -> None:
    """To stderr, so that it stays out of a pipe's data."""
    sys.stdout.flush()
    _write(sys.stderr, text, None)


def _write(stream: TextIO, text: str, color: str | None) -> None:
    text = safe(text, stream)
    if color and _is_capable(stream) and not os.environ.get("NO_COLOR"):
        text = f"\x1b[{_COLORS[color]}m{text}\x1b[0m"
    stream.write(text + "\n")


def _is_capable(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def say_json(data: object) -> None:
    """In ASCII, so that every control character is escaped."""
    json.dump(data, sys.stdout, indent=2, default=_jsonable)
    sys.stdout.write("\n")


def say_json_list(members: Iterable[object]) -> None:
    """One member to a line, without holding them all."""
    sys.stdout.write("[")
    for number, member in enumerate(members):
        sys.stdout.write(f"{',' if number else ''}\n  {json.dumps(member, default=_jsonable)}")
    sys.stdout.write("\n]\n")


def _jsonable(thing: Any) -> Any:
    if isinstance(thing, datetime):
        return thing.isoformat()
    return fields_of(thing)


def fields_of(report: Any) -> dict[str, Any]:
    return {field.name: getattr(report, field.name) for field in dataclasses.fields(report)}


def table(
    headings: Sequence[str],
    rows: Sequence[Sequence[str] | str],
    *,
    right: Collection[str] = (),
    clip_last: bool = False,
) -> None:
    """A row that is a string is a remark. Only the last column is cut, and only on a terminal."""
    from rich.cells import cell_len, set_cell_size

    lines = [row if isinstance(row, str) else list(map(safe, row)) for row in (headings, *rows)]
    columns = zip(*(line for line in lines if not isinstance(line, str)), strict=True)
    widths = [min(_WIDEST_PADDING, max(map(cell_len, column))) for column in columns]
    room = shutil.get_terminal_size().columns - sum(widths[:-1]) - len(_GAP) * len(widths[:-1])
    room = max(room, _NARROWEST_CLIP) if clip_last and sys.stdout.isatty() else sys.maxsize
    for number, line in enumerate(lines):
        if isinstance(line, str):
            say(line, "cyan")
            continue
        if cell_len(line[-1]) > room:
            line[-1] = set_cell_size(line[-1], room - 3) + "..."
        cells = []
        for heading, cell, width in zip(headings, line, widths, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if heading in right else cell + padding)
        say(_GAP.join(cells).rstrip(" "), None if number else "bold")


def facts(pairs: dict[str, str]) -> None:
    width = max(map(len, pairs))
    for name, value in pairs.items():
        say(f"{name:<{width}}{_GAP}{value}")


@contextmanager
def progress(doing: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on stderr, if that is a terminal. It pulses until it is told a count and a total."""
    if not _is_capable(sys.stderr):
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(file=sys.stderr)
    with Progress(console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(doing, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total or None)


def confirm(question: str, *, yes: bool) -> None:
    """Return only with the user's consent."""
    if yes:
        return
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise NotConfirmedError("there is no terminal to ask on, so nothing changed. Add --yes.")
    sys.stdout.flush()
    click.echo(safe(f"{question} [y/N] ", sys.stderr), nl=False, err=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise NotConfirmedError("not confirmed, so nothing changed.")
