"""Listing checkpoints, newest first, across namespaces and threads."""

import heapq
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from edgeckpt.checkpoints import index
from edgeckpt.checkpoints.catalog import Namespace, Thread, find_namespace, name_in_errors
from edgeckpt.checkpoints.records import Address, IndexEntry, Position
from edgeckpt.checkpoints.thread_scan import PAGE, each_thread
from edgeckpt.storage import Readable, Transaction, Value


class Query(NamedTuple):
    thread: str | None = None
    namespace: str | None = None
    id: str | None = None
    before: str | None = None  # an id from any namespace, or an unknown one


class _Found(NamedTuple):
    position: Position
    address: Address


class _Start(NamedTuple):
    """Where the listing of one namespace begins."""

    first: _Found
    is_last: bool  # nothing older is to be listed
    below_id: str | None  # `before`, if the thread has no position for it and ids must be compared


def addresses(db: Readable, query: Query) -> Iterator[Address]:
    """No transaction is open while the caller holds the iterator."""
    if query.thread is None:
        threads = list(each_thread(db, partial(_starts, query=query)))
    else:
        with name_in_errors(query.thread):
            threads = [db.read(lambda txn: _starts(Thread.find(txn, query.thread or ""), query))]
    in_order = [
        heapq.merge(*(_follow(db, s) for s in starts), key=attrgetter("position"), reverse=True)
        for starts in threads
        if starts
    ]
    # Epochs mean nothing between threads, so there the ids decide.
    for found in heapq.merge(*in_order, key=lambda found: found.position[1], reverse=True):
        yield found.address


def matching(
    db: Readable, candidates: Iterator[Address], accept: Callable[[Value], bool]
) -> Iterator[Address]:
    """Those whose metadata is accepted. No state is read."""
    size = 4
    while page := list(islice(candidates, size)):
        for address, metadata in db.read(partial(_metadata, page=page)):
            if accept(metadata):
                yield address
        size = min(2 * size, PAGE)


def _starts(thread: Thread | None, query: Query) -> list[_Start]:
    if thread is None:
        return []
    if query.namespace is None:
        namespaces = thread.namespaces()
    else:
        namespaces = list(filter(None, [thread.namespace(query.namespace)]))
    below = None if query.before is None else _position(thread, namespaces, query.before)
    below_id = query.before if below is None else None
    starts = []
    for namespace in namespaces:
        if query.id is not None:
            entry = index.find(thread, namespace, query.id)
            if entry and (entry.row.tombstoned or (below and entry.position >= below)):
                continue
        elif below is None:
            entry = index.latest(thread, namespace)
        else:
            entry = next(_visible_below(thread, namespace, below), None)
        if entry:
            first = _Found(entry.position, Address(thread.record.name, namespace.name, entry.id))
            is_last = query.id is not None or entry.position == namespace.oldest
            starts.append(_Start(first, is_last, below_id))
    return starts


def _position(thread: Thread, try_first: list[Namespace], checkpoint_id: str) -> Position | None:
    if not thread.record.epoch:
        return 0, checkpoint_id
    for namespace in (*try_first, *thread.namespaces()):
        if entry := index.find(thread, namespace, checkpoint_id):
            return entry.position
    return None


def _follow(db: Readable, start: _Start) -> Iterator[_Found]:
    """One namespace's checkpoints from `start` down, with a transaction for each page."""
    page = [start.first]
    while page:
        yield from (f for f in page if start.below_id is None or f.position[1] < start.below_id)
        if start.is_last:
            return
        with name_in_errors(start.first.address.thread):
            page = db.read(partial(_older, than=page[-1]))


def _older(txn: Transaction, than: _Found) -> list[_Found]:
    if not (found := find_namespace(txn, than.address.thread, than.address.namespace)):
        return []
    thread, namespace = found
    entries = islice(_visible_below(thread, namespace, than.position), PAGE)
    page = [_Found(entry.position, than.address._replace(id=entry.id)) for entry in entries]
    end = page[-1].position if page else than.position
    if len(page) < PAGE and namespace.oldest is not None and namespace.oldest < end:
        raise txn.damage("its oldest checkpoints are missing")
    return page


def _visible_below(thread: Thread, namespace: Namespace, below: Position) -> Iterator[IndexEntry]:
    return index.visible(index.newest_first(thread, namespace, below))


def _metadata(txn: Transaction, page: list[Address]) -> list[tuple[Address, Value]]:
    find_thread, found = cache(partial(Thread.find, txn)), []
    for address in page:
        with name_in_errors(address.thread):
            thread = find_thread(address.thread)
            namespace = thread.namespace(address.namespace) if thread else None
            if thread and namespace and (entry := index.find(thread, namespace, address.id)):
                found.append((address, thread.heap.load(index.header(thread, entry).metadata)))
    return found
