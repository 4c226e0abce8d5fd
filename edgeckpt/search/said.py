"""Reading the messages that a thread's checkpoints hold, each at the first one that has it.

A long thread takes many transactions, because no freed page can be reused while a reader lasts.
The same message may come up again, say in a subgraph, and the caller drops such repeats.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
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
from edgeckpt.values.heap import Ref, in_stream

Loads = Callable[[Value], Any]  # for metadata, and for values in a format of the user's own

PAGE_CHECKPOINTS = 256
_PAGE_TEXT = 1_000_000
_NOT_MESSAGES = "null", "bytes", "bytearray"  # the types of values that are never loaded
_TASK_ID = re.compile(":[^|]*")


class Holder(NamedTuple):
    """A checkpoint at which a message can be seen."""

    namespace: str
    checkpoint_id: str
    fields: bytes


class Cursor(NamedTuple):
    """Where to go on in a thread. It is never changed, so a transaction can be tried again."""

    namespaces: Sequence[str]
    generation: int  # the thread's. What is below holds only while that stays the same
    at: int = 0  # in `namespaces`
    start: Position = (0, "")
    lists: Mapping[tuple[str, str], elements.Split] = {}  # the last read, by graph and channel
    seqs: Mapping[str, int] = {}  # how far each transcript of the namespace has been read

    @classmethod
    def at_start(cls, thread: Thread) -> "Cursor":
        """A graph comes before its subgraphs, since a message is best seen in the outermost."""
        names = [namespace.name for namespace in thread.namespaces()]
        names.sort(key=lambda name: name.count("|") + bool(name))
        return cls(names, thread.record.generation)


class Page(NamedTuple):
    said: list[tuple[Message, Holder]]
    unreadable: int  # values that might hold more
    rest: Cursor | None


def read_page(thread: Thread, cursor: Cursor, loads: Loads) -> Page:
    if cursor.generation != thread.record.generation:
        cursor = Cursor(cursor.namespaces, thread.record.generation, cursor.at, cursor.start)
    _, generation, at, start, lists, seqs = cursor
    lists, seqs = dict(lists), dict(seqs)
    said: list[tuple[Message, Holder]] = []
    checkpoints, text, unreadable = PAGE_CHECKPOINTS, _PAGE_TEXT, 0
    while at < len(cursor.namespaces):
        if checkpoints <= 0 or text <= 0:
            rest = Cursor(cursor.namespaces, generation, at, start, lists, seqs)
            return Page(said, unreadable, rest)
        entries, done = [], 0
        if namespace := thread.namespace(cursor.namespaces[at]):
            entries = list(islice(index.oldest_first(thread, namespace, start), checkpoints + 1))
            reader = _Reader(thread, namespace, loads, lists, seqs)
            done = reader.read(entries[:checkpoints], text)
            said += reader.said()
            text, unreadable = text - reader.text, unreadable + reader.unreadable
        checkpoints -= max(done, 1)
        if done < len(entries):
            start = entries[done].position
        else:
            at, start, seqs = at + 1, (0, ""), {}
    return Page(said, unreadable, None)


class _Reader:
    """Reads a run of one namespace's checkpoints. They are known by their `place` in it."""

    def __init__(
        self,
        thread: Thread,
        namespace: Namespace,
        loads: Loads,
        lists: dict[tuple[str, str], elements.Split],
        seqs: dict[str, int],
    ) -> None:
        self._thread, self._namespace, self._loads = thread, namespace, loads
        self._lists, self._seqs = lists, seqs
        self._read_data = thread.heap.stream.reader()
        self._visible: list[tuple[IndexEntry, Header]] = []
        self._found: list[tuple[int, Message]] = []
        # Unread versions of a list, each an extension of the one before. The last has them all.
        self._growing: dict[str, list[tuple[int, elements.Body]]] = {}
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
        elif (
            ref[0] == "msgpack"
            and in_stream(ref)
            and (body := elements.body_of(self._read_data, ref))
        ):
            versions = self._growing.setdefault(channel, [])
            if versions and not body.extends(versions[-1][1]):
                self._read_list(channel)
            versions.append((place, body))
        else:
            self._add(place, channel, self._thread.heap.load(ref))

    def _read_list(self, channel: str) -> None:
        versions, graph = self._growing[channel], _TASK_ID.sub("", self._namespace.name)
        base = self._lists.get((graph, channel)) or self._lists.get(("", channel), elements.NOTHING)
        try:
            self._lists[graph, channel], new = elements.added(
                self._read_data, versions[-1][1], base
            )
        except ValueError:
            self.unreadable, new = self.unreadable + 1, []
        sizes = [body.size for _, body in versions]
        for end, data in new:
            self._add(versions[bisect_left(sizes, end)][0], channel, ("msgpack", data))
        versions.clear()

    def _transcript(self, place: int, transcript_id: str, head: int) -> None:
        where = self._thread, self._namespace
        for transcript, limit in reversed(list(transcripts.lineage(*where, transcript_id, head))):
            if (done := self._seqs.get(transcript.id, 0)) < limit:
                self._seqs[transcript.id] = limit
                for value in transcripts.own_values(*where, transcript, done, limit):
                    self._add(place, "messages", value)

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
                history = (self._parse(self._thread.heap.load(ref)) for ref in refs)
                self._keep(place, messages.replay(history, messages.is_for_messages(channel)))

    def _writes(self, place: int, checkpoint_id: str, skipped: Collection[str]) -> None:
        for write in writes.of_checkpoint(self._thread, self._namespace, checkpoint_id):
            channel, ref = write.channel, write.value
            if not (channel in skipped or ref[0] in _NOT_MESSAGES or is_control(channel)):
                self._add(place, channel, self._thread.heap.load(ref))

    def _add(self, place: int, channel: str, value: Value) -> None:
        self._keep(
            place, messages.messages_in(self._parse(value), messages.is_for_messages(channel))
        )

    def _keep(self, place: int, found: list[Message]) -> None:
        for message in found:
            if message.text:
                self._found.append((place, message))
                self.text += len(message.text)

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
