"""What the tasks of one step have written: results, interrupts and errors."""

import re
from collections.abc import Iterator
from typing import Any

from edgeckpt.checkpoints import routing
from edgeckpt.checkpoints.records import Write
from edgeckpt.checkpoints.routing import Trigger
from edgeckpt.checkpoints.status import is_result
from edgeckpt.compat import plain

_NODE_PATH = re.compile(r"~__pregel_pull, (.*)", re.DOTALL)
_SEND_PATH = re.compile(r"~__pregel_push, ([0-9]{10})(, 0{10})?")


class Step:
    """`writes` have their values loaded. `layout` is the `v` of their checkpoint, if known."""

    def __init__(self, writes: list[Write], layout: object = None) -> None:
        self._layout = layout
        self._results = list(filter(is_result, writes))
        # A task that paused or failed, and then succeeded, has results as well.
        done = {write.task_id for write in self._results}
        self._waiting = [write for write in writes if write.task_id not in done]
        self._nodes = {write.task_id: node for write in writes if (node := self._node(write))}

    def unfinished(self, triggers: list[Trigger]) -> list[Trigger]:
        """Without those whose task is known to have succeeded."""
        nodes = {self._nodes[w.task_id] for w in self._results if w.task_id in self._nodes}
        sends = {int(m[1]) for w in self._results if (m := _SEND_PATH.fullmatch(w.task_path))}
        return [
            t for t in triggers if (t.node not in nodes if t.send is None else t.send not in sends)
        ]

    def describe(self) -> dict[str, list[dict[str, Any]]]:
        return {
            "interrupts": [
                self._task(write) | interrupt
                for write in self._waiting
                if write.channel == "__interrupt__"
                for interrupt in _interrupts(plain.decode(write.value))
            ],
            "errors": [
                self._task(write) | {"error": plain.decode(write.value)}
                for write in self._waiting
                if write.channel == "__error__"
            ],
            "writes": [
                self._task(write) | {"channel": write.channel, "value": plain.decode(write.value)}
                for write in self._results
                if not (routing.is_routing(write.channel, self._layout) or self._is_signed(write))
            ],
        }

    def _task(self, write: Write) -> dict[str, Any]:
        return {"task_id": write.task_id, "node": self._nodes.get(write.task_id)}

    def _node(self, write: Write) -> str | None:
        if path := _NODE_PATH.fullmatch(write.task_path):
            return path[1]
        return write.channel if self._is_signed(write) else None

    def _is_signed(self, write: Write) -> bool:
        """In the oldest layouts, each node writes its name to a channel of that name."""
        return self._layout in (1, 2) and routing.is_own_name(write.channel, write.value)


def _interrupts(stored: Any) -> Iterator[dict[str, Any]]:
    for one in stored if isinstance(stored, list) else [stored]:
        if isinstance(one, dict) and "value" in one:
            yield {"id": one.get("id"), "value": one["value"]}
        else:
            yield {"id": None, "value": one}
