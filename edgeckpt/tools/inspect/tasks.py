"""What the tasks of one step have written: results, interrupts and errors."""

from collections.abc import Iterator, Sequence
from typing import Any

from edgeckpt.checkpoints.records import Write
from edgeckpt.checkpoints.status import of_unfinished_tasks
from edgeckpt.compat import plain, routing
from edgeckpt.compat.channels import (
    ERROR,
    INTERRUPT,
    NODE_TASK,
    RESUME,
    SEND_TASK,
    is_error_handler,
    is_result,
    origin_of,
)
from edgeckpt.compat.routing import Trigger

Records = list[dict[str, Any]]


class Step:
    """`writes` have their values loaded. `triggers` and `layout` are their checkpoint's."""

    def __init__(
        self, writes: list[Write], triggers: Sequence[Trigger] = (), layout: object = None
    ) -> None:
        self._layout = layout
        self._results = [write for write in writes if is_result(write.slot, write.channel)]
        self._waiting = of_unfinished_tasks(writes)
        self._nodes = {write.task_id: node for write in writes if (node := self._node(write))}
        self._sent_to = {t.send: t.node for t in triggers if t.send is not None}
        # A node runs once however many edges lead to it, and once more for each Send.
        due = list(dict.fromkeys(triggers))
        self.due = [trigger for trigger in due if not trigger.deferred] or due

    def unfinished(self) -> list[Trigger]:
        """The due triggers whose task is not known to have succeeded."""
        nodes = {self._nodes[w.task_id] for w in self._results if w.task_id in self._nodes}
        sends = {int(m["index"]) for w in self._results if (m := SEND_TASK.fullmatch(w.task_path))}
        return [
            t for t in self.due if (t.node not in nodes if t.send is None else t.send not in sends)
        ]

    def describe(self, *, keep_bytes: bool = False) -> dict[str, Records]:
        results = []
        for write in self._results:
            if not (routing.is_routing(write.channel, self._layout) or self._is_marker(write)):
                value = plain.decode(write.value, keep_bytes=keep_bytes)
                results.append(self._task(write) | {"channel": write.channel, "value": value})
        return self.stops(keep_bytes=keep_bytes) | {"writes": results}

    def stops(self, *, keep_bytes: bool = False) -> dict[str, Records]:
        """The interrupts and errors. One that needs no attention says why in its `resolution`."""
        interrupts, errors = [], []
        # It names a task that was imported from a saver which keeps no task paths.
        nodes = {trigger.node for trigger in self.due}
        only_node = nodes.pop() if len(nodes) == 1 else None
        slots = {(write.task_id, write.channel) for write in self._waiting}
        handled = {origin_of(w.task_path) for w in self._results if is_error_handler(w.task_path)}
        for write in self._waiting:
            task = self._task(write, only_node)
            if write.channel == INTERRUPT:
                failed_since = slots >= {(write.task_id, RESUME), (write.task_id, ERROR)}
                task["resolution"] = "answered" if failed_since else None
                stored = plain.decode(write.value, keep_bytes=keep_bytes)
                interrupts += [task | one for one in _interrupts(stored)]
            elif write.channel == ERROR:
                error, resolution = plain.decode(write.value), None
                if origin_of(write.task_path) in handled:
                    resolution = "handled"
                elif str(error).startswith("CancelledError("):  # as when another task has failed
                    resolution = "cancelled"
                errors.append(task | {"error": error, "resolution": resolution})
        return {"interrupts": interrupts, "errors": errors}

    def _task(self, write: Write, otherwise: str | None = None) -> dict[str, Any]:
        origin = origin_of(write.task_path)
        node = self._sent_to.get(origin) if isinstance(origin, int) else origin
        return {"task_id": write.task_id, "node": node or self._nodes.get(write.task_id, otherwise)}

    def _node(self, write: Write) -> str | None:
        if path := NODE_TASK.fullmatch(write.task_path):
            return path["node"]
        return write.channel if self._is_marker(write) else None

    def _is_marker(self, write: Write) -> bool:
        return routing.is_node_marker(write.channel, write.value, self._layout)


def _interrupts(stored: Any) -> Iterator[dict[str, Any]]:
    for one in stored if isinstance(stored, list) else [stored]:
        if isinstance(one, dict) and "value" in one:
            yield {"id": one.get("id"), "value": one["value"]}
        else:
            yield {"id": None, "value": one}
