"""The parts that keys are built from, and the msgpack encoding of our own records."""

from functools import lru_cache, partial
from hashlib import blake2b
from typing import Any

import msgpack

from edgeckpt.system import native

Value = tuple[str, bytes]  # a user's value, serialized: the serializer's type name and bytes


@lru_cache(256)
def number(value: int) -> bytes:
    """A length byte, then the value big-endian: sorts as numbers do, and is no other's prefix."""
    length = (value.bit_length() + 7) // 8 or 1
    return (length << 8 * length | value).to_bytes(length + 1, "big")


def split_number(key: bytes) -> tuple[int, bytes]:
    """The number at the front of `key`, and what follows it."""
    end = 1 + key[0]
    return int.from_bytes(key[1:end], "big"), key[end:]


def text(value: str) -> bytes:
    """UTF-8 that accepts lone surrogates, so that any string can be stored."""
    return value.encode("utf-8", "surrogatepass")


def from_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def digest(value: str, size: int = 16) -> bytes:
    """A hash, so that a name of any length can be part of a key."""
    return blake2b(text(value), digest_size=size).digest()


def after(prefix: bytes) -> bytes:
    """The lowest key above all those that start with `prefix`."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1]) if stem else b"\xff" * 512


def pack(record: Any) -> bytes:
    """Its C twin packs the built-in types, and leaves any other record to this."""
    data: bytes
    try:
        data = msgpack.Packer(buf_size=1024).pack(record)
    except UnicodeEncodeError:  # asking for this up front would slow every string down
        data = msgpack.Packer(unicode_errors="surrogatepass").pack(record)
    return data


if _c := native.load("edgeckpt.storage._rows"):
    pack = partial(_c.pack, pack)


def unpack(data: bytes, *, lists: bool = False) -> Any:
    """Decode a record. Arrays come back as tuples, unless `lists` is set."""
    try:
        return msgpack.unpackb(data, use_list=lists, strict_map_key=False)
    except UnicodeDecodeError:
        return msgpack.unpackb(
            data, use_list=lists, strict_map_key=False, unicode_errors="surrogatepass"
        )
