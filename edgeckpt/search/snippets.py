"""Choosing the part of a text that best shows why it was found."""

import re
from collections.abc import Mapping
from math import fsum

from edgeckpt.search import words

_PARTS = 5  # in a snippet
# About 30 characters, up to the end of a word if one ends soon.
_PART = re.compile(r".{1,28}(?:\S{0,20}(?: |$))?")


def snippet(text: str, weights: Mapping[bytes, float]) -> str:
    """One line, with an ellipsis where it is cut."""
    parts, count = _PART.findall(" ".join(text.split())), words.counter(weights)

    def weight_from(start: int) -> float:
        _, counts = count("".join(parts[start : start + _PARTS]))
        return fsum(weights[term] for term in counts)

    scores = [weight_from(start) for start in range(max(1, len(parts) - _PARTS + 1))]
    # Neighbouring windows tie when they hold the same words. The middle one centres those.
    first = last = scores.index(max(scores))
    while last + 1 < min(len(scores), first + _PARTS) and scores[last + 1] == scores[first]:
        last += 1
    start = (first + last) // 2 if first else 0
    shown = "".join(parts[start : start + _PARTS]).strip()
    return f"{'…' if start else ''}{shown}{'…' if start + _PARTS < len(parts) else ''}"
