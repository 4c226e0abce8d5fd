"""What a message says and does, from its plain data, whichever provider's form it has."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from edgeckpt.compat import messages, plain
from edgeckpt.storage import encoding
from edgeckpt.tools.inspect.media import media_of

# Small local models put their reasoning in front of the answer. It may be cut off.
_THINKING = re.compile(r"\s*<think>(.*?)(?:</think>|\Z)(.*)", re.DOTALL)
_REASONING_FIELDS = "reasoning_content", "reasoning", "thinking"
_FINISH_FIELDS = "finish_reason", "done_reason", "stop_reason", "stopReason"
_FIELDS = frozenset(
    {plain.TYPE, "type", "role", "name", "id", "content", "status", "example", "chunk_position"}
    | {"tool_calls", "invalid_tool_calls", "tool_call_chunks", "tool_call_id", "function_call"}
    | {"additional_kwargs", "response_metadata", "usage_metadata", "refusal", "audio", "images"}
    | set(_REASONING_FIELDS)
)
_USUAL_FINISHES = frozenset(
    {"stop", "end_turn", "stop_sequence", "complete", "tool_calls", "tool_use", "function_call"}
)


class Part(NamedTuple):
    kind: Literal["text", "reasoning", "media", "other"]
    value: Any  # a text, a `Media`, or plain data


class Call(NamedTuple):
    id: Any
    name: Any
    arguments: Any
    is_invalid: bool = False
    error: Any = None


class Turn(NamedTuple):
    role: str  # one of the values of `messages.ROLES`, or a ChatMessage's own
    label: str  # the role as it is stored, such as "assistant"
    name: Any
    id: Any
    parts: list[Part]
    calls: list[Call]
    answers: Any  # the id of the call whose result this is
    failed: bool
    finish_reason: str | None  # only an unusual one, such as "length"
    tokens: tuple[Any, Any] | None  # in and out
    model: Any


def is_message(value: Any) -> bool:
    """The fields decide, since a nested message has no stored class."""
    role = messages.role_of(value) if isinstance(value, dict) else None
    return role is not None and (role in messages.ROLES or value.get("type") == "chat")


def is_turn(element: Any) -> bool:
    """In a list, a `(role, text)` pair is a message too."""
    return is_message(element) or (messages.is_pair(element) and isinstance(element[1], str))


def turn_of(element: Any) -> Turn:
    """`element` must be one that `is_turn`."""
    fields = element if isinstance(element, dict) else {"role": element[0], "content": element[1]}
    role = str(messages.role_of(fields))
    stored = fields["role"] if isinstance(fields.get("role"), str) else fields["type"]
    response, usage = _dict(fields.get("response_metadata")), _dict(fields.get("usage_metadata"))
    # A provider's own dict has these fields at its top.
    extras = fields | _dict(fields.get("additional_kwargs"))
    content = fields.get("content")
    blocks = content if isinstance(content, list) else [content]
    calls = list(_calls(fields, extras, blocks))
    parts = [part for block in blocks for part in _parts(block, role, bool(calls))]
    if all(part.kind != "reasoning" for part in parts):
        parts[:0] = [Part("reasoning", text) for text in [_reasoning(extras)] if text]
    for block in _beside_content(extras):
        parts += _parts(block, role, False)
    # A program's own dict may look like a message, and have more to say.
    if rest := {k: v for k, v in fields.items() if k not in _FIELDS and v not in (None, [], {})}:
        parts.append(Part("other", rest))
    return Turn(
        role,
        stored.removesuffix("MessageChunk").lower(),
        fields.get("name"),
        fields.get("id"),
        parts,
        calls,
        fields.get("tool_call_id"),
        fields.get("status") == "error",
        _unusual_finish(response),
        (usage.get("input_tokens"), usage.get("output_tokens")) if usage else None,
        response.get("model_name", response.get("model")),
    )


def _parts(block: Any, role: str, has_calls: bool) -> Iterator[Part]:
    match block:
        case "" | None:
            pass
        case str(text) | {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            if role == "ai" and (thinking := _THINKING.match(text)):
                pairs = Part("reasoning", thinking[1].strip()), Part("text", thinking[2].strip())
                yield from (part for part in pairs if part.value)
            elif text:
                yield Part("media", media) if (media := media_of(text)) else Part("text", text)
        case {"type": "tool_use" | "tool_call" | "function_call" | "invalid_tool_call"} if (
            has_calls
        ):
            pass
        case {"type": kind} if kind in _REASONING_FIELDS and (text := _reasoning(block)):
            yield Part("reasoning", text)
        case _:
            yield Part("media", media) if (media := media_of(block)) else Part("other", block)


def _beside_content(extras: dict[str, Any]) -> Iterator[Any]:
    if isinstance(refusal := extras.get("refusal"), str):
        yield refusal
    if audio := _dict(extras.get("audio")):
        yield audio.get("transcript")
        yield {"type": "audio", "data": audio.get("data")}
    yield from ({"type": "image", "data": image} for image in _list(extras.get("images")))


def _reasoning(fields: dict[str, Any]) -> str:
    keys = (
        (*_REASONING_FIELDS, "summary") if fields.get("type") == "reasoning" else _REASONING_FIELDS
    )
    found = (_text(fields.get(key)) for key in keys)
    return next(filter(None, found), "")


def _text(value: Any) -> str:
    match value:
        case str(text) | {"text": str(text)}:
            return text.strip()
        case list(members) | {"summary": list(members)}:
            return "\n\n".join(filter(None, map(_text, members)))
    return ""


def _calls(fields: dict[str, Any], extras: dict[str, Any], blocks: list[Any]) -> Iterator[Call]:
    """The content's blocks repeat the calls, unless the message is a provider's own dict."""
    valid, invalid = _list(fields.get("tool_calls")), _list(fields.get("invalid_tool_calls"))
    if not (valid or invalid):
        valid = [b for b in blocks if _dict(b).get("type") in ("tool_use", "tool_call")]
        invalid = [b for b in blocks if _dict(b).get("type") == "invalid_tool_call"]
        legacy = [{"function": call} for call in [extras.get("function_call")] if call]
        valid = valid or _list(extras.get("tool_calls")) or legacy
    yield from map(_call, valid)
    for call in invalid:
        yield _call(call)._replace(is_invalid=True, error=_dict(call).get("error"))


def _call(call: Any) -> Call:
    match call:
        case {"function": {"name": name, "arguments": arguments}}:
            if not isinstance(arguments, str):
                return Call(call.get("id"), name, arguments)
            parsed = plain.decode(("json", encoding.text(arguments or "{}")))
            if isinstance(parsed, dict) and plain.OPAQUE not in parsed:
                return Call(call.get("id"), name, parsed)
            return Call(call.get("id"), name, arguments, True, "The arguments are no JSON object.")
        case {"args": arguments} | {"input": arguments}:
            return Call(call.get("id"), call.get("name"), arguments)
    return Call(None, None, call)


def _unusual_finish(response: dict[str, Any]) -> str | None:
    reasons = (
        *map(response.get, _FINISH_FIELDS),
        _dict(response.get("incomplete_details")).get("reason"),
    )
    reason = next((one for one in reasons if one and isinstance(one, str)), None)
    return None if reason is None or reason.lower() in _USUAL_FINISHES else reason


def _dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
