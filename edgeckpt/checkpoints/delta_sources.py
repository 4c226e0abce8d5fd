"""Choosing the stored values that a new value is delta-encoded against.

A payload arrives several times: as input, as a task's write, in a channel, and again in each
subgraph that it is handed to. The calls that bring it come in any order. The heap always searches
the `likely` sources, and the `fallback` ones only if much of the value is still unmatched.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial

from edgeckpt.checkpoints import ancestry, index, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import POINTER, Header, NewCheckpoint, Write
from edgeckpt.storage import Value
from edgeckpt.values.heap import Ref

_EARLIER_WRITES, _EARLIER_BYTES = 64, 1_000_000  # remembered for each channel
_SUBGRAPHS = 8  # of one step, whose results a write may repeat


class ForCheckpoint:
    """`stored` is where the caller puts the new checkpoint's values, for the later ones to copy."""

    def __init__(
        self,
        thread: Thread,
        namespace: Namespace,
        new: NewCheckpoint,
        parent: Header | None,
        stored: dict[str, Ref],
    ) -> None:
        self._thread, self._namespace, self._new = thread, namespace, new
        self._base = parent or _head(thread, namespace)
        self._stored = stored
        self._writes: list[Write] | None = None

    def likely(self, channel: str) -> Iterator[Ref]:
        thread, namespace, new = self._thread, self._namespace, self._new
        if self._base and channel in self._base.values:
            yield self._base.values[channel]
        elif channel in new.snapshots and (parent := index.find(thread, namespace, new.parent)):
            # A DeltaChannel's snapshot is made of the one before it and the writes since.
            seed, since = ancestry.walk(thread, namespace, parent, [channel], {}).pasts[channel]
            yield from filter(None, (seed, *(ref for _, ref in reversed(since))))
        for write in self._parent_writes():
            if write.channel == channel:
                yield write.value

    def fallback(self) -> Iterator[Ref]:
        thread, new = self._thread, self._new
        yield from self._stored.values()
        yield from _values(self._base)
        yield from (write.value for write in self._parent_writes())
        yield from (write.value for write in writes.of_checkpoint(thread, self._namespace, new.id))
        if new.hints.caller and (outer := thread.namespace(new.hints.caller[0])):
            caller = index.find_header(thread, outer, new.hints.caller[1])
            yield from _values(caller := caller or _head(thread, outer))
            for channel in caller.versions() if caller else ():
                if _lives_in_writes(caller, channel):
                    yield from _earlier_writes(thread, channel)[0]

    def _parent_writes(self) -> list[Write]:
        if self._writes is None and self._new.parent:
            self._writes = writes.of_checkpoint(self._thread, self._namespace, self._new.parent)
        return self._writes or []


class ForWrites:
    def __init__(self, thread: Thread, namespace: Namespace, checkpoint_id: str) -> None:
        self._thread, self._namespace, self._id = thread, namespace, checkpoint_id
        self._stored: list[Ref] = []
        self._head = _head(thread, namespace)
        self._checkpoint = self._head  # the one that these writes belong to, if it has been stored
        if checkpoint_id != namespace.head_id:
            self._checkpoint = index.find_header(thread, namespace, checkpoint_id)

    def store(self, channel: str, value: Value) -> Ref:
        """Store a value that is too large to be inline. It becomes a source for later writes."""
        thread = self._thread
        earlier, size, memory = _earlier_writes(thread, channel)
        fallback = partial(self._fallback, channel, earlier)
        ref = thread.heap.store(value, self._likely(channel, earlier), fallback)
        self._stored.append(ref)
        kept, size, memory = [ref, *earlier], size + ref[1], memory + len(ref[2])
        while len(kept) > _EARLIER_WRITES or (size > _EARLIER_BYTES and len(kept) > 1):
            _, its_size, root = kept.pop()
            size, memory = size - its_size, memory - len(root)
        thread.txn.cache.put(_key(thread, channel), (kept, size, memory), memory + 200 * len(kept))
        return ref

    def _likely(self, channel: str, earlier: Sequence[Ref]) -> Iterator[Ref]:
        # The next `put` may arrive before these writes, and then the head already has the value.
        if self._head and channel in self._head.values:
            yield self._head.values[channel]
        if self._checkpoint is None:
            yield from earlier[:1]
        elif channel in self._checkpoint.values:
            yield self._checkpoint.values[channel]

    def _fallback(self, channel: str, earlier: Sequence[Ref]) -> Iterator[Ref]:
        yield from self._stored
        yield from _values(base := self._checkpoint or self._head)
        if _lives_in_writes(base, channel):
            yield from earlier
        for called in self._thread.called_by(self._namespace, self._id, last=_SUBGRAPHS):
            yield from _values(_head(self._thread, called))


def _lives_in_writes(header: Header | None, channel: str) -> bool:
    """Whether the checkpoint may lack the latest value, as for a DeltaChannel or a transcript."""
    ref = header.values.get(channel) if header and channel not in header.snapshots else None
    return ref is None or ref[0] == POINTER


def _earlier_writes(thread: Thread, channel: str) -> tuple[Sequence[Ref], int, int]:
    """Newest first, with the size of their values and of their roots."""
    return thread.txn.cache.get(_key(thread, channel)) or ((), 0, 0)


def _key(thread: Thread, channel: str) -> Hashable:
    """GC may free the bytes of cached Refs, so the key changes with each GC."""
    return "writes", thread.heap.owner, thread.record.generation, channel


def _head(thread: Thread, namespace: Namespace) -> Header | None:
    return index.find_header(thread, namespace, namespace.head_id)


def _values(header: Header | None) -> list[Ref]:
    return list(header.values.values()) if header else []
