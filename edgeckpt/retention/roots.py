"""The second half of GC: marking the bytes that a thread's remaining rows need.

That also shows which transcript entries and namespaces nothing needs any more, and they go.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from edgeckpt.checkpoints import ancestry, index, transcripts, writes
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.checkpoints.records import Header, IndexEntry
from edgeckpt.retention.dead_rows import Rows
from edgeckpt.retention.steps import Change, Steps, read_each, write_each
from edgeckpt.values import rope
from edgeckpt.values.heap import Ref, in_stream
from edgeckpt.values.stream import Span, merged

_NAMESPACE_ROWS = 4  # what dropping one costs


@dataclass
class Roots:
    """The GC roots: the ranges of a thread's two streams, and the values, that its rows use."""

    log: list[Span] = field(default_factory=list)
    data: list[Span] = field(default_factory=list)
    values: list[Ref] = field(default_factory=list)

    def add_checkpoint(self, thread: Thread, entry: IndexEntry, header: Header) -> None:
        self.log += filter(None, (entry.row.header, entry.row.replay_base))
        self.values += header.refs()
        for seed, past_writes in ancestry.replay_base(thread, entry).values():
            self.values += filter(None, (seed, *(ref for _, ref in past_writes)))

    def add_task(self, thread: Thread, task: writes.Task) -> None:
        self.log.append(task.record)
        self.values += (write.value for write in writes.at(thread, task.record))

    def add_batch(self, thread: Thread, batch: transcripts.Batch) -> None:
        self.data.append(batch.record)
        self.values.append(transcripts.ref_of(thread, batch))

    def spans(self, thread: Thread) -> tuple[list[Span], list[Span]]:
        """The live ranges of the log, and those of the data stream."""
        return merged(self.log), merged([*self.data, *thread.heap.spans(self.values)])


def mark(steps: Steps, listed: list[Rows]) -> tuple[list[Span], list[Span]]:
    """The ranges that `listed` needs of the log, and those of the data stream."""
    roots = Roots()
    pointers: dict[str, set[tuple[str, int]]] = {}  # by namespace

    def add_checkpoint(thread: Thread, item: tuple[Rows, IndexEntry]) -> None:
        (rows, entry), first = item, len(roots.values)
        roots.add_checkpoint(thread, entry, index.header(thread, entry))
        if rows.transcripts:
            found = transcripts.pointers(roots.values[first:])
            pointers.setdefault(rows.namespace.name, set()).update(found)

    def heads_needed(thread: Thread, rows: Rows) -> dict[str, int]:
        needed = pointers.get(rows.namespace.name, ())
        return transcripts.heads_needed(thread, rows.namespace, needed)

    read_each(steps, add_checkpoint, [(r, entry) for r in listed for entry in r.entries.values()])
    # In the log's order, so that each block is decompressed once.
    tasks = sorted((task for rows in listed for task in rows.tasks), key=lambda task: task.record)
    read_each(steps, roots.add_task, tasks)
    with_transcripts = [rows for rows in listed if rows.transcripts]
    heads = read_each(steps, heads_needed, with_transcripts)
    read_each(steps, roots.add_batch, _cut_transcripts(steps, with_transcripts, heads))
    empty = (rows for rows in listed if not (rows.entries or rows.tasks))
    drops = (Change(partial(_drop, rows, steps.is_atomic), _NAMESPACE_ROWS) for rows in empty)
    write_each(steps, drops, has_conflict=lambda: False)

    seen: set[Span] = set()

    def add_value(thread: Thread, root: bytes) -> None:
        roots.data += rope.spans(root, thread.heap.stream, seen)

    read_each(steps, add_value, list({ref[2]: None for ref in roots.values if in_stream(ref)}))
    return merged(roots.log), merged(roots.data)


def _cut_transcripts(
    steps: Steps, listed: list[Rows], heads: list[dict[str, int]]
) -> list[transcripts.Batch]:
    """Remove what lies beyond each namespace's `heads`. Returns the batches that stay."""
    kept: list[transcripts.Batch] = []
    cuts: list[Change] = []
    limits: dict[str, int] = {}  # a new pointer beyond its limit needs something that is to go
    for rows, needed in zip(listed, heads, strict=True):
        # A fork goes before the transcript that it shares entries with.
        for transcript, batches in sorted(rows.transcripts, key=lambda each: -each[0].fork_seq):
            head = needed.get(transcript.id, -1)
            kept += (batch for batch in batches if batch.first <= head)
            for batch in _beyond(batches, head):
                cut = partial(
                    transcripts.cut, namespace=rows.namespace, transcript=transcript, batch=batch
                )
                cuts.append(Change(cut))
                limits[transcript.id] = min(head, limits.get(transcript.id, head))

    def has_conflict() -> bool:
        return any(head > limits.get(id_, head) for id_, head in steps.new_pointers.items())

    write_each(steps, cuts, has_conflict)
    return kept


def _beyond(batches: list[transcripts.Batch], head: int) -> Iterator[transcripts.Batch | None]:
    """The last first, and then None if the transcript itself is not needed."""
    yield from (batch for batch in reversed(batches) if batch.first > head)
    if head < 0:
        yield None


def _drop(rows: Rows, is_atomic: bool, thread: Thread) -> None:
    namespace = rows.namespace_in(thread)
    if is_atomic or not (
        any(index.oldest_first(thread, namespace)) or any(writes.tasks(thread, namespace))
    ):
        thread.drop_namespace(namespace)


def largest(listed: list[Rows]) -> int:
    """The size of the largest checkpoint that users can see."""
    rows = (entry.row for each in listed for entry in each.entries.values())
    return max((row.size for row in rows if not row.tombstoned), default=0)
