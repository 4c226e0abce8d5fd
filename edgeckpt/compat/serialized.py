"""Splitting, joining and comparing serialized values. No class that they name is imported."""

import json
import uuid
from typing import Any

import msgpack

from edgeckpt.compat import channels, ext
from edgeckpt.storage import Value, encoding

_BIN_HEADER_BYTES = {0xC4: 2, 0xC5: 3, 0xC6: 5}  # by the first byte of a msgpack `bin`
_NIL = b"\xc0"


class TransferError(Exception):
    """A thread or an item cannot be moved faithfully. The argument tells a user why."""


def plain(value: Value) -> Any:
    """Plain data, with an `ExtType` for each object. A value of another format stays as it is."""
    kind, data = value
    if kind not in ("msgpack", "json"):
        return {"null": None, "bytes": data}.get(kind, value)
    try:
        return ext.parse(value)
    except ext.MALFORMED as error:
        raise TransferError(f"it holds a value that is not valid {kind}") from error


def members(value: Value) -> dict[str, Value]:
    """The values of a serialized dict, each as the serializer would have given it alone."""
    kind, data = value
    if kind == "json" and isinstance(found := plain(value), dict):
        return {key: (kind, json.dumps(member).encode()) for key, member in found.items()}
    if kind != "msgpack":
        raise TransferError(
            f"its checkpoints are stored as {kind!r}, which cannot be taken apart without running "
            "code. Copy it with `list` and `put`, in a program that has its classes"
        )
    unpacker = msgpack.Unpacker(max_buffer_size=len(data), strict_map_key=False)
    unpacker.feed(data)
    parts = {}
    try:
        for _ in range(unpacker.read_map_header()):
            key, start = unpacker.unpack(), unpacker.tell()
            unpacker.skip()
            parts[key] = _standalone(data[start : unpacker.tell()])
    except (ValueError, TypeError, msgpack.OutOfData) as error:
        raise TransferError("one of its checkpoints is damaged at the source") from error
    return parts


def joined(parts: dict[str, Value], kind: str) -> Value:
    """The reverse of `members`."""
    if kind == "json":
        return kind, json.dumps({key: plain(part) for key, part in parts.items()}).encode()
    head = msgpack.Packer().pack_map_header(len(parts))
    return kind, b"".join([head, *(encoding.pack(k) + embedded(v) for k, v in parts.items())])


def embedded(value: Value) -> bytes:
    """A value's bytes as a part of a larger msgpack value. The reverse of `_standalone`."""
    if value[0] == "msgpack":
        return value[1]
    if value[0] not in ("null", "bytes"):
        raise TransferError(
            f"it holds a {value[0]!r} value, which the target cannot put in a checkpoint"
        )
    return encoding.pack(plain(value))


def as_text(item: Any) -> Any:
    """A serialized UUID as its string. Anything else is left as it is."""
    match ext.decode(item):
        case ext.Object(ext.ONE_ARGUMENT, "uuid", "UUID", digits):
            return str(uuid.UUID(digits))
    return item


def resume_answers(task_id: str, channel: str, value: Any) -> list[bytes]:
    """A task's resume write lists the answers to its interrupts so far. Other writes have none."""
    if channel != channels.RESUME or task_id == channels.NO_TASK or not isinstance(value, list):
        return []
    return [encoding.pack(numbered) for numbered in enumerate(value)]


def same(one: Any, other: Any) -> bool:
    """Whether two results of `plain` load as equal objects of the same types."""
    try:
        return encoding.pack(one) == encoding.pack(other) or _canonical(one) == _canonical(other)
    except RecursionError:  # their bytes differ, and they are too deep to compare further
        return False


def same_channel(channel: str, kept: Any, stored: Any) -> bool:
    """Whether `kept`, the first value of a version, may stand for `stored`, a later one of it.

    LangGraph adds to a join's set in place while its checkpoint waits to be serialized. So `stored`
    may name nodes that ended only in the next step, and `kept` is what the checkpoint really held.
    """
    if same(kept, stored):
        return True
    if not channel.startswith(channels.JOIN):
        return False
    match kept, stored:
        case [kept_set, bool(finished)], [stored_set, bool(also)] if finished == also:  # deferred
            kept, stored = kept_set, stored_set
    before, after = _set_members(kept), _set_members(stored)
    return before is not None and after is not None and before < after


def _set_members(item: Any) -> set[bytes] | None:
    match ext.decode(item):
        case ext.Object(ext.ONE_ARGUMENT, "builtins", "set", list(found)):
            return set(map(_canonical, found))
    return None


def _canonical(item: Any) -> bytes:
    """Bytes that do not depend on the order of a dict or a set, which differs between processes."""
    if isinstance(item, msgpack.ExtType):
        if item.code > ext.DELTA_SNAPSHOT:  # its content may not be msgpack
            return encoding.pack(item)
        content = plain(("msgpack", item.data))
        if item.code == ext.ONE_ARGUMENT and content[1] in ("set", "frozenset"):
            content = [*content[:2], sorted(map(_canonical, content[2]))]
        return encoding.pack(msgpack.ExtType(item.code, _canonical(content)))
    if isinstance(item, dict):
        return encoding.pack({0: sorted((_canonical(k), _canonical(v)) for k, v in item.items())})
    if isinstance(item, list | tuple):
        return encoding.pack(list(map(_canonical, item)))
    return encoding.pack(item)


def _standalone(data: bytes) -> Value:
    if data == _NIL:
        return "null", b""
    if data[0] in _BIN_HEADER_BYTES:
        return "bytes", data[_BIN_HEADER_BYTES[data[0]] :]
    return "msgpack", data
