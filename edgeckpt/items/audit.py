"""Checking that the store's rows, blobs and indexes agree, and that nothing is left over."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from edgeckpt.errors import CorruptionError
from edgeckpt.items import layout, pages, reading, sketches
from edgeckpt.items.layout import Namespace, Row, Summary
from edgeckpt.storage import Transaction, encoding
from edgeckpt.storage.tables import BLOBS, ITEMS, Table

PAGE_ROWS = 500
_PAGE_BYTES = 1_000_000


class Problem(NamedTuple):
    namespace: Namespace | None  # None where the damage hides it
    key: str | None
    what: str

    def __str__(self) -> str:
        names = [repr(name) for name in (self.namespace, self.key) if name is not None]
        return f"{' '.join(['store', *names])}: {self.what}"


def about(txn: Transaction, stem: bytes, key: str | None, what: str) -> Problem:
    try:
        return Problem(reading.namespace_of(txn, stem), key, what)
    except CorruptionError:
        return Problem(None, key, what)


def verify(txn: Transaction, after: bytes | None = None) -> tuple[list[Problem], bytes | None]:
    """One page of the check. Each row is judged within one transaction, so writers may go on."""
    table = BLOBS if after and after.startswith(BLOBS.tag) else ITEMS
    start = after[1:] if after else b""
    problems: list[Problem] = []
    size, following = 0, None
    for count, (key, record) in enumerate(txn.scan_unverified(table, b"", start=start)):
        if record is None:
            problems.append(Problem(None, None, f"row {key[:24].hex()} fails its checksum"))
        elif size and (count >= PAGE_ROWS or size >= _PAGE_BYTES):
            following = key
            break
        else:
            size += len(key) + len(record)
            problems += _check(txn, table, key, record)
    if table is ITEMS:
        problems += gaps(txn, start, following)
    if following is None:
        return problems, BLOBS.tag if table is ITEMS else None
    return problems, table.tag + following


def gaps(txn: Transaction, start: bytes, end: bytes | None) -> list[Problem]:
    """A problem unless the links prove that no row is missing between these keys."""
    try:
        for key, _ in txn.scan(ITEMS, b"", start=start):
            if end is not None and key >= end:
                break
    except CorruptionError:
        return [Problem(None, None, "some rows are damaged or missing")]
    return []


def lost_item(txn: Transaction, name: bytes, order: bytes) -> list[Problem]:
    """A problem unless the item that a key's row names is there."""
    stem = layout.stem_in(name)
    with suppress(CorruptionError):
        if layout.name_key(stem, reading.row_at(txn, stem, int.from_bytes(order)).key) == name:
            return []
    key = name[1 + len(stem) :][: layout.CLIP].decode(errors="replace")
    return [about(txn, stem, key, "the item is damaged or missing")]


def _check(txn: Transaction, table: Table, key: bytes, record: bytes) -> list[Problem]:
    kind = key[:1]
    paged = pages.SKETCHES if table is ITEMS else pages.VECTORS
    if kind == paged.tag:
        return _collect(txn, key[1:-4], None, lambda: _page(txn, paged, key))
    if table is BLOBS and kind == layout.VALUE:
        return _collect(txn, key[1:-8], None, lambda: _value(txn, key))
    if table is ITEMS:
        if kind == layout.ITEM:
            row = layout.decode_row(*layout.split_address(key[1:]), record)
            return _collect(txn, row.stem, row.key, lambda: _item(txn, row))
        if kind == layout.KEY:
            return lost_item(txn, key, record)
        if kind == layout.EXPIRY:
            return _collect(txn, key[9:-8], None, lambda: _expiry(txn, key))
        if kind == layout.NAMESPACE:
            return _collect(txn, key[1:], None, lambda: _namespace(txn, key[1:], record))
        if key == layout.STATE:
            return []
    return [Problem(None, None, f"row {key[:24].hex()} of {table.name} is of no known kind")]


def _collect(
    txn: Transaction, stem: bytes, key: str | None, faults: Callable[[], Iterator[str]]
) -> list[Problem]:
    try:
        found = list(faults())
    except CorruptionError:
        found = ["a record that it needs is damaged or missing"]
    return [about(txn, stem, key, what) for what in found]


def _item(txn: Transaction, row: Row) -> Iterator[str]:
    reading.body_of(txn, row)
    if txn.get(ITEMS, layout.name_key(row.stem, row.key)) != row.order.to_bytes(8):
        yield "its key does not lead to it"
    summary = reading.summary_of(txn, row.stem)
    if (
        summary is None
        or summary.newest < row.order
        or summary.sketch_ends[1] < row.sketch_page
        or summary.vector_ends[1] < row.vector_page
    ):
        yield "its namespace does not list it"
    if row.order > layout.read_state(txn).order:
        yield "it is newer than the store's last write"
    if row.expires is not None and txn.get(ITEMS, layout.expiry_key(row)) is None:
        yield "it would never be swept"
    if vectors := reading.vectors_of(txn, row):
        page = pages.SKETCHES.read(txn, pages.SKETCHES.key(row.stem, row.sketch_page))
        stored = pages.entries_of(page, row.order)
        if len(stored) != len(vectors) or not all(map(sketches.is_sketch_of, stored, vectors)):
            yield "the vector index does not match its vectors"


def _expiry(txn: Transaction, key: bytes) -> Iterator[str]:
    row = reading.row_if_any(txn, *layout.split_address(key[9:]))
    if row is None or row.expires is None or layout.expiry_key(row) != key:
        yield "an expiry belongs to no item"


def _namespace(txn: Transaction, stem: bytes, record: bytes) -> Iterator[str]:
    summary = Summary(*encoding.unpack(record))
    items = size = 0
    for row in reading.newest_in(txn, stem):
        items, size = items + 1, size + row.size
    if not items or (items, size) != (summary.items, summary.size):
        yield f"it counts {summary.items} items of {summary.size} bytes, and has {items} of {size}"


def _page(txn: Transaction, kind: pages.Kind, key: bytes) -> Iterator[str]:
    stem, number = key[1:-4], int.from_bytes(key[-4:])
    for order in set(pages.owners(kind.read(txn, key))):
        row = reading.row_if_any(txn, stem, order)
        if not row or number != (row.vector_page if kind == pages.VECTORS else row.sketch_page):
            yield "a vector belongs to no item"


def _value(txn: Transaction, key: bytes) -> Iterator[str]:
    row = reading.row_if_any(txn, *layout.split_address(key[1:]))
    if row is None or row.body is not None:
        yield "a stored value belongs to no item"
