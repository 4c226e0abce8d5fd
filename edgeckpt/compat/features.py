"""What a thread may need that an older LangGraph lacks. The store must not import this module.

langgraph-checkpoint has a feature's types, and langgraph its channel. pip pairs an old langgraph
with the newest langgraph-checkpoint, so both are asked.
"""

import re
from importlib import import_module, metadata
from inspect import signature
from typing import NamedTuple

from edgeckpt.compat import ext, private
from edgeckpt.storage import Value


class Feature(NamedTuple):
    name: str
    requirement: str  # what to install to get it
    is_installed: bool


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def is_older(package: str, *release: int) -> bool:
    """False if it is not installed. Without langgraph, there is no graph to misread a channel."""
    version = _version(package)
    return version is not None and tuple(map(int, re.findall("[0-9]+", version))) < release


DELTA_CHANNEL = Feature(
    "a DeltaChannel",
    "langgraph 1.2 and langgraph-checkpoint 4.1, or later",
    private.HAS_DELTA_TYPES and not is_older("langgraph", 1, 2),
)
TRANSCRIPT = Feature(
    "a transcript",
    "langgraph 1.3.2 and langgraph-checkpoint 4.4, or later, which need Python 3.11",
    private.HAS_TRANSCRIPT_TYPES and not is_older("langgraph", 1, 3, 2),
)


def installed() -> str:
    """The installed releases, for an error's message."""
    names = "langgraph", "langgraph-checkpoint"
    return " with ".join(f"{n} {v}" for n in names if (v := _version(n))) or "this LangGraph"


def unbuildable(value: Value, index: int | None = None) -> str | None:
    """The class's name, if `value` is an object of LangGraph's that the installed one rejects.

    `index` chooses an item of a list. An object that only an allowlist blocks does not count.
    """
    try:
        item = ext.parse(value)
        found = ext.decode(item if index is None else item[index])
        if not found or found.module != "langgraph.types":
            return None
        types = import_module(found.module)
    except (*ext.MALFORMED, ImportError):
        return None
    try:
        accepts = signature(getattr(types, found.name)).bind
        if found.code == ext.POSITIONAL:
            accepts(*found.arguments)
        elif found.code == ext.KEYWORDS:
            accepts(**found.arguments)
    except (AttributeError, TypeError):
        return found.name
    return None
