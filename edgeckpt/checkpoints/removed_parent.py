"""Puts whose parent checkpoint has been removed.

Without its ancestors, a DeltaChannel would come back cut short, and with no error. So such a put
either takes over the ancestry of the stored checkpoint that it repeats, or is refused.
"""

from edgeckpt.checkpoints import index, stand_in, undone_runs
from edgeckpt.checkpoints.catalog import Namespace, Thread, find_namespace
from edgeckpt.checkpoints.records import Address, Header, IndexEntry, NewCheckpoint
from edgeckpt.errors import EdgeError
from edgeckpt.storage import Transaction
from edgeckpt.values.stream import Span

_FAILED = "failed"
_MOST_FAILED = 16  # that are remembered for a namespace


def remember_run_position(
    txn: Transaction, thread: str, namespace: str, checkpoint_id: str, *, is_head: bool = True
) -> None:
    """Remember what a run in this process may build on, to notice if that is deleted under it.

    An older checkpoint is remembered beside the head, since a run may still be at the head.
    """
    head = () if is_head else _run_positions(txn, thread, namespace)[:1]
    txn.run_positions.put((thread, namespace), (*head, checkpoint_id), len(thread) + len(namespace))


def remember_failed_put(txn: Transaction, new: NewCheckpoint) -> None:
    """A run goes on to its next put regardless, which must not build on this checkpoint."""
    key = new.thread, new.namespace, _FAILED
    failed = *(txn.run_positions.get(key) or ()), new.id
    txn.run_positions.put(key, failed[-_MOST_FAILED:], len(new.thread))


def _run_positions(txn: Transaction, thread: str, namespace: str) -> tuple[str, ...]:
    return txn.run_positions.get((thread, namespace)) or ()


def was_removed(txn: Transaction, missing: Address) -> bool:
    """Whether a checkpoint that is not there has been removed, rather than not yet stored."""
    found = find_namespace(txn, missing.thread, missing.namespace)
    positions = _run_positions(txn, missing.thread, missing.namespace)
    failed = txn.run_positions.get((missing.thread, missing.namespace, _FAILED)) or ()
    return missing.id in (*positions, *failed) or (
        found is not None and (found[1].pruned or undone_runs.was_restored(found[0]))
    )


def resolve(
    thread: Thread,
    namespace: Namespace,
    new: NewCheckpoint,
    parent: Header | None,
    replaced: IndexEntry | None,
) -> tuple[str | None, Span | None]:
    """The parent id and the replay base to store `new` with. Usually `new.parent` and None.

    A checkpoint whose parent is gone is read with a stand-in, or with no parent. A caller may put
    it back like that, or put a copy. It then gets the parent id and replay base of the original.
    """
    if stand_in.is_stand_in(thread, namespace, new.parent):
        if child := index.find(thread, namespace, stand_in.child_of(new.parent)):
            header = index.header(thread, child)
            if new.id == child.id or (not new.new_versions and new.versions() == header.versions()):
                return header.parent, child.row.replay_base
        raise stand_in.refusal(thread, new.parent)
    original = replaced
    if replaced is None and parent is None:
        if new.parent and was_removed(thread.txn, Address(new.thread, new.namespace, new.parent)):
            _refuse_if_history_is_needed(thread, new, f"checkpoint {new.parent}")
        elif new.parent is None and namespace.pruned and not new.new_versions:
            original = _original_of_copy(thread, namespace, new)
    if original is not None:
        header = index.header(thread, original)
        if new.parent in (header.parent, index.visible_parent(thread, namespace, header)):
            return header.parent, original.row.replay_base
    return new.parent, None


def _original_of_copy(
    thread: Thread, namespace: Namespace, new: NewCheckpoint
) -> IndexEntry | None:
    """A copy does not name its original, but has the same channel versions."""
    if not (versions := new.versions()):
        return None
    alike = []
    for entry in index.newest_first(thread, namespace, None):
        header = index.header(thread, entry)
        if header.versions() == versions and not index.visible_parent(thread, namespace, header):
            alike.append(entry)
    if not alike:
        _refuse_if_history_is_needed(thread, new, "a checkpoint")
    # Versions that are plain numbers repeat between forks, so what was last read comes first.
    last = _run_positions(thread.txn, new.thread, new.namespace)[-1:]
    return min(alike, key=lambda entry: (entry.id not in last, entry.row.tombstoned), default=None)


def _refuse_if_history_is_needed(thread: Thread, new: NewCheckpoint, removed: str) -> None:
    versions = new.versions()
    for channel in new.hints.delta_channels:
        if channel in versions and channel not in new.values:
            raise EdgeError(
                f"{thread.txn.codec.path}: {removed} of thread {new.thread!r} "
                f"was removed while a run built on it, and channel {channel!r} needs its "
                "history. Run again from the thread's latest state."
            )
