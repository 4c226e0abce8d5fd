"""Rows that prove themselves. LMDB has no checksums, and loses rows to damage without a word.

A stored row is `payload, link, checksum`. The checksum covers the table, the key, the payload and
the link. In a linked table the link describes the next row's key: 24 bits of its CRC, and how many
leading bytes it shares with this key. So a scan can prove that it skipped nothing, and a lookup
that a key is really absent. A linked table starts with a sentinel row.

LMDB needs consecutive free pages for a long row, and a full file may have none however many are
free. There, a row of an unlinked table is *split* into parts of one page. Its link counts the
further parts, whose own links tie them to the whole payload.
"""

from collections.abc import Iterator, Sequence
from struct import Struct
from typing import Any
from zlib import crc32

from edgeckpt.codec import damaged
from edgeckpt.engine.pages import HEAD, PAGE_SIZE
from edgeckpt.engine.tables import Table
from edgeckpt.errors import CorruptionError

SENTINEL = b"\x00"
FIRST_KEY = b"\x01"  # no real key sorts below this
_END = b""  # the "key" after the last row
_WORD = Struct("<I")
_TRAILER = Struct("<II")

_NODE_BYTES = 12  # that LMDB adds to a row, at most
_PART_BYTES = 4056
_PART_KEY = b"\xff\xff"  # between a row's key and a part's number
_IS_PART = 1 << 31  # in a link

Change = tuple[bytes, bytes | None]  # a key, and its payload or None to delete it


def _shared(a: bytes, b: bytes) -> int:
    length = min(len(a), len(b))
    difference = int.from_bytes(a[:length]) ^ int.from_bytes(b[:length])
    return min(255, length - (difference.bit_length() + 7) // 8)


def _link(key: bytes, following: bytes) -> int:
    return crc32(following) & 0xFFFFFF00 | _shared(key, following)


def _leads_to(link: int, following: bytes) -> bool:
    return link >> 8 == crc32(following) >> 8


def _leaves(link: int, key: bytes, prefix: bytes) -> bool:
    """Whether the row after `key` lies beyond all keys with `prefix`, judged without reading it."""
    return link & 0xFF < _shared(key, prefix)


def seal(table: Table, key: bytes, payload: bytes, link: int) -> bytes:
    body = payload + _WORD.pack(link)
    return body + _WORD.pack(crc32(body, crc32(table.tag + key)))


def pages_for_row(key_bytes: int, payload_bytes: int) -> float:
    """The share of a compacted file that a row takes, among others of its size."""
    room, node, value = PAGE_SIZE - HEAD.size, _NODE_BYTES + key_bytes, payload_bytes + 8
    if node + value <= room // 2:
        return 1 / (room // (node + value))
    return -(-(value + HEAD.size) // PAGE_SIZE) + (node + 24) / room


def sentinel(table: Table) -> bytes:
    """The value of the only row of an empty linked table."""
    return seal(table, SENTINEL, b"", _link(SENTINEL, _END))


class Rows:
    """One table inside one LMDB transaction. Payloads are views that die with the transaction."""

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
        if (whole := self._payload(key, row)) is None:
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
            if key <= start and (link := self._link_of(key, row)) is not None:
                break
            positioned = cursor.prev()
        else:
            raise self._damage("has lost the rows before it", start)
        if key == start and key.startswith(prefix):
            yield key, row[:-8]
        if _leaves(link, key, prefix):
            return
        if cursor.next():
            for view, row in cursor.iternext():
                key = bytes(view)
                own_link = self._link_of(key, row)
                if own_link is None:
                    continue  # if this row matters, the link before it will not match the next
                if key >= start:
                    if key != start and not _leads_to(link, key):
                        raise self._damage("follows a damaged or missing row", key)
                    if not key.startswith(prefix):
                        return
                    yield key, row[:-8]
                link = own_link
                if link & 0xFF < len(prefix) and _leaves(link, key, prefix):
                    return
        if not _leads_to(link, _END):
            raise self._damage("is followed by a damaged or missing row", key)

    def backward(self, prefix: bytes, stop: bytes) -> Iterator[tuple[bytes, memoryview]]:
        """Every row of a linked table with `prefix` that is below `stop`, highest first."""
        cursor = self._txn.cursor(self._db)
        following = bytes(cursor.key()) if cursor.set_range(stop) else _END
        first = True
        if cursor.prev() if following else cursor.last():
            for view, row in cursor.iterprev():
                key = bytes(view)
                link = self._link_of(key, row)
                if link is None or key >= stop:
                    raise self._damage("fails its checksum or is out of place", key)
                adjacent = _leads_to(link, following) and not (first and _END < following < stop)
                if not (adjacent or (first and _leaves(link, key, prefix))):
                    raise self._damage("is followed by a damaged or missing row", key)
                if key == SENTINEL or not key.startswith(prefix):
                    return
                yield key, row[:-8]
                if key == prefix:
                    return
                following, first = key, False
        raise self._damage("has lost the rows before it", following)

    def unproven(self, prefix: bytes, start: bytes) -> Iterator[tuple[bytes, memoryview | None]]:
        """The rows that LMDB finds, with None for a damaged payload and no proof against gaps."""
        cursor = self._txn.cursor(self._db)
        if cursor.set_range(start):
            for view, row in cursor.iternext():
                key = bytes(view)
                if (link := self._link_of(key, row)) is None:
                    if key.startswith(prefix) and key >= start:
                        yield key, None
                elif key.startswith(prefix):
                    if key >= start and (self._table.linked or not link):
                        yield key, row[:-8]
                    elif key >= start and not link & _IS_PART:
                        yield key, self._joined(key, row[:-8], link)
                elif key > prefix:
                    return

    def apply(self, changes: Sequence[Change], *, split: bool = False) -> None:
        """Make sorted changes in a write transaction."""
        txn, db, table = self._txn, self._db, self._table
        cursor = txn.cursor(db)
        if not table.linked:
            for key, payload in changes:
                self._replace(cursor, key, payload, split)
            return
        index = 0
        while index < len(changes):
            key, payload = changes[index]
            index += 1
            view, row = cursor.item() if cursor.set_range(key) else (_END, b"")
            following = bytes(view)
            if following == key and payload is not None:
                cursor.put(key, seal(table, key, payload, int.from_bytes(row[-8:-4], "little")))
            elif following == key:
                cursor.delete()
                following = bytes(cursor.key()) if cursor.set_range(key) else _END
                self._relink(cursor, following, was=key, now=following)
            elif payload is not None:
                # All the new rows that fall in this gap are linked to each other in one go.
                run = [(key, payload)]
                while index < len(changes) and (not following or changes[index][0] < following):
                    key, payload = changes[index]
                    index += 1
                    if payload is not None:
                        run.append((key, payload))
                self._relink(cursor, following, was=following, now=run[0][0])
                successors = [key for key, _ in run[1:]] + [following]
                cursor.putmulti(
                    [
                        (key, seal(table, key, payload, _link(key, successor)))
                        for (key, payload), successor in zip(run, successors, strict=True)
                    ]
                )

    def _replace(self, cursor: Any, key: bytes, payload: bytes | None, split: bool) -> None:
        stem, table = key + _PART_KEY, self._table
        while cursor.set_range(stem) and bytes(cursor.key())[:-3] == stem:
            cursor.delete()
        if payload is None:
            self._txn.delete(key, b"", self._db)
        elif not split or len(payload) <= _PART_BYTES:
            cursor.put(key, seal(table, key, payload, 0))
        else:
            starts, link = range(_PART_BYTES, len(payload), _PART_BYTES), crc32(payload) | _IS_PART
            cursor.put(key, seal(table, key, payload[:_PART_BYTES], len(starts)))
            for number, start in enumerate(starts):
                part = stem + number.to_bytes(3)
                cursor.put(part, seal(table, part, payload[start : start + _PART_BYTES], link))

    def _payload(self, key: bytes, row: memoryview) -> memoryview | None:
        link = self._link_of(key, row)
        if link is None:
            return None
        return row[:-8] if self._table.linked or not link else self._joined(key, row[:-8], link)

    def _joined(self, key: bytes, first: memoryview, count: int) -> memoryview | None:
        payload, links = bytearray(first), set()
        for number in range(count):
            part = key + _PART_KEY + number.to_bytes(3)
            row = self._txn.get(part, None, self._db)
            if row is None:
                return None
            links.add(self._link_of(part, row))
            payload += row[:-8]
        return memoryview(payload) if links == {crc32(payload) | _IS_PART} else None

    def _relink(self, cursor: Any, position: bytes, *, was: bytes, now: bytes) -> None:
        """Point the row before `position` at `now`. A broken link stays, as evidence."""
        if cursor.prev() if position else cursor.last():
            view, row = cursor.item()
            key = bytes(view)
            link = self._link_of(key, row)
            if link is not None and (_leads_to(link, was) or _leaves(link, key, now)):
                cursor.put(key, seal(self._table, key, bytes(row[:-8]), _link(key, now)))

    def _link_of(self, key: bytes, row: memoryview) -> int | None:
        """The row's link, or None if it fails its checksum."""
        if len(row) < 8:
            return None
        link, checksum = _TRAILER.unpack_from(row, len(row) - 8)
        return link if crc32(row[:-4], crc32(self._table.tag + key)) == checksum else None

    def _damage(self, what: str, key: bytes) -> CorruptionError:
        return damaged(self._path, f"row {key[:24].hex()} of {self._table.name} {what}")

    def copy(self) -> Iterator[tuple[bytes, bytes]]:
        """Every row as it is stored, each checked, to be written to another database."""
        expected, count = None, 0
        cursor = self._txn.cursor(self._db)
        for view, row in cursor.iternext() if cursor.first() else ():
            key = bytes(view)
            link = self._link_of(key, row)
            if link is None:
                raise self._damage("fails its checksum", key)
            if self._table.linked and not (
                key == SENTINEL if expected is None else _leads_to(expected, key)
            ):
                raise self._damage("follows a missing row", key)
            expected, count = link, count + 1
            yield key, bytes(row)
        if self._table.linked and (expected is None or not _leads_to(expected, _END)):
            raise damaged(self._path, f"the last rows of {self._table.name} are missing")
        if count != self._txn.stat(self._db)["entries"]:
            raise damaged(self._path, f"rows of {self._table.name} are missing")
