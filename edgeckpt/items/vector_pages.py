"""Vector pages: rows that each hold the vectors, or the sketches, of several items of a namespace.

A page is the width of its entries, then the entries, each of which starts with its item's order.
One row for each vector would cost a search a call each, and leave LMDB's own pages half empty.
"""

from hashlib import blake2b
from struct import Struct
from typing import NamedTuple

from edgeckpt.items import layout
from edgeckpt.items.layout import PageHint
from edgeckpt.storage import Transaction
from edgeckpt.storage.tables import BLOBS, ITEMS, Table

HEAD = Struct("<I")
OWNER = Struct("<Q")


class PageKind(NamedTuple):
    """Where pages of sketches, or of exact vectors, are stored, and how large they grow."""

    table: Table
    tag: bytes
    capacity: int  # bytes. A put rewrites a whole page, and a search reads one in each call

    def key(self, stem: bytes, number: int) -> bytes:
        return self.tag + stem + number.to_bytes(4, "big")

    def read(self, txn: Transaction, key: bytes) -> bytes:
        """Empty if there is no such page."""
        record = txn.get(self.table, key)
        if record is None:
            return b""
        return record if self.table.encoded else decrypt_sketches(txn, record)


# Sketches are scanned, so they need the linked table's proof that none is missing.
SKETCHES = PageKind(ITEMS, layout.SKETCHES, 16_300)  # four of LMDB's pages
VECTORS = PageKind(BLOBS, layout.VECTORS, 12_400)  # three, once encoded


def decrypt_sketches(txn: Transaction, record: bytes) -> bytes:
    """Decompression takes longer than the search, so sketches are encoded only if encrypted."""
    if txn.codec.cipher is None:
        return record
    name = "sketches", blake2b(record, digest_size=16).digest()
    page: bytes | None = txn.cache.get(name)
    if page is None:
        page = txn.codec.decode(record)
        txn.cache.put(name, page, len(page))
    return page


def width_of(page: bytes) -> int:
    return HEAD.unpack_from(page)[0]  # type: ignore[no-any-return]


def _starts(page: bytes) -> range:
    return range(HEAD.size, len(page), width_of(page)) if page else range(0)


def orders_in(page: bytes) -> set[int]:
    return {OWNER.unpack_from(page, start)[0] for start in _starts(page)}


def entries_of(page: bytes, order: int) -> tuple[bytes, ...]:
    owner, starts = OWNER.pack(order), _starts(page)
    own = (start for start in starts if page.startswith(owner, start))
    return tuple(page[start + OWNER.size : start + starts.step] for start in own)


class PageWriter:
    """Collects a transaction's changes to pages of one kind, so that each is written once."""

    def __init__(self, txn: Transaction, kind: PageKind) -> None:
        self._txn, self._kind = txn, kind
        self._changed: dict[bytes, bytes] = {}

    def add(self, stem: bytes, order: int, entries: list[bytes], hint: PageHint) -> PageHint:
        """Put all of an item's entries on one page, however many. The new hint starts with it."""
        owner, head = OWNER.pack(order), HEAD.pack(OWNER.size + len(entries[0]))
        added = b"".join(owner + entry for entry in entries)
        room, last = self._kind.capacity - len(added), hint[1]
        for number in filter(None, dict.fromkeys(hint)):
            page = self._read(self._kind.key(stem, number)) or head
            if page == head or (page.startswith(head) and len(page) <= room):
                break
        else:
            number, page = last + 1, head
        self._changed[self._kind.key(stem, number)] = page + added
        return number, max(number, last)

    def remove(self, stem: bytes, order: int, number: int) -> None:
        key = self._kind.key(stem, number)
        page, owner = self._read(key), OWNER.pack(order)
        if not page:
            raise self._txn.damage("a page of the store's vectors is missing")
        starts = _starts(page)
        kept = [page[at : at + starts.step] for at in starts if not page.startswith(owner, at)]
        self._changed[key] = b"".join([page[: HEAD.size], *kept]) if kept else b""

    def write(self) -> None:
        txn, table = self._txn, self._kind.table
        for key, page in self._changed.items():
            if not page:
                txn.delete(table, key)
            elif table.encoded or txn.codec.cipher is None:
                txn.put(table, key, page)
            else:
                txn.put(table, key, bytes(txn.codec.encode(page)))

    def _read(self, key: bytes) -> bytes:
        return self._changed[key] if key in self._changed else self._kind.read(self._txn, key)
