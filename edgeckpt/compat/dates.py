"""Reading the ISO 8601 dates that LangGraph and its savers store."""

import re
from datetime import date, datetime

# Python 3.10's `fromisoformat` reads only what `isoformat` writes, so the others are put that way.
_CLOCK = r"(\d\d)(?::?(\d\d)(?::?(\d\d)(?:[.,](\d+))?)?)?"
_DATE = re.compile(
    rf"(\d{{4}})(-?)(?:(\d\d)\2(\d\d)|W(\d\d)(?:\2(\d))?)(?:.{_CLOCK}(?:(Z)| ?([+-]){_CLOCK})?)?",
    re.ASCII | re.DOTALL,
)


def parse_date(text: str) -> datetime:
    """`datetime.fromisoformat` as of Python 3.11."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return datetime.fromisoformat(in_full(text))


def in_full(text: str) -> str:
    """The same date with every separator, six fraction digits and a numeric offset."""
    if not (match := _DATE.fullmatch(text)):
        return text
    year, _, month, day, week, weekday = match.groups()[:6]
    days = f"{year}-{month}-{day}"
    if week:
        days = date.fromisocalendar(int(year), int(week), int(weekday or 1)).isoformat()
    is_utc, sign = match.group(11, 12)
    zone = sign + _clock(*match.group(13, 14, 15, 16)) if sign else "+00:00" if is_utc else ""
    return f"{days}T{_clock(*match.group(7, 8, 9, 10))}{zone}"


def _clock(hours: str | None, minutes: str | None, seconds: str | None, part: str | None) -> str:
    return f"{hours or '00'}:{minutes or '00'}:{seconds or '00'}.{part or '':0<6.6}"
