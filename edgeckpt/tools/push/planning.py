"""What a target lacks of a thread, and whether it can be added without changing either's story."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from edgeckpt.checkpoints import get, index, writes
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.checkpoints.records import Address
from edgeckpt.compat import serialized
from edgeckpt.compat.serialized import Unfit
from edgeckpt.tools.push.targets import Outline, Place

Outlines = Mapping[Place, Outline]

_UNRELATED = (
    "the target has a thread of this id that shares no checkpoint with it: another device's, or "
    "one from before it was pruned. Push with a prefix, or delete that thread"
)
_DIVERGED = (
    "it has gone on differently here and at the target. Push with a prefix, or delete it there"
)


class Plan(NamedTuple):
    checkpoints: set[Place]  # to be sent, with their writes
    writes: set[Place]  # checkpoints that the target has, with fewer writes

    def __bool__(self) -> bool:
        return bool(self.checkpoints or self.writes)


def outlines(thread: Thread) -> dict[Place, Outline]:
    found = {}
    for namespace in thread.namespaces():
        for entry in index.oldest_first(thread, namespace):
            if not entry.row.tombstoned:
                header = index.header(thread, entry)
                pending = [
                    (task, channel, serialized.plain(thread.heap.load(ref)) if slot < 0 else None)
                    for _, task, slot, channel, ref in writes.of_checkpoint(
                        thread, namespace, entry.id
                    )
                ]
                ts = header.plain_fields().get("ts")
                found[namespace.name, entry.id] = Outline.of(header.parent, ts, pending)
    return found


def plan(ours: Outlines, theirs: Outlines) -> Plan:
    shared = ours.keys() & theirs.keys()
    new = ours.keys() - shared
    joints = {(place[0], ours[place].parent) for place in new if ours[place].parent}
    if any(ours[place].ts != theirs[place].ts for place in shared):
        raise Unfit(_DIVERGED)
    if new and theirs and not shared and joints.isdisjoint(theirs):
        raise Unfit(_UNRELATED)

    heads: dict[str, str] = {}
    for namespace, checkpoint_id in ours:
        heads[namespace] = max(checkpoint_id, heads.get(namespace, ""))
    # What only the target has is either history that was pruned here, or a run of its own.
    ran_there = any(theirs[place].progress - ours[place].progress for place in shared) or any(
        (namespace, outline.parent) in shared
        or (namespace, outline.parent) in joints
        or (namespace in heads and checkpoint_id > heads[namespace])
        for (namespace, checkpoint_id), outline in theirs.items()
        if (namespace, checkpoint_id) not in ours
    )
    behind = {place for place in shared if ours[place].progress - theirs[place].progress}
    if not ran_there:
        return Plan(new, behind | {p for p in shared if ours[p].latest != theirs[p].latest})
    if new or behind:
        raise Unfit(_DIVERGED)
    return Plan(set(), set())


def new_versions(thread: Thread, place: Place) -> dict[str, Any]:
    """The versions of a checkpoint's channels that differ from its parent's."""

    def versions_and_parent(checkpoint_id: str) -> tuple[dict[str, Any], str | None]:
        located = get.locate(thread.txn, Address(thread.record.name, place[0], checkpoint_id))
        if located is None:
            return {}, None
        header = index.header(thread, located.entry)
        return header.plain_fields().get("channel_versions") or {}, header.parent

    versions, parent = versions_and_parent(place[1])
    before = versions_and_parent(parent)[0] if parent else {}
    return {channel: v for channel, v in versions.items() if before.get(channel) != v}
