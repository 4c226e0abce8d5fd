"""Reading one checkpoint, its DeltaChannel history, or a transcript."""

from collections.abc import Collection
from typing import NamedTuple

from edgeckpt.checkpoints import ancestry, index, transcripts, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.orphans import note_seen, was_removed
from edgeckpt.checkpoints.records import Address, Entry, StoredCheckpoint, Write
from edgeckpt.engine.transaction import Transaction
from edgeckpt.errors import EdgeError, InputError
from edgeckpt.values.heap import Value


class Located(NamedTuple):
    thread: Thread
    namespace: Namespace
    entry: Entry


def locate(txn: Transaction, address: Address) -> Located | None:
    """Finds a hidden checkpoint too, when it is asked for by id."""
    thread = Thread.find(txn, address.thread)
    namespace = thread.namespace(address.namespace) if thread else None
    if thread is None or namespace is None:
        return None
    if address.id is None:
        entry = index.latest(thread, namespace)
    else:
        entry = index.find(thread, namespace, address.id)
    return Located(thread, namespace, entry) if entry else None


def get_checkpoint(
    txn: Transaction, address: Address, *, resuming: bool = False
) -> StoredCheckpoint | None:
    """`resuming` says that a run may go on from it, so that it is worth keeping in the cache."""
    located = locate(txn, address)
    if located is None or located.entry.row.hidden:
        return None
    thread, namespace, entry = located
    header, load = index.header(thread, entry), thread.heap.load
    remember = resuming and entry.position == namespace.head
    if resuming:
        note_seen(txn, address.thread, address.namespace, entry.id, past=not remember)
    return StoredCheckpoint(
        address.thread,
        address.namespace,
        entry.id,
        index.visible_parent(thread, namespace, header),
        header.plain_fields(),
        header.extras and load(header.extras),
        load(header.metadata),
        {channel: load(ref, remember=remember) for channel, ref in header.values.items()},
        header.snapshots,
        [
            Write(*write[:4], load(write.value))
            for write in writes.of_checkpoint(thread, namespace, entry.id)
        ],
        entry.row.size,
    )


def get_pasts(
    txn: Transaction, address: Address, channels: Collection[str]
) -> dict[str, ancestry.Past]:
    located = locate(txn, address)
    if located:
        return ancestry.load(*located, channels)
    # A reader asks just after it got the checkpoint. An empty answer would pass for the state.
    if address.id is not None and was_removed(txn, Thread.find(txn, address.thread), address):
        raise EdgeError(
            f"{txn.codec.path}: checkpoint {address.id} of thread {address.thread!r} has been "
            "removed, and its history with it. Read the thread again."
        )
    return {channel: ancestry.Past(None, []) for channel in channels}


def get_transcript(
    txn: Transaction, address: Address, transcript_id: str, head: int
) -> tuple[list[tuple[int, str, Value]], bool]:
    """Entries 1 to `head`, and whether the transcript has later ones of its own."""
    entries, has_later = [], False
    thread = Thread.find(txn, address.thread)
    namespace = thread.namespace(address.namespace) if thread else None
    if thread and namespace and (transcript := transcripts.find(thread, namespace, transcript_id)):
        entries = transcripts.read(thread, namespace, transcript_id, head)
        has_later = transcript.last > max(head, transcript.fork_seq)
    if len(entries) != head:
        raise InputError(f"transcript {transcript_id}: {len(entries)} entries through head {head}")
    return entries, has_later
