"""What the reader of another saver's files must provide. Each `from_*.py` implements `Source`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from datetime import timezone
from typing import NamedTuple, Protocol

from edgeckpt.checkpoints.records import Write
from edgeckpt.compat.dates import parse_date
from edgeckpt.items.raw import RawItem
from edgeckpt.storage import Value
from edgeckpt.tools.common.reports import Skipped, SourceKind


class CheckpointKey(NamedTuple):
    thread: str
    namespace: str
    id: str


class SourceCheckpoint(NamedTuple):
    parent: str | None
    checkpoint: Value  # the whole dict, dated by its `ts`; `compat.serialized.joined` builds one
    metadata: Value
    plain_metadata: bool = False  # the saver encoded it itself, without the user's serializer


class Source(Protocol):
    """Returns values as they are stored, even if encrypted, and never changes the files.

    An encrypted value has "+" and the cipher's name after its type, as `EncryptedSerializer` gives
    it. Checkpoint ids must sort in time order. Transcript channels cannot be imported.

    `compat.serialized.TransferError` or `InputError` from `checkpoint` or `writes` skips that
    thread. Other errors end the import.
    """

    kind: SourceKind
    path: str

    def encrypted_sample(self) -> Value | None:
        """Any one encrypted value, so that the key can be tested before the import begins."""

    def threads(self) -> list[tuple[str, int]]:
        """Each thread's id and number of checkpoints, the least recently written first."""

    def snapshot(self) -> AbstractContextManager[object]:
        """A read transaction. The next three methods are called only inside one."""

    def keys(self, thread: str) -> set[CheckpointKey]:
        """Every key under which the thread has a checkpoint, writes, or both."""

    def checkpoint(self, key: CheckpointKey) -> SourceCheckpoint | None:
        """None if the key has only writes."""

    def writes(self, key: CheckpointKey) -> list[Write]:
        """All its tasks' writes, each with a `Value`, and its slot as LangGraph numbers them."""

    def item_count(self) -> int:
        """The number of store items. A saver without a store inherits this and `items`."""
        return 0

    def items(self) -> Iterator[RawItem | Skipped]:
        """Each store item with its value as JSON, or the reason why it cannot be read."""
        return iter(())


def timestamp(date: str) -> float:
    """An ISO date as Unix time. One without a time zone is in UTC, as SQLite's are."""
    parsed = parse_date(date)
    return parsed.replace(tzinfo=parsed.tzinfo or timezone.utc).timestamp()
