"""Checksummed, linked rows. LMDB has no checksums, and can silently lose rows to damage.

A stored row is `payload, link, checksum`. In a linked table the link describes the next row's key.
So a scan can prove that it skipped nothing, and a lookup that a key is really absent.

LMDB needs consecutive free pages for a long row, and a full file may have none however many are
free. There, and to fill pages, a row of an unlinked table is *split* into parts. Such a table
uses the link field otherwise: it is 0 in a whole row, the number of further parts in a first part,
and the whole payload's CRC in the others.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple
from zlib import crc32

from edgeckpt.errors import CorruptionError, damaged
from edgeckpt.storage.lmdb.links import (
    END,
    SENTINEL,
    TRAILER,
    checked_link,
    exits_prefix,
    leads_to,
    link_to,
    seal,
)
from edgeckpt.storage.lmdb.pages import BODY_SIZE, HEAD, PAGE_SIZE
from edgeckpt.storage.lmdb.splicing import Change, Splicer
from edgeckpt.storage.lmdb.walker import TOP
from edgeckpt.storage.tables import Table

FIRST_KEY = b"\x01"  # no real key sorts below this

_NODE_BYTES = 12  # that LMDB adds to a row, at most
PART_BYTES = 4056  # with its trailer, one page
_PART_KEY = b"\xff\xff"  # between a row's key and a part's number
_IS_PART = 1 << 31  # in a link


class Place(NamedTuple):
    """Where a key lies among the stored rows."""

    low: bytes  # from here to below `high`, no other key is stored
    high: bytes
    relinked_bytes: int  # of the row before it, which an insertion or a deletion writes again


def pages_for_row(key_bytes: int, payload_bytes: int) -> float:
    """The share of a compacted file that a row takes, among others of its size."""
    node, value = _NODE_BYTES + key_bytes, payload_bytes + 8
    if node + value <= BODY_SIZE // 2:
        return 1 / (BODY_SIZE // (node + value))
    return -(-(value + HEAD.size) // PAGE_SIZE) + (node + 24) / BODY_SIZE


def needs_consecutive_pages(table: Table, size: int) -> bool:
    """Only the rows of an unlinked table can be split."""
    return table.linked and size > PART_BYTES


def part_key(key: bytes, number: int) -> bytes:
    return key + _PART_KEY + number.to_bytes(3, "big")


def in_parts(
    table: Table, key: bytes, payload: bytes, sizes: Sequence[int]
) -> Iterator[tuple[bytes, bytes]]:
    """The keys and values that store `payload` in parts of these sizes."""
    yield key, seal(table, key, payload[: sizes[0]], len(sizes) - 1)
    link = crc32(payload) | _IS_PART
    for number, (start, end) in enumerate(pairwise(accumulate(sizes))):
        part = part_key(key, number)
        yield part, seal(table, part, payload[start:end], link)


def rejoined(
    table: Table, stored: Sequence[tuple[bytes, bytes]]
) -> Iterator[tuple[bytes, bytes, bool]]:
    """Each row that can be split differently, as (key, whole payload, True).

    That takes a row of an unlinked table whose parts are all here and sound. Any other row comes
    as (key, stored value, False).
    """
    by_key, index = dict(stored), 0
    while index < len(stored):
        key, row = stored[index]
        count = None if table.linked else checked_link(table, key, row)
        index += 1
        if count is not None and not count & _IS_PART:
            parts = [part for part, _ in stored[index : index + count]]
            if parts == [part_key(key, number) for number in range(count)]:
                payload = _join(table, key, row[:-8], count, by_key.get) if count else row[:-8]
                if payload is not None:
                    yield key, bytes(payload), True
                    index += count
                    continue
        yield key, row, False


def _join(
    table: Table, key: bytes, first: bytes | memoryview, count: int, get: Callable[[bytes], Any]
) -> memoryview | None:
    payload, links = bytearray(first), set()
    for number in range(count):
        part = part_key(key, number)
        if (row := get(part)) is None:
            return None
        links.add(checked_link(table, part, row))
        payload += row[:-8]
    return memoryview(payload) if links == {crc32(payload) | _IS_PART} else None


def with_changes(
    table: Table, stored: Iterable[tuple[bytes, bytes]], changes: Sequence[Change]
) -> Iterator[tuple[bytes, bytes]]:
    """The rows of a whole, sound table after the sorted `changes`, with their links renewed."""
    changed = dict(changes)

    def is_kept(key: bytes) -> bool:
        is_part = not table.linked and key[-5:-3] == _PART_KEY and key[:-5] in changed
        return not (key in changed or is_part)

    kept = (row for row in stored if is_kept(row[0]))
    new = ((key, seal(table, key, payload, 0)) for key, payload in changes if payload is not None)
    rows = heapq.merge(kept, new)
    return sealed(table, ((key, row[:-8]) for key, row in rows)) if table.linked else iter(rows)


def sealed(table: Table, rows: Iterable[tuple[bytes, bytes]]) -> Iterator[tuple[bytes, bytes]]:
    """A whole table as it is stored, from its keys and payloads in order."""
    for (key, payload), (following, _) in pairwise(chain(rows, [(END, b"")])):
        yield key, seal(table, key, payload, link_to(key, following) if table.linked else 0)


class Rows:
    """One table inside one LMDB transaction. Payloads are views, valid only until it ends."""

    __slots__ = ("_db", "_path", "_table", "_txn")

    def __init__(self, path: str, txn: Any, db: Any, table: Table) -> None:
        self._path, self._txn, self._db, self._table = path, txn, db, table

    def get(self, key: bytes) -> memoryview | None:
        """None proves absence in a linked table. Elsewhere the caller knows what must exist."""
        row = self._txn.get(key, None, self._db)
        if row is None:
            if self._table.linked:
                for found, payload in self.forward(key, key):
                    return payload if found == key else None
            return None
        link = checked_link(self._table, key, row)
        if link is None or (whole := self._payload(key, row, link)) is None:
            raise self._damage("fails its checksum", key)
        return whole

    def forward(self, prefix: bytes, start: bytes) -> Iterator[tuple[bytes, memoryview]]:
        """Every row of a linked table with `prefix`, from `start` up."""
        cursor = self._txn.cursor(self._db)
        # A damaged key can mislead the search, so walk back to a sound row that is low enough.
        positioned = cursor.set_range(start) or cursor.last()
        while positioned:
            view, row = cursor.item()
            key = bytes(view)
            if key <= start and (link := checked_link(self._table, key, row)) is not None:
                break
            positioned = cursor.prev()
        else:
            raise self._damage("has lost the rows before it", start)
        if key == start and key.startswith(prefix):
            yield key, row[:-8]
        if exits_prefix(link, key, prefix):
            return
        if cursor.next():
            for view, row in cursor.iternext():
                key = bytes(view)
                own_link = checked_link(self._table, key, row)
                if own_link is None:
                    continue  # if this row matters, the link before it will not match the next
                if key >= start:
                    if key != start and not leads_to(link, key):
                        raise self._damage("follows a damaged or missing row", key)
                    if not key.startswith(prefix):
                        return
                    yield key, row[:-8]
                link = own_link
                # The low byte, the length shared with the next key, is a cheap first test.
                if link & 0xFF < len(prefix) and exits_prefix(link, key, prefix):
                    return
        if not leads_to(link, END):
            raise self._damage("is followed by a damaged or missing row", key)

    def backward(self, prefix: bytes, stop: bytes) -> Iterator[tuple[bytes, memoryview]]:
        """Every row of a linked table with `prefix` that is below `stop`, highest first."""
        cursor = self._txn.cursor(self._db)
        following = bytes(cursor.key()) if cursor.set_range(stop) else END
        first = True
        if cursor.prev() if following else cursor.last():
            for view, row in cursor.iterprev():
                key = bytes(view)
                link = checked_link(self._table, key, row)
                if link is None or key >= stop:
                    raise self._damage("fails its checksum or is out of place", key)
                adjacent = leads_to(link, following) and not (first and END < following < stop)
                if not (adjacent or (first and exits_prefix(link, key, prefix))):
                    raise self._damage("is followed by a damaged or missing row", key)
                if key == SENTINEL or not key.startswith(prefix):
                    return
                yield key, row[:-8]
                if key == prefix:
                    return
                following, first = key, False
        raise self._damage("has lost the rows before it", following)

    def unverified(self, prefix: bytes, start: bytes) -> Iterator[tuple[bytes, memoryview | None]]:
        """The rows that LMDB finds, with None for a damaged payload and no proof against gaps."""
        cursor = self._txn.cursor(self._db)
        if cursor.set_range(start):
            for view, row in cursor.iternext():
                key = bytes(view)
                if (link := checked_link(self._table, key, row)) is None:
                    if key.startswith(prefix) and key >= start:
                        yield key, None
                elif key.startswith(prefix):
                    if key >= start and (self._table.linked or not link & _IS_PART):
                        yield key, self._payload(key, row, link)
                elif key > prefix:
                    return

    def apply(self, changes: Sequence[Change], *, split: bool = False) -> None:
        """Make sorted changes in a write transaction."""
        cursor = self._txn.cursor(self._db)
        if self._table.linked:
            Splicer(cursor, self._table, self._damage).apply(changes)
            return
        # Deletions go first, or a leaf would be split for room that it is about to have.
        for key, payload in changes:
            stem = key + _PART_KEY
            while cursor.set_range(stem) and bytes(cursor.key())[:-3] == stem:
                cursor.delete()
            if payload is None:
                self._txn.delete(key, b"", self._db)
        for key, payload in changes:
            if payload is None:
                continue
            if split and len(payload) > PART_BYTES:
                sizes = [PART_BYTES] * -(-len(payload) // PART_BYTES)
                cursor.putmulti(in_parts(self._table, key, payload, sizes))
            else:
                cursor.put(key, seal(self._table, key, payload, 0))

    def place_of(self, key: bytes) -> Place | None:
        """None if the row is damaged, or would lie beside damage."""
        (following,) = self.following([key])
        if following == key:
            try:
                self.get(key)  # LMDB cannot free a long row whose first page is lost
            except CorruptionError:
                return None
        high = key + b"\0" if following == key else following
        if not self._table.linked:
            return Place(key, high, 0)
        before = Splicer(self._txn.cursor(self._db), self._table, self._damage).row_before(key)
        if before is None:
            return None
        return Place(key if following == key else before.key + b"\0", high, len(before.stored))

    def following(self, keys: Iterable[bytes]) -> Iterator[bytes]:
        """For each of the sorted `keys`, the first stored key that is no lower. Unverified."""
        cursor, stored = self._txn.cursor(self._db), b""
        for key in keys:
            if key > stored:
                stored = bytes(cursor.key()) if cursor.set_range(key) else TOP
            yield stored

    def stored(self, low: bytes, high: bytes) -> Iterator[tuple[bytes, bytes]]:
        """The rows from `low` to below `high` as they are stored, unverified, for repacking."""
        cursor = self._txn.cursor(self._db)
        for key, row in cursor.iternext() if cursor.set_range(low) else ():
            if bytes(key) >= high:
                return
            yield bytes(key), bytes(row)

    def copy(self, changes: Sequence[Change] = ()) -> Iterator[tuple[bytes, bytes]]:
        """Every row as it would be stored after the sorted `changes`, for another database."""
        return with_changes(self._table, self._checked(), changes) if changes else self._checked()

    def payloads(self, changes: Sequence[Change]) -> Iterator[tuple[bytes, bytes]]:
        """Like `copy`, without the rows' trailers, and with split rows joined."""
        for key, row in self.copy(changes):
            link = 0 if self._table.linked else TRAILER.unpack(row[-8:])[0]
            if not link & _IS_PART:
                yield key, bytes(self.get(key) or b"") if link else row[:-8]

    def _checked(self) -> Iterator[tuple[bytes, bytes]]:
        expected, count = None, 0
        cursor = self._txn.cursor(self._db)
        for view, row in cursor.iternext() if cursor.set_range(b"") else ():
            key = bytes(view)
            link = checked_link(self._table, key, row)
            if link is None:
                raise self._damage("fails its checksum", key)
            if self._table.linked and not (
                key == SENTINEL if expected is None else leads_to(expected, key)
            ):
                raise self._damage("follows a missing row", key)
            expected, count = link, count + 1
            yield key, bytes(row)
        if self._table.linked and (expected is None or not leads_to(expected, END)):
            raise damaged(self._path, f"the last rows of {self._table.name} are missing")
        if count != self._txn.stat(self._db)["entries"]:
            raise damaged(self._path, f"rows of {self._table.name} are missing")

    def _payload(self, key: bytes, row: memoryview, link: int) -> memoryview | None:
        """Of a sound row. None if it is split, and a further part is damaged or missing."""
        if self._table.linked or not link:
            return row[:-8]
        return _join(self._table, key, row[:-8], link, lambda k: self._txn.get(k, None, self._db))

    def _damage(self, what: str, key: bytes) -> CorruptionError:
        return damaged(self._path, f"row {key[:24].hex()} of {self._table.name} {what}")
