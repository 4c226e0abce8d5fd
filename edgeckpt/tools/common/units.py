"""Sizes, ages, times, counts, namespaces and filters, as people type and read them."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from edgeckpt.compat.dates import parse_date

_NUMBER = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgt])(i?))?b?")
_AGE_PART = re.compile(rf"{_NUMBER}\s*([a-z]+)\s*")
_DAY = 86_400
_SECONDS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        _DAY: "d day days",
        7 * _DAY: "w week weeks",
        365 * _DAY: "y year years",
    }.items()
    for name in names.split()
}
_LONGEST_AGE = 1000 * 365 * _DAY  # `datetime` can still hold a date this far back


def parse_size(text: str) -> int:
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is no size. Write it like 500MB or 1.5 GiB.")
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    unit: int = (1024 if binary else 1000) ** power
    return int(Decimal(number) * unit)


def parse_age(text: str) -> timedelta:
    """A capital M is refused: if it meant months, reading it as minutes would delete too much."""
    typed = re.sub("[A-LN-Z]", lambda letter: letter[0].lower(), text.strip())
    parts = _AGE_PART.findall(typed)
    if not parts or _AGE_PART.sub("", typed) or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f"{text!r} is no age. Write it like 30d, 12h or 1h30m; m is minutes.")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if seconds > _LONGEST_AGE:
        raise ValueError(f"{text!r} is over a thousand years. Give a shorter age.")
    return timedelta(seconds=seconds)


def parse_percent(text: str) -> float:
    match = re.fullmatch(rf"{_NUMBER}\s*%", text.strip())
    if not match or not math.isfinite(percent := float(match[1])):
        raise ValueError(f"{text!r} is no percentage. Write it like 5%.")
    return percent / 100


def parse_count(text: str) -> int:
    if not re.fullmatch("[0-9]+", text.strip()):
        raise ValueError(f"{text!r} is no whole number. Write it like 5000.")
    return int(text)


def parse_namespace(text: str) -> tuple[str, ...]:
    labels = tuple(text.split("."))
    if not all(labels):
        raise ValueError(f"{text!r} has an empty label. Write a namespace like users.ana.")
    return labels


class _MetadataValue:
    """Equals any stored value that is written this way: `42` matches both "42" and 42."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __eq__(self, stored: object) -> bool:
        # A missing field reads as None, and `user=null` must not match every thread without a user.
        return stored is not None and self._text in (stored, json.dumps(stored))


def parse_metadata(pairs: Iterable[str]) -> dict[str, Any] | None:
    wanted: dict[str, Any] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise ValueError(f"{pair!r} is not KEY=VALUE.")
        if key in wanted:
            raise ValueError(f"{key!r} is given twice, and no thread has both values.")
        wanted[key] = _MetadataValue(value)
    return wanted or None


def size(count: float) -> str:
    if abs(count) < 1000:
        return f"{count:.0f} B"
    for unit in ("kB", "MB", "GB", "TB"):  # noqa: B007
        count /= 1000
        if abs(count) < 999.95:
            break
    return f"{count:.1f} {unit}"


def age(seconds: float) -> str:
    for unit, length in (("d", _DAY), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f}{unit}"
    return f"{seconds:.0f}s"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    return f"{seconds:.1f} s" if seconds < 120 else age(seconds)


def local_time(when: object, *, seconds: bool = True) -> str:
    """A checkpoint's time is stored as text, which is shown as it is if it is no valid date."""
    try:
        date = when if isinstance(when, datetime) else parse_date(str(when))
        return date.astimezone().strftime("%Y-%m-%d %H:%M:%S" if seconds else "%Y-%m-%d %H:%M")
    except (ValueError, OverflowError, OSError):
        return "-" if when is None else str(when)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}..."


def tally(names: Iterable[str]) -> str:
    """Such as "model, tools x2"."""
    return ", ".join(f"{name} x{n}" if n > 1 else name for name, n in Counter(names).items())


def totals(report: Any) -> str:
    """The counts in the report of a check, a salvage, a transfer, a restore or a rekeying."""
    threads, items = count(report.threads, "thread"), count(report.items, "item")
    return f"{threads}, {count(report.checkpoints, 'checkpoint')} and {items}"
