"""Tombstoning a checkpoint: users stop seeing it. That takes constant time.

It still serves as an ancestor, and keeps its bytes, until garbage collection.
"""

from collections.abc import Sequence
from itertools import islice

from edgeckpt.checkpoints import index
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import IndexEntry


def mark_oldest(thread: Thread, namespace: Namespace, count: int) -> None:
    """Tombstone up to `count` checkpoints, never the latest."""
    count = min(count, namespace.count - 1)
    if count > 0:
        mark(thread, namespace, visible(thread, namespace, count))


def mark_all(thread: Thread, namespace: Namespace) -> None:
    mark(thread, namespace, visible(thread, namespace, namespace.count))


def keep_last(thread: Thread, count: int) -> None:
    for namespace in thread.namespaces():
        mark_oldest(thread, namespace, namespace.count - count)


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
            mark_all(thread, called)


def visible(thread: Thread, namespace: Namespace, count: int) -> list[IndexEntry]:
    """The oldest `count` checkpoints that are not tombstoned."""
    entries = index.oldest_first(thread, namespace, namespace.oldest or (0, ""))
    found = list(islice((entry for entry in entries if not entry.row.tombstoned), count))
    if len(found) < count:
        raise thread.txn.damage("it has fewer checkpoints than its catalog says")
    return found
