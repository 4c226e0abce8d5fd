"""The keys and records of the cache, which lie under one prefix in the store's two tables.

Each entry has a *number*, which rises with every write. So the oldest entries and their values are
adjacent, and evicting them frees whole pages. An entry's *name* is a hash of its namespace, and a
hash of its key under the database's own secret. LangGraph's key is a plain hash of a node's input,
with which anyone could confirm a guess at that input.
"""

from hashlib import blake2b
from typing import NamedTuple

from edgeckpt.storage import Value, encoding
from edgeckpt.storage.tables import CACHE_PREFIX
from edgeckpt.storage.timeline import ClockName

# In ITEMS. The secret comes last, so that no read of the store depends on an entry's link.
EXPIRY, ENTRY, NAME, SECRET = (CACHE_PREFIX + kind for kind in (b"e", b"i", b"k", b"s"))
VALUE = CACHE_PREFIX + b"v"  # in BLOBS

SECRET_BYTES = 32
_HASH_BYTES = 16


class Key(NamedTuple):
    """What a caller asks for, hashed."""

    namespace: bytes
    digest: bytes  # of the namespace and the key. It is stored only inside the value's row

    @classmethod
    def of(cls, namespace: tuple[str, ...], key: str) -> "Key":
        return cls(namespace_hash(namespace), _hash(encoding.pack((namespace, key))))

    def name(self, secret: bytes) -> bytes:
        return self.namespace + _hash(self.digest, secret)


class Life(NamedTuple):
    clock: ClockName
    written: float  # the database's age
    ttl: float  # seconds
    due: int  # milliseconds on that clock, by which the index of expiries sorts


class Entry(NamedTuple):
    """The number is its row's key, and the other fields its record."""

    number: bytes  # 8, big-endian
    name: bytes
    size: int  # of its stored value
    life: Life | None

    @classmethod
    def parse(cls, key: bytes, record: bytes) -> "Entry":
        name, size, life = encoding.unpack(record)
        return cls(key[len(ENTRY) :], name, size, life and Life(*life))

    def pack(self) -> bytes:
        return encoding.pack((self.name, self.size, self.life and tuple(self.life)))

    @property
    def expiry_key(self) -> bytes | None:
        if self.life is None:
            return None
        return expiries(self.life.clock) + self.life.due.to_bytes(8, "big") + self.number


def expiries(clock: ClockName) -> bytes:
    """Each clock has its own index, since time with the power off puts them in different orders."""
    return EXPIRY + clock[:1].encode()


def namespace_hash(namespace: tuple[str, ...]) -> bytes:
    return _hash(encoding.pack(namespace))


def pack_value(key: Key, value: Value) -> bytes:
    return encoding.pack((key.digest, *value))


def unpack_value(entry: Entry, row: bytes) -> tuple[Key, Value]:
    """A value says which key it answers, so no fault in an index can give it to another."""
    digest, type_, data = encoding.unpack(row)
    return Key(entry.name[:_HASH_BYTES], digest), (type_, data)


def _hash(data: bytes, secret: bytes = b"") -> bytes:
    return blake2b(data, digest_size=_HASH_BYTES, key=secret).digest()
