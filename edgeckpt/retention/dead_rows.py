"""The first half of GC: removing the rows of tombstoned checkpoints, and of their tasks.

A tombstoned checkpoint can still be read and built on, so every row that is stored must keep its
ancestry after every step. Those that stay get their replay bases first, and then the dead go,
each child before its parent.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from edgeckpt.checkpoints import ancestry, index, transcripts, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import IndexEntry
from edgeckpt.checkpoints.status import status_at
from edgeckpt.retention import tombstones
from edgeckpt.retention.steps import Change, ConflictError, Steps, read_each, write_each
from edgeckpt.storage import encoding, timeline

GRACE_PERIOD = 3600.0  # seconds after a write, for which a run may still be building on it
_BASES, _BASE_BYTES = 32, 1_000_000  # the replay bases that one step stores


@dataclass
class Rows:
    """A namespace's rows, as one transaction saw them."""

    namespace: Namespace
    entries: dict[str, IndexEntry]
    tasks: list[writes.Task]
    transcripts: list[tuple[transcripts.Transcript, list[transcripts.Batch]]]

    def namespace_in(self, thread: Thread) -> Namespace:
        """The namespace as it is in a later transaction. Only GC removes one."""
        return thread.namespace(self.namespace.name) or self.namespace


class _Links(NamedTuple):
    parent: str | None
    channels: tuple[str, ...]  # that it rebuilds from its ancestors; not read if it is tombstoned


class _Heir(NamedTuple):
    """A checkpoint that stays while its parent goes."""

    rows: Rows
    entry: IndexEntry
    replayed: set[str]  # the channels that any checkpoint of its namespace rebuilds


def list_rows(thread: Thread) -> list[Rows]:
    return [
        Rows(
            n,
            {entry.id: entry for entry in index.oldest_first(thread, n)},
            list(writes.tasks(thread, n)),
            [(t, list(transcripts.batches(thread, n, t))) for t in transcripts.every(thread, n)],
        )
        for n in thread.namespaces()
    ]


def abandoned_runs(thread: Thread) -> list[tombstones.Chosen]:
    """The checkpoints of subgraph runs that are over, and whose calling checkpoint is not stored.

    That checkpoint was never stored, or was removed before the run ended.
    """
    grace_start = _grace_start(thread)
    return [
        (namespace.name, entry)
        for namespace in thread.namespaces()
        if _caller_is_gone(thread, namespace, grace_start)
        for entry in tombstones.visible(thread, namespace, namespace.count)
    ]


def remove(steps: Steps, protect_runs: bool) -> list[Rows]:
    """Returns the rows that are left of those that it found."""
    listed, grace_start = steps.read(lambda thread: (list_rows(thread), _grace_start(thread)))

    def may_stay(entry: IndexEntry) -> bool:
        return not entry.row.tombstoned or (protect_runs and entry.row.age >= grace_start)

    # In one transaction the order of removal is of no account, so the dead need not be read.
    wanted = [e for r in listed for e in r.entries.values() if may_stay(e) or not steps.is_atomic]
    headers = (entry.row.header for entry in wanted)
    links = dict(zip(headers, read_each(steps, _links, wanted), strict=True))
    heirs: list[_Heir] = []
    removals: list[Change] = []
    dead_ids: set[str] = set()
    for rows in listed:
        own = {e.id: links[e.row.header] for e in rows.entries.values() if e.row.header in links}
        parents = {own[entry.id].parent for entry in rows.entries.values() if may_stay(entry)}
        dead = {entry.id: entry for entry in rows.entries.values() if entry.row.tombstoned}
        # A recent checkpoint with no child and with steps left may be where a run stands.
        for tip in [e for e in dead.values() if may_stay(e) and e.id not in parents]:
            if links_of_run := steps.read(partial(_links_if_unfinished, rows=rows, entry=tip)):
                own[tip.id] = links_of_run
                del dead[tip.id]
        rows.entries = kept = {e.id: e for e in rows.entries.values() if e.id not in dead}
        replayed = {channel for kept_id in kept for channel in own[kept_id].channels}
        heirs += (
            _Heir(rows, entry, replayed)
            for entry in kept.values()
            if own[entry.id].parent in dead and not entry.row.replay_base
        )
        tasks = _take_dead_tasks(rows, dead, parents, grace_start)
        groups = [list(dead)] if steps.is_atomic else _children_first(dead, own)
        for group in (*groups, *([owner] for owner in tasks if owner not in dead)):
            if owners := [(owner, dead.get(owner), tasks.get(owner, [])) for owner in group]:
                count = sum(1 + len(some) for _, _, some in owners)
                removals.append(Change(partial(_remove, rows, owners, steps.is_atomic), count))
        dead_ids.update(dead)

    _store_replay_bases(steps, heirs)
    write_each(steps, removals, has_conflict=lambda: not dead_ids.isdisjoint(steps.new_parents))
    return listed


def _take_dead_tasks(
    rows: Rows, dead: Container[str], parents: Container[str | None], grace_start: float
) -> dict[str, list[writes.Task]]:
    """Take those that are to go out of `rows`, and return them by their checkpoint's id."""
    taken: dict[str, list[writes.Task]] = defaultdict(list)
    every, rows.tasks = rows.tasks, []
    for task in every:
        owner = task.checkpoint_id
        # Writes can arrive before their checkpoint, and also after GC has removed it. It has been
        # removed if a child names it as its parent, and will not come after the grace period.
        stale = rows.namespace.pruned and (owner in parents or task.age < grace_start)
        goes = owner in dead or (owner not in rows.entries and stale)
        (taken[owner] if goes else rows.tasks).append(task)
    return taken


def _grace_start(thread: Thread) -> float:
    """In milliseconds, like the ages in rows."""
    return (timeline.now(thread.txn).age - GRACE_PERIOD) * 1000


def _caller_is_gone(thread: Thread, namespace: Namespace, grace_start: float) -> bool:
    head = index.latest(thread, namespace) if namespace.caller else None
    if namespace.caller is None or head is None:
        return False
    outer = thread.namespace(namespace.caller[0])
    if outer is None or not outer.pruned:
        return False
    caller = index.find(thread, outer, namespace.caller[1])
    if caller and not caller.row.tombstoned:
        return False
    # A missing caller that is newer than the oldest checkpoint may yet be stored.
    if caller is None and outer.oldest and namespace.caller[1] > outer.oldest[1]:
        return False
    ended = status_at(thread, namespace, head.id, index.header(thread, head)) == "idle"
    return ended or head.row.age < grace_start


def _links(thread: Thread, entry: IndexEntry) -> _Links:
    header = index.header(thread, entry)
    return _Links(
        header.parent, () if entry.row.tombstoned else tuple(header.channels_to_rebuild())
    )


def _links_if_unfinished(thread: Thread, rows: Rows, entry: IndexEntry) -> _Links | None:
    header = index.header(thread, entry)
    if status_at(thread, rows.namespace_in(thread), entry.id, header) != "unfinished":
        return None
    return _Links(header.parent, tuple(header.channels_to_rebuild()))


def _children_first(dead: dict[str, IndexEntry], links: dict[str, _Links]) -> Iterator[list[str]]:
    """Groups of ids, each of which can go after those before it. Only a cycle is not alone."""
    children = Counter(links[id_].parent for id_ in dead)
    leaves = [id_ for id_ in dead if not children[id_]]
    while leaves:
        yield [id_ := leaves.pop()]
        children[parent := links[id_].parent] -= 1
        if parent is not None and parent in dead and not children[parent]:
            leaves.append(parent)
    yield [id_ for id_ in dead if children[id_]]


def _store_replay_bases(steps: Steps, heirs: Sequence[_Heir]) -> None:
    """A few at a time, so that the walk for each ends at the base before it."""

    def store(thread: Thread, heir: _Heir, base: bytes) -> IndexEntry:
        entry = index.find(thread, heir.rows.namespace_in(thread), heir.entry.id)
        if entry is None or entry.row.header != heir.entry.row.header:
            raise ConflictError
        entry = entry._replace(row=entry.row._replace(replay_base=thread.log.append(base)))
        index.store(thread, heir.rows.namespace, entry)
        return entry

    def prepare(thread: Thread, first: int) -> list[tuple[_Heir, bytes]]:
        bases: list[tuple[_Heir, bytes]] = []
        for heir in heirs[first : first + (1 if steps.is_atomic else _BASES)]:
            if bases:
                store(thread, *bases[-1])  # a dry run
            header = index.header(thread, heir.entry)
            channels = heir.replayed - header.values.keys()
            walk = ancestry.walk(thread, heir.rows.namespace_in(thread), heir.entry, channels, {})
            bases.append((heir, encoding.pack(walk.needed_by(header))))
            if sum(len(base) for _, base in bases) >= _BASE_BYTES:
                break
        return bases

    def store_all(thread: Thread, bases: list[tuple[_Heir, bytes]]) -> list[IndexEntry]:
        return [store(thread, heir, base) for heir, base in bases]

    done = 0
    while done < len(heirs):
        bases = steps.read(partial(prepare, first=done))
        for entry in steps.write(partial(store_all, bases=bases)):
            heirs[done].rows.entries[entry.id] = entry
            done += 1


def _remove(
    rows: Rows,
    owners: list[tuple[str, IndexEntry | None, list[writes.Task]]],
    is_atomic: bool,
    thread: Thread,
) -> None:
    namespace = rows.namespace_in(thread)
    for checkpoint_id, entry, tasks in owners:
        if not is_atomic and index.find(thread, namespace, checkpoint_id) != entry:
            raise ConflictError
        if entry:
            index.remove(thread, namespace, entry)
            thread.record.tombstones -= 1
        for task in tasks:
            writes.remove(thread, task)
