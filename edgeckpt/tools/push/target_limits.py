"""Refusing what a target would silently change. The rules are Postgres's, and apply to all."""

import math
from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver

from edgeckpt.checkpoints import ancestry, delta_channels, index, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import POINTER, Header, IndexEntry
from edgeckpt.compat import serialized
from edgeckpt.compat.schema import Hints
from edgeckpt.compat.serialized import TransferError
from edgeckpt.saver.translate import config_of
from edgeckpt.tools.push.planning import ThreadSummary
from edgeckpt.values.heap import Ref

Saver = BaseCheckpointSaver[Any]
Versions = dict[tuple[str, Any], Ref | None]  # a channel's value at each of its versions

_PLAIN_FLOATS = 1e16  # from here Python prints an exponent, and Postgres answers with an integer


def check_thread(thread: Thread, saver: Saver, name: str, theirs: ThreadSummary) -> None:
    """Raise `TransferError` unless `saver`, which has `theirs` under `name`, can hold `thread`."""
    textual = isinstance(saver.get_next_version(None, None), str)
    for namespace in thread.namespaces():
        entries = list(index.oldest_first(thread, namespace))
        ids = [entry.id for entry in entries]
        if ids != sorted(ids):
            raise TransferError(
                "the clock stepped back during it, and the target orders checkpoints by id, so it "
                "would resume from the wrong one. Prune its older history, or export it"
            )
        versions: Versions = {}
        for entry in entries:
            header = index.header(thread, entry)
            _check_names(thread, namespace, entry, header)
            metadata = _check_json(thread, header)
            _check_versions(thread, header, versions, textual)
            if not entry.row.replay_base or (namespace.name, entry.id) in theirs:
                continue
            replayed = Hints.delta_channels_in(metadata)
            pasts = {c: p for c, p in ancestry.replay_base(thread, entry).items() if c in replayed}
            parent = namespace.name, header.parent or ""
            if pasts and not (
                parent in theirs and _has_history(thread, saver, config_of(name, *parent), pasts)
            ):
                raise TransferError(
                    f"DeltaChannel {min(pasts)!r} is rebuilt from checkpoints that were pruned "
                    "before the target had them. Export it instead"
                )


def a_delta_channel(thread: Thread) -> str | None:
    """The name of one that any of the thread's checkpoints uses."""
    for namespace in thread.namespaces():
        for entry in index.oldest_first(thread, namespace):
            if found := delta_channels.in_use(thread, namespace, entry, serialized.plain):
                return min(found)
    return None


def survives_json(item: Any) -> bool:
    """Whether Postgres's `jsonb` gives `item` back as it was."""
    if isinstance(item, str):
        return is_text(item)
    if isinstance(item, float):
        return abs(item) < _PLAIN_FLOATS and (item != 0 or math.copysign(1, item) > 0)
    if isinstance(item, dict):
        return all(isinstance(k, str) and is_text(k) and survives_json(v) for k, v in item.items())
    if isinstance(item, list):
        return all(map(survives_json, item))
    return item is None or isinstance(item, int)


def is_text(name: str) -> bool:
    try:
        return b"\0" not in name.encode()
    except UnicodeEncodeError:
        return False


def _check_names(thread: Thread, namespace: Namespace, entry: IndexEntry, header: Header) -> None:
    pending = writes.of_checkpoint(thread, namespace, entry.id)
    # The saver reads these back through a cast to bytes, which takes a backslash for an escape.
    cast = [*header.values, *(name for write in pending for name in (write.task_id, write.channel))]
    names = [namespace.name, entry.id, *cast, *(write.task_path for write in pending)]
    if not all(map(is_text, names)) or any("\\" in name for name in cast):
        raise TransferError(
            "a name in it has a NUL, a backslash or broken Unicode. Export it instead"
        )


def _check_json(thread: Thread, header: Header) -> dict[str, Any]:
    metadata = _plain(thread, header.metadata)
    parts = [metadata, header.extras and _plain(thread, header.extras), header.plain_fields()]
    if not isinstance(metadata, dict) or not survives_json(parts):
        raise TransferError(
            "its metadata is not plain JSON, as the target needs. Export it instead"
        )
    if "writes" in metadata:
        raise TransferError(
            "the target would drop the key 'writes' from its metadata. Export it instead"
        )
    return metadata


def _check_versions(thread: Thread, header: Header, known: Versions, textual: bool) -> None:
    """The target keeps one value for each version of a channel, and none without a version."""
    if any(ref[0] == POINTER for ref in header.values.values()):
        raise TransferError("it has a transcript, which push does not carry. Export it instead")
    versions = header.versions()
    if unversioned := header.values.keys() - versions.keys():
        raise TransferError(
            f"channel {min(unversioned)!r} has a value but no version. Export it instead"
        )
    for channel, version in versions.items():
        if isinstance(version, str) != textual:
            raise TransferError(
                "the target could not count on from its channel versions. Export it instead"
            )
        ref = header.values.get(channel)
        first = known.setdefault((channel, version), ref)
        if ref != first and not (
            ref
            and first
            and serialized.same_channel(channel, _plain(thread, first), _plain(thread, ref))
        ):
            raise TransferError(
                f"channel {channel!r} changed without a new version, as when a node alters its "
                "state in place, and the target would keep the old value. Export it instead"
            )


def _has_history(
    thread: Thread, saver: Saver, config: RunnableConfig, pasts: Mapping[str, ancestry.Past]
) -> bool:
    """Whether a child of `config` would get the same DeltaChannel values at the target as here."""
    parent = saver.get_tuple(config)
    if parent is None:
        return False
    values = parent.checkpoint["channel_values"]
    older = saver.get_delta_channel_history(
        config=config, channels=[channel for channel in pasts if channel not in values]
    )
    for channel, (seed, refs) in pasts.items():
        start: Any = older.get(channel) or {"seed": values.get(channel), "writes": []}
        found = [w for w in (*start["writes"], *(parent.pending_writes or ())) if w[1] == channel]
        wanted = [(task_id, channel, _plain(thread, ref)) for task_id, ref in refs]
        if not serialized.same([seed and _plain(thread, seed), wanted], [start.get("seed"), found]):
            return False
    return True


def _plain(thread: Thread, ref: Ref) -> Any:
    return serialized.plain(thread.heap.load(ref))
