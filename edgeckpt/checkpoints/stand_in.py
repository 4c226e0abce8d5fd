"""A stand-in for the removed ancestors of a checkpoint.

A saver that wraps ours rebuilds a DeltaChannel by following `parent_config` through `get_tuple`,
and takes a missing parent for an empty channel. So where removed ancestors still matter, the
parent is a stand-in that holds their seeds and writes. It is made on request, and never stored.
"""

import re

from edgeckpt.checkpoints import ancestry, index
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import Header, IndexEntry, StandIn
from edgeckpt.errors import InputError

# LangGraph's ids are UUIDs of version 6, and it parses them. So a stand-in has its child's id with
# version 0, which no real UUID has. Ids of any other form get a prefix.
_UUID = re.compile("[0-9a-f]{8}-[0-9a-f]{4}-[06][0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")
_PREFIX = "00000000dead-"


def id_for(child: str) -> str:
    return _with_version(child, "6", "0") or _PREFIX + child


def child_of(checkpoint_id: str | None) -> str | None:
    """None unless the id has the form of a stand-in's."""
    if checkpoint_id is not None and checkpoint_id.startswith(_PREFIX):
        return checkpoint_id[len(_PREFIX) :]
    return _with_version(checkpoint_id or "", "0", "6")


def is_stand_in(thread: Thread, namespace: Namespace, id_: str | None) -> bool:
    """Any string is an id, so a stored checkpoint may have one of that form too."""
    if id_ is None or (id_[14:15] != "0" and id_[:1] != "0"):  # saves most ids a closer look
        return False
    return child_of(id_) is not None and index.find(thread, namespace, id_) is None


def refusal(thread: Thread, checkpoint_id: str | None) -> InputError:
    return InputError(
        f"{thread.txn.codec.path}: {checkpoint_id!r} of thread {thread.record.name!r} only stands "
        "in for checkpoints that have been removed, so nothing can be built on it. Go on from a "
        "checkpoint that the history lists. To copy a pruned thread, use copy_thread or an export."
    )


def _with_version(uuid: str, old: str, new: str) -> str | None:
    return uuid[:14] + new + uuid[15:] if uuid[14:15] == old and _UUID.fullmatch(uuid) else None


def parent_id(
    thread: Thread, namespace: Namespace, entry: IndexEntry, header: Header
) -> str | None:
    """The parent that LangGraph is given: the real one, a stand-in, or none."""
    if entry.row.replay_base and thread.read_from_log(entry.row.replay_base):
        return id_for(entry.id)
    parent = index.visible_parent(thread, namespace, header)
    if header.parent != parent and ancestry.needs_ancestors(thread, namespace, entry, header):
        return id_for(entry.id)
    return parent


def load(thread: Thread, namespace: Namespace, child: IndexEntry) -> StandIn:
    header = index.header(thread, child)
    channels = ancestry.replay_base(thread, child).keys() | header.channels_to_rebuild()
    pasts = ancestry.load(thread, namespace, child, sorted(channels))
    fields = header.plain_fields()
    return StandIn(thread.record.name, namespace.name, id_for(child.id), child.id, fields, pasts)
