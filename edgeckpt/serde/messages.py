"""LangChain's four common messages, to and from msgpack without pydantic.

The stock serializer packs `model_dump()` and loads through validation. For a message of plain
data in its usual shape, both are copies that change nothing, and they are left out here. Any other
message goes the stock way.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import ormsgpack
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from ormsgpack import Ext, packb, unpackb
from pydantic import BaseModel

from edgeckpt.compat.ext import PYDANTIC_V2
from edgeckpt.compat.stock_serializer import ExtHook

Fields = dict[str, Any]

# A pydantic model is this extension type, holding (module, class, fields, method).
_METHOD = "model_validate_json"

# With these and no `default`, ormsgpack refuses whatever `model_dump()` might convert.
_PLAIN_DATA_ONLY = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_UUID
)

_COMMON = ("content", "additional_kwargs", "response_metadata", "type", "name", "id")
_TOOL_CALL = ("name", "args", "id", "type")
_TOTALS = ("input_tokens", "output_tokens", "total_tokens")
_DETAILS = {
    "input_token_details": ("audio", "cache_creation", "cache_read"),
    "output_token_details": ("audio", "reasoning"),
}
_USAGE = (*_TOTALS, *_DETAILS)
_NO_EXTRAS: Fields = {}

# Enough of a packed model to tell these classes from others, which are then not unpacked twice.
_PREFIX_BYTES = 38


class Kind(NamedTuple):
    """What we know about one message class. `selfcheck` compares it with the installed one."""

    cls: type[BaseMessage]
    fields: tuple[str, ...]
    validators: tuple[str, ...]
    # Given these fields in this order: would validation leave every value as it is?
    is_valid: Callable[[Fields], bool]


# These run for each message loaded, and unpacking `values()` is faster than a lookup by name.
def _is_valid_common(content: Any, kwargs: Any, metadata: Any, name: Any, id_: Any) -> bool:
    if type(content) is not str:
        if type(content) is not list:
            return False
        for block in content:
            if type(block) is not dict and type(block) is not str:
                return False
    return (
        type(kwargs) is dict
        and type(metadata) is dict
        and (name is None or type(name) is str)
        and (id_ is None or type(id_) is str)
    )


def _plain_check(expected_type: str) -> Callable[[Fields], bool]:
    def is_valid(fields: Fields) -> bool:
        content, kwargs, metadata, type_, name, id_ = fields.values()
        return type_ == expected_type and _is_valid_common(content, kwargs, metadata, name, id_)

    return is_valid


def _is_valid_tool(fields: Fields) -> bool:
    content, kwargs, metadata, type_, name, id_, call_id, _, status = fields.values()
    return (
        type_ == "tool"
        and type(call_id) is str
        and (status == "success" or status == "error")
        and _is_valid_common(content, kwargs, metadata, name, id_)
    )


def _is_valid_ai(fields: Fields) -> bool:
    content, kwargs, metadata, type_, name, id_, calls, invalid, usage = fields.values()
    if type_ != "ai" or type(calls) is not list or type(invalid) is not list or invalid:
        return False
    if not _is_valid_common(content, kwargs, metadata, name, id_):
        return False
    if not calls and "tool_calls" in kwargs:  # A provider's raw calls would be parsed into `calls`.
        return False
    for call in calls:
        if type(call) is not dict or tuple(call) != _TOOL_CALL:
            return False
        name, args, id_, type_ = call.values()
        if type(name) is not str or type(args) is not dict or type_ != "tool_call":
            return False
        if type(id_) is not str and id_ is not None:
            return False
    if type(usage) is not dict:
        return usage is None
    keys = tuple(usage)
    if keys == _TOTALS:
        read, written, total = usage.values()
        return type(read) is int and type(written) is int and type(total) is int
    return keys[:3] == _TOTALS and _are_valid_counts(usage, _USAGE)


def _are_valid_counts(counts: Any, declared: tuple[str, ...]) -> bool:
    if type(counts) is not dict or not _in_order(tuple(counts), declared):
        return False
    for key in declared:
        if key in counts:
            if key in _DETAILS:
                if not _are_valid_counts(counts[key], _DETAILS[key]):
                    return False
            elif type(counts[key]) is not int:
                return False
    return True


@lru_cache(maxsize=64)
def _in_order(keys: tuple[str, ...], declared: tuple[str, ...]) -> bool:
    """Validation puts the declared keys of a `TypedDict` first, in their declared order."""
    present = tuple(key for key in declared if key in keys)
    return keys[: len(present)] == present


_AI = (*_COMMON, "tool_calls", "invalid_tool_calls", "usage_metadata")
_TOOL = (*_COMMON, "tool_call_id", "artifact", "status")
KINDS = (
    Kind(HumanMessage, _COMMON, (), _plain_check("human")),
    Kind(SystemMessage, _COMMON, (), _plain_check("system")),
    Kind(AIMessage, _AI, ("_backwards_compat_tool_calls",), _is_valid_ai),
    Kind(ToolMessage, _TOOL, ("coerce_args",), _is_valid_tool),
)


def packer(kinds: Iterable[Kind]) -> Callable[[Any], Ext | None]:
    """Make a function that packs a message of one of `kinds`, and declines any other object."""
    known = {kind.cls: (kind.cls.__module__, kind.cls.__name__, kind.fields) for kind in kinds}

    def pack(message: Any) -> Ext | None:
        found = known.get(type(message))
        if found is None:
            return None
        module, name, keys = found
        fields = message.__dict__
        if tuple(fields) != keys or message.__pydantic_extra__ != _NO_EXTRAS:
            return None
        try:
            return Ext(PYDANTIC_V2, packb((module, name, fields, _METHOD), None, _PLAIN_DATA_ONLY))
        except ormsgpack.MsgpackEncodeError:
            return None

    return pack


def ext_hook(kinds: Iterable[Kind], otherwise: ExtHook) -> ExtHook:
    """Make a hook that builds messages of `kinds`, and leaves the rest to `otherwise`."""
    known = {}
    for cls, keys, _, is_valid in kinds:
        prefix = packb((cls.__module__, cls.__name__, None, None))[:_PREFIX_BYTES]
        # ormsgpack reuses its key strings, and a string is compared fastest with itself.
        keys = tuple(unpackb(packb(dict.fromkeys(keys))))
        known[prefix] = (cls, cls.__name__, keys, is_valid, set(keys))

    # A model's whole state is four slots. Its own `__setattr__` is far slower than they are.
    new, slots = object.__new__, vars(BaseModel)
    set_fields = slots["__dict__"].__set__
    set_given = slots["__pydantic_fields_set__"].__set__
    set_extra = slots["__pydantic_extra__"].__set__
    set_private = slots["__pydantic_private__"].__set__

    def hook(code: int, data: bytes) -> Any:
        if code != PYDANTIC_V2 or (found := known.get(data[:_PREFIX_BYTES])) is None:
            return otherwise(code, data)
        cls, class_name, keys, is_valid, given = found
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
            set_extra(message, {})
            set_private(message, None)
            return message
        return otherwise(code, data)

    return hook
