"""Checking that the store's rows, blobs and indexes agree, and that nothing is left over."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, takewhile
from typing import NamedTuple

from edgeckpt.errors import CorruptionError
from edgeckpt.items import layout, reading, sketches
from edgeckpt.items.layout import Namespace, Row, Summary
from edgeckpt.items.vector_pages import SKETCHES, VECTORS, PageKind, entries_of, orders_in
from edgeckpt.storage import Transaction, encoding
from edgeckpt.storage.tables import AFTER_CACHE, BLOBS, CACHE_PREFIX, ITEMS, Table

PAGE_ROWS = 500
_PAGE_BYTES = 1_000_000


class Problem(NamedTuple):
    namespace: Namespace | None  # None if the damage makes it unreadable
    key: str | None
    what: str

    def __str__(self) -> str:
        names = [repr(name) for name in (self.namespace, self.key) if name is not None]
        return f"{' '.join(['store', *names])}: {self.what}"


def problem_in(txn: Transaction, stem: bytes, key: str | None, what: str) -> Problem:
    try:
        return Problem(reading.namespace_of(txn, stem), key, what)
    except CorruptionError:
        return Problem(None, key, what)


def verify(txn: Transaction, after: bytes | None = None) -> tuple[list[Problem], bytes | None]:
    """Check one page of rows. Each row is checked within one transaction, so writers may go on."""
    table = BLOBS if after and after.startswith(BLOBS.tag) else ITEMS
    start = after[1:] if after else b""
    problems: list[Problem] = []
    size, following = 0, None
    rows = chain(  # the cache's rows have a check of their own
        takewhile(lambda row: row[0] < CACHE_PREFIX, txn.scan_unverified(table, b"", start=start)),
        txn.scan_unverified(table, b"", start=max(start, AFTER_CACHE)),
    )
    for count, (key, record) in enumerate(rows):
        if record is None:
            problems.append(Problem(None, None, f"row {key[:24].hex()} fails its checksum"))
        elif size and (count >= PAGE_ROWS or size >= _PAGE_BYTES):
            following = key
            break
        else:
            size += len(key) + len(record)
            problems += _check(txn, table, key, record)
    if table is ITEMS:
        problems += check_links(txn, max(start, AFTER_CACHE), following)
    if following is None:
        return problems, BLOBS.tag if table is ITEMS else None
    return problems, table.tag + following


def check_links(txn: Transaction, start: bytes, end: bytes | None) -> list[Problem]:
    """Reports a problem unless the links prove that no row is missing between these keys."""
    try:
        for key, _ in txn.scan(ITEMS, b"", start=start):
            if end is not None and key >= end:
                break
    except CorruptionError:
        return [Problem(None, None, "some rows are damaged or missing")]
    return []


def check_name(txn: Transaction, name: bytes, order: bytes) -> list[Problem]:
    """Reports a problem unless the item that this row of the name index points to exists."""
    stem = layout.stem_in(name)
    with suppress(CorruptionError):
        row = reading.row_at(txn, stem, int.from_bytes(order, "big"))
        if layout.name_key(stem, row.key) == name:
            return []
    key = name[1 + len(stem) :][: layout.CLIP].decode(errors="replace")
    return [problem_in(txn, stem, key, "the item is damaged or missing")]


def _check(txn: Transaction, table: Table, key: bytes, record: bytes) -> list[Problem]:
    kind, item_key = (table, key[:1]), None
    if kind == (ITEMS, layout.ITEM):
        row = layout.decode_row(*layout.split_address(key[1:]), record)
        stem, item_key, faults = row.stem, row.key, _item_faults(txn, row)
    elif kind == (ITEMS, layout.EXPIRY):
        stem, faults = key[9:-8], _expiry_faults(txn, key)
    elif kind == (ITEMS, layout.NAMESPACE):
        stem, faults = key[1:], _namespace_faults(txn, key[1:], record)
    elif kind in ((ITEMS, layout.SKETCHES), (BLOBS, layout.VECTORS)):
        stem, faults = key[1:-4], _page_faults(txn, SKETCHES if table is ITEMS else VECTORS, key)
    elif kind == (BLOBS, layout.VALUE):
        stem, faults = key[1:-8], _value_faults(txn, key)
    elif kind == (ITEMS, layout.KEY):
        return check_name(txn, key, record)
    elif (table, key) == (ITEMS, layout.STATE):
        return []
    else:
        return [Problem(None, None, f"row {key[:24].hex()} of {table.name} is of no known kind")]
    try:
        found = list(faults)  # a generator, so its reads happen here
    except CorruptionError:
        found = ["a record that it needs is damaged or missing"]
    return [problem_in(txn, stem, item_key, what) for what in found]


def _item_faults(txn: Transaction, row: Row) -> Iterator[str]:
    reading.body_of(txn, row)
    if txn.get(ITEMS, layout.name_key(row.stem, row.key)) != row.order.to_bytes(8, "big"):
        yield "its key does not lead to it"
    summary = reading.summary_of(txn, row.stem)
    if (
        summary is None
        or summary.newest < row.order
        or summary.sketch_hint[1] < row.sketch_page
        or summary.vector_hint[1] < row.vector_page
    ):
        yield "its namespace does not list it"
    if row.order > layout.read_state(txn).order:
        yield "it is newer than the store's last write"
    if row.expires is not None and txn.get(ITEMS, layout.expiry_key(row)) is None:
        yield "it would never be swept"
    if vectors := reading.vectors_of(txn, row):
        stored = entries_of(SKETCHES.read(txn, SKETCHES.key(row.stem, row.sketch_page)), row.order)
        if len(stored) != len(vectors) or not all(map(sketches.is_sketch_of, stored, vectors)):
            yield "the vector index does not match its vectors"


def _expiry_faults(txn: Transaction, key: bytes) -> Iterator[str]:
    row = reading.row_if_any(txn, *layout.split_address(key[9:]))
    if row is None or row.expires is None or layout.expiry_key(row) != key:
        yield "an expiry belongs to no item"


def _namespace_faults(txn: Transaction, stem: bytes, record: bytes) -> Iterator[str]:
    summary = Summary(*encoding.unpack(record))
    items = size = 0
    for row in reading.newest_in(txn, stem):
        items, size = items + 1, size + row.size
    if not items or (items, size) != (summary.items, summary.size):
        yield f"it counts {summary.items} items of {summary.size} bytes, and has {items} of {size}"


def _page_faults(txn: Transaction, kind: PageKind, key: bytes) -> Iterator[str]:
    stem, number = key[1:-4], int.from_bytes(key[-4:], "big")
    for order in orders_in(kind.read(txn, key)):
        row = reading.row_if_any(txn, stem, order)
        if not row or number != (row.vector_page if kind == VECTORS else row.sketch_page):
            yield "a vector belongs to no item"


def _value_faults(txn: Transaction, key: bytes) -> Iterator[str]:
    row = reading.row_if_any(txn, *layout.split_address(key[1:]))
    if row is None or row.body is not None:
        yield "a stored value belongs to no item"
