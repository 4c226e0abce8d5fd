"""Storing a checkpoint, and storing a task's writes. Both are transaction functions."""

from collections.abc import Sequence

from edgeckpt.checkpoints import delta_sources, index, removed_parent, stand_in, transcripts, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import (
    POINTER,
    Header,
    IndexEntry,
    IndexRow,
    NewCheckpoint,
    NewWrites,
)
from edgeckpt.compat.channels import is_control
from edgeckpt.compat.schema import is_task_namespace
from edgeckpt.storage import Transaction
from edgeckpt.values.heap import INLINE, Ref, in_stream, size_of


def put_checkpoint(txn: Transaction, new: NewCheckpoint) -> tuple[Thread, Namespace]:
    """Store `new` as the latest of its namespace, or in place of the one with its id."""
    thread = Thread.for_writing(txn, new.thread)
    namespace = thread.ensure_namespace(new.namespace)
    replaced = index.find(thread, namespace, new.id)
    parent = index.find_header(thread, namespace, new.parent)
    parent_id, replay_base = removed_parent.resolve(thread, namespace, new, parent, replaced)

    # Transcript entries and large values go to the data stream.
    if new.transcripts and replaced:
        transcripts.check_replay(thread, namespace, new, index.header(thread, replaced))
    elif new.transcripts:
        sources = delta_sources.ForCheckpoint(thread, namespace, new, parent, {})
        transcripts.extend(thread, namespace, new, parent, sources)
    thread.touch()
    values, snapshots, size = store_values(thread, namespace, new, parent)
    extras = new.extras and thread.store_metadata(new.extras, parent.extras if parent else None)
    metadata = thread.store_metadata(new.metadata, parent.metadata if parent else None)

    # The header that refers to them goes to the log, and a row of the index points to the header.
    header = Header(parent_id, new.hints.run_id, new.fields, extras, metadata, values, snapshots)
    size += len(new.fields) + len(new.metadata[1]) + (len(new.extras[1]) if new.extras else 0)
    span = thread.append_to_log(header)
    row = IndexRow(span, size, int(thread.record.age * 1000), False, replay_base)
    epoch = replaced.epoch if replaced else index.next_epoch(thread, namespace, new.id)
    entry = IndexEntry(epoch, new.id, row)
    index.store(thread, namespace, entry)
    namespace.latest.checkpoint_id, namespace.latest.header = new.id, header

    _update_totals(thread, namespace, entry, replaced)
    if new.hints.caller and is_task_namespace(new.namespace):
        thread.set_caller(namespace, new.hints.caller)
    removed_parent.remember_run_position(txn, new.thread, new.namespace, new.id)
    thread.save()
    return thread, namespace


def store_values(
    thread: Thread, namespace: Namespace, new: NewCheckpoint, parent: Header | None
) -> tuple[dict[str, Ref], Sequence[str], int]:
    """Returns each channel's Ref, the channels that hold a snapshot, and the values' size."""
    values: dict[str, Ref] = {}
    sources, snapshots, size = None, new.snapshots, 0
    for channel, value in new.values.items():
        size += len(value[1])
        if len(value[1]) < INLINE or value[0] == POINTER:
            values[channel] = value
        else:
            sources = sources or delta_sources.ForCheckpoint(thread, namespace, new, parent, values)
            values[channel] = thread.heap.store(value, sources.likely(channel), sources.fallback)
    if parent:
        if parent.snapshots or new.hints.delta_channels:
            for channel in _inherited_channels(new, parent):
                values[channel] = parent.values[channel]
                size += size_of(values[channel])
                if channel in parent.snapshots:
                    snapshots = [*snapshots, channel]
        # No later put will build on the values that this one replaces, so free their cache.
        for channel, ref in parent.values.items():
            if ref != values.get(channel) and in_stream(ref) and ref not in values.values():
                thread.heap.forget(ref)
    return values, snapshots, size


def _inherited_channels(new: NewCheckpoint, parent: Header) -> list[str]:
    """The channels whose value `new` takes over from its parent.

    LangGraph sends a DeltaChannel's snapshot only once. Each child must have it too, until the
    channel's version changes.
    """
    absent = [
        channel
        for channel in dict.fromkeys((*parent.snapshots, *new.hints.delta_channels))
        if channel in parent.values
        and channel not in new.values
        and channel not in new.new_versions
    ]
    if not absent:
        return []
    now, then = new.versions(), parent.versions()
    return [channel for channel in absent if channel in now and now[channel] == then.get(channel)]


def _update_totals(
    thread: Thread, namespace: Namespace, new: IndexEntry, old: IndexEntry | None
) -> None:
    record = thread.record
    record.logical_bytes += new.row.size
    if new.row.size > record.largest:
        record.largest = new.row.size
    if old:
        record.revision += 1
        record.has_garbage = True
        if not old.row.tombstoned:
            record.logical_bytes -= old.row.size
            return
        record.tombstones -= 1
    record.checkpoints += 1
    namespace.count += 1
    position = new[:2]
    if namespace.head is None or position > namespace.head:
        namespace.head = position
    if namespace.oldest is None or position < namespace.oldest:
        namespace.oldest = position


def put_writes(txn: Transaction, new: NewWrites) -> bool:
    """Store one task's writes. Returns whether its flush should wait to be shared with a put.

    A slot is a write's index in its task. Ordinary writes (slot >= 0) are never overwritten, while
    errors, interrupts and resumes (slot < 0) are.
    """
    thread = Thread.for_writing(txn, new.thread)
    namespace = thread.ensure_namespace(new.namespace)
    if stand_in.is_stand_in(thread, namespace, new.checkpoint_id):
        raise stand_in.refusal(thread, new.checkpoint_id)
    key = writes.task_key(thread, namespace, new.checkpoint_id, new.task_id)
    earlier = writes.of_task(thread, namespace, key)
    by_slot = {entry[1]: entry for entry in earlier[1]} if earlier else {}
    fresh = {write[0]: write for write in new.writes if write[0] < 0 or write[0] not in by_slot}
    if not fresh:
        return False
    thread.touch()
    if earlier:
        thread.record.has_garbage = True  # the task's earlier record in the log
    else:
        thread.record.tasks += 1
    sources = None
    for slot, channel, value in fresh.values():
        ref: Ref = value
        if len(value[1]) >= INLINE:
            sources = sources or delta_sources.ForWrites(thread, namespace, new.checkpoint_id)
            ref = sources.store(channel, value)
        by_slot[slot] = new.task_path, slot, channel, ref
    writes.store(thread, namespace, key, (new.task_id, list(by_slot.values())))
    # Writes to a checkpoint behind the head change the history of the checkpoints after it.
    behind_head = (
        new.checkpoint_id != namespace.head_id
        and index.find(thread, namespace, new.checkpoint_id) is not None
    )
    if behind_head and not all(is_control(channel) for _, channel, _ in fresh.values()):
        thread.record.revision += 1
    thread.save()
    thread.keep()
    return not behind_head and max(fresh) >= 0
