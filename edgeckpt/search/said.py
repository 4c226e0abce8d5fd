"""Reading the messages that a thread's checkpoints hold, each at the first one that has it.

A long thread takes many transactions, because no freed page can be reused while a reader lasts.
The same message may come up again, say in a subgraph, and the caller drops such repeats.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

from edgeckpt.checkpoints import ancestry, delta_channels, index, transcripts, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import POINTER, Header, IndexEntry, Position
from edgeckpt.compat import ext, messages, plain
from edgeckpt.compat.channels import is_control
from edgeckpt.compat.messages import Message
from edgeckpt.storage import Value, encoding
from edgeckpt.values import elements
from edgeckpt.values.heap import Ref

Loads = Callable[[Value], Any]  # for metadata, and for values in a format of the user's own

PAGE_CHECKPOINTS = 256
_PAGE_TEXT = 1_000_000
# Most writes, and batches of a transcript, have a few new messages. But a subgraph is given the
# whole list and returns it, so one with this many is remembered for comparing with the next.
_LONG_BATCH = 4
_NOT_MESSAGES = "null", "bytes", "bytearray"  # the types of values that are never loaded
_TASK_ID = re.compile(":[^|]*")


class Holder(NamedTuple):
    """A checkpoint at which a message can be seen."""

    namespace: str
    checkpoint_id: str
    fields: bytes


@dataclass(slots=True)
class _Seen:
    """What need not be read again. It holds only while the thread has this `generation`."""

    generation: int
    lists: dict[tuple[str, str], elements.Split] = field(default_factory=dict)  # by graph, channel
    seqs: dict[str, int] = field(default_factory=dict)  # by transcript, within one namespace
    entries: Collection[tuple[str, int]] = ()  # of a transcript's last long batch: id and hash

    def carried_to(self, thread: Thread) -> "_Seen":
        if self.generation != thread.record.generation:
            return _Seen(thread.record.generation)
        return _Seen(self.generation, dict(self.lists), dict(self.seqs), self.entries)


class Cursor(NamedTuple):
    """Where to go on in a thread. It is never changed, so a transaction can be tried again."""

    namespaces: Sequence[str]
    at: int = 0  # in `namespaces`
    start: Position = (0, "")
    seen: _Seen = _Seen(0)

    @classmethod
    def at_start(cls, thread: Thread) -> "Cursor":
        """A graph comes before its subgraphs, since a message is best seen in the outermost."""
        names = [namespace.name for namespace in thread.namespaces()]
        return cls(sorted(names, key=lambda name: name.count("|") + bool(name)))


class Page(NamedTuple):
    said: list[tuple[Message, Holder]]
    unreadable: int  # values that might hold more
    rest: Cursor | None


def read_page(thread: Thread, cursor: Cursor, loads: Loads) -> Page:
    at, start, seen = cursor.at, cursor.start, cursor.seen.carried_to(thread)
    said: list[tuple[Message, Holder]] = []
    checkpoints, text, unreadable = PAGE_CHECKPOINTS, _PAGE_TEXT, 0
    while at < len(cursor.namespaces):
        if checkpoints <= 0 or text <= 0:
            return Page(said, unreadable, Cursor(cursor.namespaces, at, start, seen))
        entries, done = [], 0
        if namespace := thread.namespace(cursor.namespaces[at]):
            entries = list(islice(index.oldest_first(thread, namespace, start), checkpoints + 1))
            reader = _Reader(thread, namespace, loads, seen)
            done = reader.read(entries[:checkpoints], text)
            said += reader.said()
            text, unreadable = text - reader.text, unreadable + reader.unreadable
        checkpoints -= max(done, 1)
        if done < len(entries):
            start = entries[done].position
        else:
            at, start, seen.seqs = at + 1, (0, ""), {}
    return Page(said, unreadable, None)


class _Reader:
    """Reads a run of one namespace's checkpoints. They are known by their `place` in it."""

    def __init__(self, thread: Thread, namespace: Namespace, loads: Loads, seen: _Seen) -> None:
        self._thread, self._namespace, self._loads, self._seen = thread, namespace, loads, seen
        self._graph = _TASK_ID.sub("", namespace.name)  # the same for all runs of a subgraph
        self._read_data = thread.heap.stream.reader()
        self._visible: list[tuple[IndexEntry, Header]] = []
        self._found: list[tuple[int, Message]] = []
        # Unread versions of a list, each an extension of the one before. The last has them all.
        self._growing: dict[str, list[tuple[int, elements.Body, Ref]]] = {}
        self.text = self.unreadable = 0

    def read(self, entries: list[IndexEntry], most_text: int) -> int:
        """Returns how many it got through before it had `most_text`."""
        read_log, done = self._thread.log.reader(), len(entries)
        self._visible = [
            (entry, Header._make(encoding.unpack(read_log(entry.row.header))))
            for entry in entries
            if not entry.row.tombstoned
        ]
        has_deltas, last = self._may_have_deltas(), dict[str, Ref]()
        for place, (entry, header) in enumerate(self._visible):
            if self.text >= most_text:
                done = entries.index(entry)
                break
            for channel, ref in header.values.items():
                if ref != last.get(channel):
                    last[channel] = ref
                    if ref[0] not in _NOT_MESSAGES and not is_control(channel):
                        self._value(place, channel, ref)
            if has_deltas:
                self._deltas(place, entry, header)
            if entry.id == self._namespace.head_id:  # its tasks' writes are a part of its state
                self._writes(place, entry.id, skipped=())
        for channel in self._growing:
            self._read_list(channel)
        return done

    def said(self) -> list[tuple[Message, Holder]]:
        name, visible = self._namespace.name, self._visible
        return [
            (message, Holder(name, visible[place][0].id, visible[place][1].fields))
            for place, message in sorted(self._found, key=itemgetter(0))
        ]

    def _value(self, place: int, channel: str, ref: Ref) -> None:
        if ref[0] == POINTER:
            self._transcript(place, *encoding.unpack(ref[1]))
        elif ref[0] == "msgpack" and (body := elements.body_of(self._read_data, ref)):
            versions = self._growing.setdefault(channel, [])
            if versions and not body.extends(versions[-1][1]):
                self._read_list(channel)
            versions.append((place, body, ref))
        else:
            self._keep(place, messages.messages_in(self._load(ref), channel))

    def _read_list(self, channel: str) -> None:
        versions, key = self._growing[channel], (self._graph, channel)
        base = self._seen.lists.get(key) or self._seen.lists.get(("", channel), elements.NOTHING)
        if added := self._added(last := versions[-1][1], base):
            self._seen.lists[key], sizes = added[0], [body.size for _, body, _ in versions]
            find = messages.messages_in if last.is_dict else messages.in_element
            for end, data in added[1]:
                found = find(self._parse(("msgpack", data)), None if last.is_dict else channel)
                self._keep(versions[bisect_left(sizes, end)][0], found)
        else:
            for place, _, ref in versions:
                self._keep(place, messages.messages_in(self._load(ref), channel))
        versions.clear()

    def _added(
        self, body: elements.Body, base: elements.Split
    ) -> tuple[elements.Split, list[tuple[int, bytes]]] | None:
        """None if the value has to be read whole."""
        try:
            split, new = elements.added(self._read_data, body, base)
        except ValueError:
            return None
        is_message = any(len(data) < 32 and data in messages.MARKS for _, data in new)
        return None if is_message else (split, new)

    def _new_in_write(self, channel: str, ref: Ref) -> list[Message] | None:
        """None if it has to be read whole."""
        body = elements.body_of(self._read_data, ref) if ref[0] == "msgpack" else None
        if body is None or body.is_dict:
            return None
        key = self._graph, f"\0writes to {channel}"
        base = self._seen.lists.get(key, elements.NOTHING)
        added = self._added(body, base if 2 * body.size > base.bounds[-1] else elements.NOTHING)
        if added is None:
            return None
        split, new = added
        found = messages.replay(([self._parse(("msgpack", data))] for _, data in new), channel)
        # What a write has itself undone is not found, and so must not count as seen.
        if len(split.bounds) - 1 >= _LONG_BATCH and len(found) >= len(new):
            self._seen.lists[key] = split
        return found

    def _transcript(self, place: int, transcript_id: str, head: int) -> None:
        where, seen = (self._thread, self._namespace), self._seen
        for transcript, limit in reversed(list(transcripts.lineage(*where, transcript_id, head))):
            done = seen.seqs.get(transcript.id, 0)
            seen.seqs[transcript.id] = max(done, limit)
            for entries in transcripts.own_entries(*where, transcript, done, limit):
                batch = {(id_, hash(data)): (kind, data) for id_, kind, data in entries}
                for entry, value in batch.items():
                    if entry not in seen.entries:
                        self._keep(place, messages.messages_in(self._parse(value), None))
                if len(batch) >= _LONG_BATCH:
                    seen.entries = set(batch)

    def _may_have_deltas(self) -> bool:
        """A channel never loses its version, so the checkpoints with no child here can tell."""
        parents = {header.parent for _, header in self._visible}
        tips = (header for entry, header in self._visible if entry.id not in parents)
        return any(tip.snapshots or tip.channels_to_rebuild() for tip in tips)

    def _deltas(self, place: int, entry: IndexEntry, header: Header) -> None:
        """What the checkpoint has in DeltaChannels, and its parent lacks."""
        where = self._thread, self._namespace
        if parent := index.visible_parent(*where, header):
            self._writes(place, parent, skipped=header.values)
        elif header.parent or entry.row.replay_base:
            # Its ancestors are removed, so a message that they had dropped must not be found.
            channels = delta_channels.in_use(*where, entry, self._loads) - header.values.keys()
            for channel, past in ancestry.walk(*where, entry, channels, {}).pasts.items():
                refs = filter(None, [past.seed, *(ref for _, ref in past.writes)])
                self._keep(place, messages.replay(map(self._load, refs), channel))

    def _writes(self, place: int, checkpoint_id: str, skipped: Collection[str]) -> None:
        """They are replayed, since with `durability="exit"` a later one may undo an earlier."""
        by_channel: dict[str, list[Ref]] = {}
        for write in writes.of_checkpoint(self._thread, self._namespace, checkpoint_id):
            if not (write.channel in skipped or is_control(write.channel)):
                by_channel.setdefault(write.channel, []).append(write.value)
        for channel, refs in by_channel.items():
            found = self._new_in_write(channel, refs[0]) if len(refs) == 1 else None
            if found is None:
                found = messages.replay(map(self._load, refs), channel)
            self._keep(place, found)

    def _keep(self, place: int, found: list[Message]) -> None:
        for message in found:
            if message.text:
                self._found.append((place, message))
                self.text += len(message.text)

    def _load(self, ref: Ref) -> Any:
        return None if ref[0] in _NOT_MESSAGES else self._parse(self._thread.heap.load(ref))

    def _parse(self, value: Value) -> Any:
        try:
            return None if value[0] in _NOT_MESSAGES else messages.parse(value)
        except ext.MALFORMED:
            pass
        try:
            loaded = self._loads(value)
        except Exception:  # the user's serializer may raise anything
            loaded = {plain.OPAQUE: value[0]}
        self.unreadable += isinstance(loaded, dict) and plain.OPAQUE in loaded
        return loaded
