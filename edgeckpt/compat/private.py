"""LangGraph's private types, for the saver and `push`. The store must not import this module."""

try:
    from langgraph.checkpoint.serde.types import _DeltaSnapshot as DeltaSnapshot
    from langgraph.checkpoint.serde.types import _Transcript as Transcript
    from langgraph.checkpoint.serde.types import _TranscriptEntry as TranscriptEntry
    from langgraph.checkpoint.serde.types import _TranscriptRef as TranscriptRef
    from langgraph.checkpoint.serde.types import _TranscriptWrite as TranscriptWrite
except ImportError as error:
    raise ImportError(
        f"EdgeSaver and push need a name that the installed LangGraph lacks: {error}. "
        "Upgrade edgeckpt, or install langgraph-checkpoint 4.4.2. EdgeStore is not affected."
    ) from error

__all__ = ["DeltaSnapshot", "Transcript", "TranscriptEntry", "TranscriptRef", "TranscriptWrite"]
