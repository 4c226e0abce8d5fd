"""Items as they are stored, for moving, checking and salvaging without the user's classes.

Each function works in one transaction. One that takes `after` does a page of the work, and returns
a position to pass to the next call, or None at the end. Expired items count until they are swept.
"""

import math
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from edgeckpt.errors import CorruptionError, InputError
from edgeckpt.items import changes, consistency, layout, reading, sketches
from edgeckpt.items.consistency import Problem, problem_in
from edgeckpt.items.consistency import verify as verify
from edgeckpt.items.editor import Editor, remove_all
from edgeckpt.items.layout import IndexChoice, Namespace, Row, Serialized
from edgeckpt.items.reading import dimensions as dimensions
from edgeckpt.storage import Transaction, timeline
from edgeckpt.storage.tables import ITEMS

_PAGE_BYTES = 4_000_000


class RawItem(NamedTuple):
    namespace: Namespace
    key: str
    value: Serialized  # as the serde's `dumps_typed` gave it, not encrypted
    created: int  # microseconds since 1970
    updated: int
    ttl: float | None = None  # minutes
    remaining: float | None = None  # seconds until it expires, or negative; None is all of `ttl`
    fields: IndexChoice = None  # the `index` argument of its put
    vectors: tuple[bytes, ...] = ()  # little-endian float32
    order: int | None = None  # searches list the highest first; None takes `updated`


class Totals(NamedTuple):
    items: int
    bytes: int  # of stored values and vectors, without keys and LMDB's own overhead


def totals(txn: Transaction) -> Totals:
    """Reads one small row for each namespace."""
    items = size = 0
    for _, _, summary in reading.namespaces(txn, ()):
        items, size = items + summary.items, size + summary.size
    return Totals(items, size)


def namespaces(txn: Transaction, prefix: Namespace = ()) -> list[tuple[Namespace, Totals]]:
    found = reading.namespaces(txn, _checked(txn, prefix))
    return [(namespace, Totals(summary.items, summary.size)) for namespace, _, summary in found]


def get(txn: Transaction, namespace: Namespace, key: str) -> RawItem | None:
    row = reading.find(txn, layout.stem_of(_checked(txn, namespace)), key)
    return None if row is None else _raw_item(txn, row, timeline.now(txn).age)


def page(
    txn: Transaction, prefix: Namespace = (), after: bytes | None = None, *, limit: int = 256
) -> tuple[list[RawItem], bytes | None]:
    """Items by namespace and key. Puts do not change that order, so none repeats or is missed."""
    items: list[RawItem] = []
    age, size, prefix = timeline.now(txn).age, 0, _checked(txn, prefix)
    start = None if after is None else after + b"\0"
    for name, order in txn.scan(ITEMS, layout.KEY + layout.stem_prefix(prefix), start=start):
        stem = layout.stem_in(name)
        if reading.is_under(txn, stem, prefix):
            row = reading.row_at(txn, stem, int.from_bytes(order, "big"))
            items.append(_raw_item(txn, row, age))
            size += len(items[-1].value[1]) + row.vector_bytes
            if len(items) >= limit or size >= _PAGE_BYTES:
                return items, name
    return items, None


def put(txn: Transaction, items: Iterable[RawItem]) -> None:
    """Store items with their own dates and vectors, replacing any of the same namespace and key."""
    changes.note_copy(txn)
    with Editor(txn) as editor:
        for item in items:
            namespace = _checked(txn, item.namespace)
            if fault := _fault(item):
                raise InputError(f"{txn.codec.path}: item {item.key!r} of {namespace} {fault}.")
            editor.put(
                namespace,
                item.key,
                reading.find(txn, layout.stem_of(namespace), item.key),
                (*item.value, item.fields),
                item.vectors,
                item.ttl,
                dates=(item.created, item.updated),
                order=max(0, item.updated if item.order is None else item.order),
                remaining=item.remaining,
            )


def delete(txn: Transaction, namespace: Namespace, key: str) -> bool:
    row = reading.find(txn, layout.stem_of(_checked(txn, namespace)), key)
    return row is not None and remove_all(txn, [row]) == 1


def delete_some(txn: Transaction, prefix: Namespace, limit: int) -> int:
    """Remove up to `limit` items under `prefix`. Fewer than that means that none is left."""
    stems = (stem for _, stem, _ in reading.namespaces(txn, _checked(txn, prefix)))
    rows = (row for stem in stems for row in reading.newest_in(txn, stem))
    return remove_all(txn, list(islice(rows, limit)))


def intact_page(
    txn: Transaction, after: bytes | None = None
) -> tuple[list[RawItem], list[Problem], bytes | None]:
    """Read past damage: a page of the items that are intact, and a problem for each other one.

    An item that has lost only its vectors is returned without them, and reported too.
    """
    try:
        age = timeline.now(txn).age
    except CorruptionError:
        age = None
    items: list[RawItem] = []
    problems: list[Problem] = []
    size, last = 0, None
    start = layout.ITEM if after is None else after + b"\0"
    for count, (key, record) in enumerate(txn.scan_unverified(ITEMS, b"", start=start), 1):
        if record is None:
            continue  # `check_links` reports it. Its key may be damaged too, so it ends no page
        if key[:1] > layout.KEY:
            break
        if key.startswith(layout.KEY):
            problems += consistency.check_name(txn, key, record)
        else:
            row = layout.decode_row(*layout.split_address(key[1:]), record)
            if item := _salvage(txn, row, age, problems):
                items.append(item)
                size += len(item.value[1]) + row.vector_bytes
        if count >= consistency.PAGE_ROWS or size >= _PAGE_BYTES:
            last = key
            break
    return items, problems + consistency.check_links(txn, start, last or layout.STATE), last


def _salvage(
    txn: Transaction, row: Row, age: float | None, problems: list[Problem]
) -> RawItem | None:
    try:
        item = _raw_item(txn, row._replace(vector_page=0), age)
    except CorruptionError:
        problems.append(problem_in(txn, row.stem, row.key, "its value or name is damaged"))
        return None
    try:
        return item._replace(vectors=reading.vectors_of(txn, row))
    except CorruptionError:
        what = "its vectors are damaged; reindex() makes new ones"
        problems.append(Problem(item.namespace, item.key, what))
        return item


def _raw_item(txn: Transaction, row: Row, age: float | None) -> RawItem:
    type_, data, fields = reading.body_of(txn, row)
    remaining = None if row.expires is None or age is None else row.expires / 1000 - age
    return RawItem(
        reading.namespace_of(txn, row.stem),
        row.key,
        (type_, data),
        row.created,
        row.updated,
        row.ttl,
        remaining,
        fields,
        reading.vectors_of(txn, row),
        row.order,
    )


def _checked(txn: Transaction, namespace: Namespace) -> Namespace:
    if fault := layout.label_fault(namespace):
        raise InputError(f"{txn.codec.path}: {namespace!r} is not a namespace: {fault}.")
    return tuple(namespace)


def _fault(item: RawItem) -> str | None:
    if not item.namespace or not isinstance(item.key, str):
        return "needs a namespace, and a string as its key"
    dates = item.created, item.updated, item.order or 0
    if not all(isinstance(date, int) and date in layout.DATES for date in dates):
        return "has a date that is not microseconds within the years 1 to 9999"
    if not math.isfinite(item.ttl or 0) or math.isnan(item.remaining or 0):
        return "has a TTL that is not a number"
    if not all(v and len(v) % 4 == 0 and sketches.is_finite(v) for v in item.vectors):
        return "has a vector that is not finite float32 numbers"
    return None
