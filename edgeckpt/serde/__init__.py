"""Values to and from bytes, through the serializer that the user chose."""

from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol

from edgeckpt.errors import InputError
from edgeckpt.limits import MAX_VALUE_BYTES

__all__ = ["dumps", "loads"]


def dumps(serde: SerializerProtocol, value: Any) -> tuple[str, bytes]:
    """Return what `serde.dumps_typed(value)` does, as immutable bytes, or raise `InputError`."""
    try:
        type_, data = serde.dumps_typed(value)
    except Exception as error:
        raise InputError(
            f"cannot serialize a value of type {type(value).__name__}: {error}. "
            "Store plain data instead, or pass a serde that can serialize it"
        ) from error
    if len(data) > MAX_VALUE_BYTES:
        raise InputError(f"a value of {len(data):,} bytes is over the limit of 1 GiB; split it")
    return type_, bytes(data)


def loads(serde: SerializerProtocol, type_: str, data: bytes) -> Any:
    """Return fresh objects equal to `serde.loads_typed((type_, data))`."""
    return serde.loads_typed((type_, bytes(data)))
