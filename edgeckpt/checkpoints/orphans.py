"""Puts that lean on a checkpoint which has been removed.

Without its ancestors, a DeltaChannel would come back cut short, and with no error. So such a put
either gets its past back, or is refused.
"""

from edgeckpt.checkpoints import index, stand_in
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import Address, Entry, NewCheckpoint
from edgeckpt.errors import EdgeError, InputError
from edgeckpt.storage import Transaction, encoding
from edgeckpt.values.stream import Span


def note_seen(
    txn: Transaction, thread: str, namespace: str, checkpoint_id: str, *, past: bool = False
) -> None:
    """Remember what a run in this process may build on, to notice if that is deleted under it.

    A look at the `past` does not replace the checkpoint at which a run may stand meanwhile.
    """
    standing = _seen(txn, thread, namespace)[:1] if past else ()
    txn.last_seen.put((thread, namespace), (*standing, checkpoint_id), len(thread) + len(namespace))


def _seen(txn: Transaction, thread: str, namespace: str) -> tuple[str, ...]:
    return txn.last_seen.get((thread, namespace)) or ()


def was_removed(txn: Transaction, thread: Thread | None, missing: Address) -> bool:
    """Whether a checkpoint that is not there is gone, as against not yet stored."""
    namespace = thread.namespace(missing.namespace) if thread else None
    seen = _seen(txn, missing.thread, missing.namespace)
    return missing.id in seen or (namespace is not None and namespace.pruned)


def require_ancestors(thread: Thread, new: NewCheckpoint) -> None:
    """For a checkpoint whose parent is not there."""
    if was_removed(thread.txn, thread, Address(new.thread, new.namespace, new.parent)):
        _refuse_replay(thread, new, f"checkpoint {new.parent}")


def is_stand_in(thread: Thread, namespace: Namespace, checkpoint_id: str | None) -> bool:
    """Any string is an id, so a stored checkpoint may have one of that form too."""
    return (
        stand_in.child_of(checkpoint_id) is not None
        and index.find(thread, namespace, checkpoint_id or "") is None
    )


def built_on_stand_in(thread: Thread, checkpoint_id: str | None) -> InputError:
    return InputError(
        f"{thread.txn.codec.path}: {checkpoint_id!r} of thread {thread.record.name!r} only stands "
        "in for checkpoints that have been removed, so nothing can be built on it. Go on from a "
        "checkpoint that the history lists. To copy a pruned thread, use copy_thread or an export."
    )


def descent_from_stand_in(
    thread: Thread, namespace: Namespace, new: NewCheckpoint
) -> tuple[str | None, Span | None]:
    """Only the stand-in's own child, put again or copied, has its past. Any other is refused."""
    child = index.find(thread, namespace, stand_in.child_of(new.parent) or "")
    if child is not None:
        header = index.header(thread, child)
        versions = encoding.unpack(new.fields).get("channel_versions") or {}
        if new.id == child.id or (not new.new_versions and versions == header.versions()):
            return header.parent, child.row.replay_base
    raise built_on_stand_in(thread, new.parent)


def descent(
    thread: Thread, namespace: Namespace, new: NewCheckpoint, replaced: Entry | None
) -> tuple[str | None, Span | None]:
    """The parent and the legacy to store `new` with.

    A checkpoint whose parent is gone is read with none, and so is put again or copied with none.
    """
    original = replaced
    if original is None and new.parent is None and namespace.pruned and not new.new_versions:
        original = _copied(thread, namespace, new)
    if original is not None:
        header = index.header(thread, original)
        if new.parent in (header.parent, index.visible_parent(thread, namespace, header)):
            return header.parent, original.row.replay_base
    return new.parent, None


def _copied(thread: Thread, namespace: Namespace, new: NewCheckpoint) -> Entry | None:
    """A copy does not name its original, but has its versions."""
    versions = encoding.unpack(new.fields).get("channel_versions")
    if not versions:
        return None
    alike = []
    for entry in index.newest_first(thread, namespace, None):
        header = index.header(thread, entry)
        if header.versions() == versions and not index.visible_parent(thread, namespace, header):
            alike.append(entry)
    if not alike:
        _refuse_replay(thread, new, "a checkpoint")
        return None
    # Versions that are plain numbers repeat between forks, so what was last read comes first.
    last = _seen(thread.txn, new.thread, new.namespace)[-1:]
    return min(alike, key=lambda entry: (entry.id not in last, entry.row.tombstoned))


def _refuse_replay(thread: Thread, new: NewCheckpoint, removed: str) -> None:
    versions = encoding.unpack(new.fields).get("channel_versions") or {}
    for channel in new.hints.delta_channels:
        if channel in versions and channel not in new.values:
            raise EdgeError(
                f"{thread.txn.codec.path}: {removed} of thread {new.thread!r} "
                f"was removed while a run built on it, and channel {channel!r} needs its "
                "history. Run again from the thread's latest state."
            )
