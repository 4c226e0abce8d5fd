"""The C module in `native/serde/`, which packs and rebuilds plain data and the known models.

It declines with `NotImplemented` whatever it is unsure of. Its twin is `messages` with ormsgpack.
"""

import sys
from collections.abc import Callable, Iterable
from enum import IntEnum
from itertools import chain
from types import MethodType
from typing import Any

from ormsgpack import packb

from edgeckpt.compat.ext import PYDANTIC_V2
from edgeckpt.compat.stock_serializer import ExtHook, Guard
from edgeckpt.limits import MAX_VALUE_BYTES
from edgeckpt.serde import memory
from edgeckpt.serde.kinds import STATUSES, TOOL_CALL, USAGE, Kind
from edgeckpt.serde.messages import METHOD, SLOTS
from edgeckpt.system.native import load

_module = load("edgeckpt.serde._native")
AVAILABLE = _module is not None

# A value that is packed but for some objects: [bytes, object, bytes, ..., object, bytes].
Parts = list[Any]
Shortcut = Callable[[Any], Any]

_TYPES = ("null", "bytes", "msgpack")


class Rule(IntEnum):
    """In the order of `Rule` in codec.h."""

    ANY, TEXT, OPTIONAL_TEXT, DICT, EMPTY_LIST, ONE_OF, CONTENT, TOOL_CALLS, USAGE = range(9)


# A field's name -> its rule, and the detail that validate.c needs for it.
_RULES: dict[str, tuple[Rule, tuple[Any, ...]]] = {
    "additional_kwargs": (Rule.DICT, ()),
    "artifact": (Rule.ANY, ()),
    "content": (Rule.CONTENT, ()),
    "id": (Rule.OPTIONAL_TEXT, ()),
    "invalid_tool_calls": (Rule.EMPTY_LIST, ()),
    "metadata": (Rule.DICT, ()),
    "name": (Rule.OPTIONAL_TEXT, ()),
    "page_content": (Rule.TEXT, ()),
    "response_metadata": (Rule.DICT, ()),
    "status": (Rule.ONE_OF, STATUSES),
    "tool_call_id": (Rule.TEXT, ()),
    "tool_calls": (Rule.TOOL_CALLS, (*TOOL_CALL, "tool_call", "additional_kwargs", "tool_calls")),
    "usage_metadata": (Rule.USAGE, USAGE),
}


class Codec:
    """The C code, set up for models of `kinds`."""

    def __init__(self, kinds: Iterable[Kind]) -> None:
        self._codec = _module.codec((PYDANTIC_V2, tuple(map(_describe, kinds)), *SLOTS))

    def encoder(self, otherwise: Callable[[Any], bytes]) -> Callable[[Any], bytes]:
        """Make a function that gives a value's msgpack, and leaves the rest to `otherwise`."""
        pack, codec = _module.pack, self._codec

        def encode(value: Any) -> bytes:
            packed = pack(codec, value, MAX_VALUE_BYTES)
            if type(packed) is bytes:
                return packed
            return otherwise(value) if packed is NotImplemented else join(packed, otherwise)

        return encode

    def ext_hook(self, otherwise: ExtHook) -> ExtHook:
        """Make a hook that rebuilds our models, and leaves the rest to `otherwise`."""
        rebuild, codec = _module.rebuild, self._codec

        def hook(code: int, data: bytes) -> Any:
            if code == PYDANTIC_V2 and (model := rebuild(codec, data)) is not NotImplemented:
                return model
            return otherwise(code, data)

        return hook

    def dumps_typed(self, guards: Iterable[Guard], limit: int) -> Shortcut:
        """`dumps_typed` as one C call, for as long as `guards` hold. It may give `Parts`."""
        return MethodType(_module.dumps, (self._codec, tuple(chain(*guards)), *_TYPES, limit))

    def loads_typed(self, guards: Iterable[Guard], hook: ExtHook) -> Shortcut:
        """`loads_typed` as one C call, for as long as `guards` hold. `hook` loads other objects."""
        binding = (self._codec, tuple(chain(*guards)), *_TYPES, hook, memory.require_for_unpacking)
        return MethodType(_module.loads, binding)


def decline(_: object) -> Any:
    """The shortcut for a serializer that has none."""
    return NotImplemented


def join(parts: Parts, encode: Callable[[Any], bytes]) -> bytes:
    for at in range(1, len(parts), 2):
        parts[at] = encode(parts[at])
    return b"".join(parts)


def _describe(kind: Kind) -> tuple[Any, ...]:
    """What `read_kind` in codec.c reads."""
    cls, names = kind.cls, [sys.intern(name) for name in kind.fields]
    rules = _RULES | {"type": (Rule.ONE_OF, (kind.type,))}
    # The last two bytes stand for the fields and the method. There are fewer than 16 fields.
    head = packb((cls.__module__, cls.__name__, None, None))[:-2] + bytes([0x80 | len(names)])
    fields = tuple((name, packb(name), *rules[name]) for name in names)
    return cls, head, packb(METHOD), dict.fromkeys(names), frozenset(names), kind.has_extras, fields
