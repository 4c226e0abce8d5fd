"""Rebuilding a DeltaChannel, which most checkpoints hold no value for.

Its state is a *seed*, the value in the nearest ancestor that has one, and all the writes since.
Before GC removes a checkpoint's ancestors, it copies those into the checkpoint's *replay base*.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeVar

from edgeckpt.checkpoints import index, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import Header, IndexEntry
from edgeckpt.compat.channels import is_control

T = TypeVar("T")
_WRITE_MEMORY = 300  # what a cached write takes besides its bytes


class Past(NamedTuple):
    """One channel's history before a checkpoint: Refs when stored, Values when handed out."""

    seed: Any  # None if no ancestor has a value
    writes: list[tuple[str, Any]]  # task id and value, from the seed's checkpoint on, oldest first


class Walk(NamedTuple):
    """What following one checkpoint's parent links has found."""

    pasts: dict[str, Past]
    stopped: set[str]  # the channels that reached their checkpoint in `stops`
    cacheable: bool  # the result cannot change unless the thread's revision does
    seeded_by: dict[str, Header]  # the checkpoint of each seed that is not from a replay base

    def needed_by(self, header: Header) -> dict[str, Past]:
        """The pasts that `header`, at which the walk began, is rebuilt from."""
        return {c: past for c, past in sorted(self.pasts.items()) if self.is_needed(c, header)}

    def is_needed(self, channel: str, header: Header) -> bool:
        """Whether the checkpoint with `header` needs this channel's past in order to rebuild it."""
        past, seed_header = self.pasts[channel], self.seeded_by.get(channel)
        if past.writes or seed_header is None or channel in seed_header.snapshots:
            return bool(past.writes or past.seed)
        # A plain value whose version has changed with no write was ephemeral, and has been cleared.
        versions = header.versions()
        return channel not in versions or versions[channel] == seed_header.versions().get(channel)


def walk(
    thread: Thread,
    namespace: Namespace,
    entry: IndexEntry,
    channels: Collection[str],
    stops: Mapping[str, str],
) -> Walk:
    """Follow parent links. `stops` maps a channel to the id of a checkpoint at which to stop."""
    newest_first: dict[str, list[tuple[str, Any]]] = {channel: [] for channel in channels}
    seeds: dict[str, Any] = {}
    seeded_by: dict[str, Header] = {}
    remaining, stopped, cacheable = set(channels), set(), True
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
        # A missing parent, or one that is the head, can change while `revision`, our key, does not.
        cacheable = cacheable and parent is not None and parent.position != namespace.head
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
    return Walk(pasts, stopped, cacheable, seeded_by)


def replay_base(thread: Thread, entry: IndexEntry) -> dict[str, Past]:
    """What the checkpoint needs of ancestors that GC has removed."""
    record = thread.read_from_log(entry.row.replay_base) if entry.row.replay_base else {}
    return {channel: Past(seed, list(found)) for channel, (seed, found) in record.items()}


def load(
    thread: Thread, namespace: Namespace, entry: IndexEntry, channels: Collection[str]
) -> dict[str, Past]:
    """Each channel's past, with its values."""

    def extend(found: Walk, channel: str, earlier: Past | None) -> tuple[Past, int]:
        seed, refs = found.pasts[channel]
        seed = seed and thread.heap.load(seed)
        since = [(task, thread.heap.load(ref)) for task, ref in refs]
        memory = sum(len(value[1]) + _WRITE_MEMORY for _, value in since)
        past = Past(earlier.seed, earlier.writes + since) if earlier else Past(seed, since)
        return past, memory + (len(seed[1]) if seed else 0)

    return _cached_walk(thread, namespace, entry, channels, "past", extend)


def needs_ancestors(
    thread: Thread, namespace: Namespace, entry: IndexEntry, header: Header
) -> bool:
    """Whether any channel of this checkpoint is rebuilt from its ancestors."""

    def extend(found: Walk, channel: str, earlier: bool | None) -> tuple[bool, int]:
        return earlier or found.is_needed(channel, header), 0

    channels = header.channels_to_rebuild()
    needed = _cached_walk(thread, namespace, entry, channels, "needed", extend) if channels else {}
    return any(needed.values())


def _cached_walk(
    thread: Thread,
    namespace: Namespace,
    entry: IndexEntry,
    channels: Collection[str],
    kind: str,
    extend: Callable[[Walk, str, T | None], tuple[T, int]],
) -> dict[str, T]:
    """A result for each channel, walking back only to where its last result was cached.

    `extend` gets that earlier result, if the walk reached it. It returns the new result, and the
    bytes of memory that it has added.
    """
    cache, results = thread.txn.cache, {}
    scope = kind, thread.cache_key, namespace.number, thread.record.revision
    # An entry is the id of a checkpoint, the result there, and the memory that this takes.
    cached = {channel: hit for channel in channels if (hit := cache.get((scope, channel)))}
    found = walk(thread, namespace, entry, channels, {c: hit[0] for c, hit in cached.items()})
    for channel in found.pasts:
        earlier, memory = cached[channel][1:] if channel in found.stopped else (None, len(channel))
        results[channel], added = extend(found, channel, earlier)
        memory += added
        if found.cacheable and not is_control(channel):
            cache.put((scope, channel), (entry.id, results[channel], memory), memory)
    return results
