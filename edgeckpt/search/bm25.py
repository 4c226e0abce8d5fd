"""Ranking documents by BM25, as SQLite's FTS5 does, with no index and in bounded memory.

A score depends on counts over all the documents, which are known only at the end. So the matches
wait in memory, and when they fill it, those that score worst so far are dropped. In the rare case
that one of them might have won after all, the documents are read a second time.
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from itertools import chain
from math import fsum, log
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

from edgeckpt.search import words

T = TypeVar("T")

K1, B = 1.2, 0.75
MEMORY = 3_000_000  # bytes of waiting matches
_MATCH_MEMORY = 1000  # about what one takes besides its text
_LEAST_WEIGHT = 1e-6  # of a term that half of the documents have, or more

# Its text, a key that all its versions share, a tie-breaker (the highest wins), and what it is.
Document = tuple[str, Hashable, Any, T]
_Match = tuple[int, dict[bytes, int], Document[T]]  # after its length, and its counts of terms


class Weights(NamedTuple):
    """What a score takes from the documents as a whole."""

    of_terms: Mapping[bytes, float]
    average_length: float

    def scores(self, matches: Iterable[_Match[T]]) -> list[float]:
        of_terms, per_term, scores = self.of_terms, K1 * B / self.average_length, []
        for length, counts, _ in matches:
            half = K1 * (1 - B) + per_term * length  # the count that earns half of a term's most
            parts = [of_terms[term] * n / (n + half) for term, n in counts.items()]
            scores.append((K1 + 1) * fsum(parts))  # `sum` would let the terms' order break a tie
        return scores


class _Dropped(NamedTuple):
    """What is remembered of matches that were dropped together."""

    best: float  # of their scores by `weights`
    weights: Weights
    terms: Collection[bytes]

    def ceiling(self, final: Weights) -> float:
        """None of them scores more than this by the `final` weights."""
        gain = sum(max(0.0, final.of_terms[t] - self.weights.of_terms[t]) for t in self.terms)
        longer = max(1.0, final.average_length / self.weights.average_length)
        return longer * (self.best + (K1 + 1) * gain) * (1 + 1e-9)


def best(
    documents: Callable[[], Iterable[Document[T]]], terms: Collection[bytes], limit: int
) -> tuple[list[tuple[float, Document[T]]], Weights]:
    """The best `limit` (one or more) of the documents that have a term, one version of each."""
    first: _Pass[T] = _Pass(terms, limit, None)
    found, weights = first.run(documents()), first.weights()
    if any(dropped.ceiling(weights) >= found[-1][0] for dropped in first.dropped):
        found = _Pass[T](terms, limit, weights).run(documents())
    return found, weights


class _Pass(Generic[T]):
    def __init__(self, terms: Collection[bytes], limit: int, final: Weights | None) -> None:
        self._terms, self._limit, self._final = terms, limit, final
        self._documents = self._length = 0
        self._having: Counter[bytes] = Counter()  # documents, by term, apart from those in `_new`
        self._kept: list[_Match[T]] = []
        self._new: list[_Match[T]] = []
        self.dropped: list[_Dropped] = []

    def run(self, documents: Iterable[Document[T]]) -> list[tuple[float, Document[T]]]:
        count, room = words.counter(self._terms), MEMORY
        for document in documents:
            length, counts = count(document[0])
            self._documents += length > 0
            self._length += length
            if counts:
                self._new.append((length, counts, document))
                if (room := room - _memory(document)) < 0:
                    self._drop_worst()
                    # More, if `limit` matches take more, so that the sorting stays linear.
                    room = max(MEMORY * 7 // 8, sum(_memory(kept[2]) for kept in self._kept))
        return [(score, match[2]) for score, match in self._sort(room=0)[0]]

    def weights(self) -> Weights:
        total, of_terms = self._documents, {}
        for term in self._terms:
            odds = (total - self._having[term] + 0.5) / (self._having[term] + 0.5)
            of_terms[term] = log(odds) if odds > 1 else _LEAST_WEIGHT
        return self._final or Weights(of_terms, self._length / total if total else 1.0)

    def _drop_worst(self) -> None:
        winners, losers = self._sort(room=MEMORY // 8)
        self._kept, self._new = [match for _, match in winners], []
        if losers:
            terms = set(chain.from_iterable([match[1] for _, match in losers]))
            self.dropped.append(_Dropped(losers[0][0], self.weights(), terms))

    def _sort(self, room: int) -> tuple[list[tuple[float, _Match[T]]], ...]:
        """The best `limit` matches and as many more as fit `room`, and then the others."""
        self._having.update(chain.from_iterable(map(itemgetter(1), self._new)))
        matches = sorted(self._kept + self._new, key=lambda match: match[2][2])
        scored = sorted(
            zip(self.weights().scores(matches), matches, strict=True), key=itemgetter(0)
        )
        winners: list[tuple[float, _Match[T]]] = []
        losers, keys = winners[:], set[Hashable]()
        while scored and (len(keys) < self._limit or room > 0):
            document = scored[-1][1][2]
            (losers if document[1] in keys else winners).append(scored.pop())
            keys.add(document[1])
            room -= _memory(document)
        return winners, losers + scored[::-1]


def _memory(document: Document[T]) -> int:
    return _MATCH_MEMORY + len(document[0])
