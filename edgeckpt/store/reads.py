"""The store's reading operations, within one transaction."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from itertools import groupby, islice, takewhile
from typing import Any

from langgraph.store.base import Item, MatchCondition, SearchItem, SearchOp

from edgeckpt.items import layout, reading
from edgeckpt.items.filters import Predicate
from edgeckpt.items.layout import Namespace, Row
from edgeckpt.search import fusion
from edgeckpt.serde.serializer import Serializer
from edgeckpt.storage import Transaction, timeline
from edgeckpt.store.keywords import Keywords, Ranking, fused
from edgeckpt.store.ttl import ExpiryTracker

Value = dict[str, Any] | None  # of an item; None stands for no item

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)


def matches(pattern: Sequence[str], labels: Sequence[str]) -> bool:
    """Whether `labels` start with `pattern`, in which `*` stands for any one label."""
    pairs = zip(pattern, labels, strict=False)
    return len(labels) >= len(pattern) and all(wanted in ("*", label) for wanted, label in pairs)


def _meets(condition: MatchCondition, namespace: Namespace) -> bool:
    direction = 1 if condition.match_type == "prefix" else -1
    return matches(condition.path[::direction], namespace[::direction])


def _dates(row: Row) -> tuple[datetime, datetime]:
    created = _EPOCH + _MICROSECOND * row.created
    return created, created if row.updated == row.created else _EPOCH + _MICROSECOND * row.updated


@dataclass(slots=True)
class Reader:
    """Takes validated arguments. What it notes in `expiry` is safe to note again on a retry."""

    txn: Transaction
    serializer: Serializer
    expiry: ExpiryTracker
    omit_expired: bool
    _watch: timeline.Stopwatch | None = None

    def find(self, namespace: Namespace, key: str) -> Row | None:
        row = reading.find(self.txn, layout.stem_of(namespace), key)
        return row if row and (row.expires is None or self.is_visible(row)) else None

    def get(self, namespace: Namespace, key: str, refresh: bool) -> Item | None:
        row = self.find(namespace, key)
        if row is None:
            return None
        created, updated = _dates(row)
        value = self._value(row, refresh)
        return Item(
            value=value, key=key, namespace=namespace, created_at=created, updated_at=updated
        )

    def search(
        self,
        op: SearchOp,
        test: Predicate | None,
        vector: bytes | None,
        keywords: Keywords | None,
        page: range,
    ) -> list[SearchItem]:
        def admit(row: Row) -> bool:
            return self.is_visible(row) and (test is None or test(self._value(row, False)))

        prefix, refresh = tuple(op.namespace_prefix), op.refresh_ttl
        if not page:
            return []
        if vector is not None or keywords is not None:
            ranked = self._ranked(prefix, vector, keywords, page.stop, admit)
            return [
                self._result(reading.namespace_of(self.txn, row.stem), row, refresh, score)
                for score, row in ranked[page.start : page.stop]
            ]
        found = reading.newest_under(self.txn, prefix)
        if test or self.omit_expired:
            found = (one for one in found if admit(one[1]))
        hits = list(islice(found, page.start, page.stop))
        return [self._result(namespace, row, refresh, None) for namespace, row in hits]

    def _ranked(
        self,
        prefix: Namespace,
        vector: bytes | None,
        keywords: Keywords | None,
        count: int,
        admit: Callable[[Row], bool],
    ) -> Ranking:
        rankings = []
        if vector is not None and keywords is not None:
            count = max(count, fusion.DEPTH)
        if vector is not None:
            from edgeckpt.items.nearest import nearest  # numpy is optional

            rankings.append(nearest(self.txn, prefix, vector, count, admit))
        if keywords is not None:
            rankings.append(keywords.best(self.txn, prefix, count, admit, self.serializer.loads))
        return fused(*rankings) if len(rankings) > 1 else rankings[0]

    def list_namespaces(
        self, conditions: Sequence[MatchCondition], depth: int | None, page: range
    ) -> list[Namespace]:
        shortened = (namespace[:depth] for namespace in self._matching(conditions))
        distinct = (namespace for namespace, _ in groupby(shortened))
        return list(islice(distinct, page.start, page.stop))

    def _matching(self, conditions: Sequence[MatchCondition]) -> Iterator[Namespace]:
        prefixes = (condition.path for condition in conditions if condition.match_type == "prefix")
        literal = (tuple(takewhile(lambda label: label != "*", path)) for path in prefixes)
        for namespace, stem, _ in reading.namespaces(self.txn, max(literal, key=len, default=())):
            if all(_meets(condition, namespace) for condition in conditions) and (
                not self.omit_expired
                or any(map(self.is_visible, reading.newest_in(self.txn, stem)))
            ):
                yield namespace

    def is_visible(self, row: Row) -> bool:
        if row.expires is None or not self.omit_expired:
            return True
        return not self.expiry.should_omit(row, self._now())

    def _result(
        self, namespace: Namespace, row: Row, refresh: bool, score: float | None
    ) -> SearchItem:
        created, updated = _dates(row)
        return SearchItem(namespace, row.key, self._value(row, refresh), created, updated, score)

    def _value(self, row: Row, refresh: bool) -> Any:
        value = self.serializer.loads(reading.body_of(self.txn, row)[:2])
        if refresh and row.expires is not None:
            self.expiry.refresh(row, self._now())
        return value

    def _now(self) -> timeline.Stopwatch:
        if self._watch is None:
            self._watch = timeline.stopwatch(self.txn, self.expiry.clock)
        return self._watch
