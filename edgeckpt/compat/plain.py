"""Serialized values as plain data that JSON can hold. Nothing that a value names is imported.

An object becomes a dict with its class under "$type". What cannot be shown becomes a dict with a
description under "$opaque", its size, and a digest by which to tell two of them apart.
"""

import json
import math
import posixpath
import uuid
from collections.abc import Callable, Iterable
from datetime import date, timedelta
from hashlib import blake2b
from typing import Any

import msgpack

from edgeckpt.storage.encoding import Value

TYPE, OPAQUE = "$type", "$opaque"

# LangGraph's extension codes. Those up to _LAST_OBJECT hold [module, name, arguments, ...].
_POSITIONAL, _LAST_OBJECT, _ARRAY, _SNAPSHOT = 1, 5, 6, 7
_WITH_FIELDS = (2, 4, 5)
_MAX_DEPTH = 100  # leaves Python's stack room for whatever walks the result
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


class _Pairs(tuple[tuple[Any, Any], ...]):
    """A map as it was stored, since its keys may be lists or objects."""


def decode(value: Value) -> Any:
    kind, data = value
    try:
        if kind == "null":
            return None
        if kind == "msgpack":
            return _plain(_unpack(data), 0)
        if kind == "json":
            return _plain(json.loads(data, object_pairs_hook=_Pairs), 0)
    except _MALFORMED:
        return _opaque(f"unreadable {kind}", data)
    return _opaque(kind, data)


def decode_mapping(value: Value) -> dict[str, Any]:
    """For metadata, which is a dict unless a serializer of the user's own made it otherwise."""
    found = decode(value)
    return found if isinstance(found, dict) else {"value": found}


def is_snapshot(value: Value) -> bool:
    """Whether this is the whole value of a DeltaChannel."""
    try:
        return value[0] == "msgpack" and _unpack(value[1]).code == _SNAPSHOT
    except _MALFORMED:
        return False


def canonical(data: Any) -> str:
    """Equal for equal plain data. Unlike `==`, it tells 1, 1.0 and True apart."""
    return json.dumps(data, sort_keys=True)


def _unpack(data: bytes) -> Any:
    return msgpack.unpackb(
        data, object_pairs_hook=_Pairs, strict_map_key=False, unicode_errors="surrogatepass"
    )


def _opaque(what: str, data: bytes) -> dict[str, Any]:
    return {OPAQUE: what, "bytes": len(data), "digest": blake2b(data, digest_size=8).hexdigest()}


def _plain(node: Any, depth: int) -> Any:
    if node is None or isinstance(node, str | int):
        return node
    if isinstance(node, float):
        return node if math.isfinite(node) else {TYPE: "float", "value": repr(node)}
    if isinstance(node, bytes):
        return _opaque("bytes", node)
    if depth > _MAX_DEPTH:
        return {OPAQUE: "nested too deeply"}
    if isinstance(node, msgpack.ExtType):
        try:
            return _extension(node.code, node.data, depth + 1)
        except _MALFORMED:
            return _opaque(f"extension {node.code}", node.data)
    if isinstance(node, _Pairs):
        return _from_constructor(_mapping(node, depth + 1))
    if isinstance(node, list):
        return [_plain(item, depth + 1) for item in node]
    return _opaque("timestamp", node.to_bytes())


def _mapping(pairs: Iterable[tuple[Any, Any]], depth: int) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        name = _plain(key, depth)
        name = name if isinstance(name, str) else json.dumps(name)
        while name in found:  # 1 beside "1"
            name += "'"
        found[name] = _plain(value, depth)
    return found


def _extension(code: int, data: bytes, depth: int) -> Any:
    if code == _SNAPSHOT:
        return _plain(_unpack(data), depth)
    if code == _ARRAY:
        dtype, shape, _, content = _unpack(data)
        return _opaque(f"array of {dtype}, shape {shape}", content)
    if code > _LAST_OBJECT:
        return _opaque(f"extension {code}", data)
    module, name, arguments = _unpack(data)[:3]
    kind, arguments = f"{module}.{name}", _plain(arguments, depth)
    if name in ("SecretStr", "SecretBytes", "Secret"):
        return {OPAQUE: "secret"}
    if kind in _FAMILIAR:
        return _FAMILIAR[kind](arguments)
    if code in _WITH_FIELDS and isinstance(arguments, dict):
        return {TYPE: kind} | arguments
    return {TYPE: kind, "args" if code == _POSITIONAL else "value": arguments}


def _from_constructor(fields: dict[str, Any]) -> dict[str, Any]:
    """The JSON form of an object, which older checkpoints hold."""
    path, named = fields.get("id"), fields.get("kwargs", {})
    if "lc" not in fields or fields.get("type") != "constructor":
        return fields
    if not isinstance(path, list) or not isinstance(named, dict):
        return fields
    positional = {"args": fields["args"]} if fields.get("args") else {}
    return {TYPE: ".".join(map(str, path))} | positional | named


def _in_order(members: list[Any]) -> list[Any]:
    return sorted(members, key=canonical)


def _path(parts: list[str]) -> str:
    return posixpath.join("", *parts)


# Types whose usual text or list says all that there is to say.
_FAMILIAR: dict[str, Callable[[Any], Any]] = {
    "builtins.set": _in_order,
    "builtins.frozenset": _in_order,
    "collections.deque": list,
    "datetime.datetime": str,
    "datetime.date": lambda parts: date(*parts).isoformat(),
    "datetime.timedelta": lambda parts: str(timedelta(*parts)),
    "decimal.Decimal": str,
    "pathlib.PosixPath": _path,
    "pathlib._local.PosixPath": _path,
    "uuid.UUID": lambda digits: str(uuid.UUID(digits)),
}
