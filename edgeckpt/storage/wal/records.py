"""The bytes of the log's records. docs/format.md draws them.

A record is a head and a body. A head with no body is a *seal*. One always follows the last record,
and the next record is written over it.
"""

from collections.abc import Iterator
from struct import Struct
from typing import Any, NamedTuple
from zlib import crc32

from edgeckpt.storage import encoding
from edgeckpt.storage.codec import QUICK, Codec, Encoded
from edgeckpt.storage.overlay import Changes, Overlay

_FIELDS = Struct("<8sIII")
HEAD_BYTES = _FIELDS.size + 4
LARGEST_RECORD = 32 << 10  # a commit writes about this much besides its rows
_SHORT_RECORD, _HALF_A_PAGE = 600, 2048

# What a record does to a row: delete it (None), put it (bytes), put it already encoded
# ((bytes,)), or append to it ((its length so far, bytes)).
Operations = dict[bytes, Any]


class Head(NamedTuple):
    salt: bytes
    length: int  # of the body
    flushed: int  # the log was on disk up to this offset when the head was written
    checksum: int  # of the body

    def matches(self, body: bytes) -> bool:
        return len(body) == self.length and crc32(body) == self.checksum


def frame(salt: bytes, offset: int, flushed: int, body: bytes = b"") -> bytes:
    """The head's checksum starts from `offset`, so a record is valid in one place only."""
    fields = _FIELDS.pack(salt, len(body), flushed, crc32(body))
    return fields + crc32(fields, offset).to_bytes(4, "little") + body


def parse_head(data: bytes, offset: int) -> Head | None:
    """None unless `data`, which was read at `offset`, is a sound head."""
    fields, checksum = data[:-4], int.from_bytes(data[-4:], "little")
    sound = len(data) == HEAD_BYTES and crc32(fields, offset) == checksum
    return Head._make(_FIELDS.unpack(fields)) if sound else None


def find_heads(data: bytes, offset: int, salt: bytes) -> Iterator[tuple[int, Head]]:
    """Each sound head with `salt` in `data`, which was read at `offset`, and where it lies."""
    index = data.find(salt)
    while index >= 0:
        if head := parse_head(data[index : index + HEAD_BYTES], offset + index):
            yield offset + index, head
        index = data.find(salt, index + 1)


def encode(codec: Codec, overlay: Overlay, changes: Changes, claim: int, deferred: bool) -> bytes:
    """A body. Only rows that are in `overlay` are appended to, so the log can be read alone."""
    operations: Operations = dict(changes)
    for key, value in changes.items():
        if type(value) is Encoded:
            operations[key] = (value,)
        elif value and type(old := overlay.get(key)) is bytes and value.startswith(old):
            operations[key] = len(old), value[len(old) :]
    return encode_body(codec, encoding.pack((claim, operations)), deferred)


def encode_body(codec: Codec, plain: bytes, deferred: bool) -> bytes:
    # A record that is flushed on its own costs the card a page, however short it is.
    is_worthwhile = len(plain) > (_SHORT_RECORD if deferred else _HALF_A_PAGE)
    return codec.encode(plain, QUICK if is_worthwhile else None)


def decode(codec: Codec, body: bytes) -> tuple[int, Operations]:
    """The claim, and the operations."""
    claim, operations = encoding.unpack(codec.decode(body))
    return claim, operations


def changes_of(operations: Operations, overlay: Overlay) -> Changes:
    """Whole rows. An append to a row that `overlay` does not have as it was then is left out."""
    changes: Changes = {}
    for key, operation in operations.items():
        if type(operation) is not tuple:
            changes[key] = operation
        elif len(operation) == 1:
            changes[key] = Encoded(operation[0])
        elif type(old := overlay.get(key)) is bytes and len(old) == operation[0]:
            changes[key] = old + operation[1]
    return changes
