"""A DeltaChannel has no value of its own. It is the writes of its ancestors, on top of a seed."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from edgeckpt.checkpoints import index, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import Entry, Header
from edgeckpt.compat.channels import is_control

_WRITE_MEMORY = 300


class Past(NamedTuple):
    """One channel's history before a checkpoint: Refs when stored, Values when handed out."""

    seed: Any  # the value in the nearest ancestor that has one, or None
    writes: list[tuple[str, Any]]  # task id and value, from that ancestor on, oldest first


class Walk(NamedTuple):
    pasts: dict[str, Past]
    stopped: set[str]  # the channels that reached their entry in `stops`
    settled: bool  # it can only change if the thread's revision does
    seeded_by: dict[str, Header]  # for each seed that does not come from a legacy

    def needed_by(self, header: Header) -> dict[str, Past]:
        """The pasts that the checkpoint at which the walk began can be rebuilt from."""
        return {
            channel: past
            for channel, past in sorted(self.pasts.items())
            if past.writes or (past.seed and not self._was_cleared(channel, header))
        }

    def _was_cleared(self, channel: str, header: Header) -> bool:
        """A plain value whose version moved on with no write is an ephemeral one, and has ended."""
        holder = self.seeded_by.get(channel)
        if holder is None or channel in holder.snapshots:
            return False
        versions = header.versions()
        return channel in versions and versions[channel] != holder.versions().get(channel)


def walk(
    thread: Thread,
    namespace: Namespace,
    entry: Entry,
    channels: Collection[str],
    stops: Mapping[str, str],
) -> Walk:
    """Follow parent links. `stops` gives a channel the id of a checkpoint whose past is known."""
    newest_first: dict[str, list[tuple[str, Any]]] = {channel: [] for channel in channels}
    seeds: dict[str, Any] = {}
    seeded_by: dict[str, Header] = {}
    remaining, stopped, settled = set(channels), set(), True
    visited = {entry.id}
    header = index.header(thread, entry)
    while True:
        stopped |= {channel for channel in remaining if stops.get(channel) == entry.id}
        remaining -= stopped
        if remaining and entry.row.replay_base:
            for channel, past in replay_base(thread, entry).items():
                if channel in remaining:
                    seeds[channel] = past.seed
                    newest_first[channel] += reversed(past.writes)
        if not remaining or entry.row.replay_base or header.parent is None:
            break
        parent = None if header.parent in visited else index.find(thread, namespace, header.parent)
        # A missing parent may still arrive, and the head takes writes without a new revision.
        settled = settled and parent is not None and parent.position != namespace.head
        if parent is None:
            break
        entry, header = parent, index.header(thread, parent)
        visited.add(entry.id)
        for write in reversed(writes.of_checkpoint(thread, namespace, entry.id)):
            if write.channel in remaining:
                newest_first[write.channel].append((write.task_id, write.value))
        for channel in remaining.intersection(header.values):
            seeds[channel], seeded_by[channel] = header.values[channel], header
        remaining -= seeds.keys()
    pasts = {c: Past(seeds.get(c), found[::-1]) for c, found in newest_first.items()}
    return Walk(pasts, stopped, settled, seeded_by)


def replay_base(thread: Thread, entry: Entry) -> dict[str, Past]:
    """What a checkpoint was left by the ancestors that have been collected."""
    record = thread.read(entry.row.replay_base) if entry.row.replay_base else {}
    return {channel: Past(seed, list(found)) for channel, (seed, found) in record.items()}


def load(
    thread: Thread, namespace: Namespace, entry: Entry, channels: Collection[str]
) -> dict[str, Past]:
    """Each channel's past, with its values. The last is cached, so only what is new is walked."""
    cache, heap = thread.txn.cache, thread.heap
    scope = "past", thread.cache_key, namespace.number, thread.record.revision
    known: dict[str, tuple[str, Past, int]] = {
        channel: memo for channel in channels if (memo := cache.get((scope, channel)))
    }
    found = walk(thread, namespace, entry, channels, {c: memo[0] for c, memo in known.items()})
    pasts = {}
    for channel, (seed, refs) in found.pasts.items():
        past = Past(seed and heap.load(seed), [(task, heap.load(ref)) for task, ref in refs])
        memory = len(past.seed[1]) if past.seed else 0
        memory += sum(len(value[1]) + _WRITE_MEMORY for _, value in past.writes)
        if channel in found.stopped:
            _, earlier, earlier_memory = known[channel]
            past, memory = Past(earlier.seed, earlier.writes + past.writes), memory + earlier_memory
        if found.settled and not is_control(channel):
            cache.put((scope, channel), (entry.id, past, memory), memory)
        pasts[channel] = past
    return pasts
