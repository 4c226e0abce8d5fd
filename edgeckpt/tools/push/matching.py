"""Lining up a thread's checkpoints with the target's, and naming those that it lacks."""

from itertools import groupby
from typing import NamedTuple

from edgeckpt.checkpoints import index, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import IndexEntry, Write
from edgeckpt.compat import ids, serialized
from edgeckpt.compat.schema import TIME
from edgeckpt.tools.push import new_ids
from edgeckpt.tools.push.naming import Names
from edgeckpt.tools.push.summaries import Key, Summary, TargetCopy


class Local(NamedTuple):
    """One of our checkpoints."""

    namespace: Namespace
    entry: IndexEntry

    @property
    def key(self) -> Key:
        return self.namespace.name, self.entry.id


class Match:
    """With only the tails of the target's copy, it looks at nothing older here either.

    `now` is the target's date. With None, an id from its future is left as it is.
    """

    def __init__(self, thread: Thread, theirs: TargetCopy, now: float | None) -> None:
        self._thread, self._theirs, self._now = thread, theirs, now
        self.names = Names()
        self.checkpoints: dict[Key, Local] = {}  # by their keys here
        self.is_resumable = True  # False if new ids would cut a paused run off from its tasks
        self._latest: set[Key] = set()  # the checkpoints that a resumed run would go on from

        # A subgraph run is named after its caller's task, so callers come first.
        for depth, level in groupby(sorted(thread.namespaces(), key=_depth), _depth):
            namespaces = [n for n in level if n.count and self._is_in_reach(n)]
            theirs.require(self.names.namespace(n.name) for n in namespaces if self._was_sent(n))
            # A subgraph that keeps its state is replayed from the ids below its caller's.
            for group in [[n] for n in namespaces] if depth else [namespaces]:
                self._add(group)

    def summary(self, local: Local) -> Summary:
        """As the target would give it."""
        header = index.header(self._thread, local.entry)
        parent = header.parent and self.names.key(local.namespace.name, header.parent)[1]
        load = self._thread.heap.load
        special = [
            w._replace(value=load(w.value)) if w.slot < 0 else w for w in self._writes(local)
        ]
        pending = [
            (w.task_id, w.channel, serialized.plain(w.value) if w.slot < 0 else None)
            for w in self.names.writes(special)
        ]
        return Summary.of(parent, header.plain_fields().get(TIME), None, pending)

    def _is_in_reach(self, namespace: Namespace) -> bool:
        caller = namespace.caller
        return self._theirs.is_whole or caller is None or caller in self.checkpoints

    def _was_sent(self, namespace: Namespace) -> bool:
        """False for the run of a caller that the target lacks, so that it is not asked for each."""
        if namespace.caller is None:
            return True
        outer, caller = self.names.key(*namespace.caller)
        return caller in self._theirs.of(outer)

    def _add(self, group: list[Namespace]) -> None:
        added: list[Local] = []
        new: list[Local] = []
        floors, in_order = [""], True
        for namespace in group:
            theirs = self._theirs.of(self.names.namespace(namespace.name))
            known = {summary.source_id(id_): id_ for id_, summary in theirs.items()}
            for id_, at_target in known.items():
                self.names.set_id(namespace.name, id_, at_target)
            entries = self._entries(namespace, known)
            sent = max((n + 1 for n, entry in enumerate(entries) if entry.id in known), default=0)
            floors.append(floor := max(theirs, default=""))
            # History that was removed there is sent again, unless it would pass for the latest.
            older = [entry for entry in entries[:sent] if entry.id in known or entry.id < floor]
            added += (Local(namespace, entry) for entry in (*older, *entries[sent:]))
            new += (Local(namespace, entry) for entry in entries[sent:])
            in_order &= new_ids.are_in_order([e.id for e in entries[sent:]], floor, self._now)
        if not in_order:
            new.sort(key=lambda local: local.entry.position)
            chosen = new_ids.put_in_order([one.entry.id for one in new], max(floors), self._now)
            for local, at_target in zip(new, chosen, strict=True):
                self.names.set_id(*local.key, at_target)
        for local in added:
            self._add_checkpoint(local)

    def _add_checkpoint(self, local: Local) -> None:
        self.checkpoints[local.key] = local
        namespace, entry = local
        is_called = namespace.caller is None or namespace.caller in self._latest
        if is_called and entry.position == namespace.head:
            self._latest.add(local.key)
        if self.names.key(*local.key) != local.key:
            is_complete = self.names.derive_tasks(self._thread, *local, self._writes(local))
            self.is_resumable &= is_complete or local.key not in self._latest

    def _entries(self, namespace: Namespace, known: dict[str, str]) -> list[IndexEntry]:
        start = namespace.oldest or (0, "")
        if not self._theirs.is_whole:
            found = (index.find(self._thread, namespace, id_) for id_ in known)
            start = max(start, min((entry.position for entry in found if entry), default=start))
        entries = index.oldest_first(self._thread, namespace, start)
        return [entry for entry in entries if not entry.row.tombstoned]

    def _writes(self, local: Local) -> list[Write]:
        return writes.of_checkpoint(self._thread, local.namespace, local.entry.id)


def _depth(namespace: Namespace) -> int:
    """0 for the root graph, and for the subgraphs that keep their state between runs."""
    return len(ids.tasks_in(namespace.name))
