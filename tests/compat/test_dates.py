"""Every Python reads the same dates."""

import sys
from datetime import datetime, timedelta, timezone
from itertools import product

import pytest

from edgeckpt.compat.dates import in_full, parse_date

UTC = timezone.utc


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-05-06T07:08:09Z", datetime(2024, 5, 6, 7, 8, 9, 0, UTC)),
        ("2024-05-06 07:08:09.5", datetime(2024, 5, 6, 7, 8, 9, 500_000)),
        ("2024-05-06T07:08:09,123456789+00", datetime(2024, 5, 6, 7, 8, 9, 123_456, UTC)),
        ("20240506T0708-0130", datetime(2024, 5, 6, 7, 8, 0, 0, timezone(-timedelta(minutes=90)))),
        ("2024-W19-2", datetime(2024, 5, 7)),
    ],
)
def test_the_forms_of_iso_8601_are_read(text, expected):
    for found in parse_date(text), datetime.fromisoformat(in_full(text)):
        assert (found, found.utcoffset()) == (expected, expected.utcoffset())


@pytest.mark.parametrize("text", ["", "soon", "2024-13-01", "2024-0506", "2024-W60", "2024-05-06T"])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError):
        parse_date(text)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="the reference is Python 3.11's parser")
def test_spelling_a_date_in_full_keeps_its_meaning():
    days = "2024-05-06", "20240506", "2024-W19-2", "2024W192", "2024-W19"
    clocks = "07", "07:08", "0708", "070809.1", *(f"07:08:09.{'7' * n}" for n in range(1, 10))
    for parts in product(days, "T ", clocks, ("", "Z", "+02", "-0130", "+02:00", "+02:00:30")):
        text = "".join(parts)
        assert datetime.fromisoformat(in_full(text)).isoformat() == parse_date(text).isoformat()
        assert in_full(text)[:26] == parse_date(text).isoformat(timespec="microseconds")[:26]
