"""Between LangGraph's objects and the serialized records that storage deals in."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_metadata,
)

from edgeckpt.checkpoints import records
from edgeckpt.checkpoints.ancestry import Past
from edgeckpt.checkpoints.history import Query
from edgeckpt.checkpoints.records import (
    Address,
    NewCheckpoint,
    NewWrites,
    StandIn,
    StoredCheckpoint,
)
from edgeckpt.compat.private import (
    DeltaChannelHistory,
    DeltaSnapshot,
    TranscriptRef,
    TranscriptWrite,
)
from edgeckpt.compat.schema import PLAIN_FIELDS, Hints
from edgeckpt.errors import InputError
from edgeckpt.saver import too_new
from edgeckpt.serde.serializer import Serializer
from edgeckpt.storage import Value, encoding

_NOT_PLAIN = DeltaSnapshot, TranscriptWrite, TranscriptRef
_SURELY_SHORT = records.MAX_ID_BYTES // 4  # characters


def thread_name(thread_id: object) -> str:
    if thread_id is None:
        raise InputError(
            'a thread_id is needed. Pass a config like {"configurable": {"thread_id": "1"}}.'
        )
    return str(thread_id)


def address(config: RunnableConfig | None) -> Address:
    return Address._make(_address(config))


def _address(config: RunnableConfig | None) -> tuple[str, str, str | None]:
    settings = (config.get("configurable") if config else None) or {}
    thread, checkpoint_id = settings.get("thread_id"), settings.get("checkpoint_id")
    return (
        thread if type(thread) is str else thread_name(thread),
        str(settings.get("checkpoint_ns") or ""),
        str(checkpoint_id) if checkpoint_id else None,
    )


def query(config: RunnableConfig | None, before: RunnableConfig | None) -> Query:
    """An empty config lists every thread. One with no `thread_id` raises, lest it show others'."""
    limit = _configurable(before).get("checkpoint_id")
    limit = str(limit) if limit else None
    if not config:
        return Query(before=limit)
    thread, namespace, checkpoint_id = address(config)
    every_namespace = _configurable(config).get("checkpoint_ns") is None
    return Query(thread, None if every_namespace else namespace, checkpoint_id, limit)


def config_of(thread: str, namespace: str, checkpoint_id: str) -> RunnableConfig:
    settings = {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
    return {"configurable": settings}


def new_checkpoint(
    serializer: Serializer,
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    new_versions: ChannelVersions,
) -> NewCheckpoint:
    """Serializes every value, since one may have changed in place under the same version."""
    thread, namespace, parent = _address(config)
    plain: dict[str, Any] = {**checkpoint}
    checkpoint_id, channel_values = plain.pop("id", None), plain.pop("channel_values", {})
    extras = None
    if not PLAIN_FIELDS.issuperset(plain):
        extras = {key: plain.pop(key) for key in list(plain) if key not in PLAIN_FIELDS}
    try:
        fields = encoding.pack(plain)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"a checkpoint's versions must be strings or numbers: {error}") from error

    values, snapshots, transcripts = {}, [], {}
    for channel, value in channel_values.items():
        if not isinstance(value, _NOT_PLAIN):
            values[channel] = serializer.dumps(value, channel)
        elif isinstance(value, DeltaSnapshot):
            values[channel] = serializer.dumps(value, channel)
            snapshots.append(channel)
        else:
            transcripts[channel] = _transcript_update(serializer, value)
            values[channel] = records.pointer(value.transcript_id, value.head)
    metadata = get_checkpoint_metadata(config, metadata)
    return NewCheckpoint(
        thread,
        namespace,
        _checked_id(checkpoint_id),
        parent,
        fields,
        serializer.dumps(extras, "checkpoint") if extras else None,
        serializer.dumps(metadata, "metadata"),
        Hints.of(namespace, metadata),
        values,
        tuple(new_versions),
        snapshots,
        transcripts,
    )


def new_writes(
    serializer: Serializer,
    config: RunnableConfig,
    writes: Sequence[tuple[str, Any]],
    task_id: str,
    task_path: str,
) -> NewWrites:
    thread, namespace, checkpoint_id = _address(config)
    serialized = [
        (WRITES_IDX_MAP.get(channel, slot), str(channel), serializer.dumps(value, channel))
        for slot, (channel, value) in enumerate(writes)
    ]
    return NewWrites(
        thread, namespace, _checked_id(checkpoint_id), str(task_id), task_path or "", serialized
    )


def checkpoint_tuple(serializer: Serializer, stored: StoredCheckpoint) -> CheckpointTuple:
    checkpoint: Any = stored.fields
    if stored.extras:
        checkpoint |= serializer.loads(stored.extras)
    checkpoint["id"] = stored.id
    checkpoint["channel_values"] = {
        channel: _channel_value(serializer, value) for channel, value in stored.values.items()
    }
    too_new.check_sends(serializer.path, stored, checkpoint["channel_values"])
    return CheckpointTuple(
        config_of(stored.thread, stored.namespace, stored.id),
        checkpoint,
        serializer.loads(stored.metadata),
        config_of(stored.thread, stored.namespace, stored.parent) if stored.parent else None,
        [(w.task_id, w.channel, _write(serializer, stored.thread, w.value)) for w in stored.writes],
    )


def stand_in_tuple(serializer: Serializer, stand_in: StandIn) -> CheckpointTuple:
    """A made-up parent: its values are the last snapshots, and its writes all that came after."""
    histories = {
        channel: channel_history(serializer, stand_in.thread, channel, Past(*past))
        for channel, past in stand_in.pasts.items()
    }
    seeds = {channel: found["seed"] for channel, found in histories.items() if "seed" in found}
    versions = stand_in.fields.get("channel_versions") or {}
    checkpoint: Any = stand_in.fields | {
        "id": stand_in.id,
        "channel_values": seeds,
        "channel_versions": {c: version for c, version in versions.items() if c in seeds},
        "versions_seen": {},
        "updated_channels": [],
    }
    metadata: Any = {"source": "removed", "step": -2, "parents": {}, "ancestors_of": stand_in.child}
    return CheckpointTuple(
        config_of(stand_in.thread, stand_in.namespace, stand_in.id),
        checkpoint,
        metadata,
        None,
        [write for found in histories.values() for write in found["writes"]],
    )


def channel_history(
    serializer: Serializer, thread: str, channel: str, past: Past
) -> DeltaChannelHistory:
    history: DeltaChannelHistory = {
        "writes": [
            (task, channel, _write(serializer, thread, value)) for task, value in past.writes
        ]
    }
    if past.seed:
        history["seed"] = _channel_value(serializer, past.seed)
    return history


def _configurable(config: RunnableConfig | None) -> Mapping[str, Any]:
    return (config.get("configurable") if config else None) or {}


def _checked_id(checkpoint_id: object) -> str:
    if not isinstance(checkpoint_id, str) or not (
        0 < len(checkpoint_id) <= _SURELY_SHORT
        or 0 < len(encoding.text(checkpoint_id)) <= records.MAX_ID_BYTES
    ):
        raise InputError(
            f"{checkpoint_id!r:.60} is no checkpoint id. "
            f"Give a string of 1 to {records.MAX_ID_BYTES} bytes."
        )
    return checkpoint_id


def _write(serializer: Serializer, thread: str, value: Value) -> Any:
    loaded = serializer.loads(value)
    too_new.check_write(serializer.path, thread, value, loaded)
    return loaded


def _channel_value(serializer: Serializer, value: Value) -> Any:
    if value[0] == records.POINTER:
        return TranscriptRef(*encoding.unpack(value[1]))
    return serializer.loads(value)


def _transcript_update(
    serializer: Serializer, write: TranscriptWrite | TranscriptRef
) -> records.TranscriptUpdate:
    if isinstance(write, TranscriptRef):
        return records.TranscriptUpdate(write.transcript_id, write.head, write.head)
    entries = []
    for entry in write.entries:
        if not isinstance(entry.message_id, str) or not entry.message_id:
            raise InputError(
                f"transcript {write.transcript_id}: entry {entry.seq} needs a non-empty message_id"
            )
        entries.append(
            (entry.seq, entry.message_id, serializer.dumps(entry.value, entry.message_id))
        )
    return records.TranscriptUpdate(
        write.transcript_id,
        write.base,
        write.head,
        entries,
        write.parent_transcript_id,
        write.fork_seq,
    )
