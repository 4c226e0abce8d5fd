"""Reading all that a checkpoint's push needs, so that no transaction waits for the network."""

from typing import NamedTuple

import msgpack

from edgeckpt.checkpoints import ancestry, delta_channels, get, index, transcripts, writes
from edgeckpt.checkpoints.ancestry import Past
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import POINTER, Address, Header, IndexEntry, StoredCheckpoint
from edgeckpt.compat import serialized
from edgeckpt.compat.channels import SENDS
from edgeckpt.compat.schema import has_pending_sends
from edgeckpt.storage import Value, encoding
from edgeckpt.tools.push.summaries import Key
from edgeckpt.values.heap import Ref

_OVERHEAD = 2000  # about the memory that a checkpoint takes besides its values


class Inherited(NamedTuple):
    """The channels that have the same version as in the parent, by how their values compare."""

    identical: set[str]
    equal: set[str]  # in other bytes
    changed: set[str]
    has_early_arrival: bool = False  # in a join among the `equal`


class Loaded(NamedTuple):
    stored: StoredCheckpoint  # with a list of messages in place of each transcript
    entry: IndexEntry
    parent: str | None  # even if it has been removed
    inherited: Inherited | None  # None without a parent to compare with
    pasts: dict[str, Past]  # what its DeltaChannels need of ancestors that have been removed
    parent_sends: list[Value]  # only for the layouts that have `pending_sends`
    had_transcript: bool
    is_latest: bool  # of its namespace

    @property
    def size(self) -> int:
        values = [*self.stored.values.values(), *(write.value for write in self.stored.writes)]
        for seed, since in self.pasts.values():
            values += filter(None, (seed, *(value for _, value in since)))
        return _OVERHEAD + sum(len(value[1]) for value in (self.stored.metadata, *values))


def load(thread: Thread, key: Key) -> Loaded | None:
    """None if the checkpoint has been removed."""
    stored = get.get_checkpoint(thread.txn, Address(thread.record.name, *key))
    namespace = thread.namespace(key[0])
    if not (stored and namespace and (entry := index.find(thread, namespace, key[1]))):
        return None
    header = index.header(thread, entry)
    parent = index.find_header(thread, namespace, stored.parent) if stored.parent else None
    values = {c: _expanded(thread, namespace, value) for c, value in stored.values.items()}
    is_old = parent and stored.parent and has_pending_sends(stored.fields)
    parent_writes = writes.of_checkpoint(thread, namespace, stored.parent or "") if is_old else []
    return Loaded(
        stored._replace(values=values),
        entry,
        header.parent,
        _inherited(thread, namespace, header, parent) if parent else None,
        _pasts(thread, namespace, entry, header) if header.parent != stored.parent else {},
        [thread.heap.load(write.value) for write in parent_writes if write.channel == SENDS],
        any(value[0] == POINTER for value in stored.values.values()),
        entry.position == namespace.head,
    )


def _inherited(thread: Thread, namespace: Namespace, child: Header, parent: Header) -> Inherited:
    def plain(ref: Ref) -> object:
        return serialized.plain(_expanded(thread, namespace, thread.heap.load(ref)))

    found, before, now = Inherited(set(), set(), set()), parent.versions(), child.versions()
    for channel in now.keys() | child.values.keys():
        if now.get(channel) != before.get(channel):
            continue
        old, new = parent.values.get(channel), child.values.get(channel)
        if old == new:
            found.identical.add(channel)
        elif old and new and serialized.same_channel(channel, plain(old), plain(new)):
            found.equal.add(channel)
            if not serialized.same(plain(old), plain(new)):
                found = found._replace(has_early_arrival=True)
        else:
            found.changed.add(channel)
    return found


def _pasts(
    thread: Thread, namespace: Namespace, entry: IndexEntry, header: Header
) -> dict[str, Past]:
    channels = delta_channels.in_use(thread, namespace, entry, serialized.plain)
    pasts = ancestry.load(thread, namespace, entry, sorted(channels - header.values.keys()))
    return {
        channel: Past(seed and _expanded(thread, namespace, seed), since)
        for channel, (seed, since) in pasts.items()
        if seed or since
    }


def _expanded(thread: Thread, namespace: Namespace, value: Value) -> Value:
    """A transcript as a list, which its channel also takes, and then keeps as one."""
    if value[0] != POINTER:
        return value
    transcript_id, head = encoding.unpack(value[1])
    entries = transcripts.read(thread, namespace, transcript_id, head)
    if len(entries) != head:
        raise thread.txn.damage(f"transcript {transcript_id} has lost entries")
    messages = (serialized.embedded(message) for _, _, message in entries)
    return "msgpack", b"".join([msgpack.Packer().pack_array_header(head), *messages])
