"""Choosing the part of a text that best shows why it was found."""

import re
from collections.abc import Mapping
from math import fsum

from edgeckpt.search import words

_SECTION = 10_000  # characters. A long text is first narrowed down to one of these
_PARTS = 5  # in a snippet
# About 30 characters, up to the end of a word if one ends soon.
_PART = re.compile(r".{1,28}(?:\S{0,20}(?: |$))?")


def snippet(text: str, weights: Mapping[bytes, float]) -> str:
    """One line, with an ellipsis where it is cut."""
    count = words.counter(weights)

    def weight_of(part: str) -> float:
        return fsum(weights[term] for term in count(part)[1])

    at = max(range(0, len(text), _SECTION), key=lambda at: weight_of(_section(text, at)))
    section = _section(text, at)
    parts = _PART.findall(" ".join(section.split()))
    starts = range(max(1, len(parts) - _PARTS + 1))
    scores = [weight_of("".join(parts[start : start + _PARTS])) for start in starts]
    # Neighbouring windows tie when they hold the same words. The middle one centres those.
    first = last = scores.index(max(scores))
    while last + 1 < min(len(scores), first + _PARTS) and scores[last + 1] == scores[first]:
        last += 1
    start = (first + last) // 2 if first else 0
    shown = "".join(parts[start : start + _PARTS]).strip()
    goes_on = start + _PARTS < len(parts) or at + len(section) < len(text)
    return f"{'…' if at or start else ''}{shown}{'…' if goes_on else ''}"


def _section(text: str, start: int) -> str:
    """Sections overlap, so that each snippet lies whole in one."""
    return text[start : start + _SECTION + 500]
