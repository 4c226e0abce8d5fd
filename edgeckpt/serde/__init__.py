"""Values to and from bytes, through the serializer that the user chose.

The stock `JsonPlusSerializer` is run through `stock`, which gives the same bytes and equal objects
faster, and bounds nesting and the use of the C stack. Any other serializer is called as it is.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from ormsgpack import OPT_NON_STR_KEYS, unpackb

from edgeckpt.compat.private import ExtHook, dumps_unchanged, stock_ext_hook
from edgeckpt.errors import InputError
from edgeckpt.limits import MAX_VALUE_BYTES
from edgeckpt.serde import memory, selfcheck, stock

__all__ = ["dumps", "loads"]

# These hold nothing, so there is nothing to bound or to shorten.
_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
# No message packs into so few bytes, and nothing deep enough to fill a stack.
_TINY_BYTES = 128

_shortcuts = cache(selfcheck.trusted)


def dumps(serde: SerializerProtocol, value: Any) -> tuple[str, bytes]:
    """Return what `serde.dumps_typed(value)` does, as immutable bytes, or raise `InputError`."""
    kind = type(value)
    if kind is str and len(value) > MAX_VALUE_BYTES:
        raise _too_large(len(value))
    if kind not in _SCALARS or (kind is str and len(value) > _TINY_BYTES):
        memory.require_for_packing(value)
    try:
        if kind in _SCALARS or not dumps_unchanged(serde) or (shortcuts := _shortcuts()) is None:
            type_, data = serde.dumps_typed(value)
        elif type(serde) is JsonPlusSerializer:
            type_, data = shortcuts.dumps(serde, value)
        else:
            type_, data = _bounded_dumps()(serde, value)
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
        if (hook := stock_ext_hook(serde)) is not None and (shortcuts := _shortcuts()) is not None:
            hook_for = shortcuts.hook_for if type(serde) is JsonPlusSerializer else _bounded_hooks()
            return unpackb(data, ext_hook=hook_for(hook), option=OPT_NON_STR_KEYS)
    return serde.loads_typed((type_, data if type(data) is bytes else bytes(data)))


@cache
def _bounded_dumps() -> stock.Dumps:
    """For a subclass that inherits `dumps_typed`: the bound on nesting, with no shortcut."""
    return stock.dumper(())


@cache
def _bounded_hooks() -> Callable[[ExtHook], ExtHook]:
    """For a subclass that inherits `loads_typed`: the bound on the stack, with no shortcut."""
    return stock.hooks(())


def _too_large(size: int) -> InputError:
    return InputError(f"a value of {size:,} bytes is over the limit of 1 GiB; split it")
