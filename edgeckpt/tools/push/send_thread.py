"""Sending one thread, in such an order that an interruption leaves an earlier state of it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any

from langchain_core.runnables import RunnableConfig

from edgeckpt.checkpoints import get, index
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.checkpoints.records import Address, StoredCheckpoint, Write
from edgeckpt.compat import serialized
from edgeckpt.compat.serialized import TransferError
from edgeckpt.storage import Database, Value
from edgeckpt.tools.common.scratch import Scratch, read_thread
from edgeckpt.tools.push import planning, target_limits
from edgeckpt.tools.push.planning import ThreadSummary
from edgeckpt.tools.push.raw_serde import SerializedValue, as_channel_value
from edgeckpt.tools.push.targets import Target


class ThreadSender:
    """`send` may be called again after a failure, and continues from what the target has."""

    def __init__(self, db: Database, scratch: Scratch, target: Target, name: str, prefix: str):
        self._db, self._scratch, self._target = db, scratch, target
        self._name, self._target_name = name, prefix + name
        self._was_absent: bool | None = None  # from the target, at the first call
        self._touched: set[str] = set()  # the namespaces that any call has written to
        self._delta_channel: str | None = None

    def send(self) -> bool:
        """False if the target had it all."""
        if not target_limits.is_text(self._target_name):
            raise TransferError("its id has a NUL or broken Unicode. Copy it to another id")
        theirs = self._target.summarize(self._target_name)
        if self._was_absent is None:
            self._was_absent = not theirs

        # The network may be slow, so the thread is sent from a copy, and no reader stays open on
        # the real database. This is safe to run again, since a copy replaces an earlier one.
        def copy_if_needed(thread: Thread) -> bool:
            if not (thread.record.checkpoints or thread.record.tombstones):
                raise TransferError(
                    "it has writes but no checkpoint. Export it, or push once it has one"
                )
            if not (self._touched or planning.to_send(planning.summarize(thread), theirs)):
                return False
            self._scratch.copy_in(thread)
            return True

        if read_thread(self._db, self._name, copy_if_needed):
            try:
                read_thread(self._scratch.db, self._name, partial(self._send, theirs=theirs))
            except TransferError:
                if self._was_absent and self._touched:
                    with suppress(NotImplementedError):
                        self._target.saver.delete_thread(self._target_name)
                raise
        return bool(self._touched)

    def _send(self, thread: Thread, theirs: ThreadSummary) -> None:
        """Safe to run again, because a saver's `put` and `put_writes` are idempotent."""
        ours, saver = planning.summarize(thread), self._target.saver
        keys = planning.to_send(ours, theirs)
        self._delta_channel = target_limits.a_delta_channel(thread)
        if self._delta_channel and (requirement := self._target.lacks_for_delta_channels()):
            raise TransferError(
                f"it uses a DeltaChannel for {self._delta_channel!r}. Upgrade to {requirement}, "
                "or export it instead"
            )
        target_limits.check_thread(thread, saver, self._target_name, theirs)
        for key in keys & theirs.keys():
            self._put_writes(self._read(thread, *key))
        if not self._target.limits_known:  # an earlier push may have failed at one of these
            for key in sorted(ours.keys() & theirs.keys()):
                self._verify(thread, *key)
        for namespace, checkpoint_id in sorted(keys - theirs.keys(), key=lambda key: key[::-1]):
            stored = self._read(thread, namespace, checkpoint_id)
            self._put_writes(stored)  # first, so that no checkpoint is ever there without them
            parent = ours[namespace, checkpoint_id].parent
            if (namespace, parent) in theirs:  # even one that has since been pruned here
                stored = stored._replace(parent=parent)
            saver.put(
                self._config(namespace, stored.parent),
                _checkpoint(stored, as_channel_value),
                serialized.plain(stored.metadata),
                _new_versions(thread, stored, parent),
            )
            self._target.checkpoints_sent += 1
            if not self._target.limits_known:
                self._verify(thread, namespace, checkpoint_id)
        for namespace in sorted(self._touched):
            self._verify(thread, namespace, None)

    def _read(self, thread: Thread, namespace: str, checkpoint_id: str) -> StoredCheckpoint:
        stored = get.get_checkpoint(thread.txn, Address(self._name, namespace, checkpoint_id))
        if stored is None:
            raise thread.txn.damage(f"checkpoint {checkpoint_id} is missing")
        return stored

    def _put_writes(self, stored: StoredCheckpoint) -> None:
        self._touched.add(stored.namespace)
        config = self._config(stored.namespace, stored.id)
        for task_id, task_path, writes in _put_writes_calls(stored.writes):
            pairs = [(write.channel, SerializedValue(write.value)) for write in writes]
            if self._target.takes_task_path:
                self._target.saver.put_writes(config, pairs, task_id, task_path)
            else:
                self._target.saver.put_writes(config, pairs, task_id)

    def _verify(self, thread: Thread, namespace: str, checkpoint_id: str | None) -> None:
        """Read a checkpoint back from the target. With no id, the one that a graph resumes from."""
        stored = get.get_checkpoint(thread.txn, Address(self._name, namespace, checkpoint_id))
        found = self._target.saver.get_tuple(self._config(namespace, checkpoint_id))
        if stored and not (
            found
            and _same_checkpoint(found.checkpoint, _checkpoint(stored, serialized.plain))
            and serialized.same(found.metadata, serialized.plain(stored.metadata))
            and serialized.same(
                self._comparable(found.pending_writes or ()),
                self._comparable(
                    (w.task_id, w.channel, serialized.plain(w.value)) for w in stored.writes
                ),
            )
        ):
            raise TransferError(
                f"the target gave checkpoint {stored.id} back changed. Export it instead"
            )

    def _comparable(self, writes: Iterable[tuple[str, str, Any]]) -> list[tuple[str, str, Any]]:
        """Older savers order tasks by their ids, which changes only a DeltaChannel."""
        return list(writes) if self._delta_channel else sorted(writes, key=itemgetter(0))

    def _config(self, namespace: str, checkpoint_id: str | None) -> RunnableConfig:
        settings = {"thread_id": self._target_name, "checkpoint_ns": namespace}
        if checkpoint_id:
            settings["checkpoint_id"] = checkpoint_id
        return {"configurable": settings}


def _checkpoint(stored: StoredCheckpoint, convert: Callable[[Value], Any]) -> Any:
    values = {channel: convert(value) for channel, value in stored.values.items()}
    extras = serialized.plain(stored.extras) if stored.extras else {}
    return {**stored.fields, **extras, "id": stored.id, "channel_values": values}


def _new_versions(thread: Thread, stored: StoredCheckpoint, parent: str | None) -> dict[str, Any]:
    """The versions of a checkpoint's channels that differ from its parent's."""
    located = parent and get.locate(thread.txn, Address(stored.thread, stored.namespace, parent))
    before = index.header(thread, located.entry).versions() if located else {}
    versions = stored.fields.get("channel_versions") or {}
    return {channel: v for channel, v in versions.items() if before.get(channel) != v}


def _same_checkpoint(found: Mapping[str, Any], ours: Mapping[str, Any]) -> bool:
    kept, stored = found.get("channel_values") or {}, ours["channel_values"]
    return (
        kept.keys() == stored.keys()
        and all(serialized.same_channel(name, kept[name], stored[name]) for name in kept)
        and serialized.same({**found, "channel_values": None}, {**ours, "channel_values": None})
    )


def _put_writes_calls(writes: list[Write]) -> Iterator[tuple[str, str, list[Write]]]:
    """A write's slot is its index in the call's list, so each task's calls must be rebuilt."""
    tasks = defaultdict(list)
    for write in writes:
        tasks[write.task_id].append(write)
    for task_id, own in tasks.items():
        special = [write for write in own if write.slot < 0]
        for write in special:  # only a call without ordinary writes replaces an earlier value
            yield task_id, write.task_path, [write]
        slots = {write.slot: write for write in own if write.slot >= 0}
        if slots:
            # A gap is where the original call had a special write, so one is put there again.
            filler = special[0] if special else None
            filled = (slots.get(slot, filler) for slot in range(max(slots) + 1))
            yield task_id, slots[max(slots)].task_path, [write for write in filled if write]
