"""The classes that have a shortcut, and what pydantic's validation does with their fields.

`native/serde/validate.c` is the twin of these checks.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from pydantic import BaseModel

Fields = dict[str, Any]
# The keys of a `TypedDict` of counts: (key, whether it is required, None for an int or its keys).
Declared = tuple[tuple[str, bool, "Declared | None"], ...]


def _optional_counts(*keys: str) -> Declared:
    return tuple((key, False, None) for key in keys)


STATUSES = ("success", "error")
TOOL_CALL = ("name", "args", "id", "type")
_TOTALS = ("input_tokens", "output_tokens", "total_tokens")
USAGE: Declared = (
    *((key, True, None) for key in _TOTALS),
    ("input_token_details", False, _optional_counts("audio", "cache_creation", "cache_read")),
    ("output_token_details", False, _optional_counts("audio", "reasoning")),
)


class Kind(NamedTuple):
    """What we know about one class. `selfcheck` compares it with the installed one."""

    cls: type[BaseModel]
    type: str  # the value of its `type` field
    fields: tuple[str, ...]
    validators: tuple[str, ...]
    # Given these fields in this order: would validation keep every value? Where it would only
    # reorder a value's keys, that is done in place.
    is_valid: Callable[[Fields], bool]
    has_extras: bool = True  # whether it keeps fields that it does not declare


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
        and status in STATUSES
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
        if type(call) is not dict or tuple(call) != TOOL_CALL:
            return False
        name, args, id_, type_ = call.values()
        if type(name) is not str or type(args) is not dict or type_ != "tool_call":
            return False
        if type(id_) is not str and id_ is not None:
            return False
    if type(usage) is not dict:
        return usage is None
    if tuple(usage) == _TOTALS:
        read, written, total = usage.values()
        return type(read) is int and type(written) is int and type(total) is int
    fields["usage_metadata"] = valid = _valid_counts(usage, USAGE)
    return valid is not None


def _valid_counts(counts: Any, declared: Declared) -> Fields | None:
    """Validation puts the declared keys of a `TypedDict` first, in their declared order."""
    if type(counts) is not dict:
        return None
    valid = {}
    for key, is_required, inner in declared:
        if key in counts:
            item = counts[key]
            if inner is not None:
                if (item := _valid_counts(item, inner)) is None:
                    return None
            elif type(item) is not int:
                return None
            valid[key] = item
        elif is_required:
            return None
    if len(valid) < len(counts):
        for key, item in counts.items():
            valid.setdefault(key, item)
    return valid


def _is_valid_document(fields: Fields) -> bool:
    id_, metadata, text, type_ = fields.values()
    return (
        type_ == "Document"
        and type(text) is str
        and type(metadata) is dict
        and (id_ is None or type(id_) is str)
    )


_COMMON = ("content", "additional_kwargs", "response_metadata", "type", "name", "id")
_AI = (*_COMMON, "tool_calls", "invalid_tool_calls", "usage_metadata")
_TOOL = (*_COMMON, "tool_call_id", "artifact", "status")
_DOCUMENT = ("id", "metadata", "page_content", "type")
KINDS = (
    Kind(HumanMessage, "human", _COMMON, (), _plain_check("human")),
    Kind(SystemMessage, "system", _COMMON, (), _plain_check("system")),
    Kind(AIMessage, "ai", _AI, ("_backwards_compat_tool_calls",), _is_valid_ai),
    Kind(ToolMessage, "tool", _TOOL, ("coerce_args",), _is_valid_tool),
    Kind(Document, "Document", _DOCUMENT, (), _is_valid_document, has_extras=False),
)
