"""The store's reading operations, within one transaction."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby, islice, takewhile
from typing import Any

from langgraph.store.base import Item, ListNamespacesOp, MatchCondition, SearchItem, SearchOp

from edgeckpt.items import layout, reading
from edgeckpt.items.filters import Predicate
from edgeckpt.items.layout import Namespace, Row
from edgeckpt.serde.serializer import Serializer
from edgeckpt.storage import Transaction, timeline
from edgeckpt.store.ttl import Lifetimes

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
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


class Reader:
    """Takes operations that have been checked."""

    __slots__ = ("_lifetimes", "_omit_expired", "_serializer", "_txn", "_watch")

    def __init__(
        self, txn: Transaction, serializer: Serializer, lifetimes: Lifetimes, omit_expired: bool
    ) -> None:
        self._txn = txn
        self._serializer = serializer
        self._lifetimes = lifetimes
        self._omit_expired = omit_expired
        self._watch: timeline.Stopwatch | None = None

    def find(self, namespace: Namespace, key: str) -> Row | None:
        row = reading.find(self._txn, layout.stem_of(namespace), key)
        return row if row and (row.expires is None or self.shows(row)) else None

    def get(self, namespace: Namespace, key: str, refresh: bool) -> Item | None:
        row = self.find(namespace, key)
        if row is None:
            return None
        created, updated = _dates(row)
        value = self._deliver(row, refresh)
        return Item(
            value=value, key=key, namespace=namespace, created_at=created, updated_at=updated
        )

    def search(
        self, op: SearchOp, test: Predicate | None, vector: bytes | None
    ) -> list[SearchItem]:
        def admit(row: Row) -> bool:
            return self.shows(row) and (test is None or test(self._deliver(row, False)))

        txn, prefix, end = self._txn, op.namespace_prefix, op.offset + op.limit
        if not op.limit:
            return []
        if vector is not None:
            from edgeckpt.items.nearest import nearest  # numpy is optional

            return [
                self._hit(reading.namespace_of(txn, row.stem), row, op.refresh_ttl, score)
                for score, row in nearest(txn, prefix, vector, end, admit)[op.offset :]
            ]
        found = reading.newest_under(txn, prefix)
        if test or self._omit_expired:
            found = (one for one in found if admit(one[1]))
        page, refresh = list(islice(found, op.offset, end)), op.refresh_ttl
        return [self._hit(namespace, row, refresh, None) for namespace, row in page]

    def list_namespaces(self, op: ListNamespacesOp) -> list[Namespace]:
        shortened = (namespace[: op.max_depth] for namespace in self._matching(op))
        distinct = (namespace for namespace, _ in groupby(shortened))
        return list(islice(distinct, op.offset, op.offset + op.limit))

    def _matching(self, op: ListNamespacesOp) -> Iterator[Namespace]:
        conditions = op.match_conditions or ()
        prefixes = (condition.path for condition in conditions if condition.match_type == "prefix")
        literal = (tuple(takewhile(lambda label: label != "*", path)) for path in prefixes)
        for namespace, stem, _ in reading.namespaces(self._txn, max(literal, key=len, default=())):
            if all(_meets(condition, namespace) for condition in conditions) and (
                not self._omit_expired or any(map(self.shows, reading.newest_in(self._txn, stem)))
            ):
                yield namespace

    def shows(self, row: Row) -> bool:
        if row.expires is None or not self._omit_expired:
            return True
        return not self._lifetimes.hides(row, self._now())

    def _hit(
        self, namespace: Namespace, row: Row, refresh: bool, score: float | None
    ) -> SearchItem:
        created, updated = _dates(row)
        return SearchItem(namespace, row.key, self._deliver(row, refresh), created, updated, score)

    def _deliver(self, row: Row, refresh: bool) -> Any:
        value = self._serializer.loads(reading.body_of(self._txn, row)[:2])
        if refresh and row.expires is not None:
            self._lifetimes.refresh(row, self._now())
        return value

    def _now(self) -> timeline.Stopwatch:
        if self._watch is None:
            self._watch = timeline.stopwatch(self._txn, self._lifetimes.clock)
        return self._watch
