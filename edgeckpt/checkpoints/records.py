"""The records that this layer takes, stores and returns. All user values are serialized."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from edgeckpt.compat.channels import is_control
from edgeckpt.compat.schema import VERSIONS, Hints
from edgeckpt.storage import Value, encoding
from edgeckpt.values.heap import Ref
from edgeckpt.values.stream import Span

MAX_ID_BYTES = 400  # a checkpoint's id is part of a key, and LMDB's keys end at 511 bytes
POINTER = "edgeckpt.transcript"  # the type name of a value that is (transcript id, head)

Position = tuple[int, str]  # epoch and id: the order of a thread's checkpoints
# A task's record in the log: its id, and the task path, slot, channel and Ref of each write.
TaskRecord = tuple[str, Sequence[tuple[str, int, str, Ref]]]


class Address(NamedTuple):
    thread: str
    namespace: str
    id: str | None = None  # None means the latest


class TranscriptUpdate(NamedTuple):
    """LangGraph's transcript write, with its entries as (seq, message id, value)."""

    id: str
    base: int
    head: int
    entries: Sequence[tuple[int, str, Value]] = ()
    parent: str | None = None
    fork_seq: int | None = None


class NewCheckpoint(NamedTuple):
    thread: str
    namespace: str
    id: str
    parent: str | None
    fields: bytes  # the checkpoint's `PLAIN_FIELDS`, such as its versions, as msgpack
    extras: Value | None  # any other keys of the checkpoint, through the user's serializer
    metadata: Value
    hints: Hints
    values: Mapping[str, Value]  # with a POINTER for each transcript
    new_versions: Collection[str]
    snapshots: Sequence[str] = ()  # the channels whose value is a DeltaChannel's snapshot
    transcripts: Mapping[str, TranscriptUpdate] = {}

    def versions(self) -> dict[str, Any]:
        return encoding.unpack(self.fields, lists=True).get(VERSIONS) or {}


class NewWrites(NamedTuple):
    thread: str
    namespace: str
    checkpoint_id: str
    task_id: str
    task_path: str
    writes: Sequence[tuple[int, str, Value]]  # slot, channel, value


class Header(NamedTuple):
    """A checkpoint's record in the thread's log. Large values are Refs into the data stream."""

    parent: str | None
    run_id: str | None
    fields: bytes
    extras: Ref | None
    metadata: Ref
    values: dict[str, Ref]
    snapshots: Sequence[str]

    def plain_fields(self) -> dict[str, Any]:
        return encoding.unpack(self.fields, lists=True)  # type: ignore[no-any-return]

    def versions(self) -> dict[str, Any]:
        return self.plain_fields().get(VERSIONS) or {}

    def channels_to_rebuild(self) -> set[str]:
        """The channels with a version and no value. Any of them may be a DeltaChannel."""
        return {c for c in self.versions() if c not in self.values and not is_control(c)}

    def refs(self) -> Iterator[Ref]:
        yield from filter(None, (self.extras, self.metadata))
        yield from self.values.values()


class IndexRow(NamedTuple):
    """A checkpoint's value in the checkpoints table, which points to its `Header`."""

    header: Span
    size: int  # of the whole checkpoint, serialized
    age: int  # the database's age when it was stored, in milliseconds
    tombstoned: bool = False  # removed as far as users can tell, but not yet garbage collected
    replay_base: Span | None = None  # once GC removes its parent: what it needs of its ancestors


class IndexEntry(NamedTuple):
    """An `IndexRow` together with its key."""

    epoch: int
    id: str
    row: IndexRow

    @property
    def position(self) -> Position:
        return self.epoch, self.id


class Write(NamedTuple):
    """Sorts in the order in which LangGraph applies writes."""

    task_path: str
    task_id: str
    slot: int
    channel: str
    value: Any  # a Ref inside this layer, a Value when handed out


class StoredCheckpoint(NamedTuple):
    thread: str
    namespace: str
    id: str
    parent: str | None
    fields: dict[str, Any]
    extras: Value | None
    metadata: Value
    values: dict[str, Value]
    writes: list[Write]


class StandIn(NamedTuple):
    """A made-up parent that holds what its child needs of its removed ancestors."""

    thread: str
    namespace: str
    id: str
    child: str
    fields: dict[str, Any]  # the child's
    pasts: Mapping[str, tuple[Value | None, list[tuple[str, Value]]]]  # a channel's seed and writes


def pointer(transcript_id: str, head: int) -> Value:
    return POINTER, encoding.pack((transcript_id, head))
