"""LangChain's four common messages and its `Document`, to and from msgpack without pydantic.

The stock serializer packs `model_dump()` and loads through validation. For a message of plain
data in its usual shape, both are copies that change nothing, and they are left out here. Any other
message goes the stock way.
"""

from collections.abc import Callable, Iterable
from typing import Any

import ormsgpack
from ormsgpack import Ext, packb, unpackb
from pydantic import BaseModel

from edgeckpt.compat.ext import PYDANTIC_V2
from edgeckpt.compat.stock_serializer import ExtHook
from edgeckpt.serde.kinds import Kind

# A pydantic model is this extension type, holding (module, class, fields, method).
METHOD = "model_validate_json"

# With these and no `default`, ormsgpack refuses whatever `model_dump()` might convert.
_PLAIN_DATA_ONLY = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_UUID
)

# A model's whole state is four slots. Its own `__setattr__` is far slower than they are.
SLOTS: tuple[Any, ...] = tuple(
    vars(BaseModel).get(name)
    for name in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
)

# Enough of a packed model to tell these classes from others, which are then not unpacked twice.
_PREFIX_BYTES = 38


def packer(kinds: Iterable[Kind]) -> Callable[[Any], Ext | None]:
    """Make a function that packs a message of one of `kinds`, and declines any other object."""
    known: dict[type, tuple[str, str, tuple[str, ...], object]] = {
        cls: (cls.__module__, cls.__name__, keys, {} if has_extras else None)
        for cls, _, keys, _, _, has_extras in kinds
    }

    def pack(message: Any) -> Ext | None:
        found = known.get(type(message))
        if found is None:
            return None
        module, name, keys, no_extras = found
        fields = message.__dict__
        if tuple(fields) != keys or message.__pydantic_extra__ != no_extras:
            return None
        try:
            return Ext(PYDANTIC_V2, packb((module, name, fields, METHOD), None, _PLAIN_DATA_ONLY))
        except ormsgpack.MsgpackEncodeError:
            return None

    return pack


def ext_hook(kinds: Iterable[Kind], otherwise: ExtHook) -> ExtHook:
    """Make a hook that builds messages of `kinds`, and leaves the rest to `otherwise`."""
    known = {}
    for cls, _, keys, _, is_valid, has_extras in kinds:
        prefix = packb((cls.__module__, cls.__name__, None, None))[:_PREFIX_BYTES]
        # ormsgpack reuses its key strings, and a string is compared fastest with itself.
        keys = tuple(unpackb(packb(dict.fromkeys(keys))))
        known[prefix] = (cls, cls.__name__, keys, is_valid, set(keys), has_extras)

    new = object.__new__
    set_fields, set_given, set_extra, set_private = (slot.__set__ for slot in SLOTS)

    def hook(code: int, data: bytes) -> Any:
        if code != PYDANTIC_V2 or (found := known.get(data[:_PREFIX_BYTES])) is None:
            return otherwise(code, data)
        cls, class_name, keys, is_valid, given, has_extras = found
        try:
            # With no hook and no options, this refuses objects, and keys that are not strings.
            _, name, fields, _ = unpackb(data)
        except ormsgpack.MsgpackDecodeError:
            name = None
        if (
            name == class_name
            and type(fields) is dict
            and tuple(fields) == keys
            and is_valid(fields)
        ):
            message = new(cls)
            set_fields(message, fields)
            set_given(message, given.copy())
            set_extra(message, {} if has_extras else None)
            set_private(message, None)
            return message
        return otherwise(code, data)

    return hook
