"""LangGraph's types for DeltaChannels and transcripts. The store must not import this module.

A langgraph-checkpoint from before a feature gets placeholders, and the saver and push refuse a
thread that would need one. One that has the feature must have its private names too.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

from langgraph.checkpoint import base
from langgraph.checkpoint.serde import types

__all__ = [
    "HAS_DELTA_TYPES",
    "HAS_TRANSCRIPT_TYPES",
    "DeltaChannelHistory",
    "DeltaSnapshot",
    "Transcript",
    "TranscriptConflictError",
    "TranscriptEntry",
    "TranscriptRef",
    "TranscriptWrite",
]

HAS_DELTA_TYPES = hasattr(base, "DeltaChannelHistory")  # from 4.1
HAS_TRANSCRIPT_TYPES = hasattr(base, "TranscriptConflictError")  # from 4.4


class Placeholder(NamedTuple):
    value: Any


def _private(name: str, is_expected: bool) -> Any:
    if not is_expected:
        return Placeholder
    if not hasattr(types, name):
        raise ImportError(
            f"EdgeSaver and push need a name that the installed LangGraph lacks: {name!r}. "
            "Upgrade edgeckpt, or install langgraph-checkpoint 4.4.2. EdgeStore is not affected."
        )
    return getattr(types, name)


if TYPE_CHECKING:
    from langgraph.checkpoint.base import DeltaChannelHistory, TranscriptConflictError
    from langgraph.checkpoint.serde.types import _DeltaSnapshot as DeltaSnapshot
    from langgraph.checkpoint.serde.types import _Transcript as Transcript
    from langgraph.checkpoint.serde.types import _TranscriptEntry as TranscriptEntry
    from langgraph.checkpoint.serde.types import _TranscriptRef as TranscriptRef
    from langgraph.checkpoint.serde.types import _TranscriptWrite as TranscriptWrite
else:
    DeltaChannelHistory = getattr(base, "DeltaChannelHistory", dict)
    DeltaSnapshot = _private("_DeltaSnapshot", HAS_DELTA_TYPES)
    TranscriptConflictError = getattr(base, "TranscriptConflictError", ValueError)
    Transcript = _private("_Transcript", HAS_TRANSCRIPT_TYPES)
    TranscriptEntry = _private("_TranscriptEntry", HAS_TRANSCRIPT_TYPES)
    TranscriptRef = _private("_TranscriptRef", HAS_TRANSCRIPT_TYPES)
    TranscriptWrite = _private("_TranscriptWrite", HAS_TRANSCRIPT_TYPES)
