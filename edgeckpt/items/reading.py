"""Finding items and namespaces. A reference to a row that is missing raises as damage."""

import heapq
from collections.abc import Iterator
from itertools import groupby

from edgeckpt.items import layout, vector_pages
from edgeckpt.items.layout import ITEM, NAMESPACE, Body, Namespace, Row, Summary
from edgeckpt.storage import Transaction, encoding
from edgeckpt.storage.tables import BLOBS, ITEMS

# A namespace in the heap of `_merged`: its next order negated, stem, labels, open scan, next row.
_Source = tuple[int, bytes, Namespace | None, Iterator[Row] | None, Row | None]


def find(txn: Transaction, stem: bytes, key: str) -> Row | None:
    order = txn.get(ITEMS, layout.name_key(stem, key))
    return None if order is None else row_at(txn, stem, int.from_bytes(order, "big"))


def row_if_any(txn: Transaction, stem: bytes, order: int) -> Row | None:
    record = txn.get(ITEMS, ITEM + stem + order.to_bytes(8, "big"))
    return None if record is None else layout.decode_row(stem, order, record)


def row_at(txn: Transaction, stem: bytes, order: int) -> Row:
    record = txn.get(ITEMS, ITEM + stem + order.to_bytes(8, "big"))
    if record is None:
        raise txn.damage("an item that the store's index names is missing")
    return layout.decode_row(stem, order, record)


def body_of(txn: Transaction, row: Row) -> Body:
    body = row.body
    if isinstance(body, tuple):
        return body
    plain = txn.get(BLOBS, layout.value_key(row)) if body is None else txn.codec.decode(body)
    if plain is None:
        raise txn.damage(f"the value of store item {row.key[:80]!r} is missing")
    return encoding.unpack(plain)  # type: ignore[no-any-return]


def vectors_of(txn: Transaction, row: Row) -> tuple[bytes, ...]:
    if not row.vector_page:
        return ()
    page = vector_pages.VECTORS.read(txn, vector_pages.VECTORS.key(row.stem, row.vector_page))
    if vectors := vector_pages.entries_of(page, row.order):
        return vectors
    raise txn.damage(f"the vectors of store item {row.key[:80]!r} are missing")


def summary_of(txn: Transaction, stem: bytes) -> Summary | None:
    record = txn.get(ITEMS, NAMESPACE + stem)
    return None if record is None else Summary(*encoding.unpack(record))


def namespace_of(txn: Transaction, stem: bytes) -> Namespace:
    if not layout.is_clipped(stem):
        return layout.labels_of(stem)
    summary = summary_of(txn, stem)
    if summary is None or summary.labels is None:
        raise txn.damage("the name of one of the store's namespaces is missing")
    return summary.labels


def is_under(txn: Transaction, stem: bytes, prefix: Namespace) -> bool:
    return namespace_of(txn, stem)[: len(prefix)] == prefix


def namespaces(txn: Transaction, prefix: Namespace) -> Iterator[tuple[Namespace, bytes, Summary]]:
    """The namespaces under `prefix` in sorted order, with their stems and summaries."""
    rows = txn.scan(ITEMS, NAMESPACE + layout.stem_prefix(prefix))
    # Stems that were clipped to the same bytes sort by their hashes, not by their labels.
    for _, alike in groupby(rows, key=lambda row: row[0][: 1 + layout.CLIP]):
        found = []
        for key, record in alike:
            summary = Summary(*encoding.unpack(record))
            namespace = summary.labels or layout.labels_of(key[1:])
            if namespace[: len(prefix)] == prefix:
                found.append((namespace, key[1:], summary))
        yield from sorted(found)


def newest_in(txn: Transaction, stem: bytes) -> Iterator[Row]:
    for key, record in txn.scan_back(ITEMS, ITEM + stem):
        yield layout.decode_row(stem, int.from_bytes(key[-8:], "big"), record)


def newest_under(txn: Transaction, prefix: Namespace) -> Iterator[tuple[Namespace, Row]]:
    """The items under `prefix`, last written first."""
    stem = layout.stem_of(prefix)
    if not layout.is_clipped(stem):
        # A namespace's rows sort before those of its children. So if the last row is its own,
        # as it usually is, it has no children and there is nothing to merge.
        own = ITEM + stem
        for key, record in txn.scan_back(ITEMS, own[:-1]):
            if not key.startswith(own):
                break
            yield prefix, layout.decode_row(stem, int.from_bytes(key[-8:], "big"), record)
        else:
            return
    yield from _merged(txn, prefix)


def _merged(txn: Transaction, prefix: Namespace) -> Iterator[tuple[Namespace, Row]]:
    """A k-way merge by order, which opens a namespace's scan only when it may hold the next row."""
    heap: list[_Source] = []
    shared = layout.stem_prefix(prefix)
    for key, record in txn.scan(ITEMS, NAMESPACE + shared):
        newest, *_, labels = encoding.unpack(record)
        if len(shared) < layout.CLIP or is_under(txn, key[1:], prefix):
            heap.append((-newest, key[1:], labels, None, None))
    heapq.heapify(heap)
    while heap:
        _, stem, labels, rows, waiting = heapq.heappop(heap)
        namespace = labels or layout.labels_of(stem)
        if waiting is not None:
            yield namespace, waiting
        rows = rows or newest_in(txn, stem)
        for row in rows:
            if heap and (-row.order, stem) > heap[0][:2]:
                heapq.heappush(heap, (-row.order, stem, namespace, rows, row))
                break
            yield namespace, row


def by_expiry(txn: Transaction, after: Row | None = None) -> Iterator[Row]:
    """The items that have a TTL, in the order in which they expire by the uptime clock."""
    start = None if after is None else layout.expiry_key(after) + b"\0"
    for key, _ in txn.scan(ITEMS, layout.EXPIRY, start=start):
        yield row_at(txn, *layout.split_address(key[9:]))


def has_ttl(txn: Transaction) -> bool:
    """Whether any item has a TTL. The scan is unverified, so that damage does not raise here."""
    return any(txn.scan_unverified(ITEMS, layout.EXPIRY))


def dimensions(txn: Transaction) -> int | None:
    """The length of the stored vectors, or None if there are none."""
    # Unverified, so that one damaged page does not keep the whole store from opening.
    return layout.read_state(txn).dims if any(txn.scan_unverified(ITEMS, layout.SKETCHES)) else None
