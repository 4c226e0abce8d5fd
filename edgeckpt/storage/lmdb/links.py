"""The trailer of a row: a link to the next row's key, and a checksum.

A link holds 24 bits of the next key's CRC, and how many leading bytes that key shares with this
one. The checksum covers the table, the key, the payload and the link.
"""

from struct import Struct
from zlib import crc32

from edgeckpt.storage.tables import Table

SENTINEL = b"\x00"  # the key of a linked table's first row
END = b""  # the "key" after the last row
BROKEN = 0xFFFFFFFF  # a link that proves nothing, so that every read across it raises
TRAILER = Struct("<II")

_WORD = Struct("<I")
_RESIDUE = 0x2144DF1C  # the CRC-32 of any bytes that end in their own CRC-32


def shared(a: bytes, b: bytes) -> int:
    length = min(len(a), len(b))
    difference = int.from_bytes(a[:length], "big") ^ int.from_bytes(b[:length], "big")
    return min(255, length - (difference.bit_length() + 7) // 8)


def link_to(key: bytes, following: bytes) -> int:
    return crc32(following) & 0xFFFFFF00 | shared(key, following)


def skipping(key: bytes, deleted: bytes, onward: int) -> int:
    """The link from `key` to the row that `deleted` led to by `onward`, without reading that."""
    return onward & 0xFFFFFF00 | min(shared(key, deleted), onward & 0xFF)


def leads_to(link: int, following: bytes) -> bool:
    return link >> 8 == crc32(following) >> 8


def exits_prefix(link: int, key: bytes, prefix: bytes) -> bool:
    """Whether the row after `key` lies beyond all keys with `prefix`, judged without reading it."""
    return link & 0xFF < shared(key, prefix)


def seal(table: Table, key: bytes, payload: bytes, link: int) -> bytes:
    """The row as it is stored: the payload, the link and the checksum."""
    checksum = crc32(_WORD.pack(link), crc32(payload, crc32(table.tag + key)))
    return payload + TRAILER.pack(link, checksum)


def empty_sentinel(table: Table) -> bytes:
    """The value of the only row of an empty linked table."""
    return seal(table, SENTINEL, b"", link_to(SENTINEL, END))


def checked_link(table: Table, key: bytes, row: bytes | memoryview) -> int | None:
    """The row's link, or None if it fails its checksum."""
    is_sound = len(row) >= 8 and crc32(row, crc32(table.tag + key)) == _RESIDUE
    return _WORD.unpack_from(row, -8)[0] if is_sound else None
