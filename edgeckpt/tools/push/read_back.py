"""Comparing what the target gives back with what it was sent."""

from collections.abc import Iterable, Mapping
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple

from edgeckpt.compat import serialized
from edgeckpt.compat.schema import PARENTS
from edgeckpt.tools.push import origin
from edgeckpt.tools.push.adapting import Outgoing


def is_same(found: CheckpointTuple | None, sent: Outgoing, *, order_matters: bool) -> bool:
    """Older savers order writes in their own ways, which matters only to a DeltaChannel."""

    def comparable(writes: Iterable[tuple[str, str, Any]]) -> list[tuple[str, str, Any]]:
        def place(write: tuple[str, str, Any]) -> tuple[str, str]:
            if write[1] in WRITES_IDX_MAP:  # never replayed
                return write[:2]
            return "" if order_matters else write[0], ""

        return sorted(writes, key=place)

    writes = ((w.task_id, w.channel, serialized.plain(w.value)) for w in sent.writes)
    return (
        found is not None
        and _same_checkpoint(found.checkpoint, sent.checkpoint(serialized.plain))
        and serialized.same(_metadata(found.metadata), _metadata(sent.metadata))
        and serialized.same(comparable(found.pending_writes or ()), comparable(writes))
    )


def _same_checkpoint(found: Mapping[str, Any], ours: Mapping[str, Any]) -> bool:
    kept, stored = found.get("channel_values") or {}, ours["channel_values"]
    return (
        kept.keys() == stored.keys()
        and all(serialized.same_channel(name, kept[name], stored[name]) for name in kept)
        and serialized.same(_fields(found), _fields(ours))
    )


def _fields(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """A target may drop the origin record, unless a checkpoint's own id is in it."""
    record = origin.Record.from_json(checkpoint.get(origin.KEY))
    return {**checkpoint, "channel_values": None, origin.KEY: record and record.id}


def _metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Once a caller has been pruned here, its name at the target can no longer be told."""
    return {**metadata, PARENTS: PARENTS in metadata}
