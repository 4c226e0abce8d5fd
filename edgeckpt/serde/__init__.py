"""Values to and from bytes, through the serializer that the user chose.

The stock `JsonPlusSerializer` takes the fast path in `stock`, which gives the same bytes and equal
objects, and bounds nesting and the use of the C stack. Any other serializer is called as it is.
"""

from functools import cache
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from edgeckpt.compat.stock_serializer import dumps_unchanged, stock_ext_hook
from edgeckpt.errors import InputError
from edgeckpt.limits import MAX_VALUE_BYTES
from edgeckpt.serde import memory, native, selfcheck, stock

__all__ = ["dumps", "loads", "shortcuts"]

# These contain no other values, so the fast path has nothing to bound or to speed up.
_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
# No message packs into so few bytes, and nothing deep enough to fill a stack.
_TINY_BYTES = 128

_checked_fast_path = cache(selfcheck.trusted)
_bounds_only = cache(lambda in_c: stock.FastPath(kinds=(), in_c=in_c))


def shortcuts(serde: SerializerProtocol) -> tuple[native.Shortcut, native.Shortcut]:
    """What to try before `dumps` and before `loads`. Each gives `NotImplemented` to decline."""
    if native.AVAILABLE and isinstance(serde, JsonPlusSerializer) and (fast := _fast_path(serde)):
        return fast.shortcuts(serde, MAX_VALUE_BYTES)
    return native.decline, native.decline


def dumps(
    serde: SerializerProtocol, value: Any, parts: native.Parts | None = None
) -> tuple[str, bytes]:
    """Return what `serde.dumps_typed(value)` does, as immutable bytes, or raise `InputError`.

    `parts` is what a shortcut has made of `value`.
    """
    kind = type(value)
    if kind is str and len(value) > MAX_VALUE_BYTES:
        raise _too_large(len(value))
    if kind not in _SCALARS or (kind is str and len(value) > _TINY_BYTES):
        memory.require_for_packing(value)
    try:
        if kind not in _SCALARS and dumps_unchanged(serde) and (fast := _fast_path(serde)):
            type_, data = (parts and _finished(fast, parts)) or fast.dumps(serde, value)
        else:
            type_, data = serde.dumps_typed(value)
    except MemoryError:
        raise  # no fault of the value
    except stock.NestingError as error:
        raise InputError(
            f"cannot serialize a value of type {kind.__name__}: {error}, "
            "or it contains itself. Flatten it"
        ) from error
    except Exception as error:
        raise InputError(
            f"cannot serialize a value of type {kind.__name__}: {error}. "
            "Store plain data instead, or pass a serde that can serialize it"
        ) from error
    if len(data) > MAX_VALUE_BYTES:
        raise _too_large(len(data))
    return type_, data if type(data) is bytes else bytes(data)


def loads(serde: SerializerProtocol, type_: str, data: bytes | memoryview) -> Any:
    """Return fresh objects equal to `serde.loads_typed((type_, data))`, with no tie to `data`."""
    if len(data) > _TINY_BYTES and type_ == "msgpack":
        memory.require_for_unpacking(len(data))
        if (hook := stock_ext_hook(serde)) and (fast := _fast_path(serde)):
            return fast.loads(hook, data)
    return serde.loads_typed((type_, data if type(data) is bytes else bytes(data)))


def _fast_path(serde: SerializerProtocol) -> stock.FastPath | None:
    """A subclass of the stock serializer gets the bounds, but no shortcut for messages."""
    fast = _checked_fast_path()
    if fast is None or type(serde) is JsonPlusSerializer:
        return fast
    return _bounds_only(fast.codec is not None)


def _finished(fast: stock.FastPath, parts: native.Parts) -> tuple[str, bytes] | None:
    try:
        return fast.finish(parts)
    except TypeError:  # The stock code chooses between an error and its fallback to pickle.
        return None


def _too_large(size: int) -> InputError:
    return InputError(f"a value of {size:,} bytes is over the limit of 1 GiB; split it")
