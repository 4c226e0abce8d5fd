"""Work on one thread as a series of steps: all in one transaction, or each in one of its own.

A write holds the writer's lock, and a read keeps freed pages from being reused. So the work on a
long thread takes many short transactions, between which anyone may write to the thread.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple, Protocol, TypeVar

from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.storage.tables import TRANSCRIPTS

T = TypeVar("T")
U = TypeVar("U")

ROWS = 400  # that one step changes or decodes
SHORT_ROWS, SHORT_BYTES = 1000, 16_000_000  # the most that a thread has, to take one transaction


class ConflictError(Exception):
    """A write has come to need something that was about to be removed."""


class Change(NamedTuple):
    """It leaves the thread sound, provided that the changes before it have been made."""

    apply: Callable[[Thread], None]
    rows: int = 1  # about how many it touches


class Steps(Protocol):
    """`new_parents` and `new_pointers` are of the checkpoints stored since the first step."""

    is_atomic: bool
    new_parents: set[str]
    new_pointers: dict[str, int]  # the furthest head in each transcript

    def read(self, function: Callable[[Thread], T]) -> T: ...

    def write(self, function: Callable[[Thread], T]) -> T: ...


class OneTransaction:
    """The caller saves the thread."""

    is_atomic = True

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        self.new_parents: set[str] = set()
        self.new_pointers: dict[str, int] = {}

    def read(self, function: Callable[[Thread], T]) -> T:
        return function(self._thread)

    write = read


def is_short(thread: Thread) -> bool:
    record = thread.record
    rows = record.checkpoints + record.tombstones + record.tasks
    if rows > SHORT_ROWS or abs(record.live_bytes) + record.new_bytes > SHORT_BYTES:
        return False
    if record.has_transcripts:  # their rows outlive the checkpoints, and are counted nowhere
        rows += sum(1 for _ in islice(thread.txn.scan(TRANSCRIPTS, thread.prefix), SHORT_ROWS + 1))
    return rows <= SHORT_ROWS


def pages(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + ROWS] for start in range(0, len(items), ROWS))


def read_each(steps: Steps, function: Callable[[Thread, T], U], items: Sequence[T]) -> list[U]:
    def read(thread: Thread, page: Sequence[T]) -> list[U]:
        return [function(thread, item) for item in page]

    return [result for page in pages(items) for result in steps.read(partial(read, page=page))]


def write_each(steps: Steps, changes: Iterable[Change], has_conflict: Callable[[], bool]) -> None:
    """Make the changes in order. `has_conflict` is asked in each transaction."""

    def write(thread: Thread, batch: list[Change]) -> None:
        if has_conflict():
            raise ConflictError
        for change in batch:
            change.apply(thread)

    batch, rows = [], 0
    for change in changes:
        batch.append(change)
        if (rows := rows + change.rows) >= ROWS:
            steps.write(partial(write, batch=batch))
            batch, rows = [], 0
    if batch:
        steps.write(partial(write, batch=batch))
