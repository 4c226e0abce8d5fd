"""Reading one checkpoint, its DeltaChannel history, or a transcript."""

from collections.abc import Collection
from typing import NamedTuple

from edgeckpt.checkpoints import ancestry, index, stand_in, transcripts, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread, find_namespace
from edgeckpt.checkpoints.records import Address, IndexEntry, StandIn, StoredCheckpoint
from edgeckpt.checkpoints.removed_parent import remember_run_position, was_removed
from edgeckpt.errors import EdgeError, InputError
from edgeckpt.storage import Transaction, Value


class Located(NamedTuple):
    thread: Thread
    namespace: Namespace
    entry: IndexEntry


class LastRead(NamedTuple):
    """A checkpoint that a caller has just read, and may now be rebuilding a DeltaChannel for."""

    id: str
    parent: str | None


def locate(
    txn: Transaction, address: Address, *, include_tombstoned: bool = True
) -> Located | None:
    """Find a checkpoint's index entry. The latest of a namespace is never a tombstoned one."""
    if not (found := find_namespace(txn, address.thread, address.namespace)):
        return None
    entry = index.latest(*found) if address.id is None else index.find(*found, address.id)
    return (
        Located(*found, entry)
        if entry and (include_tombstoned or not entry.row.tombstoned)
        else None
    )


def get_checkpoint(txn: Transaction, address: Address) -> StoredCheckpoint | None:
    """For tools: a removed parent is reported as None, never as a stand-in."""
    located = locate(txn, address, include_tombstoned=False)
    return _load(located, with_stand_in=False) if located else None


def get_for_list(txn: Transaction, address: Address) -> StoredCheckpoint | None:
    """For LangGraph's `list`. The parent may be a stand-in."""
    located = locate(txn, address, include_tombstoned=False)
    return _load(located) if located else None


def get_for_run(
    txn: Transaction, address: Address, previous: LastRead | None
) -> StoredCheckpoint | StandIn | None:
    """For `get_tuple`, whose caller may go on from the checkpoint, or walk its ancestors.

    A walk is many reads, and a removal may come between two. So a read of `previous`, or of its
    parent, must not come back empty just because of that removal.
    """
    is_reread = previous is not None and address.id == previous.id
    is_parent = previous is not None and address.id is not None and address.id == previous.parent
    # The usual case: the checkpoint is there. For a reread, a tombstoned one will do.
    if located := locate(txn, address, include_tombstoned=is_reread):
        is_head = located.entry.position == located.namespace.head
        if is_head or not is_parent:
            remember_run_position(txn, *address[:2], located.entry.id, is_head=is_head)
        return _load(located, remember=is_head)
    # It is a removed parent, or a stand-in's id: answer from what its child has kept.
    child = previous.id if previous and is_parent else stand_in.child_of(address.id)
    if child is not None and (located := locate(txn, address._replace(id=child))):
        needed = stand_in.parent_id(*located, index.header(located.thread, located.entry))
        return stand_in.load(*located) if needed else None
    # The checkpoint that the walk came from is gone too, and None would pass for an empty history.
    if child is not None or is_reread:
        raise _removed(txn, address._replace(id=child or address.id))
    return None


def _load(
    located: Located, *, with_stand_in: bool = True, remember: bool = False
) -> StoredCheckpoint:
    """`remember` keeps its values in the cache, for the put that will build on them."""
    thread, namespace, entry = located
    header, load = index.header(thread, entry), thread.heap.load
    if with_stand_in:
        parent = stand_in.parent_id(thread, namespace, entry, header)
    else:
        parent = index.visible_parent(thread, namespace, header)
    return StoredCheckpoint(
        thread.record.name,
        namespace.name,
        entry.id,
        parent,
        header.plain_fields(),
        header.extras and load(header.extras),
        load(header.metadata),
        {channel: load(ref, remember=remember) for channel, ref in header.values.items()},
        writes.loaded(thread, namespace, entry.id),
    )


def get_pasts(
    txn: Transaction, address: Address, channels: Collection[str]
) -> dict[str, ancestry.Past]:
    if located := locate(txn, address):
        return ancestry.load(*located, channels)
    # It may have just been removed. LangGraph would mistake an empty history for an empty channel.
    if address.id and stand_in.child_of(address.id) is None and was_removed(txn, address):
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
    found = find_namespace(txn, address.thread, address.namespace)
    if found and (transcript := transcripts.find(*found, transcript_id)):
        entries = transcripts.read(*found, transcript_id, head)
        has_later = transcript.last > max(head, transcript.fork_seq)
    if len(entries) != head:
        raise InputError(f"transcript {transcript_id}: {len(entries)} entries through head {head}")
    return entries, has_later
