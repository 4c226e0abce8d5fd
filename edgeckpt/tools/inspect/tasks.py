"""What the tasks of one step have written: results, interrupts and errors."""

from collections.abc import Iterator
from typing import Any

from edgeckpt.checkpoints.records import Write
from edgeckpt.checkpoints.status import of_unfinished_tasks
from edgeckpt.compat import plain, routing
from edgeckpt.compat.channels import ERROR, INTERRUPT, NODE_TASK, SEND_TASK, is_result
from edgeckpt.compat.routing import Trigger


class Step:
    """`writes` have their values loaded. `layout` is the `v` of their checkpoint, if known."""

    def __init__(self, writes: list[Write], layout: object = None) -> None:
        self._layout = layout
        self._results = [write for write in writes if is_result(write.slot, write.channel)]
        self._waiting = of_unfinished_tasks(writes)
        self._nodes = {write.task_id: node for write in writes if (node := self._node(write))}

    def unfinished(self, triggers: list[Trigger]) -> list[Trigger]:
        """The triggers whose task is not known to have succeeded."""
        nodes = {self._nodes[w.task_id] for w in self._results if w.task_id in self._nodes}
        sends = {int(m["index"]) for w in self._results if (m := SEND_TASK.fullmatch(w.task_path))}
        return [
            t for t in triggers if (t.node not in nodes if t.send is None else t.send not in sends)
        ]

    def describe(self) -> dict[str, list[dict[str, Any]]]:
        interrupts, errors, results = [], [], []
        for write in self._waiting:
            if write.channel == INTERRUPT:
                interrupts += [self._task(write) | one for one in _interrupts(write)]
            elif write.channel == ERROR:
                errors.append(self._task(write) | {"error": plain.decode(write.value)})
        for write in self._results:
            if not (routing.is_routing(write.channel, self._layout) or self._is_marker(write)):
                value = plain.decode(write.value)
                results.append(self._task(write) | {"channel": write.channel, "value": value})
        return {"interrupts": interrupts, "errors": errors, "writes": results}

    def _task(self, write: Write) -> dict[str, Any]:
        return {"task_id": write.task_id, "node": self._nodes.get(write.task_id)}

    def _node(self, write: Write) -> str | None:
        if path := NODE_TASK.fullmatch(write.task_path):
            return path["node"]
        return write.channel if self._is_marker(write) else None

    def _is_marker(self, write: Write) -> bool:
        return routing.is_node_marker(write.channel, write.value, self._layout)


def _interrupts(write: Write) -> Iterator[dict[str, Any]]:
    stored = plain.decode(write.value)
    for one in stored if isinstance(stored, list) else [stored]:
        if isinstance(one, dict) and "value" in one:
            yield {"id": one.get("id"), "value": one["value"]}
        else:
            yield {"id": None, "value": one}
