"""The far end of a push, and what it holds of a thread already."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from inspect import signature
from typing import Any, NamedTuple, TypeVar

from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver
from langgraph.checkpoint.serde.types import RESUME
from langgraph.store.base import BaseStore

from edgeckpt.compat.serialized import Unfit
from edgeckpt.errors import EdgeError
from edgeckpt.storage import encoding
from edgeckpt.tools.common import overlap
from edgeckpt.tools.push import raw_serde

T = TypeVar("T")

Place = tuple[str, str]  # a checkpoint's namespace and id


class Outline(NamedTuple):
    """Enough of a checkpoint to recognize it, and to tell how far its tasks have come."""

    parent: str | None
    ts: Any
    progress: frozenset[Hashable]  # only grows
    latest: frozenset[Hashable]  # the writes that later ones replace: errors and interrupts

    @classmethod
    def of(cls, parent: str | None, ts: Any, writes: Iterable[tuple[str, str, Any]]) -> "Outline":
        """Only the values in negative slots are looked at."""
        counts: Counter[tuple[str, str]] = Counter()
        progress: set[Hashable] = set()
        latest: set[Hashable] = set()
        for task_id, channel, value in writes:
            counts[task_id, channel] += 1
            progress.add((task_id, channel, counts[task_id, channel]))
            if channel in WRITES_IDX_MAP:
                latest.add((task_id, channel, encoding.pack(value)))
            if channel == RESUME:
                progress.update((task_id, answer) for answer in overlap.answers(task_id, value))
        return cls(parent, ts, frozenset(progress), frozenset(latest))


class Target:
    """Any saver, and perhaps a store."""

    takes_task_path = True
    limits_known = False  # otherwise every checkpoint is read back, not only the latest

    def __init__(self, saver: BaseCheckpointSaver[Any], store: BaseStore | None) -> None:
        self.saver, self.store = raw_serde.carrying(saver), store
        self.name = type(saver).__name__
        self.takes_task_path = "task_path" in signature(saver.put_writes).parameters
        self.sent = 0  # checkpoints

    def outlines(self, thread: str) -> dict[Place, Outline]:
        found = {}
        for item in self.saver.list({"configurable": {"thread_id": thread}}):
            where = item.config["configurable"]
            parent = (item.parent_config or {}).get("configurable", {}).get("checkpoint_id")
            outline = Outline.of(parent, item.checkpoint.get("ts"), item.pending_writes or ())
            found[where.get("checkpoint_ns", ""), where["checkpoint_id"]] = outline
        return found

    def attempt(self, work: Callable[[], T]) -> T:
        """Run `work`, which must be safe to run again. Raises only `Unfit` and our errors."""
        try:
            return work()
        except (Unfit, EdgeError):
            raise
        except Exception as error:
            raise EdgeError(
                f"{self.name} failed: {type(error).__name__}: {error}. "
                "Push again to go on from where this stopped."
            ) from error

    def close(self) -> None:
        """What the caller opened, the caller closes."""
