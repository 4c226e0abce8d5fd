"""The origin record: one more key in each checkpoint that is sent, which says where it came from.

It arrives in the same `put` as its checkpoint, and LangGraph neither shows it nor passes it on to
the next checkpoint. So one without a record was made at the target, or sent by an older release.
"""

from typing import Any, NamedTuple

from typing_extensions import Self

from edgeckpt.checkpoints import restores
from edgeckpt.checkpoints.catalog import Thread

KEY = "edgeckpt"


class Record(NamedTuple):
    """Targets keep these, so no field may change its meaning. Defaults are not stored."""

    database: str | None = None  # None at format 1
    created: int = 0  # of the thread, in microseconds. Cards flashed from one image share an id
    number: int = 0  # the thread's, which a restore changes
    restore: str | None = None  # the id of the database's last whole restore
    age: int = 0  # the database's, when the checkpoint was stored
    epoch: int = 0
    id: str | None = None  # the checkpoint's id at the source, if it has another at the target
    progress: int = 0  # how many writes and answers were sent. The target made any others
    reversioned: tuple[str, ...] = ()  # the channels that changed in place, and got new versions
    stand_in: bool = False

    def to_json(self) -> dict[str, Any]:
        stored = {k: v for k, v in self._asdict().items() if v != self._field_defaults[k]}
        return {k: list(v) if isinstance(v, tuple) else v for k, v in stored.items()}

    @classmethod
    def from_json(cls, stored: object) -> Self | None:
        if not isinstance(stored, dict):
            return None
        record = cls(**{k: v for k, v in stored.items() if k in cls._fields})
        return record._replace(reversioned=tuple(record.reversioned))


class Origin(NamedTuple):
    """One thread of one database, as it is now."""

    database: str | None
    created: int
    number: int
    restores: tuple[restores.Restore, ...]

    @classmethod
    def of(cls, database: str | None, thread: Thread) -> Self:
        record = thread.record
        return cls(
            database, round(record.created * 1e6), record.number, restores.listed(thread.txn)
        )

    def record(self) -> Record:
        """With only the fields that all its checkpoints share."""
        restore = self.restores[-1].id if self.restores else None
        return Record(self.database, self.created, self.number, restore)

    def is_current(self, record: Record | None) -> bool:
        return record is not None and Record(*record[:4]) == self.record()

    def sent(self, record: Record | None) -> bool:
        if record is None:
            return False
        return record.created == self.created and record.database in (self.database, None)

    def may_have_undone(self, record: Record) -> bool:
        """Whether a restore may have taken the thread back to before that checkpoint."""
        ids = [None, *(restore.id for restore in self.restores)]
        if record.restore not in ids:
            return True
        later = self.restores[ids.index(record.restore) :]
        if record.number + sum(restore.shift for restore in later) != self.number:
            return True  # the thread was restored alone, and to what point is not known
        return any(record.age > restore.age for restore in later)
