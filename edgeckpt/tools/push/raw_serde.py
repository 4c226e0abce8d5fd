"""Passing values that are serialized already through a saver's interface, which expects objects."""

import copy
from typing import Any, NoReturn

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from edgeckpt.compat import ext, serialized
from edgeckpt.compat.private import DeltaSnapshot
from edgeckpt.storage import Value, encoding
from edgeckpt.tools.push.target_limits import survives_json

_LONGEST_INLINE = 1_000_000


class SerializedValue:
    """Takes the place of an object. Any serializer but `RawSerde` refuses it."""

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
        if isinstance(obj, SerializedValue):
            return obj.value
        if isinstance(obj, dict):
            return serialized.joined({k: self.dumps_typed(v) for k, v in obj.items()}, "msgpack")
        return ("null", b"") if obj is None else ("msgpack", encoding.pack(obj))

    def loads_typed(self, data: Value) -> Any:
        return serialized.plain((data[0], bytes(data[1] or b"")))


def with_raw_serde(saver: BaseCheckpointSaver[Any]) -> BaseCheckpointSaver[Any]:
    """A shallow copy, as `with_allowlist` makes, with a `RawSerde` under any cipher it has."""
    clone = copy.copy(saver)
    if isinstance(saver.serde, EncryptedSerializer):
        clone.serde = EncryptedSerializer(saver.serde.cipher, RawSerde())
    else:
        clone.serde = RawSerde()
    return clone


def as_channel_value(value: Value) -> Any:
    """Savers treat snapshots and scalars specially, so those are given their real types."""
    if ext.is_snapshot(value):
        return DeltaSnapshot(SerializedValue(value))
    kind, data = value
    is_map_or_array = b"\x80" <= data[:1] <= b"\x9f" or b"\xdc" <= data[:1] <= b"\xdf"
    if kind in ("msgpack", "null") and len(data) <= _LONGEST_INLINE and not is_map_or_array:
        scalar = serialized.plain(value)
        if survives_json(scalar):
            return scalar
    return SerializedValue(value)
