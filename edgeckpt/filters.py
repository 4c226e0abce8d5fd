"""Filters on checkpoint metadata."""

from collections.abc import Mapping
from typing import Any


def matches(metadata: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """Each wanted value must equal the stored one. A key with dots may name a nested field."""
    return all(_equal(_lookup(metadata, key), value) for key, value in wanted.items())


def _lookup(data: Any, key: str) -> Any:
    """None where there is no such field, as in LangGraph's own savers."""
    while isinstance(data, Mapping):
        if key in data or not isinstance(key, str) or "." not in key:
            return data.get(key)
        outer, key = key.split(".", 1)
        data = data.get(outer)
    return None


def _equal(stored: Any, wanted: Any) -> bool:
    """A tuple is stored as a list, and still equals itself."""
    if isinstance(stored, list | tuple) and isinstance(wanted, list | tuple):
        return len(stored) == len(wanted) and all(map(_equal, stored, wanted))
    if isinstance(stored, Mapping) and isinstance(wanted, Mapping):
        return stored.keys() == wanted.keys() and all(_equal(stored[k], wanted[k]) for k in stored)
    return bool(stored == wanted)
