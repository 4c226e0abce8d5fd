"""What is known of the target's copy of a thread, without its values."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from langgraph.checkpoint.base import WRITES_IDX_MAP
from typing_extensions import Self

from edgeckpt.compat.serialized import resume_answers
from edgeckpt.storage import encoding
from edgeckpt.tools.push.origin import Record

Key = tuple[str, str]  # a namespace and a checkpoint's id

# A run stores its writes in the background, so a few checkpoints behind the latest may gain some.
TAIL = 4


class Summary(NamedTuple):
    """Enough of a checkpoint to recognize it, and to tell how far its tasks have come."""

    parent: str | None
    ts: Any
    record: Record | None
    progress: set[Hashable]  # its writes and resume answers; this only grows
    replaceable: set[Hashable]  # the values that later writes replace, such as errors

    @classmethod
    def of(
        cls, parent: str | None, ts: Any, record: object, writes: Iterable[tuple[str, str, Any]]
    ) -> Self:
        """A write is (task id, channel, value). Only values in negative slots are needed."""
        summary = cls(parent, ts, Record.from_json(record), set(), set())
        counts: Counter[tuple[str, str]] = Counter()
        for task_id, channel, value in writes:
            counts[task_id, channel] += 1
            summary.progress.add((task_id, channel, counts[task_id, channel]))
            summary.progress.update((task_id, a) for a in resume_answers(task_id, channel, value))
            if channel in WRITES_IDX_MAP:
                summary.replaceable.add((task_id, channel, encoding.pack(value)))
        return summary

    def source_id(self, target_id: str) -> str:
        return (self.record and self.record.id) or target_id


class NotFetchedError(Exception):
    """Planning runs in a transaction, which must not wait for the network. Fetch, and plan again.

    The arguments are the namespaces whose tails are needed. With none, the whole thread is.
    """


class TargetCopy:
    """The whole thread, or only the last `TAIL` checkpoints of some namespaces."""

    def __init__(self, *, is_whole: bool) -> None:
        self.is_whole = is_whole
        self.namespaces: dict[str, dict[str, Summary]] = {}  # without the stand-ins
        self.stand_ins: list[Summary] = []

    def add(self, found: dict[Key, Summary], fetched: Iterable[str] = ()) -> None:
        self.namespaces.update({namespace: {} for namespace in fetched})
        for (namespace, checkpoint_id), summary in found.items():
            if summary.record and summary.record.stand_in:
                self.stand_ins.append(summary)
            else:
                self.namespaces.setdefault(namespace, {})[checkpoint_id] = summary

    def require(self, namespaces: Iterable[str]) -> None:
        if not self.is_whole and (missing := set(namespaces) - self.namespaces.keys()):
            raise NotFetchedError(*sorted(missing))

    def require_whole(self) -> None:
        if not self.is_whole:
            raise NotFetchedError

    def of(self, namespace: str) -> dict[str, Summary]:
        return self.namespaces.get(namespace, {})

    def by_key(self) -> dict[Key, Summary]:
        return {(n, id_): one for n, some in self.namespaces.items() for id_, one in some.items()}
