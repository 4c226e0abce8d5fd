"""Where the bytes of a new value may be stored already.

A payload arrives several times: as input, as a task's write, in a channel, and again in each
subgraph that it is handed to. The calls that bring it come in any order.
"""

from collections.abc import Iterator
from functools import cached_property

from edgeckpt.checkpoints import ancestry, index, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import Header, NewCheckpoint, Write
from edgeckpt.values.heap import Ref

_EARLIER_WRITES, _EARLIER_BYTES = 64, 1_000_000  # remembered for each channel
_SUBGRAPHS = 8  # of one step, whose results a write may repeat


class ForCheckpoint:
    def __init__(
        self, thread: Thread, namespace: Namespace, new: NewCheckpoint, parent: Header | None
    ) -> None:
        self._thread, self._namespace, self._new = thread, namespace, new
        self._base = parent or _head(thread, namespace)
        self.stored: dict[str, Ref] = {}  # the new checkpoint's values so far

    def near(self, channel: str) -> Iterator[Ref]:
        if self._base and channel in self._base.values:
            yield self._base.values[channel]
        elif channel in self._new.snapshots:
            yield from self._replayed(channel)
        yield from (write.value for write in self._applied if write.channel == channel)

    def far(self) -> Iterator[Ref]:
        thread, new = self._thread, self._new
        yield from self.stored.values()
        yield from _values(self._base)
        yield from (write.value for write in self._applied)
        yield from (write.value for write in writes.of_checkpoint(thread, self._namespace, new.id))
        if new.hints.caller and (outer := thread.namespace(new.hints.caller[0])):
            yield from _values(_find(thread, outer, new.hints.caller[1]) or _head(thread, outer))

    def _replayed(self, channel: str) -> Iterator[Ref]:
        """A DeltaChannel's snapshot is made of the one before it and the writes since."""
        thread, namespace, parent = self._thread, self._namespace, self._new.parent
        if parent and (entry := index.find(thread, namespace, parent)):
            seed, since = ancestry.walk(thread, namespace, entry, [channel], {}).pasts[channel]
            yield from filter(None, (seed, *(ref for _, ref in reversed(since))))

    @cached_property
    def _applied(self) -> list[Write]:
        parent = self._new.parent
        return writes.of_checkpoint(self._thread, self._namespace, parent) if parent else []


class ForWrites:
    def __init__(self, thread: Thread, namespace: Namespace, checkpoint_id: str) -> None:
        self._thread, self._namespace, self._id = thread, namespace, checkpoint_id
        self._stored: list[Ref] = []

    def near(self, channel: str) -> Iterator[Ref]:
        # The head has these bytes already if the next checkpoint has overtaken the write.
        if self._head and channel in self._head.values:
            yield self._head.values[channel]
        if self._anchor is None:
            yield from self._earlier(channel)[:1]
        elif channel in self._anchor.values:
            yield self._anchor.values[channel]

    def far(self, channel: str) -> Iterator[Ref]:
        yield from self._stored
        yield from _values(self._anchor or self._head)
        if self._anchor is None or channel not in self._anchor.values:  # as with a DeltaChannel
            yield from self._earlier(channel)
        for called in self._thread.called_by(self._namespace, self._id)[-_SUBGRAPHS:]:
            yield from _values(_head(self._thread, called))

    def note(self, channel: str, ref: Ref) -> None:
        """Offer a value that has just been stored to the writes that follow it."""
        self._stored.append(ref)
        kept, size = [ref], ref[1]
        for earlier in self._earlier(channel)[: _EARLIER_WRITES - 1]:
            size += earlier[1]
            if size > _EARLIER_BYTES:
                break
            kept.append(earlier)
        self._thread.txn.cache.put(self._key(channel), kept, sum(200 + len(r[2]) for r in kept))

    def _earlier(self, channel: str) -> list[Ref]:
        return self._thread.txn.cache.get(self._key(channel)) or []

    def _key(self, channel: str) -> object:
        # No row vouches for these values, so they hold only until bytes are next dropped.
        return "writes", self._thread.cache_key, self._thread.record.generation, channel

    @cached_property
    def _head(self) -> Header | None:
        return _head(self._thread, self._namespace)

    @cached_property
    def _anchor(self) -> Header | None:
        head = self._namespace.head
        if head and head[1] == self._id:
            return self._head
        return _find(self._thread, self._namespace, self._id)


def _find(thread: Thread, namespace: Namespace, checkpoint_id: str) -> Header | None:
    entry = index.find(thread, namespace, checkpoint_id)
    return index.header(thread, entry) if entry else None


def _head(thread: Thread, namespace: Namespace) -> Header | None:
    return _find(thread, namespace, namespace.head[1]) if namespace.head else None


def _values(header: Header | None) -> list[Ref]:
    return list(header.values.values()) if header else []
