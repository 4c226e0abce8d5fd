"""LangGraph's private names. No other module imports one, so an upgrade is mended here."""

from langgraph.checkpoint.serde.types import _DeltaSnapshot as DeltaSnapshot
from langgraph.checkpoint.serde.types import _Transcript as Transcript
from langgraph.checkpoint.serde.types import _TranscriptEntry as TranscriptEntry
from langgraph.checkpoint.serde.types import _TranscriptRef as TranscriptRef
from langgraph.checkpoint.serde.types import _TranscriptWrite as TranscriptWrite

__all__ = ["DeltaSnapshot", "Transcript", "TranscriptEntry", "TranscriptRef", "TranscriptWrite"]
