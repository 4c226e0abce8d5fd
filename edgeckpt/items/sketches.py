"""Vectors, and the sketches of them that a search reads first.

A sketch is a unit vector rounded to one byte per dimension. It is a quarter of the size, and
bounds the cosine closely enough that a search needs the exact vectors of only a few items.
A page holds the sketches of several items of one namespace.
"""

import math
from array import array
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from struct import Struct, pack, unpack

from edgeckpt.engine.transaction import Transaction

PAGE_BYTES = 16_300  # four of LMDB's pages: what a put rewrites, and a search gets for one call
PAGE_HEAD = Struct("<I")  # dimensions
SKETCH_HEAD = Struct("<Qf")  # the item's order; what one step of a byte is worth


def to_bytes(vector: Sequence[float]) -> bytes:
    return pack(f"<{len(vector)}f", *vector)


def to_floats(vector: bytes) -> tuple[float, ...]:
    return unpack(f"<{len(vector) // 4}f", vector)


def is_finite(vector: bytes) -> bool:
    return math.isfinite(sum(to_floats(vector)))


def sketch(order: int, vector: bytes) -> bytes:
    """Plain Python, so that moving and checking a store need no numpy."""
    floats = to_floats(vector)
    peak = max(max(floats), -min(floats))
    if not peak:
        return SKETCH_HEAD.pack(order, 0.0) + bytes(len(floats))
    steps = 127 / peak
    floor = math.floor
    rounded = array("b", [floor(number * steps + 0.5) for number in floats])
    return SKETCH_HEAD.pack(order, 1 / (steps * math.hypot(*floats))) + rounded.tobytes()


def empty_page(dims: int) -> bytes:
    return PAGE_HEAD.pack(dims)


def dims_of(page: bytes) -> int:
    return PAGE_HEAD.unpack_from(page)[0]  # type: ignore[no-any-return]


def split(page: bytes) -> Iterator[tuple[int, bytes]]:
    """Each sketch of a page, with its item's order."""
    size = SKETCH_HEAD.size + dims_of(page)
    for start in range(PAGE_HEAD.size, len(page), size):
        yield SKETCH_HEAD.unpack_from(page, start)[0], page[start : start + size]


def without(page: bytes, order: int) -> bytes:
    """The page less one item's sketches. Empty if nothing is left."""
    kept = [one for owner, one in split(page) if owner != order]
    return page[: PAGE_HEAD.size] + b"".join(kept) if kept else b""


def seal(txn: Transaction, page: bytes) -> bytes:
    """Undoing zstd takes longer than the search itself, so a page is packed only to hide it."""
    return page if txn.codec.cipher is None else bytes(txn.codec.pack(page))


def unseal(txn: Transaction, record: bytes) -> bytes:
    if txn.codec.cipher is None:
        return record
    name = "sketches", blake2b(record, digest_size=16).digest()
    page: bytes | None = txn.cache.get(name)
    if page is None:
        page = txn.codec.unpack(record)
        txn.cache.put(name, page, len(page))
    return page
