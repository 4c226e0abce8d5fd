"""Carrying out the steps of a plan, through the target's saver."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from edgeckpt.checkpoints.records import Write
from edgeckpt.compat.channels import NO_TASK
from edgeckpt.compat.schema import VERSIONS
from edgeckpt.compat.serialized import TransferError
from edgeckpt.tools.common.reports import AdaptedKind
from edgeckpt.tools.push import adapting, read_back, stand_ins, versions
from edgeckpt.tools.push.adapting import Outgoing
from edgeckpt.tools.push.loading import Loaded
from edgeckpt.tools.push.planning import Plan, Step
from edgeckpt.tools.push.raw_serde import SerializedValue, as_channel_value
from edgeckpt.tools.push.summaries import Key
from edgeckpt.tools.push.targets import Target, config_of

NoteAdapted = Callable[[set[AdaptedKind]], None]


class CameBackChangedError(TransferError):
    def __init__(self, sent: Outgoing) -> None:
        super().__init__(
            f"the target gave checkpoint {sent.key[1]} back changed. Export it instead"
        )


class StepSender:
    """`thread` is the id at the target."""

    def __init__(self, target: Target, thread: str, plan: Plan, note: NoteAdapted) -> None:
        self._target, self._thread, self._plan, self._note = target, thread, plan, note
        # For each checkpoint that the target has, the channels that have changed in place.
        self._reversioned: dict[Key, tuple[str, ...]] = {
            key: one.record.reversioned if one.record else () for key, one in plan.theirs.items()
        }
        self._namespaces = {namespace for namespace, _ in plan.theirs}

    def send(self, step: Step, loaded: Loaded) -> None:
        plan, target = self._plan, self._target
        key = plan.names.key(*step.key)
        parent = loaded.parent and plan.names.key(step.key[0], loaded.parent)[1]
        if (key[0], parent) not in self._reversioned:  # as for one that is its own parent
            loaded = loaded._replace(inherited=None)
        record = plan.origin.record()._replace(
            age=loaded.entry.row.age,
            epoch=loaded.entry.epoch,
            id=None if key[1] == step.key[1] else step.key[1],
            progress=step.progress,
            reversioned=self._changed_in_place(key, parent, loaded),
        )
        textual = target.abilities.textual_versions
        sent = adapting.adapt(loaded, plan.names, record, textual_versions=textual)

        def put_again() -> None:
            self._put(sent._replace(new_versions={}), plan.theirs[key].parent)

        # The record goes first, or the writes could be taken for those of a run at the target.
        if step.update_record:
            target.update_record(self._thread, key, record, put_again)
        if step.put_writes:
            self._put_writes(sent)
        if step.put:
            parent = self._parent(sent, parent, loaded) if sent.may_have_parent else None
            self._note(sent.adapted)  # first, since a put may land although its reply is lost
            self._put(sent, parent)
            self._reversioned[key] = record.reversioned
            self._namespaces.add(key[0])
            target.checkpoints_sent += 1
        if step.read_back:
            self._read_back(sent, key[1])
        if step.read_latest:
            self._read_back(sent, None)

    def _changed_in_place(self, key: Key, parent: str | None, loaded: Loaded) -> tuple[str, ...]:
        if key in self._reversioned:
            return self._reversioned[key]
        own = loaded.stored.fields.get(VERSIONS) or {}
        parent_key, changed = (key[0], parent or ""), set[str]()
        if loaded.inherited:
            identical, equal, changed, _ = loaded.inherited
            changed = changed | (identical | equal).intersection(
                self._reversioned.get(parent_key, ())
            )
        elif key[0] in self._namespaces:  # the target may have a version's earlier value
            nearest = parent if parent_key in self._reversioned else None
            if found := self._target.saver.get_tuple(config_of(self._thread, key[0], nearest)):
                changed = versions.changed_since(own, loaded.stored.values, found.checkpoint)
        return tuple(sorted(changed & own.keys()))

    def _parent(self, sent: Outgoing, parent: str | None, loaded: Loaded) -> str | None:
        """A parent that has been pruned here will do, if the target has all of its history."""
        if loaded.parent == loaded.stored.parent:
            return parent

        def has_history(checkpoint_id: str | None) -> bool:
            config = config_of(self._thread, sent.key[0], checkpoint_id)
            return not loaded.pasts or stand_ins.has_history(self._target, config, loaded.pasts)

        if (sent.key[0], parent) in self._reversioned and has_history(parent):
            return parent
        sent.adapted.add("gap")
        if not loaded.pasts:
            return None
        record = self._plan.origin.record()
        parent = stand_ins.put(self._target, self._thread, sent, loaded.pasts, record)
        if not (self._target.abilities.limits_known or has_history(parent)):
            raise CameBackChangedError(sent)
        return parent

    def _put(self, sent: Outgoing, parent: str | None) -> None:
        config = config_of(self._thread, sent.key[0], parent)
        checkpoint = sent.checkpoint(as_channel_value)
        self._target.saver.put(config, checkpoint, sent.metadata, sent.new_versions)  # type: ignore[arg-type]

    def _put_writes(self, sent: Outgoing) -> None:
        config = config_of(self._thread, *sent.key)
        # The caller's answer goes last, or a task could take it for that to an earlier question.
        calls = sorted(_put_writes_calls(sent.writes), key=lambda call: _is_answer(call[2]))
        for task_id, task_path, writes in calls:
            pairs = [(write.channel, SerializedValue(write.value)) for write in writes]
            if self._target.takes_task_path:
                self._target.saver.put_writes(config, pairs, task_id, task_path)
            else:
                self._target.saver.put_writes(config, pairs, task_id)

    def _read_back(self, sent: Outgoing, checkpoint_id: str | None) -> None:
        """With no id, the checkpoint that a graph resumes from."""
        found = self._target.saver.get_tuple(config_of(self._thread, sent.key[0], checkpoint_id))
        if not read_back.is_same(found, sent, order_matters=self._plan.has_delta_channel):
            raise CameBackChangedError(sent)


def _is_answer(writes: list[Write]) -> bool:
    return all(write.task_id == NO_TASK and write.slot < 0 for write in writes)


def _put_writes_calls(writes: list[Write]) -> Iterator[tuple[str, str, list[Write]]]:
    """A write's slot is its index in the call's list, so each task's calls must be rebuilt."""
    tasks = defaultdict(list)
    for write in writes:
        tasks[write.task_id].append(write)
    for task_id, own in tasks.items():
        # Only a call without ordinary writes replaces an earlier value.
        if special := [write for write in own if write.slot < 0]:
            yield task_id, special[0].task_path, special
        slots = {write.slot: write for write in own if write.slot >= 0}
        if slots:
            # A hole is where the original call had a special write, so one is put there again.
            filler = special[0] if special else None
            filled = (slots.get(slot, filler) for slot in range(max(slots) + 1))
            yield task_id, slots[max(slots)].task_path, [write for write in filled if write]
