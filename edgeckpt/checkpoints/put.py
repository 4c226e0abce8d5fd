"""Storing a checkpoint, and storing a task's writes."""

from functools import partial

from edgeckpt.checkpoints import delta_sources, index, orphans, transcripts, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import (
    POINTER,
    Entry,
    Header,
    NewCheckpoint,
    NewWrites,
    Row,
    Write,
)
from edgeckpt.compat.channels import is_control
from edgeckpt.storage import Transaction, encoding
from edgeckpt.values.heap import INLINE, Ref, size_of


def put_checkpoint(txn: Transaction, new: NewCheckpoint) -> tuple[Thread, Namespace]:
    """Store `new` as the latest of its namespace, or in place of the one with its id."""
    thread = Thread.find_or_create(txn, new.thread)
    namespace = thread.ensure_namespace(new.namespace)
    replaced = index.find(thread, namespace, new.id)
    parent_entry = index.find(thread, namespace, new.parent) if new.parent else None
    parent = index.header(thread, parent_entry) if parent_entry else None
    if orphans.is_stand_in(thread, namespace, new.parent):
        parent_id, replay_base = orphans.descent_from_stand_in(thread, namespace, new)
    else:
        if new.parent and not parent and not replaced:
            orphans.require_ancestors(thread, new)
        parent_id, replay_base = orphans.descent(thread, namespace, new, replaced)

    candidates = delta_sources.ForCheckpoint(thread, namespace, new, parent)
    if new.transcripts and replaced:
        transcripts.check_replay(thread, namespace, new, index.header(thread, replaced))
    elif new.transcripts:
        transcripts.extend(thread, namespace, new, parent, candidates)
    thread.touch()
    header = _store_values(thread, new, parent_id, parent, candidates)
    size = len(header.fields) + sum(map(size_of, header.refs()))
    row = Row(thread.append(header), size, int(thread.record.age * 1000), replay_base=replay_base)
    _enter(thread, namespace, new, row, replaced)
    if new.hints.caller and ":" in new.namespace:  # only a task's namespace has its id in it
        thread.set_caller(namespace, new.hints.caller)
    orphans.note_seen(txn, new.thread, new.namespace, new.id)
    thread.save()
    return thread, namespace


def put_writes(txn: Transaction, new: NewWrites) -> bool:
    """A slot keeps its first value, but a negative slot takes the last.

    True if the checkpoint that applies these writes is likely still to come.
    """
    thread = Thread.find_or_create(txn, new.thread)
    namespace = thread.ensure_namespace(new.namespace)
    if orphans.is_stand_in(thread, namespace, new.id):
        raise orphans.built_on_stand_in(thread, new.id)
    key = writes.task_key(thread, namespace, new.id, new.task_id)
    stored = {write.slot: write for write in writes.of_task(thread, namespace, key)}
    fresh = {write[0]: write for write in new.writes if write[0] < 0 or write[0] not in stored}
    if not fresh:
        return False
    thread.touch()
    if stored:
        thread.record.has_garbage = True
    else:
        thread.record.tasks += 1
    candidates = delta_sources.ForWrites(thread, namespace, new.id)
    for slot, channel, value in fresh.values():
        ref: Ref = value
        if len(value[1]) >= INLINE:
            ref = thread.heap.store(
                value, candidates.near(channel), partial(candidates.far, channel)
            )
            candidates.note(channel, ref)
        stored[slot] = Write(new.task_path, new.task_id, slot, channel, ref)
    writes.store(thread, namespace, key, list(stored.values()))
    at_head = namespace.head is not None and namespace.head[1] == new.id
    overtaken = not at_head and index.find(thread, namespace, new.id) is not None
    if overtaken and not all(is_control(channel) for _, channel, _ in fresh.values()):
        thread.record.revision += 1
    thread.save()
    return not overtaken and max(fresh) >= 0


def _store_values(
    thread: Thread,
    new: NewCheckpoint,
    parent_id: str | None,
    parent: Header | None,
    candidates: delta_sources.ForCheckpoint,
) -> Header:
    values = candidates.stored
    for channel, value in new.values.items():
        if len(value[1]) < INLINE or value[0] == POINTER:
            values[channel] = value
        else:
            values[channel] = thread.heap.store(value, candidates.near(channel), candidates.far)
    snapshots = list(new.snapshots)
    if parent:
        for channel in _still_current(new, parent):
            values[channel] = parent.values[channel]
            if channel in parent.snapshots:
                snapshots.append(channel)
        if superseded := [ref for ref in parent.values.values() if len(ref) == 3]:
            for ref in set(superseded).difference(values.values()):
                thread.heap.forget(ref)
    return Header(
        parent_id,
        new.hints.run_id,
        new.fields,
        new.extras and thread.store_metadata(new.extras, parent.extras if parent else None),
        thread.store_metadata(new.metadata, parent.metadata if parent else None),
        values,
        snapshots,
    )


def _still_current(new: NewCheckpoint, parent: Header) -> list[str]:
    """LangGraph hands over a DeltaChannel's snapshot once, and expects it until the next write."""
    absent = [
        channel
        for channel in dict.fromkeys((*parent.snapshots, *new.hints.delta_channels))
        if channel in parent.values
        and channel not in new.values
        and channel not in new.new_versions
    ]
    if not absent:
        return []
    now, then = (
        encoding.unpack(f).get("channel_versions") or {} for f in (new.fields, parent.fields)
    )
    return [channel for channel in absent if channel in now and now[channel] == then.get(channel)]


def _enter(
    thread: Thread, namespace: Namespace, new: NewCheckpoint, row: Row, replaced: Entry | None
) -> None:
    record = thread.record
    if replaced is None:
        entry = Entry(index.next_epoch(thread, namespace, new.id), new.id, row)
    else:
        entry = replaced._replace(row=row)
        record.revision += 1
        record.has_garbage = True
    index.store(thread, namespace, entry)
    record.logical_bytes += row.size
    record.largest = max(record.largest, row.size)
    if replaced and not replaced.row.tombstoned:
        record.logical_bytes -= replaced.row.size
        return
    record.tombstones -= replaced is not None
    record.checkpoints += 1
    namespace.count += 1
    position = entry.position
    namespace.head = max(position, namespace.head or position)
    namespace.oldest = min(position, namespace.oldest or position)
