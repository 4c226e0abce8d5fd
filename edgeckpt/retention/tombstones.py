"""Tombstoning a checkpoint: users stop seeing it. That takes constant time.

It still serves as an ancestor, and keeps its bytes, until garbage collection.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from operator import itemgetter

from edgeckpt.checkpoints import index
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import IndexEntry

Chosen = tuple[str, IndexEntry]  # a namespace's name, and a checkpoint of it that is to go


def oldest(thread: Thread, namespace: Namespace, count: int) -> list[Chosen]:
    """Up to `count` checkpoints, never the latest."""
    count = min(count, namespace.count - 1)
    return [(namespace.name, e) for e in visible(thread, namespace, count)] if count > 0 else []


def all_but_last(thread: Thread, count: int) -> list[Chosen]:
    return [one for n in thread.namespaces() for one in oldest(thread, n, n.count - count)]


def with_subgraph_runs(thread: Thread, chosen: Iterable[Chosen]) -> Iterator[Chosen]:
    """All that goes with `chosen`. Each run comes before its caller, so any prefix can go alone."""
    seen: set[str] = set()

    def expand(some: Iterable[Chosen]) -> Iterator[Chosen]:
        for name, entry in some:
            namespace = thread.namespace(name)
            for called in thread.called_by(namespace, entry.id) if namespace else ():
                if called.count and called.name not in seen:
                    seen.add(called.name)
                    yield from expand((called.name, e) for e in _each_visible(thread, called))
            yield name, entry

    return expand(one for one in chosen if one[0] not in seen)


def mark_oldest(thread: Thread, namespace: Namespace, count: int) -> None:
    mark(thread, namespace, [entry for _, entry in oldest(thread, namespace, count)])


def keep_last(thread: Thread, count: int) -> None:
    for namespace in thread.namespaces():
        mark_oldest(thread, namespace, namespace.count - count)


def mark_chosen(thread: Thread, chosen: Iterable[Chosen]) -> None:
    """They may be from an earlier transaction. One that has gone or been put again is skipped."""
    for name, group in groupby(chosen, itemgetter(0)):
        if namespace := thread.namespace(name):
            entries = {}
            for _, then in group:
                now = index.find(thread, namespace, then.id)
                if now and now.row.header == then.row.header and not now.row.tombstoned:
                    entries[now.id] = now
            mark(thread, namespace, list(entries.values()))


def mark(thread: Thread, namespace: Namespace, entries: Sequence[IndexEntry]) -> None:
    """Tombstone visible checkpoints, and with them the subgraph runs that they started."""
    if not entries:
        return
    for entry in entries:
        index.store(thread, namespace, entry._replace(row=entry.row._replace(tombstoned=True)))
        thread.record.logical_bytes -= entry.row.size
    namespace.count -= len(entries)
    namespace.pruned = True
    thread.record.checkpoints -= len(entries)
    thread.record.tombstones += len(entries)
    if not namespace.count:
        namespace.head = namespace.oldest = None
    else:
        namespace.oldest = visible(thread, namespace, 1)[0].position
        if any(entry.position == namespace.head for entry in entries):
            older = index.newest_first(thread, namespace, namespace.head)
            namespace.head = next(entry.position for entry in older if not entry.row.tombstoned)
    for entry in entries:
        for called in thread.called_by(namespace, entry.id):
            mark(thread, called, visible(thread, called, called.count))


def visible(thread: Thread, namespace: Namespace, count: int) -> list[IndexEntry]:
    """The oldest `count` checkpoints that are not tombstoned."""
    found = list(islice(_each_visible(thread, namespace), count))
    if len(found) < count:
        raise thread.txn.damage("it has fewer checkpoints than its catalog says")
    return found


def _each_visible(thread: Thread, namespace: Namespace) -> Iterator[IndexEntry]:
    entries = index.oldest_first(thread, namespace, namespace.oldest or (0, ""))
    return (entry for entry in entries if not entry.row.tombstoned)
