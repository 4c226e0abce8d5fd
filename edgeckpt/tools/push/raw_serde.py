"""Getting serialized values through another saver's interface, which expects objects."""

import copy
import math
from typing import Any, NoReturn

import msgpack
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from edgeckpt.compat import serialized
from edgeckpt.compat.private import DeltaSnapshot
from edgeckpt.storage import Value, encoding

_PLAIN_FLOATS = 1e16  # from here Python prints an exponent, and Postgres answers with an integer
_LONGEST_INLINE = 1_000_000


class Verbatim:
    """Stands in for an object. Any serializer but the `Carrier` refuses it."""

    __slots__ = ("value",)

    def __init__(self, value: Value) -> None:
        self.value = value

    def __reduce__(self) -> NoReturn:
        raise TypeError("the target does not serialize through its `serde` attribute")


class RawSerde:
    """A serializer that writes what the stock one would have, and loads only plain data."""

    def dumps_typed(self, obj: Any) -> Value:
        if isinstance(obj, DeltaSnapshot):
            obj = obj.value
        if isinstance(obj, Verbatim):
            return obj.value
        return ("null", b"") if obj is None else ("msgpack", _packed(obj))

    def loads_typed(self, data: Value) -> Any:
        return serialized.plain((data[0], bytes(data[1] or b"")))


def carrying(saver: BaseCheckpointSaver[Any]) -> BaseCheckpointSaver[Any]:
    """The same saver with a `Carrier` under its cipher, made as `with_allowlist` would."""
    clone = copy.copy(saver)
    if isinstance(saver.serde, EncryptedSerializer):
        clone.serde = EncryptedSerializer(saver.serde.cipher, RawSerde())
    else:
        clone.serde = RawSerde()
    return clone


def stand_in(value: Value) -> Any:
    """A channel's value, as much like the real object as savers look at."""
    if serialized.is_snapshot(value):
        return DeltaSnapshot(Verbatim(value))
    if value[0] in ("msgpack", "null") and len(value[1]) <= _LONGEST_INLINE and _is_scalar(value):
        scalar = serialized.plain(value)
        if survives_json(scalar):
            return scalar
    return Verbatim(value)


def survives_json(item: Any) -> bool:
    """Whether Postgres's `jsonb` gives `item` back as it was."""
    if isinstance(item, str):
        return is_text(item)
    if isinstance(item, float):
        return abs(item) < _PLAIN_FLOATS and (item != 0 or math.copysign(1, item) > 0)
    if isinstance(item, dict):
        return all(isinstance(k, str) and is_text(k) and survives_json(v) for k, v in item.items())
    if isinstance(item, list):
        return all(map(survives_json, item))
    return item is None or isinstance(item, int)


def is_text(name: str) -> bool:
    try:
        return b"\0" not in name.encode()
    except UnicodeEncodeError:
        return False


def _is_scalar(value: Value) -> bool:
    first = value[1][:1]
    return not (b"\x80" <= first <= b"\x9f" or b"\xdc" <= first <= b"\xdf")  # maps and arrays


def _packed(obj: Any) -> bytes:
    if isinstance(obj, DeltaSnapshot):
        obj = obj.value
    if isinstance(obj, Verbatim):
        return serialized.embedded(obj.value)
    if isinstance(obj, dict):
        head = msgpack.Packer().pack_map_header(len(obj))
        return b"".join(
            [head, *(encoding.pack(key) + _packed(value) for key, value in obj.items())]
        )
    return encoding.pack(obj)
