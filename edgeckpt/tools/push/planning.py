"""Finding what a target lacks of a thread, and whether the two copies have diverged."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from langgraph.checkpoint.base import WRITES_IDX_MAP
from typing_extensions import Self

from edgeckpt.checkpoints import index, writes
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.compat import serialized
from edgeckpt.compat.serialized import TransferError, resume_answers
from edgeckpt.storage import encoding

_UNRELATED = (
    "the target has a thread of this id that shares no checkpoint with it: another device's, or "
    "one from before it was pruned. Push with a prefix, or delete that thread"
)
_DIVERGED = (
    "it has gone on differently here and at the target. Push with a prefix, or delete it there"
)


class CheckpointSummary(NamedTuple):
    """Enough of a checkpoint to recognize it, and to tell how far its tasks have come."""

    parent: str | None
    ts: Any
    progress: set[Hashable]  # its writes and resume answers; this only grows
    replaceable: set[Hashable]  # the values that later writes replace, such as errors

    @classmethod
    def of(cls, parent: str | None, ts: Any, writes: Iterable[tuple[str, str, Any]]) -> Self:
        """A write is (task id, channel, value). Only values in negative slots are needed."""
        summary = cls(parent, ts, set(), set())
        counts: Counter[tuple[str, str]] = Counter()
        for task_id, channel, value in writes:
            counts[task_id, channel] += 1
            summary.progress.add((task_id, channel, counts[task_id, channel]))
            summary.progress.update((task_id, a) for a in resume_answers(task_id, channel, value))
            if channel in WRITES_IDX_MAP:
                summary.replaceable.add((task_id, channel, encoding.pack(value)))
        return summary


ThreadSummary = dict[tuple[str, str], CheckpointSummary]  # by namespace and checkpoint id


def summarize(thread: Thread) -> ThreadSummary:
    found = {}
    for namespace in thread.namespaces():
        for entry in index.oldest_first(thread, namespace):
            if entry.row.tombstoned:
                continue
            header = index.header(thread, entry)
            pending = [
                (task, channel, serialized.plain(thread.heap.load(ref)) if slot < 0 else None)
                for _, task, slot, channel, ref in writes.of_checkpoint(thread, namespace, entry.id)
            ]
            ts = header.plain_fields().get("ts")
            found[namespace.name, entry.id] = CheckpointSummary.of(header.parent, ts, pending)
    return found


def to_send(ours: ThreadSummary, theirs: ThreadSummary) -> set[tuple[str, str]]:
    """The checkpoints that the target lacks, or has with older writes. Raises if they diverged."""
    shared = ours.keys() & theirs.keys()
    new = ours.keys() - shared
    parents_of_new = {(key[0], ours[key].parent) for key in new if ours[key].parent}
    if any(ours[key].ts != theirs[key].ts for key in shared):
        raise TransferError(_DIVERGED)
    if new and theirs and not shared and parents_of_new.isdisjoint(theirs):
        raise TransferError(_UNRELATED)

    heads = dict(sorted(ours))  # the highest id of each namespace
    # What only the target has is either history that was pruned here, or a run of its own.
    ran_there = any(theirs[key].progress - ours[key].progress for key in shared) or any(
        (namespace, summary.parent) in shared
        or (namespace, summary.parent) in parents_of_new
        or (namespace in heads and checkpoint_id > heads[namespace])
        for (namespace, checkpoint_id), summary in theirs.items()
        if (namespace, checkpoint_id) not in ours
    )
    missing = new | {key for key in shared if ours[key].progress - theirs[key].progress}
    if not ran_there:
        return missing | {key for key in shared if ours[key].replaceable != theirs[key].replaceable}
    if missing:
        raise TransferError(_DIVERGED)
    return set()
