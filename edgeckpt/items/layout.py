"""The keys and records of the store.

An item's row has the key *stem* + *order*, so a namespace's items are adjacent, newest last. The
stem is the namespace encoded as a key prefix. The order is a number that rises with every put, so
it is the item's version too. A stem or an item's key that is too long for an LMDB key is *clipped*:
cut short, with a hash of the whole appended.
"""

from dataclasses import dataclass
from hashlib import blake2b
from typing import Literal, NamedTuple

from edgeckpt.storage import Transaction, encoding
from edgeckpt.storage.tables import ITEMS

Namespace = tuple[str, ...]
Serialized = tuple[str, bytes]
IndexChoice = tuple[str, ...] | Literal[False] | None  # fields to embed; None is the default
Body = tuple[str, bytes, IndexChoice]  # the part of an item that encryption covers
PageHint = tuple[int, int]  # of a namespace's vector pages: one that may have room, and the last

# The first byte of a key in ITEMS. Sketches are large, so they sort last, away from other scans.
EXPIRY, ITEM, KEY, STATE, NAMESPACE, SKETCHES = b"e", b"i", b"k", b"m", b"n", b"v"
# The first byte of a key in BLOBS.
VALUE, VECTORS = b"d", b"f"

CLIP = 200  # bytes that clipping keeps. Two clipped names fit in LMDB's key limit of 511
DATES = range(-62_135_596_800_000_000, 253_402_300_800_000_000)  # what a datetime can hold
_CLIPPED = b"\xff"  # never part of UTF-8
_LAST_MILLISECOND = (1 << 63) - 1


class Row(NamedTuple):
    """An item. The stem and the order are its row's key, and the other fields its record."""

    stem: bytes
    order: int
    key: str
    created: int  # microseconds since 1970
    updated: int
    ttl: float | None  # minutes
    expires: int | None  # milliseconds of the database's age
    sketch_page: int  # the number of the page, or 0 if the item has no vectors
    vector_page: int
    value_bytes: int
    vector_bytes: int
    body: Body | bytes | None  # bytes if it is encoded, None if it is stored in BLOBS

    @property
    def address(self) -> bytes:
        return self.stem + self.order.to_bytes(8, "big")

    @property
    def size(self) -> int:
        return self.value_bytes + self.vector_bytes


@dataclass
class Summary:
    """The record of a namespace that holds items. Its fields are stored in this order."""

    newest: int = 0  # no item's order is higher
    items: int = 0
    size: int = 0
    sketch_hint: PageHint = (0, 0)
    vector_hint: PageHint = (0, 0)
    labels: Namespace | None = None  # only where the stem is clipped

    def pack(self) -> bytes:
        return encoding.pack(tuple(vars(self).values()))


class State(NamedTuple):
    order: int = 0  # the highest that has been handed out
    dims: int = 0  # the length of the vectors, enforced only while any are stored


def read_state(txn: Transaction) -> State:
    record = txn.get(ITEMS, STATE)
    return State() if record is None else State(*encoding.unpack(record))


def decode_row(stem: bytes, order: int, record: bytes) -> Row:
    return tuple.__new__(Row, (stem, order, *encoding.unpack(record)))


def split_address(address: bytes) -> tuple[bytes, int]:
    return address[:-8], int.from_bytes(address[-8:], "big")


def _clip(name: bytes) -> bytes:
    """For a name of more than `CLIP` bytes."""
    return name[:CLIP] + _CLIPPED + blake2b(name, digest_size=16).digest()


def _joined(namespace: Namespace) -> bytes:
    return encoding.text("\0".join(namespace) + "\0") if namespace else b""


def stem_of(namespace: Namespace) -> bytes:
    """Labels are neither empty nor hold NUL, so no stem is the start of another."""
    joined = _joined(namespace)
    return (joined if len(joined) <= CLIP else _clip(joined)) + b"\0"


def stem_prefix(prefix: Namespace) -> bytes:
    """The bytes that every stem under `prefix` starts with.

    A result of `CLIP` bytes may match other stems too, even that of a parent that is not clipped.
    """
    return _joined(prefix)[:CLIP]


def is_clipped(stem: bytes) -> bool:
    return len(stem) > CLIP + 1


def labels_of(stem: bytes) -> Namespace:
    """The namespace of a stem that is not clipped."""
    return tuple(encoding.from_text(stem[:-2]).split("\0"))


def name_key(stem: bytes, key: str) -> bytes:
    """The key of the index row that maps an item's name to its order."""
    text = encoding.text(key)
    return KEY + stem + (text if len(text) <= CLIP else _clip(text))


def stem_in(name: bytes) -> bytes:
    """The stem in the result of `name_key`."""
    end = name.find(b"\0\0", 1, CLIP + 2)
    return name[1 : CLIP + 19 if end < 0 else end + 2]


def expiry_key(row: Row) -> bytes:
    return EXPIRY + (row.expires or 0).to_bytes(8, "big") + row.address


def value_key(row: Row) -> bytes:
    return VALUE + row.address


def milliseconds(age: float) -> int:
    return int(max(0, min(age * 1000, _LAST_MILLISECOND)))


def label_fault(namespace: object) -> str | None:
    """Why LangGraph's rules reject this as a namespace or prefix, or None if it is valid."""
    if not isinstance(namespace, (tuple, list)):
        return "it must be a tuple of strings"
    for label in namespace:
        if not isinstance(label, str) or not label or "." in label or "\0" in label:
            return f"a label must be a non-empty string with no period or NUL, unlike {label!r}"
    return None
