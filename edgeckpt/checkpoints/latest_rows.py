"""What a writer remembers of a namespace's latest rows, so that the next step need not read them.

Only `put` and `put_writes` fill it in, and they remove no row. Garbage collection, which does,
works on a `Thread` of its own.
"""

from bisect import bisect_left

from edgeckpt.checkpoints.records import Header, TaskRecord

_MOST_TASKS = 16


class LatestRows:
    """`tasks` has every row of the writes table with a key above `tasks_above`, if that is set."""

    __slots__ = ("checkpoint_id", "header", "tasks", "tasks_above")

    def __init__(self) -> None:
        self.checkpoint_id: str | None = None  # the last that was put
        self.header: Header | None = None  # of that checkpoint
        self.tasks: dict[bytes, TaskRecord] = {}
        self.tasks_above: bytes | None = None

    def tasks_with(self, prefix: bytes) -> list[TaskRecord] | None:
        """None unless it has all the rows with this prefix."""
        if self.tasks_above is None or prefix <= self.tasks_above:
            return None
        keys = sorted(self.tasks)
        keys = keys[bisect_left(keys, prefix) :]
        return [self.tasks[key] for key in keys if key.startswith(prefix)]

    def add_task(self, key: bytes, record: TaskRecord) -> None:
        if self.tasks_above is not None and key > self.tasks_above:
            self.tasks[key] = record
            if len(self.tasks) > _MOST_TASKS:
                self.tasks_above = min(self.tasks)
                del self.tasks[self.tasks_above]
