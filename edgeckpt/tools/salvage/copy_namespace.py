"""Copying those checkpoints of a damaged namespace that can still be read exactly."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from edgeckpt.checkpoints import ancestry, index, transcripts, writes
from edgeckpt.checkpoints.ancestry import Past
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import IndexEntry
from edgeckpt.checkpoints.transcripts import Batch, Transcript
from edgeckpt.errors import CorruptionError
from edgeckpt.storage import encoding
from edgeckpt.storage.tables import CHECKPOINTS, TRANSCRIPTS, WRITES
from edgeckpt.values.heap import Ref, in_stream

RawRow = tuple[bytes, bytes]


class _Kept(NamedTuple):
    entry: IndexEntry
    parent: str | None
    replayed: frozenset[str]  # the channels that may be rebuilt from its ancestors' writes
    pointers: list[tuple[str, int]]
    tasks: list[RawRow]
    replay_base: dict[str, Past] | None = None  # what it needs of ancestors that are not kept


class DamagedNamespace:
    """Finds its readable checkpoints, `kept`, when it is made.

    Tombstoned ones are not kept. As in a GC, they only pass on their writes to their descendants.
    """

    def __init__(self, thread: Thread, namespace: Namespace) -> None:
        self._thread, self.namespace = thread, namespace
        self._loaded: set[Ref] = set()
        self._batches: dict[str, list[Batch]] = {}
        self.kept: dict[str, _Kept] = {}
        for entry in self._entries():
            if not entry.row.tombstoned:
                with suppress(CorruptionError):
                    self.kept[entry.id] = self._read(entry)
        self._resolve_orphans()

    def rebuild_in(self, thread: Thread) -> None:
        """Store the namespace's record and its kept checkpoints in the new copy of the thread."""
        old = self.namespace
        thread.record.namespaces = old.number  # so that it gets the number that its keys have
        new = thread.ensure_namespace(old.name)
        positions = [kept.entry.position for kept in self.kept.values()]
        new.count, new.oldest, new.head = len(positions), min(positions), max(positions)
        new.pruned = old.pruned or new.count != old.count
        thread.set_caller(new, old.caller)
        for kept in self.kept.values():
            row = kept.entry.row
            if kept.replay_base:
                row = row._replace(replay_base=thread.append_to_log(kept.replay_base))
            index.store(thread, new, kept.entry._replace(row=row))

    def transcript_rows(self) -> list[RawRow]:
        """The rows of the transcripts that the kept checkpoints point into."""
        thread, namespace = self._thread, self.namespace
        used: dict[Transcript, int] = {}
        for pointer in {pointer for kept in self.kept.values() for pointer in kept.pointers}:
            for transcript, limit in transcripts.lineage(thread, namespace, *pointer):
                used[transcript] = max(limit, used.get(transcript, 0))
        rows = []
        for transcript, limit in used.items():
            batches = [batch for batch in self._sound_batches(transcript) if batch.first <= limit]
            last = batches[-1].last if batches else transcript.fork_seq
            key = thread.prefix_of(namespace) + encoding.digest(transcript.id)
            rows.append((key, encoding.pack(transcript._replace(last=last))))
            rows += (
                (batch.key, thread.txn.get(TRANSCRIPTS, batch.key) or b"") for batch in batches
            )
        return rows

    def _entries(self) -> Iterable[IndexEntry]:
        prefix = self._thread.prefix_of(self.namespace)
        start = prefix + b"\x01"  # after the rows that map ids to epochs
        for key, row in self._thread.txn.scan_unverified(CHECKPOINTS, prefix, start=start):
            if row is not None:
                yield index.entry_of(key[len(prefix) :], row)

    def _read(self, entry: IndexEntry) -> _Kept:
        """Raise unless all of the checkpoint can be read. Its ancestors are checked later."""
        thread, namespace = self._thread, self.namespace
        header = index.header(thread, entry)
        pending = writes.of_checkpoint(thread, namespace, entry.id)  # proves that none is missing
        inherited = _refs(ancestry.replay_base(thread, entry))
        pointers = self._require([*header.refs(), *(write.value for write in pending), *inherited])
        task_keys = {writes.task_key(thread, namespace, entry.id, w.task_id) for w in pending}
        tasks = [(key, thread.txn.get(WRITES, key) or b"") for key in task_keys]
        return _Kept(entry, header.parent, frozenset(header.channels_to_rebuild()), pointers, tasks)

    def _require(self, refs: list[Ref]) -> list[tuple[str, int]]:
        """Raise unless each value can be read. Returns those that point into transcripts."""
        for ref in refs:
            if in_stream(ref) and ref not in self._loaded:
                self._thread.heap.load(ref)
                self._loaded.add(ref)
        pointers = list(transcripts.pointers(refs))
        for pointer in pointers:
            lineage = list(transcripts.lineage(self._thread, self.namespace, *pointer))
            if not lineage or any(limit > self._last_readable(t) for t, limit in lineage):
                raise self._thread.txn.damage("a transcript has lost entries")
        return pointers

    def _last_readable(self, transcript: Transcript) -> int:
        batches = self._sound_batches(transcript)
        return batches[-1].last if batches else transcript.fork_seq

    def _sound_batches(self, transcript: Transcript) -> list[Batch]:
        """Up to the first that cannot be read."""
        if transcript.id not in self._batches:
            sound = self._batches[transcript.id] = []
            with suppress(CorruptionError):
                for batch in transcripts.batches(self._thread, self.namespace, transcript):
                    if batch.first != self._last_readable(transcript) + 1:
                        break
                    self._thread.heap.load(transcripts.ref_of(self._thread, batch))
                    sound.append(batch)
        return self._batches[transcript.id]

    def _resolve_orphans(self) -> None:
        """A checkpoint whose parent is not kept gets a replay base, or is dropped if it cannot."""
        children = defaultdict(list)
        for kept in self.kept.values():
            if kept.parent is not None and not kept.entry.row.replay_base:
                children[kept.parent].append(kept.entry.id)
        channels = frozenset().union(*(kept.replayed for kept in self.kept.values()))
        # Each with the channels whose history is known to be lost, which saves walking it again.
        orphans: list[tuple[str, set[str]]] = [
            (child, set()) for parent in children.keys() - self.kept for child in children[parent]
        ]
        while orphans:
            child, lost = orphans.pop()
            kept = self.kept[child]
            if not (lost := lost & kept.replayed):
                kept, lost = self._with_replay_base(kept, channels)
            if lost:
                del self.kept[child]
                orphans += ((grandchild, lost) for grandchild in children[child])
            else:
                self.kept[child] = kept

    def _with_replay_base(self, kept: _Kept, channels: frozenset[str]) -> tuple[_Kept, set[str]]:
        """Also returns the channels that it needs and whose history cannot be read."""
        thread, namespace = self._thread, self.namespace
        replay_base: dict[str, Past] = {}
        pointers, lost = list(kept.pointers), set()
        for channel in sorted(channels - index.header(thread, kept.entry).values.keys()):
            try:
                pasts = ancestry.walk(thread, namespace, kept.entry, [channel], {}).pasts
                pointers += self._require(_refs(pasts))
            except CorruptionError:
                lost.add(channel)
            else:
                replay_base |= {c: past for c, past in pasts.items() if past.seed or past.writes}
        return kept._replace(replay_base=replay_base, pointers=pointers), lost & kept.replayed


def _refs(pasts: dict[str, Past]) -> list[Ref]:
    seeds = [past.seed for past in pasts.values() if past.seed]
    return [*seeds, *(ref for past in pasts.values() for _, ref in past.writes)]
