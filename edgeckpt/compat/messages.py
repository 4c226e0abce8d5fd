"""What people, models and tools said, out of serialized state. No class is imported.

A message may be one of LangChain's objects, a dict with a role, or a pair of a role and a text.
"""

import json
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from ormsgpack import OPT_NON_STR_KEYS, packb, unpackb

from edgeckpt.compat import ext
from edgeckpt.storage import Value

MESSAGES = "messages"
REMOVE = "remove"  # the role of a message that asks for the removal of another
REMOVE_ALL = "__remove_all__"  # its id, if it means them all
OVERWRITE = "__overwrite__"

ROLES = {
    **dict.fromkeys(("human", "user", "HumanMessageChunk"), "human"),
    **dict.fromkeys(("ai", "assistant", "model", "AIMessageChunk"), "ai"),
    **dict.fromkeys(("tool", "function", "ToolMessageChunk", "FunctionMessageChunk"), "tool"),
    **dict.fromkeys(("system", "developer", "SystemMessageChunk"), "system"),
    REMOVE: REMOVE,
}
# A packed list or dict with one of these as an element or a key may itself be a message.
MARKS = frozenset(map(packb, ("content", "tool_calls", *ROLES)))
_JSON_START = re.compile(r"\s*[\[{]")
_TEXT_BLOCKS = "text", "text-plain", "input_text", "output_text"
_MAX_BLOCK_DEPTH = 20  # what lies deeper in a message is read as plain data


class Message(NamedTuple):
    role: str
    id: str | None
    text: str


class _Identified(Protocol):
    @property
    def role(self) -> str: ...
    @property
    def id(self) -> str | None: ...


M = TypeVar("M", bound=_Identified)


def parse(value: Value) -> Any:
    """Plain data, with each object as its fields. Raises one of `ext.MALFORMED` if it cannot."""
    return _unpack(value[1]) if value[0] == "msgpack" else ext.parse(value)


def _unpack(data: bytes) -> Any:
    """An object within two others is unpacked later, into a list, so the C stack stays small."""
    deferred: list[tuple[list[Any], int, bytes]] = []

    def defer(code: int, data: bytes) -> list[Any]:
        deferred.append(([], code, data))
        return deferred[-1][0]

    hook = partial(_fields, partial(_fields, defer))
    found = unpackb(data, ext_hook=hook, option=OPT_NON_STR_KEYS)
    while deferred:
        holder, code, data = deferred.pop()
        holder.append(_fields(defer, code, data))
    return found


def _fields(hook: Callable[[int, bytes], Any], code: int, data: bytes) -> Any:
    """`hook` takes the objects inside this one."""
    if code > ext.PYDANTIC_V2 and code != ext.DELTA_SNAPSHOT:
        return None
    content = unpackb(data, ext_hook=hook, option=OPT_NON_STR_KEYS)
    if code == ext.DELTA_SNAPSHOT:
        return content
    _, name, fields, *_ = content
    if name == "Overwrite":
        return {OVERWRITE: fields["value"]}
    return None if name in ext.SECRETS else fields


def messages_in(data: Any, name: object) -> list[Message]:
    """All that plain data holds, at any depth. `name` is that of its channel, or its key."""
    return _find(data, name, False)


def in_element(data: Any, name: object) -> list[Message]:
    """`messages_in` an element of a list, where a pair is one whatever the list's name."""
    return _find(data, name, True)


def _find(data: Any, name: object, is_element: bool) -> list[Message]:
    """It is a loop, since a value may be nested deeper than Python can recurse."""
    found, pending = [], [(data, name, is_element)]
    while pending:
        data, name, is_element = pending.pop()
        if type(data) is dict:
            if role := role_of(data):
                id_ = data.get("id")
                found.append(Message(role, None if id_ is None else str(id_), _text_of(data, role)))
            else:
                pending += [(member, key, False) for key, member in reversed(data.items())]
        elif isinstance(data, list | tuple):
            if (is_element or name == MESSAGES) and is_pair(data):
                found.append(Message(ROLES[data[0]], None, _content(data[1])))
            else:
                pending += [(member, name, True) for member in reversed(data)]
        elif type(data) is str:
            if name == MESSAGES:  # as for `add_messages`
                found.append(Message("human", None, data))
        elif "content" in (fields := getattr(data, "__dict__", {})):  # from the user's serializer
            pending.append((dict(fields), None, False))
    return found


def is_pair(data: Any) -> bool:
    is_two = isinstance(data, list | tuple) and len(data) == 2
    return is_two and type(data[0]) is str and data[0] in ROLES


def role_of(fields: dict[str, Any]) -> str | None:
    """None if these are not the fields of a message."""
    if "content" not in fields and "tool_calls" not in fields:
        return None
    if type(role := fields.get("role")) is str:
        return ROLES.get(role.lower(), role)
    return ROLES.get(kind) if type(kind := fields.get("type")) is str else None


def overwritten_with(write: Any) -> list[Any]:
    """The new value, if this write replaces a channel's value. Otherwise nothing."""
    match write:
        case {"__overwrite__": value} | {"type": "__overwrite__", "value": value}:
            return [value]
    return []


def replay(writes: Iterable[Any], channel: str) -> list[Message]:
    """The messages that are left after these writes, each of which is plain data."""
    return merge(writes, lambda value: messages_in(value, channel))


def merge(writes: Iterable[Any], split: Callable[[Any], Iterable[M]]) -> list[M]:
    """Apply the rules of `add_messages`. `split` gives the messages in one write's value."""
    left: dict[object, M] = {}
    for write in writes:
        for value in (replacement := overwritten_with(write)) or [write]:
            if replacement:
                left.clear()
            for message in split(value):
                if message.role != REMOVE:
                    left[message.id or object()] = message
                elif message.id == REMOVE_ALL:
                    left.clear()
                else:
                    left.pop(message.id, None)
    return list(left.values())


def text_in(data: Any) -> str:
    """The strings and numbers in plain data, without its keys."""
    parts, pending = [], [data]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            pending += reversed(item.values())
        elif isinstance(item, list | tuple):
            pending += reversed(item)
        elif isinstance(item, str | int | float) and type(item) is not bool:
            parts.append(str(item))
    return "\n".join(parts)


def without_keys(text: str) -> str:
    """Of a JSON list or dict, only the values. Any other text stays as it is."""
    if not _JSON_START.match(text):
        return text
    try:
        return text_in(json.loads(text, parse_float=str))
    except (ValueError, RecursionError):
        return text


def _text_of(message: dict[str, Any], role: str) -> str:
    text = _content(message.get("content"), is_result=role == "tool")
    if (calls := message.get("tool_calls")) and isinstance(calls, list):
        return "\n".join([text, *map(_arguments, calls)]).strip("\n")
    return text


def _content(content: Any, is_result: bool = False, depth: int = 0) -> str:
    match content:
        case str():
            return without_keys(content) if is_result else content
        case _ if depth > _MAX_BLOCK_DEPTH:
            pass
        case list():
            return "\n".join(filter(None, (_content(c, is_result, depth + 1) for c in content)))
        case {"type": kind, "text": str(text)} if kind in _TEXT_BLOCKS:
            return _content(text, is_result)
        case {"type": "tool_result" | "search_result", "content": result}:
            return _content(result, True, depth + 1)
        case {"type": "json", "json": result}:
            return text_in(result)
        case {"type": "refusal", "refusal": str(text)}:
            return text
        case {"type": str()}:  # an image, a sound, reasoning, or a copy of a tool call
            return ""
    return text_in(content)


def _arguments(call: Any) -> str:
    match call:
        case {"args": arguments}:
            return text_in(arguments)
        case {"function": {"arguments": arguments}}:
            return without_keys(arguments) if type(arguments) is str else text_in(arguments)
    return ""
