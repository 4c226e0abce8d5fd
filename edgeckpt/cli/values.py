"""Rendering a value that `compat.plain` decoded as lines of text, messages as a conversation."""

import json
from collections.abc import Iterator
from typing import Any

from edgeckpt.cli import units
from edgeckpt.cli.output import Line

_ROLES = frozenset(
    {"human", "user", "ai", "assistant", "system", "developer", "tool", "function", "remove"}
)
_MAX_INLINE = 72
_MAX_CHARACTERS = 2000
_MAX_MEMBERS = 100


def inline(value: Any) -> str:
    """One line like JSON, with objects as `Class(field=...)` and undecoded data in `<...>`."""
    if isinstance(value, list):
        return f"[{', '.join(map(inline, value))}]"
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    match value:
        case {"$opaque": what, "bytes": int(size)}:
            return f"<{what}, {units.size(size)}>"
        case {"$opaque": what}:
            return f"<{what}>"
        case {"$type": kind, **fields}:
            listed = ", ".join(f"{name}={inline(field)}" for name, field in fields.items())
            return f"{_class_name(kind)}({listed})"
    return "{" + ", ".join(f"{inline(key)}: {inline(item)}" for key, item in value.items()) + "}"


def unquoted(value: Any) -> str:
    return "-" if value is None else value if isinstance(value, str) else inline(value)


class Renderer:
    """Each line of a stored text is indented, so that it cannot imitate the command's output."""

    def __init__(self, *, full: bool) -> None:
        self._full = full

    def labelled(self, label: str, value: Any, color: str | None = None) -> Iterator[Line]:
        short = None if _has_messages(value) else inline(value)
        if short is not None and (len(short) <= _MAX_INLINE or _stays_inline(value)):
            yield f"{label}: {self.clipped(short)}", color
        else:
            yield f"{label}:", color
            yield from indented(self.lines(value))

    def lines(self, value: Any) -> Iterator[Line]:
        if _role(value):
            yield from self._message(value)
        elif isinstance(value, list) and value and all(map(_is_turn, value)):
            for turn in value:
                pair = isinstance(turn, list)
                yield from self._message({"role": turn[0], "content": turn[1]} if pair else turn)
        elif isinstance(value, str):
            yield from self._text(value)
        elif _stays_inline(value) or (
            not _has_messages(value) and len(inline(value)) <= _MAX_INLINE
        ):
            yield self.clipped(inline(value)), None
        else:
            yield from self._members(value)

    def clipped(self, text: str) -> str:
        omitted = len(text) - _MAX_CHARACTERS
        if self._full or omitted <= 0:
            return text
        return f"{text[:_MAX_CHARACTERS]}... ({omitted:,} more characters; --full shows them)"

    def _members(self, value: list[Any] | dict[str, Any]) -> Iterator[Line]:
        if isinstance(value, list):
            members = [(f"[{at}]", item) for at, item in enumerate(value)]
        else:
            members = [(key, item) for key, item in value.items() if key != "$type"]
            if "$type" in value:
                yield f"({_class_name(value['$type'])})", "dim"
        shown = members if self._full else members[:_MAX_MEMBERS]
        for label, item in shown:
            yield from self.labelled(label, item)
        if omitted := len(members) - len(shown):
            yield f"... ({omitted:,} more; --full shows them)", "dim"

    def _text(self, text: str) -> Iterator[Line]:
        for line in self.clipped(text).replace("\r\n", "\n").split("\n"):
            yield line.expandtabs(4), None

    def _message(self, message: dict[str, Any]) -> Iterator[Line]:
        role, calls = _role(message), message.get("tool_calls")
        name = message.get("id" if role == "remove" else "name")
        failed = " (failed)" if message.get("status") == "error" else ""
        yield f"{role}{f' {unquoted(name)}' if name else ''}{failed}:", "cyan"
        content = message["content"]
        for block in content if isinstance(content, list) else [content]:
            match block:
                case "" | None:
                    pass
                case str(text) | {"type": "text", "text": str(text)}:
                    yield from indented(self._text(text))
                case {"type": "tool_use" | "tool_call"} if calls:
                    pass
                case _:
                    yield f"  {self.clipped(inline(block))}", "dim"
        for call in calls if isinstance(calls, list) else ():
            yield f"  -> {self.clipped(_call(call))}", "yellow"


def indented(lines: Iterator[Line], prefix: str = "  ") -> Iterator[Line]:
    return ((prefix + text if text else prefix.rstrip(), color) for text, color in lines)


def _call(call: Any) -> str:
    match call:
        case {"name": str(name), "args": dict(arguments)}:
            return f"{name}({', '.join(f'{k}={inline(v)}' for k, v in arguments.items())})"
    return inline(call)


def _role(value: Any) -> str | None:
    """None if it is no message. The fields decide, since a nested message has no stored class."""
    if not isinstance(value, dict) or "content" not in value:
        return None
    role = value.get("role", value.get("type"))
    if isinstance(role, str):
        role = role.removesuffix("MessageChunk").lower()
        if role in _ROLES or value.get("type") == "chat":
            return role
    return None


def _is_turn(value: Any) -> bool:
    """Whether it is a message or a `(role, text)` pair."""
    match value:
        case [str(role), str()]:
            return role in _ROLES
    return bool(_role(value))


def _has_messages(value: Any) -> bool:
    if isinstance(value, dict):
        return bool(_role(value)) or any(map(_has_messages, value.values()))
    return isinstance(value, list) and any(_is_turn(item) or _has_messages(item) for item in value)


def _stays_inline(value: Any) -> bool:
    """Whether it stays on one line however long it is, as a list of numbers does."""
    if isinstance(value, list):
        return all(item is None or isinstance(item, int | float) for item in value)
    return "$opaque" in value if isinstance(value, dict) else not isinstance(value, str)


def _class_name(kind: Any) -> str:
    return str(kind).rpartition(".")[2]
