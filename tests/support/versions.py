"""LangGraph's newer features. A test that uses one which is not installed is skipped."""

from importlib.util import find_spec

from langgraph.checkpoint.serde import jsonplus

# Not found out edgeckpt's way, so that a mistake there fails tests instead of skipping them.
HAS = {
    "plain": True,
    "delta": find_spec("langgraph.channels.delta") is not None,
    "transcript": find_spec("langgraph.channels.transcript") is not None,
    "allowlist": hasattr(jsonplus, "_create_msgpack_ext_hook"),
}
_REASONS = {
    "delta": "DeltaChannel needs langgraph 1.2",
    "transcript": "transcripts need langgraph 1.3.2",
    "allowlist": "the msgpack allowlist needs langgraph-checkpoint 4.0.1",
}


def require(*features):
    for feature in features:
        if not HAS[feature]:
            import pytest  # the programs that tests start do without it

            pytest.skip(_REASONS[feature])


def needs(*features):
    """A mark for a test, a module or a parameter."""
    import pytest

    lacking = [_REASONS[feature] for feature in features if not HAS[feature]]
    return pytest.mark.skipif(bool(lacking), reason="; ".join(lacking))


def or_plain(kind):
    """For a test that wants variety, and still has a point without this kind of channel."""
    return kind if HAS[kind] else "plain"


def delta_channel(*arguments, **options):
    require("delta")
    from langgraph.channels.delta import DeltaChannel

    return DeltaChannel(*arguments, **options)


def delta_or_plain(extend, **options):
    """Without DeltaChannel, a reducer that gives the same states."""
    if HAS["delta"]:
        return delta_channel(extend, **options)
    return lambda items, batch: extend(items, [batch])


def workloads():
    require("delta")
    from benchmarks import workloads

    return workloads


def stock_serializer(allowed):
    """With this allowlist. True, which allows everything, is all that the oldest one can do."""
    if allowed is True and not HAS["allowlist"]:
        return jsonplus.JsonPlusSerializer()
    require("allowlist")
    return jsonplus.JsonPlusSerializer(allowed_msgpack_modules=allowed)


def transcript_channel(*arguments):
    require("transcript")
    from langgraph.channels.transcript import TranscriptChannel

    return TranscriptChannel(*arguments)
