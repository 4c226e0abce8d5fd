"""Serialized values as plain data that JSON can hold. Nothing that a value names is imported.

An object becomes a dict with its class under "$type". What cannot be shown becomes a dict with a
description under "$opaque", its size, and a digest by which to tell two of them apart.
"""

import json
import math
import ntpath
import posixpath
import uuid
from collections.abc import Callable, Iterable
from datetime import date, timedelta
from functools import partial
from hashlib import blake2b
from itertools import pairwise
from typing import Any

import msgpack

from edgeckpt.compat import ext
from edgeckpt.storage import Value

TYPE, OPAQUE = "$type", "$opaque"
_MAX_DEPTH = 100  # leaves Python's stack room for whatever walks the result


class _Pairs(tuple[tuple[Any, Any], ...]):
    """A map as it was stored, since its keys may be lists or objects."""


def decode(value: Value, *, keep_bytes: bool = False) -> Any:
    """With `keep_bytes`, stored bytes stay bytes, so the result may not fit JSON."""
    kind, data = value
    try:
        if kind == "null":
            return None
        if kind in ("bytes", "bytearray") and keep_bytes:
            return bytes(data)
        if kind == "msgpack":
            return _plain(_unpack(data), 0, keep_bytes)
        if kind == "json":
            return _plain(json.loads(data, object_pairs_hook=_Pairs), 0, keep_bytes)
    except ext.MALFORMED:
        return _opaque(f"unreadable {kind}", data)
    return _opaque(kind, data)


def elements(value: Value) -> list[Value] | None:
    """The elements of a msgpack list, still serialized. None for any other value."""
    kind, data = value
    if kind != "msgpack":
        return None
    unpacker = msgpack.Unpacker(max_buffer_size=len(data))
    unpacker.feed(data)
    try:
        length = unpacker.read_array_header()
        bounds = [unpacker.tell()]
        for _ in range(length):
            unpacker.skip()
            bounds.append(unpacker.tell())
    except (ValueError, msgpack.UnpackException):
        return None
    return [(kind, data[start:end]) for start, end in pairwise(bounds)]


def decode_mapping(value: Value) -> dict[str, Any]:
    """For metadata, which is a dict unless a serializer of the user's own made it otherwise."""
    found = decode(value)
    return found if isinstance(found, dict) else {"value": found}


def canonical(data: Any) -> str:
    """Equal for equal plain data. Unlike `==`, it tells 1, 1.0 and True apart."""
    return json.dumps(data, sort_keys=True, default=partial(_opaque, "bytes"))


def _unpack(data: bytes) -> Any:
    return msgpack.unpackb(
        data, object_pairs_hook=_Pairs, strict_map_key=False, unicode_errors="surrogatepass"
    )


def _opaque(what: str, data: bytes) -> dict[str, Any]:
    return {OPAQUE: what, "bytes": len(data), "digest": blake2b(data, digest_size=8).hexdigest()}


def _plain(node: Any, depth: int, keep_bytes: bool) -> Any:
    if node is None or isinstance(node, str | int):
        return node
    if isinstance(node, float):
        return node if math.isfinite(node) else {TYPE: "float", "value": repr(node)}
    if isinstance(node, bytes):
        return node if keep_bytes else _opaque("bytes", node)
    if depth > _MAX_DEPTH:
        return {OPAQUE: "nested too deeply"}
    if isinstance(node, msgpack.ExtType):
        try:
            return _extension(node, depth + 1, keep_bytes)
        except ext.MALFORMED:
            return _opaque(f"extension {node.code}", node.data)
    if isinstance(node, _Pairs):
        return _from_constructor(_mapping(node, depth + 1, keep_bytes))
    if isinstance(node, list):
        return [_plain(item, depth + 1, keep_bytes) for item in node]
    return _opaque("timestamp", node.to_bytes())


def _mapping(pairs: Iterable[tuple[Any, Any]], depth: int, keep_bytes: bool) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        name = _plain(key, depth, False)
        name = name if isinstance(name, str) else json.dumps(name)
        while name in found:  # 1 beside "1"
            name += "'"
        found[name] = _plain(value, depth, keep_bytes)
    return found


def _extension(node: msgpack.ExtType, depth: int, keep_bytes: bool) -> Any:
    if node.code == ext.DELTA_SNAPSHOT:
        return _plain(_unpack(node.data), depth, keep_bytes)
    if node.code == ext.NUMPY_ARRAY:
        dtype, shape, _, content = _unpack(node.data)
        return _opaque(f"array of {dtype}, shape {shape}", content)
    if (found := ext.decode(node, _unpack)) is None:
        return _opaque(f"extension {node.code}", node.data)
    kind, arguments = f"{found.module}.{found.name}", _plain(found.arguments, depth, keep_bytes)
    if found.name in ext.SECRETS:
        return {OPAQUE: "secret"}
    if kind in _SHORT_FORMS:
        return _SHORT_FORMS[kind](arguments)
    if node.code in (ext.KEYWORDS, ext.PYDANTIC_V1, ext.PYDANTIC_V2) and type(arguments) is dict:
        return {TYPE: kind} | arguments
    return {TYPE: kind, "args" if node.code == ext.POSITIONAL else "value": arguments}


def _from_constructor(fields: dict[str, Any]) -> dict[str, Any]:
    """The JSON form of an object, which older checkpoints hold."""
    path, named = fields.get("id"), fields.get("kwargs", {})
    if "lc" not in fields or fields.get("type") != "constructor":
        return fields
    if not isinstance(path, list) or not isinstance(named, dict):
        return fields
    positional = {"args": fields["args"]} if fields.get("args") else {}
    return {TYPE: ".".join(map(str, path))} | positional | named


# Types that are shown as their usual text or list, without "$type".
_SHORT_FORMS: dict[str, Callable[[Any], Any]] = {
    "builtins.set": partial(sorted, key=canonical),
    "builtins.frozenset": partial(sorted, key=canonical),
    "collections.deque": list,
    "datetime.datetime": str,
    "datetime.date": lambda parts: date(*parts).isoformat(),
    "datetime.timedelta": lambda parts: str(timedelta(*parts)),
    "decimal.Decimal": str,
    "pathlib.PosixPath": lambda parts: posixpath.join("", *parts),
    "pathlib._local.PosixPath": lambda parts: posixpath.join("", *parts),
    "pathlib.WindowsPath": lambda parts: ntpath.join("", *parts),
    "pathlib._local.WindowsPath": lambda parts: ntpath.join("", *parts),
    "uuid.UUID": lambda digits: str(uuid.UUID(digits)),
}
