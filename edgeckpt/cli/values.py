"""Rendering a value that `compat.plain` decoded as lines of text, messages as a conversation."""

import json
from collections.abc import Iterator
from typing import Any

from edgeckpt.cli import library
from edgeckpt.cli.output import Line
from edgeckpt.tools.common import units

_MAX_INLINE = 72
_MAX_CHARACTERS = 2000
_MAX_MEMBERS = 100


def inline(value: Any) -> str:
    """One line like JSON, with objects as `Class(field=...)` and undecoded data in `<...>`."""
    if media := library.media.media_of(value):
        return _media_name(media)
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


def _media_name(media: "library.media.Media") -> str:
    about = media.name, media.mime_type or media.kind, units.size(media.size)
    return f"<{', '.join(filter(None, about))}>{f' {inline(media.rest)}' if media.rest else ''}"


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
        if library.turns.is_message(value):
            yield from self._message(value)
        elif isinstance(value, list) and value and all(map(library.turns.is_turn, value)):
            for message in value:
                yield from self._message(message)
        elif isinstance(value, str) and not _stays_inline(value):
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

    def _message(self, message: Any) -> Iterator[Line]:
        turn = library.turns.turn_of(message)
        name = turn.id if turn.role == "remove" else turn.name
        failed = " (failed)" if turn.failed else ""
        yield f"{turn.label}{f' {unquoted(name)}' if name else ''}{failed}:", "cyan"
        if not (turn.parts or turn.calls or turn.role == "remove"):
            yield "  (empty)", "dim"
        for kind, value in turn.parts:
            if kind == "text":
                yield from indented(self._text(value))
            elif kind == "reasoning":
                yield "  (reasoning)", "dim"
                yield from ((text, "dim") for text, _ in indented(self._text(value), "  | "))
            else:
                shown = _media_name(value) if kind == "media" else inline(value)
                yield f"  {self.clipped(shown)}", "dim"
        for call in turn.calls:
            if call.is_invalid:
                yield f"  -> invalid call: {self.clipped(_call(call))}", "red"
                why = self._text(unquoted(call.error)) if call.error else iter(())
                yield from ((text, "red") for text, _ in indented(why, "     "))
            else:
                yield f"  -> {self.clipped(_call(call))}", "yellow"
        if turn.finish_reason:
            yield f"  (finish reason: {self.clipped(turn.finish_reason)})", "red"


def indented(lines: Iterator[Line], prefix: str = "  ") -> Iterator[Line]:
    return ((prefix + text if text else prefix.rstrip(), color) for text, color in lines)


def _call(call: "library.turns.Call") -> str:
    given = call.arguments
    listed = [f"{k}={inline(v)}" for k, v in given.items()] if isinstance(given, dict) else None
    return f"{unquoted(call.name)}({inline(given) if listed is None else ', '.join(listed)})"


def _has_messages(value: Any) -> bool:
    if isinstance(value, dict):
        return library.turns.is_message(value) or any(map(_has_messages, value.values()))
    return isinstance(value, list) and any(
        library.turns.is_turn(item) or _has_messages(item) for item in value
    )


def _stays_inline(value: Any) -> bool:
    """Whether it stays on one line however long it is, as a list of numbers does."""
    if library.media.media_of(value):
        return True
    if isinstance(value, list):
        return all(item is None or isinstance(item, int | float) for item in value)
    return "$opaque" in value if isinstance(value, dict) else not isinstance(value, str)


def _class_name(kind: Any) -> str:
    return str(kind).rpartition(".")[2]
