"""Transcripts: append-only lists of messages, which checkpoints point into and forks share.

The rules for a put are LangGraph's, from the docstring of its transcript write.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.delta_sources import ForCheckpoint
from edgeckpt.checkpoints.records import POINTER, Header, NewCheckpoint, TranscriptUpdate
from edgeckpt.errors import EdgeError, InputError
from edgeckpt.storage import Value, encoding
from edgeckpt.storage.tables import TRANSCRIPTS
from edgeckpt.values.heap import Ref
from edgeckpt.values.stream import Span

_DIGEST = 16


class Conflict(EdgeError):
    """A put would change an entry that is stored."""


class Transcript(NamedTuple):
    id: str
    parent: str | None
    fork_seq: int  # entries up to here are shared; 0 without a parent
    source: str | None  # the nearest ancestor that holds entry `fork_seq` itself
    last: int  # the seq of its last entry


class Batch(NamedTuple):
    """The entries of one put: a value that is a list of (message id, type name, bytes)."""

    key: bytes
    first: int
    last: int
    record: Span  # of the value's Ref, in the data stream


def pointers(refs: Iterable[Ref | None]) -> Iterator[tuple[str, int]]:
    """The transcript id and head in each of these that is a pointer, which is always inline."""
    return (encoding.unpack(ref[1]) for ref in refs if ref and ref[0] == POINTER)


def find(thread: Thread, namespace: Namespace, transcript_id: str) -> Transcript | None:
    if not thread.record.has_transcripts:
        return None
    row = thread.txn.get(TRANSCRIPTS, _key(thread, namespace, transcript_id))
    return None if row is None else Transcript(*encoding.unpack(row))


def read(
    thread: Thread, namespace: Namespace, transcript_id: str, head: int
) -> list[tuple[int, str, Value]]:
    """The entries that are stored up to `head`, as (seq, message id, value)."""
    entries = []
    for batch, limit in _batches_through(thread, namespace, transcript_id, head):
        for seq, (message_id, kind, data) in enumerate(_entries_of(thread, batch), batch.first):
            if seq <= limit:
                entries.append((seq, message_id, (kind, data)))
    entries.sort()
    return entries


def own_entries(
    thread: Thread, namespace: Namespace, transcript: Transcript, after: int, through: int
) -> Iterator[Sequence[tuple[str, str, bytes]]]:
    """Batch by batch, those in this range of seqs that it does not share with an ancestor."""
    prefix, found = _key(thread, namespace, transcript.id), []
    below = prefix + encoding.number(through + 1)
    for key, row in thread.txn.scan_back(TRANSCRIPTS, prefix, below=below):
        if key == prefix or (batch := _batch(prefix, key, row)).last <= after:
            break
        found.append(batch)
    for batch in reversed(found):
        yield _entries_of(thread, batch)[
            max(0, after + 1 - batch.first) : through + 1 - batch.first
        ]


def check_replay(thread: Thread, namespace: Namespace, new: NewCheckpoint, old: Header) -> None:
    """A checkpoint that is put again must leave its transcripts as they are stored."""
    for channel, update in new.transcripts.items():
        if old.values.get(channel) != new.values[channel]:
            raise InputError(f"replay of checkpoint {new.id} changes the pointer on {channel}")
        transcript = find(thread, namespace, update.id)
        own = {}
        if update.entries and transcript:
            stored = read(thread, namespace, update.id, transcript.last)
            own = {seq: message_id for seq, message_id, _ in stored if seq > transcript.fork_seq}
        for seq, message_id, _ in update.entries:
            if own.get(seq) != message_id:
                raise Conflict(
                    f"replay of checkpoint {new.id} changes entry {seq} of transcript {update.id}"
                )


def extend(
    thread: Thread,
    namespace: Namespace,
    new: NewCheckpoint,
    parent: Header | None,
    sources: ForCheckpoint,
) -> None:
    """Check every transcript write of a new checkpoint, and then store their entries."""
    heads = dict(pointers(parent.values.get(c) for c in new.transcripts)) if parent else {}
    checked: dict[str, Transcript] = {}
    for channel, update in new.transcripts.items():
        if update.id in checked:
            raise _refusal(update, "written twice in one put")
        carried = channel not in new.new_versions  # the pointer is only copied forward
        checked[update.id] = _check(thread, namespace, update, channel, carried, heads)
    if not thread.record.has_transcripts:
        thread.txn.put(TRANSCRIPTS, thread.prefix, b"")
        thread.record.has_transcripts = True

    def fallback(transcript_id: str) -> Iterator[Ref]:
        if transcript_id not in heads:  # a new one is often a rewrite of the one before it
            for pointer in heads.items():
                for batch, _ in _batches_through(thread, namespace, *pointer):
                    yield ref_of(thread, batch)
        yield from sources.fallback()

    for channel, update in new.transcripts.items():
        if channel not in new.new_versions:
            continue
        key = _key(thread, namespace, update.id)
        if update.entries:
            data = encoding.pack([(message_id, *value) for _, message_id, value in update.entries])
            likely = sources.likely(channel)
            ref = thread.heap.store(("", data), likely, partial(fallback, update.id))
            thread.heap.forget(ref)
            record = thread.heap.stream.append(encoding.pack(ref))
            row = encoding.pack((update.head, record))
            thread.txn.put(TRANSCRIPTS, key + encoding.number(update.base + 1), row)
        transcript = checked[update.id]
        last = max(transcript.last, update.head)
        thread.txn.put(TRANSCRIPTS, key, encoding.pack(transcript._replace(last=last)))


def heads_needed(
    thread: Thread, namespace: Namespace, needed: Iterable[tuple[str, int]]
) -> dict[str, int]:
    """How far these pointers reach into each transcript, directly or through its forks."""
    heads: dict[str, int] = {}
    for transcript_id, head in dict(sorted(needed)).items():
        for transcript, limit in lineage(thread, namespace, transcript_id, head):
            heads[transcript.id] = max(limit, heads.get(transcript.id, 0))
    return heads


def cut(thread: Thread, namespace: Namespace, transcript: Transcript, batch: Batch | None) -> None:
    """Remove the transcript's last batch, or with None the transcript, which has none left."""
    key = _key(thread, namespace, transcript.id)
    thread.txn.delete(TRANSCRIPTS, batch.key if batch else key)
    if batch:
        thread.txn.put(TRANSCRIPTS, key, encoding.pack(transcript._replace(last=batch.first - 1)))


def every(thread: Thread, namespace: Namespace) -> list[Transcript]:
    if not thread.record.has_transcripts:
        return []
    prefix = thread.prefix_of(namespace)
    rows = thread.txn.scan(TRANSCRIPTS, prefix)
    return [
        Transcript(*encoding.unpack(row)) for key, row in rows if len(key) == len(prefix) + _DIGEST
    ]


def batches(thread: Thread, namespace: Namespace, transcript: Transcript) -> Iterator[Batch]:
    prefix = _key(thread, namespace, transcript.id)
    for key, row in thread.txn.scan(TRANSCRIPTS, prefix):
        if key != prefix:
            yield _batch(prefix, key, row)


def _batch(prefix: bytes, key: bytes, row: bytes) -> Batch:
    return Batch(key, encoding.split_number(key[len(prefix) :])[0], *encoding.unpack(row))


def _entries_of(thread: Thread, batch: Batch) -> Sequence[tuple[str, str, bytes]]:
    """Each as its message id, and the type and bytes of its value."""
    return encoding.unpack(thread.heap.load(ref_of(thread, batch))[1])  # type: ignore[no-any-return]


def ref_of(thread: Thread, batch: Batch) -> Ref:
    return encoding.unpack(thread.heap.stream.read(batch.record))  # type: ignore[no-any-return]


def lineage(
    thread: Thread, namespace: Namespace, transcript_id: str, head: int
) -> Iterator[tuple[Transcript, int]]:
    """A transcript and the ancestors that it shares entries with, and how far each is used."""
    transcript = find(thread, namespace, transcript_id)
    while transcript:
        yield transcript, head
        head = min(head, transcript.fork_seq)
        if transcript.source is None or head <= 0:
            return
        transcript = find(thread, namespace, transcript.source)
        if transcript is None:
            raise thread.txn.damage(f"an ancestor of transcript {transcript_id} is missing")


def _batches_through(
    thread: Thread, namespace: Namespace, transcript_id: str, head: int
) -> Iterator[tuple[Batch, int]]:
    for transcript, limit in lineage(thread, namespace, transcript_id, head):
        for batch in batches(thread, namespace, transcript):
            if batch.first > limit:
                break
            yield batch, limit


def _check(
    thread: Thread,
    namespace: Namespace,
    update: TranscriptUpdate,
    channel: str,
    carried: bool,
    heads: dict[str, int],
) -> Transcript:
    """The transcript that `update` may be added to. `heads` are the parent's pointers."""
    if update.entries and carried:
        raise _refusal(update, f"entries on unversioned channel {channel}")
    if (update.parent is None) != (update.fork_seq is None):
        raise _refusal(update, "parent_transcript_id and fork_seq go together")
    transcript = find(thread, namespace, update.id)
    if transcript is None:
        if carried:
            raise _refusal(update, "a carried pointer must name a stored transcript")
        transcript = _new_transcript(thread, namespace, update, heads)
    elif update.parent is not None and (update.parent, update.fork_seq) != transcript[1:3]:
        raise _refusal(update, "fork point differs from its own")
    elif carried:
        if not 0 <= update.base == update.head <= transcript.last:
            raise _refusal(update, f"a carried pointer must name stored entries, not {update.head}")
    elif update.id not in heads:
        raise _refusal(update, "the parent checkpoint does not point at it")
    elif update.base != heads[update.id]:
        raise _refusal(
            update, f"base {update.base} is not the parent checkpoint's head {heads[update.id]}"
        )
    seqs = [seq for seq, _, _ in update.entries]
    if len(seqs) != update.head - update.base or seqs != [*range(update.base + 1, update.head + 1)]:
        raise _refusal(update, f"entries must be seqs {update.base + 1}..{update.head}, not {seqs}")
    if seqs and update.base < transcript.last:
        raise Conflict(f"transcript {update.id} already holds an entry at seq {seqs[0]}")
    return transcript


def _new_transcript(
    thread: Thread, namespace: Namespace, update: TranscriptUpdate, heads: dict[str, int]
) -> Transcript:
    fork_seq, source = update.fork_seq or 0, None
    if update.parent is not None:
        parent = find(thread, namespace, update.parent)
        if parent is None or not 0 <= fork_seq <= parent.last:
            raise _refusal(update, f"no stored parent entry at fork_seq {fork_seq}")
        if heads.get(parent.id, -1) < fork_seq:
            raise _refusal(
                update,
                f"the parent checkpoint does not point at {parent.id} through fork_seq {fork_seq}",
            )
        ancestors = lineage(thread, namespace, parent.id, fork_seq)
        source = next((older.id for older, _ in ancestors if older.fork_seq < fork_seq), None)
    if update.base != fork_seq:
        raise _refusal(
            update, f"base of a new transcript must be its fork_seq or 0, not {update.base}"
        )
    return Transcript(update.id, update.parent, fork_seq, source, fork_seq)


def _refusal(update: TranscriptUpdate, reason: str) -> InputError:
    return InputError(f"transcript {update.id}: {reason}")


def _key(thread: Thread, namespace: Namespace, transcript_id: str) -> bytes:
    return thread.prefix_of(namespace) + encoding.digest(transcript_id, _DIGEST)
