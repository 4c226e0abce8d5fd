"""LangGraph's ids. A checkpoint's comes from the clock, and those of its tasks derive from that."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from hashlib import sha1
from itertools import chain
from typing import Any, NamedTuple

from edgeckpt.compat import ext
from edgeckpt.compat.channels import BRANCH_TO, JOIN, NODE_TASK, START
from edgeckpt.compat.schema import SEEN, VERSIONS

TICKS_PER_SECOND = 10_000_000
_TICKS_AT_1970 = 0x01B21DD213814000
_UUID6 = re.compile("([0-9a-f]{8})-([0-9a-f]{4})-6([0-9a-f]{3})(-[0-9a-f]{4}-[0-9a-f]{12})")
_PULL, _PUSH = "__pregel_pull", "__pregel_push"


def tick_of(checkpoint_id: str) -> int | None:
    """The time in an id, or None if LangGraph did not make it."""
    match = _UUID6.fullmatch(checkpoint_id)
    return int("".join(match.groups()[:3]), 16) if match else None


def tick_at(date: float) -> int:
    return int(date * TICKS_PER_SECOND) + _TICKS_AT_1970


def with_tick(checkpoint_id: str, tick: int) -> str:
    """The id keeps its random part, so no two checkpoints come to share one."""
    digits = f"{tick:015x}"
    return f"{digits[:8]}-{digits[8:12]}-6{digits[12:]}{checkpoint_id[18:]}"


class Task(NamedTuple):
    """What a task's id is made of, besides its checkpoint's namespace, id and step."""

    node: str
    cause: str  # the channels that trigger the node, or the index of its Send

    def id(self, namespace: str, checkpoint_id: str, step: int, layout: int) -> str:
        text = f"{self._under(namespace)}{step + 1}{self.node}{self.cause}"
        data = bytes.fromhex(checkpoint_id.replace("-", "")) + text.encode()
        digits = _xxh3(data) if layout > 1 else sha1(data, usedforsecurity=False).hexdigest()
        return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:32]}"

    def interrupt_id(self, namespace: str, task_id: str, answered: int) -> str:
        text = f"{self._under(namespace)}:{task_id}" + (f"|{answered}" if answered else "")
        return _xxh3(text.encode())

    def _under(self, namespace: str) -> str:
        return f"{namespace}|{self.node}" if namespace else self.node


def possible_tasks(
    fields: Mapping[str, Any], sends: Iterable[Any], task_paths: Iterable[str]
) -> Iterator[Task]:
    """Guesses at a checkpoint's tasks, without the graph. A right one gives a task's stored id.

    A call to a `@task` function is never among them, since the function's name is not stored.
    """
    channels, seen = fields.get(VERSIONS) or {}, fields.get(SEEN) or {}
    nodes = {START, *seen, *(c[len(BRANCH_TO) :] for c in channels if c.startswith(BRANCH_TO))}
    nodes.update(match["node"] for path in task_paths if (match := NODE_TASK.fullmatch(path)))
    for node in nodes:
        joins = (c for c in channels if c.startswith(JOIN) and c.endswith(f":{node}"))
        guesses: list[Collection[str]] = [[BRANCH_TO + node, *joins], [START], seen.get(node, ())]
        for triggers in chain(guesses, ([c] for c in channels if not c.startswith(BRANCH_TO))):
            yield Task(node, _PULL + "".join(sorted(triggers)))
    for index, send in enumerate(sends):
        match ext.decode(send):
            case ext.Object(ext.POSITIONAL, _, "Send", [str(node), *_]):
                yield Task(node, f"{_PUSH}{index}")


def tasks_in(namespace: str) -> list[str]:
    """The ids of the tasks that a subgraph's namespace is named after."""
    return [part.partition(":")[2] for part in namespace.split("|") if ":" in part]


def _xxh3(data: bytes) -> str:
    from xxhash import xxh3_128_hexdigest  # comes with langgraph, which only some pushes need

    return xxh3_128_hexdigest(data)
