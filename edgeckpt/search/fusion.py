"""Reciprocal rank fusion: one ranking out of several whose scores cannot be compared."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T", bound=Hashable)

_K = 60
# Ranks add up only this far down, so that a later page of results never reorders an earlier one.
DEPTH = 100


def fuse(rankings: Iterable[Sequence[T]]) -> dict[T, float]:
    """Each one's score. The rankings must go down to `DEPTH`, and to the last result wanted."""
    ranks: dict[T, list[int]] = {}
    for ranking in rankings:
        for rank, one in enumerate(ranking, 1):
            ranks.setdefault(one, []).append(rank)
    return {
        one: sum(1 / (_K + rank) for rank in found if rank <= DEPTH) or 1 / (_K + min(found))
        for one, found in ranks.items()
    }
