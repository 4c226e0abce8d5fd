"""Reading one checkpoint, its DeltaChannel history, or a transcript."""

from collections.abc import Collection
from typing import NamedTuple

from edgeckpt.checkpoints import ancestry, index, stand_in, transcripts, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.orphans import note_seen, was_removed
from edgeckpt.checkpoints.records import Address, Entry, Header, StandIn, StoredCheckpoint
from edgeckpt.errors import EdgeError, InputError
from edgeckpt.storage import Transaction, Value


class Located(NamedTuple):
    thread: Thread
    namespace: Namespace
    entry: Entry


class LastRead(NamedTuple):
    """A checkpoint that a caller has just read, and may now be rebuilding a DeltaChannel for."""

    id: str
    parent: str | None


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


def get_checkpoint(txn: Transaction, address: Address) -> StoredCheckpoint | None:
    """As it is stored, with no parent once that has been removed."""
    located = locate(txn, address)
    if located is None or located.entry.row.tombstoned:
        return None
    thread, namespace, entry = located
    header = index.header(thread, entry)
    return _load(located, header, index.visible_parent(thread, namespace, header))


def get_listed(txn: Transaction, address: Address) -> StoredCheckpoint | None:
    """As LangGraph is given it, with a stand-in for removed ancestors that it needs."""
    located = locate(txn, address)
    if located is None or located.entry.row.tombstoned:
        return None
    header = index.header(located.thread, located.entry)
    return _load(located, header, stand_in.parent_id(*located, header))


def get_for_run(
    txn: Transaction, address: Address, previous: LastRead | None
) -> StoredCheckpoint | StandIn | None:
    """Like `get_listed`, for a caller that may go on from it, or walk its ancestors.

    A walk is many reads, and a removal may come between two. So the checkpoint that the caller
    read `previous`ly, and that one's parent, are never answered with None.
    """
    located = locate(txn, address)
    again = previous is not None and address.id == previous.id
    ascending = previous is not None and address.id is not None and address.id == previous.parent
    if located and (again or not located.entry.row.tombstoned):
        at_head = located.entry.position == located.namespace.head
        if at_head or not ascending:
            note_seen(txn, address.thread, address.namespace, located.entry.id, past=not at_head)
        header = index.header(located.thread, located.entry)
        return _load(located, header, stand_in.parent_id(*located, header), remember=at_head)
    child = previous.id if previous and ascending else stand_in.child_of(address.id)
    if child is not None and (located := locate(txn, address._replace(id=child))):
        needed = stand_in.parent_id(*located, index.header(located.thread, located.entry))
        return stand_in.load(*located) if needed else None
    if child is not None or again:
        raise _removed(txn, address._replace(id=child or address.id))
    return None


def _load(
    located: Located, header: Header, parent: str | None, *, remember: bool = False
) -> StoredCheckpoint:
    """`remember` keeps its values in the cache, for the put that will build on them."""
    thread, namespace, entry = located
    load = thread.heap.load
    return StoredCheckpoint(
        thread.record.name,
        namespace.name,
        entry.id,
        parent,
        header.plain_fields(),
        header.extras and load(header.extras),
        load(header.metadata),
        {channel: load(ref, remember=remember) for channel, ref in header.values.items()},
        header.snapshots,
        writes.loaded(thread, namespace, entry.id),
        entry.row.size,
    )


def get_pasts(
    txn: Transaction, address: Address, channels: Collection[str]
) -> dict[str, ancestry.Past]:
    located = locate(txn, address)
    if located:
        return ancestry.load(*located, channels)
    # A reader asks just after it got the checkpoint. An empty answer would pass for the state.
    if (
        address.id is not None
        and stand_in.child_of(address.id) is None
        and was_removed(txn, Thread.find(txn, address.thread), address)
    ):
        raise _removed(txn, address)
    return {channel: ancestry.Past(None, []) for channel in channels}


def _removed(txn: Transaction, address: Address) -> EdgeError:
    return EdgeError(
        f"{txn.codec.path}: checkpoint {address.id} of thread {address.thread!r} has been "
        "removed, and its history with it. Read the thread again."
    )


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
