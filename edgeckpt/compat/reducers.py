"""A DeltaChannel's value without the agent's code, if its writes look like a standard reducer's.

A reducer is not stored. Messages are merged as by `add_messages`, and files as by Deep Agents: a
path is set, or removed by None. An agent's own reducer may do otherwise with the same writes.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from edgeckpt.compat import ext, messages
from edgeckpt.storage import Value, encoding

FILES = "files"

# A value, or the elements of a list, so that a few of many can be decoded.
Content = Value | list[Value]


class _Message(NamedTuple):
    role: str
    id: str | None
    stored: Any


def reconstruct(channel: str, snapshot: Value | None, writes: list[Value]) -> Content | None:
    """None if the channel is not recognized."""
    try:
        updates = list(map(_parse, writes))
        if snapshot is not None:
            updates.insert(0, {messages.OVERWRITE: _parse(snapshot)})
        if channel == FILES:
            return _packed(_files(updates))
        merged = messages.merge(updates, partial(_messages, channel))
        return (
            [_packed(m.stored) for m in merged] if merged or channel == messages.MESSAGES else None
        )
    except ext.MALFORMED:
        return None


def _parse(value: Value) -> Any:
    """Objects stay packed, but for an `Overwrite`."""
    if value[0] == "null":
        return None
    start = ext.snapshot_header_bytes(value[1]) if value[0] == "msgpack" else 0
    data = ext.parse((value[0], value[1][start:]))
    match ext.decode(data):
        case ext.Object(name="Overwrite", arguments=fields):
            return {messages.OVERWRITE: fields["value"]}
    return data


def _messages(channel: str, value: Any) -> Iterator[_Message]:
    if value is None:
        return
    for stored in value if isinstance(value, list) else [value]:
        fields = found.arguments if (found := ext.decode(stored)) else stored
        if isinstance(fields, dict) and (role := messages.role_of(fields)):
            yield _Message(role, fields.get("id"), stored)
        elif messages.is_pair(stored):
            role = messages.ROLES[stored[0]]
            yield _Message(role, None, {"type": role, "content": stored[1]})
        elif isinstance(stored, str) and channel == messages.MESSAGES:
            yield _Message("human", None, {"type": "human", "content": stored})
        else:
            raise TypeError("this is no message")


def _files(updates: list[Any]) -> dict[str, Any]:
    files: dict[str, Any] = {}
    for update in updates:
        if replacement := messages.overwritten_with(update):
            files, update = {}, replacement[0] or {}
        for path, file in update.items():
            if file is None:
                files.pop(path, None)
            elif isinstance(file, dict) and "content" in file:
                files[path] = file
            else:
                raise TypeError("this is no file")
    return files


def _packed(data: Any) -> Value:
    return "msgpack", encoding.pack(data)
