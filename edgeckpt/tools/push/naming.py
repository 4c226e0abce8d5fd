"""What a thread's checkpoints, tasks, interrupts and subgraph runs are called at the target.

Usually the same as here. A checkpoint that gets another id takes the others along, since LangGraph
derives them from that id when it resumes.
"""

import re

from edgeckpt.checkpoints import index
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import IndexEntry, Write
from edgeckpt.compat import ids, serialized
from edgeckpt.compat.channels import INTERRUPT, NO_TASK, RESUME, SENDS
from edgeckpt.compat.schema import LAYOUT, PENDING_SENDS, STEP
from edgeckpt.tools.push.summaries import Key

_TASK_OR_INTERRUPT = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}")


class Names:
    """Each table has only what differs."""

    def __init__(self) -> None:
        self._checkpoints: dict[Key, str] = {}
        self._derived: dict[str, str] = {}  # the ids of tasks and interrupts

    def namespace(self, name: str) -> str:
        for task_id in ids.tasks_in(name) if self._derived else ():
            name = name.replace(task_id, self._derived.get(task_id, task_id))
        return name

    def key(self, namespace: str, checkpoint_id: str) -> Key:
        at_target = self._checkpoints.get((namespace, checkpoint_id), checkpoint_id)
        return self.namespace(namespace), at_target

    def writes(self, writes: list[Write]) -> list[Write]:
        """They keep their order. Only an interrupt's value is looked at, and must be loaded."""
        if not self._derived:
            return writes
        renamed = [self._write(write) for write in writes]
        if [write[:3] for write in renamed] == sorted(write[:3] for write in renamed):
            return renamed
        ranks = {task: n for n, task in enumerate(dict.fromkeys(w.task_id for w in renamed))}
        return [w._replace(task_path=f"{w.task_path} {ranks[w.task_id]:010}") for w in renamed]

    def set_id(self, namespace: str, checkpoint_id: str, at_target: str) -> None:
        if at_target != checkpoint_id:
            self._checkpoints[namespace, checkpoint_id] = at_target

    def derive_tasks(
        self, thread: Thread, namespace: Namespace, entry: IndexEntry, writes: list[Write]
    ) -> bool:
        """Name the tasks of a checkpoint that has moved. False if a run would miss some of them."""
        old, new = (namespace.name, entry.id), self.key(namespace.name, entry.id)
        if old == new:
            return True
        called = thread.called_by(namespace, entry.id)
        runs = {task_id for run in called for task_id in ids.tasks_in(run.name)[-1:]}
        wanted = runs | {write.task_id for write in writes}
        found = _tasks(thread, namespace, entry, writes, wanted, new) if wanted else {}
        answers = max((_answers(thread, write) for write in writes), default=0)
        for old_id, (task, new_id) in found.items():
            self._derived[old_id] = new_id
            for answered in range(answers + 1) if any(w.slot < 0 for w in writes) else ():
                interrupt = task.interrupt_id(old[0], old_id, answered)
                self._derived[interrupt] = task.interrupt_id(new[0], new_id, answered)
        # A write with no path may be a run's input, which no task looks for.
        needed = runs | {write.task_id for write in writes if write.task_path or write.slot < 0}
        return needed - {NO_TASK} <= found.keys()

    def _write(self, write: Write) -> Write:
        def renamed(match: re.Match[bytes]) -> bytes:  # of the same length, as msgpack requires
            return self._derived.get(match[0].decode(), match[0].decode()).encode()

        if write.channel == INTERRUPT:
            kind, data = write.value
            write = write._replace(value=(kind, _TASK_OR_INTERRUPT.sub(renamed, data)))
        return write._replace(task_id=self._derived.get(write.task_id, write.task_id))


def _tasks(
    thread: Thread,
    namespace: Namespace,
    entry: IndexEntry,
    writes: list[Write],
    wanted: set[str],
    new: Key,
) -> dict[str, tuple[ids.Task, str]]:
    """Those of the `wanted` tasks that can be told from their ids, each with its new id."""
    header, load = index.header(thread, entry), thread.heap.load
    fields, metadata = header.plain_fields(), serialized.plain(load(header.metadata))
    step, layout = isinstance(metadata, dict) and metadata.get(STEP), fields.get(LAYOUT)
    if type(step) is not int or type(layout) is not int or ids.tick_of(entry.id) is None:
        return {}
    if SENDS in header.values:
        sends = serialized.plain(load(header.values[SENDS]))
    else:
        extras = serialized.plain(load(header.extras)) if header.extras else None
        sends = isinstance(extras, dict) and extras.get(PENDING_SENDS)
    paths = (write.task_path for write in writes)
    found = {}
    for task in ids.possible_tasks(fields, sends if isinstance(sends, list) else (), paths):
        if (old_id := task.id(namespace.name, entry.id, step, layout)) in wanted:
            found[old_id] = task, task.id(*new, step, layout)
            if len(found) == len(wanted):
                break
    return found


def _answers(thread: Thread, write: Write) -> int:
    value = serialized.plain(thread.heap.load(write.value)) if write.channel == RESUME else None
    return len(serialized.resume_answers(write.task_id, write.channel, value))
