"""The msgpack extension types in which LangGraph's serializer stores objects."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import msgpack

from edgeckpt.storage import Value, encoding

# The first six hold [module, class name, arguments, ...], and say how the class is to be called.
ONE_ARGUMENT, POSITIONAL, KEYWORDS, METHOD, PYDANTIC_V1, PYDANTIC_V2 = 0, 1, 2, 3, 4, 5
NUMPY_ARRAY = 6  # [dtype, shape, order, bytes]
DELTA_SNAPSHOT = 7  # the whole value of a DeltaChannel
SECRETS = "SecretStr", "SecretBytes", "Secret"  # the classes whose values are never shown

# What reading a value raises if it does not have the shape that LangGraph writes.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
# The first byte of each of msgpack's extension formats, and the offset of the code in that format.
_CODE_OFFSETS = {0xC7: 2, 0xC8: 3, 0xC9: 5, 0xD4: 1, 0xD5: 1, 0xD6: 1, 0xD7: 1, 0xD8: 1}


class Object(NamedTuple):
    code: int
    module: str
    name: str
    arguments: Any


def unpack(data: bytes) -> Any:
    try:
        return encoding.unpack(data, lists=True)
    except TypeError:  # a tuple is a key somewhere
        return encoding.unpack(data)


def parse(value: Value) -> Any:
    """A msgpack or JSON value as plain data, with an `ExtType` for each object."""
    kind, data = value
    if kind not in ("msgpack", "json"):
        raise ValueError(f"{kind!r} cannot be read without its serializer")
    return unpack(data) if kind == "msgpack" else json.loads(data)


def decode(item: Any, unpack: Callable[[bytes], Any] = unpack) -> Object | None:
    """The object that `item` stands for, if it is one. Its class is not imported."""
    if isinstance(item, msgpack.ExtType) and item.code <= PYDANTIC_V2:
        return Object(item.code, *unpack(item.data)[:3])
    return None


def is_extension(value: Value) -> bool:
    return value[0] == "msgpack" and len(value[1]) > 0 and value[1][0] in _CODE_OFFSETS


def is_snapshot(value: Value) -> bool:
    """Reads only the first bytes, since a snapshot is large."""
    return value[0] == "msgpack" and snapshot_header_bytes(value[1]) > 0


def snapshot_header_bytes(data: bytes) -> int:
    """Where the channel's value starts in this msgpack. 0 if it is no snapshot."""
    offset = _CODE_OFFSETS.get(data[0]) if data else None
    return offset + 1 if offset and data[offset : offset + 1] == bytes([DELTA_SNAPSHOT]) else 0
