"""Whether a run has ended at a checkpoint, told without the graph and without decoding state."""

from typing import Literal

from edgeckpt.checkpoints import writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import Header

Status = Literal["idle", "interrupted", "error", "unfinished", "damaged"]

_EMPTY_LIST = b"\x90"
# How the stock serializer ends an empty set, alone or before a flag. No text ends like this.
_EMPTY_SET = (b"set\x90", b"set\x90\xc2", b"set\x90\xc3")
_NOT_NODES = ("__input__", "__interrupt__")


def status_at(thread: Thread, namespace: Namespace, checkpoint_id: str, header: Header) -> Status:
    pending = writes.of_checkpoint(thread, namespace, checkpoint_id)
    # A task that failed or paused, and then succeeded, has ordinary writes as well.
    done = {
        write.task_id for write in pending if write.slot >= 0 and write.channel[:7] != "__error"
    }
    channels = {write.channel for write in pending if write.task_id not in done}
    if "__error__" in channels:
        return "error"
    if "__interrupt__" in channels:
        return "interrupted"
    return "unfinished" if pending or _has_triggers(header) else "idle"


def _has_triggers(header: Header) -> bool:
    fields = header.plain_fields()
    updated = fields.get("updated_channels")
    for channel, ref in header.values.items():
        if channel == "__start__" or channel.startswith("branch:to:"):
            return True
        if _is_gathering(channel):
            # These hold a list or a set even when they trigger nothing.
            empty = len(ref) == 2 and ref[0] == "msgpack" and ref[1].endswith(_EMPTY_SET)
            if channel == "__pregel_tasks" and ref[0] == "msgpack":
                if ref[1] != _EMPTY_LIST:
                    return True
            elif not empty and (updated is None or channel in updated):
                return True
    # In a graph built without StateGraph, any channel that a node has been woken by may wake it.
    versions = fields.get("channel_versions") or {}
    return any(
        channel in header.values and not _is_gathering(channel) and versions.get(channel) != version
        for node, seen in (fields.get("versions_seen") or {}).items()
        if node not in _NOT_NODES
        for channel, version in seen.items()
    )


def _is_gathering(channel: str) -> bool:
    return channel == "__pregel_tasks" or channel.startswith("join:")
