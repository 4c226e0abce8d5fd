"""Giving the target what a DeltaChannel needs of the ancestors that were pruned before it had them.

It rebuilds the channel by following parents, and takes no value but a seed's. So the checkpoint
after a gap gets a made-up parent with the writes, and that gets one with any seeds.

Their ids sort below every real one. The parent sorts above the seeds, has no state and goes first,
so a thread that has nothing else yet reads as one that has not begun.
"""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

from langchain_core.runnables import RunnableConfig

from edgeckpt.checkpoints.ancestry import Past
from edgeckpt.compat import serialized
from edgeckpt.compat.schema import LAYOUT, PARENTS, SEEN, SOURCE, STEP, TIME, UPDATED, VERSIONS
from edgeckpt.tools.push import origin, versions
from edgeckpt.tools.push.adapting import Outgoing
from edgeckpt.tools.push.raw_serde import SerializedValue, as_channel_value
from edgeckpt.tools.push.targets import Target, config_of

_WRITES_PER_CALL = 200


def put(
    target: Target, thread: str, child: Outgoing, pasts: Mapping[str, Past], record: origin.Record
) -> str:
    """Returns the id of the parent for `child`."""
    namespace, child_id = child.key
    seeds = {channel: past.seed for channel, past in pasts.items() if past.seed}
    seeds_id, writes_id = _id(child_id, 0), _id(child_id, 1)

    def put_one(id_: str, parent: str | None, values: dict[str, Any]) -> None:
        known: dict[str, Any] = {c: _version(value, target) for c, value in values.items()}
        checkpoint: Any = {
            LAYOUT: child.fields.get(LAYOUT),
            TIME: child.fields.get(TIME),
            VERSIONS: known,
            SEEN: {},
            UPDATED: [],
            "id": id_,
            "channel_values": {c: as_channel_value(value) for c, value in values.items()},
            origin.KEY: record._replace(stand_in=True).to_json(),
        }
        metadata: Any = {SOURCE: "removed", STEP: -2, PARENTS: {}, "ancestors_of": child_id}
        target.saver.put(config_of(thread, namespace, parent), checkpoint, metadata, known)

    writes = [(c, SerializedValue(value)) for c, past in pasts.items() for _, value in past.writes]
    for start in range(0, len(writes), _WRITES_PER_CALL):
        task_id = f"{start:08x}-0000-0000-0000-000000000001"  # tasks are replayed in this order
        some = writes[start : start + _WRITES_PER_CALL]
        target.saver.put_writes(config_of(thread, namespace, writes_id), some, task_id)
    put_one(writes_id, seeds_id if seeds else None, {})
    if seeds:
        put_one(seeds_id, None, seeds)
    return writes_id


def has_history(target: Target, parent: RunnableConfig, pasts: Mapping[str, Past]) -> bool:
    """Whether a child of `parent` would get the same DeltaChannel values at the target as here."""
    found = target.saver.get_tuple(parent)
    if found is None:
        return False
    values = found.checkpoint["channel_values"]
    older = target.saver.get_delta_channel_history(
        config=parent, channels=[channel for channel in pasts if channel not in values]
    )
    for channel, (seed, since) in pasts.items():
        start: Any = older.get(channel) or {"seed": values.get(channel), "writes": []}
        pending = *start["writes"], *(found.pending_writes or ())
        theirs = [start.get("seed"), [value for _, name, value in pending if name == channel]]
        ours = [seed and serialized.plain(seed), [serialized.plain(value) for _, value in since]]
        if not serialized.same(ours, theirs):
            return False
    return True


def _id(child_id: str, rank: int) -> str:
    """In the form of LangGraph's own, which it parses, and dated 1582."""
    digits = blake2b(child_id.encode(), digest_size=9).hexdigest()
    return f"00000000-000{rank}-6{digits[:3]}-8{digits[3:6]}-{digits[6:]}"


def _version(value: Any, target: Target) -> str | int:
    """One that no other value of the channel has."""
    text = versions.for_value(None, value)
    return text if target.abilities.textual_versions else -int(text[-15:])
