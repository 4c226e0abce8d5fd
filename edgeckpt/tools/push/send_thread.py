"""Sending one thread, so that wherever it breaks off the target has an earlier state of it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig

from edgeckpt.checkpoints import get
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.checkpoints.records import Address, StoredCheckpoint, Write
from edgeckpt.compat import serialized
from edgeckpt.compat.serialized import Unfit
from edgeckpt.storage import Database, Value
from edgeckpt.tools.common.scratch import Scratch, with_thread
from edgeckpt.tools.push import planning, target_limits
from edgeckpt.tools.push.planning import Outlines
from edgeckpt.tools.push.raw_serde import Verbatim, is_text, stand_in
from edgeckpt.tools.push.targets import Place, Target


class Shipment:
    """`send` may be called again after a failure, and goes on from what the target has."""

    def __init__(self, db: Database, scratch: Scratch, target: Target, thread: str, prefix: str):
        self._db, self._scratch, self._target = db, scratch, target
        self._thread, self._name = thread, prefix + thread
        self._was_absent: bool | None = None
        self._touched: set[str] = set()  # namespaces

    def send(self) -> bool:
        """False if the target had it all."""
        if not is_text(self._name):
            raise Unfit("its id has a NUL or broken Unicode. Copy it to another id")
        theirs = self._target.outlines(self._name)
        if self._was_absent is None:
            self._was_absent = not theirs

        # The link may be slow, so the thread is sent from a copy, and no reader stays open here.
        def copy_if_needed(thread: Thread) -> bool:
            if not (thread.record.checkpoints or thread.record.tombstones):
                raise Unfit("it has writes but no checkpoint. Export it, or push once it has one")
            if not (self._touched or planning.plan(planning.outlines(thread), theirs)):
                return False
            self._scratch.take(thread)
            return True

        if self._db.read(partial(with_thread, name=self._thread, function=copy_if_needed)):
            try:
                self._scratch.look(self._thread, partial(self._send, theirs=theirs))
            except Unfit:
                if self._was_absent and self._touched:
                    with suppress(NotImplementedError):
                        self._target.saver.delete_thread(self._name)
                raise
        return bool(self._touched)

    def _send(self, thread: Thread, theirs: Outlines) -> None:
        ours = planning.outlines(thread)
        plan = planning.plan(ours, theirs)
        target_limits.require_fit(thread, self._name, self._target, theirs)
        for place in plan.writes:
            self._put_writes(self._read(thread, place))
        if not self._target.limits_known:  # an earlier push may have stopped at one of these
            for place in sorted(ours.keys() & theirs.keys()):
                self._require_equal(thread, *place)
        for place in sorted(plan.checkpoints, key=lambda place: place[::-1]):
            stored = self._read(thread, place)
            parent = ours[place].parent
            if (place[0], parent) in theirs:  # also one that has since been pruned here
                stored = stored._replace(parent=parent)
            self._put_writes(stored)  # first, so that no checkpoint is ever there without them
            self._put(stored, planning.new_versions(thread, place))
            self._target.sent += 1
            if not self._target.limits_known:
                self._require_equal(thread, *place)
        for namespace in sorted(self._touched):
            self._require_equal(thread, namespace, None)

    def _read(self, thread: Thread, place: Place) -> StoredCheckpoint:
        stored = get.get_checkpoint(thread.txn, Address(self._thread, *place))
        if stored is None:
            raise thread.txn.damage(f"checkpoint {place[1]} is missing")
        return stored

    def _put(self, stored: StoredCheckpoint, new_versions: dict[str, Any]) -> None:
        checkpoint: Any = _checkpoint(stored, stand_in)
        config = self._config(stored.namespace, stored.parent)
        self._target.saver.put(config, checkpoint, serialized.plain(stored.metadata), new_versions)

    def _put_writes(self, stored: StoredCheckpoint) -> None:
        self._touched.add(stored.namespace)
        config = self._config(stored.namespace, stored.id)
        for task_id, task_path, writes in _calls(stored.writes):
            pairs = [(write.channel, Verbatim(write.value)) for write in writes]
            if self._target.takes_task_path:
                self._target.saver.put_writes(config, pairs, task_id, task_path)
            else:
                self._target.saver.put_writes(config, pairs, task_id)

    def _require_equal(self, thread: Thread, namespace: str, checkpoint_id: str | None) -> None:
        """Read a checkpoint back, or with no id the one that a graph would resume from."""
        stored = get.get_checkpoint(thread.txn, Address(self._thread, namespace, checkpoint_id))
        found = self._target.saver.get_tuple(self._config(namespace, checkpoint_id))
        if stored and not (
            found
            and _same_checkpoint(found.checkpoint, _checkpoint(stored, serialized.plain))
            and serialized.same(found.metadata, serialized.plain(stored.metadata))
            and serialized.same(
                list(found.pending_writes or ()),
                [(w.task_id, w.channel, serialized.plain(w.value)) for w in stored.writes],
            )
        ):
            raise Unfit(f"the target gave checkpoint {stored.id} back changed. Export it instead")

    def _config(self, namespace: str, checkpoint_id: str | None) -> RunnableConfig:
        settings = {"thread_id": self._name, "checkpoint_ns": namespace}
        if checkpoint_id:
            settings["checkpoint_id"] = checkpoint_id
        return {"configurable": settings}


def _checkpoint(stored: StoredCheckpoint, convert: Callable[[Value], Any]) -> dict[str, Any]:
    values = {channel: convert(value) for channel, value in stored.values.items()}
    extras = serialized.plain(stored.extras) if stored.extras else {}
    return {**stored.fields, **extras, "id": stored.id, "channel_values": values}


def _same_checkpoint(found: Mapping[str, Any], ours: Mapping[str, Any]) -> bool:
    kept, stored = found.get("channel_values") or {}, ours["channel_values"]
    return (
        kept.keys() == stored.keys()
        and all(serialized.same_channel(name, kept[name], stored[name]) for name in kept)
        and serialized.same({**found, "channel_values": None}, {**ours, "channel_values": None})
    )


def _calls(writes: list[Write]) -> Iterator[tuple[str, str, list[Write]]]:
    """The calls of `put_writes` that put each write in its slot, which is its place in the list."""
    tasks = defaultdict(list)
    for write in writes:
        tasks[write.task_id].append(write)
    for task_id, own in tasks.items():
        special = [write for write in own if write.slot < 0]
        for write in special:  # only a call with nothing else replaces an earlier one
            yield task_id, write.task_path, [write]
        slots = {write.slot: write for write in own if write.slot >= 0}
        if slots:
            # A gap is where a special write stood in the first call, so one stands there again.
            filler = special[0] if special else None
            filled = (slots.get(slot, filler) for slot in range(max(slots) + 1))
            yield task_id, slots[max(slots)].task_path, [write for write in filled if write]
