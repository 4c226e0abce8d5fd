"""Tombstoning and GC of a long thread, in short transactions between which anyone may write.

What to remove is decided in reads. These invariants keep that decision valid:

1. Only GC removes a row or a byte, and each of its commits raises the thread's `generation`. A
   collector that finds another's generation gives way.
2. Every checkpoint's header is appended to the thread's log. So each step reads what the log has
   gained, and knows whether a new checkpoint builds on a row that is to go.
3. A new value shares bytes only with those of stored rows, and with those cached in the same
   generation. So bytes that no row needs as a generation starts are never needed again.
4. Every commit leaves a thread that is sound, and that any later GC can finish.
"""

import time
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgpack

from edgeckpt.checkpoints import transcripts
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.checkpoints.records import Header
from edgeckpt.retention import dead_rows, garbage, roots, tombstones
from edgeckpt.retention.steps import ConflictError, is_short, pages
from edgeckpt.storage import Purpose, Transaction, Writable
from edgeckpt.values.stream import BLOCK_SPAN, Span, Stream

T = TypeVar("T")

_BLOCKS = 32  # that one step drops, rewrites or passes over
_ATTEMPTS = 4
_PAUSE = 0.002  # seconds after a commit, or we would take the lock again before a waiter wakes
_QUIET = 0.2  # seconds without a commit, after which another collector is not waited for


class Removed(NamedTuple):
    checkpoints: int = 0
    bytes: int = 0  # an estimate; negative if replay bases outweigh what has gone

    def plus(self, other: "Removed") -> "Removed":
        return Removed(self.checkpoints + other.checkpoints, self.bytes + other.bytes)


class _OvertakenError(Exception):
    """Another collector has committed, or the thread has been deleted."""


class Collector:
    """The `Steps` of one thread, each a transaction. `removed` adds up what they have removed."""

    is_atomic = False

    def __init__(self, db: Writable, thread: Thread) -> None:
        self._db, self._key = db, thread.key
        self._identity: Hashable = thread.cache_key
        self._generation: int | None = None  # None while any will do
        self._log_end = 0
        self.new_parents: set[str] = set()
        self.new_pointers: dict[str, int] = {}
        self.removed = Removed()

    def tombstone(self, chosen: list[tombstones.Chosen], *, will_collect: bool = True) -> None:
        """`chosen` is from `with_subgraph_runs`."""

        def mark(thread: Thread, page: Sequence[tombstones.Chosen]) -> None:
            tombstones.mark_chosen(thread, page)
            if will_collect:
                thread.record.mark_collection_unfinished()

        with suppress(_OvertakenError):
            for page in pages(chosen):
                self._commit(partial(mark, page=page))

    def collect(self, protect_runs: bool) -> bool:
        """False if it is left to one transaction: the thread is short, or conflicts recur."""
        for _ in range(_ATTEMPTS):
            self._generation = None
            try:
                self.tombstone(self.read(_abandoned))
                if self.read(self._start):
                    return False
                dead_rows.remove(self, protect_runs)
                with suppress(_OvertakenError):  # the other collector will do the rest
                    self._free_bytes()
                return True
            except ConflictError:
                continue
            except _OvertakenError:
                if not self._wait_for_other_collector():
                    return True
        return False

    def if_same_thread(
        self, chosen: list[tombstones.Chosen], thread: Thread
    ) -> list[tombstones.Chosen]:
        """Nothing, if the thread was deleted and its id has been used again."""
        return chosen if thread.cache_key == self._identity else []

    def read(self, function: Callable[[Thread], T]) -> T:
        return self._db.read(lambda txn: function(self._thread(txn)))

    def write(self, function: Callable[[Thread], T]) -> T:
        def step(thread: Thread) -> tuple[T, int]:
            result, record = function(thread), thread.record
            record.generation += 1
            record.revision += 1
            record.mark_collection_unfinished()
            return result, record.generation

        result, self._generation = self._commit(step)
        return result

    def _commit(self, function: Callable[[Thread], T]) -> T:
        def commit(txn: Transaction) -> tuple[T, Removed]:
            thread = self._thread(txn)
            record = thread.record
            checkpoints, size = record.checkpoints, thread.disk_bytes_if_readable()
            result = function(thread)
            if garbage.discard_if_empty(thread):
                return result, Removed(checkpoints, size)
            thread.save()
            freed = size - thread.disk_bytes_if_readable()
            return result, Removed(checkpoints - record.checkpoints, freed)

        result, removed = self._db.write(commit, Purpose.UPKEEP)
        self.removed = self.removed.plus(removed)
        time.sleep(_PAUSE)
        return result

    def _thread(self, txn: Transaction) -> Thread:
        thread = Thread.at(txn, self._key)
        if thread is None or thread.cache_key != self._identity:
            raise _OvertakenError
        if self._generation is not None:
            if thread.record.generation != self._generation:
                raise _OvertakenError
            self._read_new_headers(thread)
        return thread

    def _start(self, thread: Thread) -> bool:
        self._generation, self._log_end = thread.record.generation, thread.log.end
        self.new_parents, self.new_pointers = set(), {}
        return is_short(thread)

    def _read_new_headers(self, thread: Thread) -> None:
        for header in _headers_since(thread.log, self._log_end):
            if header.parent is not None:
                self.new_parents.add(header.parent)
            for transcript_id, head in transcripts.pointers(header.refs()):
                self.new_pointers[transcript_id] = max(
                    head, self.new_pointers.get(transcript_id, 0)
                )
        self._log_end = thread.log.end

    def _wait_for_other_collector(self) -> bool:
        """False if the thread is gone."""

        def look(thread: Thread) -> tuple[int, bool]:
            return thread.record.generation, is_short(thread)

        self._generation = last = None
        try:
            while (now := self.read(look)) != last and not now[1]:
                last = now
                time.sleep(_QUIET)
        except _OvertakenError:
            return False
        return True

    def _free_bytes(self) -> None:
        start = self.write(_Start.of)
        listed = self.read(dead_rows.list_rows)
        # A row that has been overwritten since the start may have left its values in a cache.
        if start.rows != sum(address < start.ends[0] for address in _records(listed)):
            raise ConflictError
        live = roots.mark(self, listed)
        for which, spans in enumerate(live):
            address: int | None = 0
            while address is not None:
                address = self.write(partial(_sweep, which, spans, start.ends[which], address))
        size, largest = sum(n for spans in live for _, n in spans), roots.largest(listed)

        def finish(thread: Thread) -> None:
            record = thread.record
            record.live_bytes = size
            record.new_bytes = sum(stream.end for stream in _streams(thread)) - sum(start.ends)
            if record.largest == start.largest:
                record.largest = largest

        self._commit(finish)


class _Start(NamedTuple):
    """The thread as marking starts. Bytes beyond the `ends` of its streams are not touched."""

    ends: tuple[int, ...]
    rows: int
    largest: int

    @classmethod
    def of(cls, thread: Thread) -> "_Start":
        record = thread.record
        rows = record.checkpoints + record.tombstones + record.tasks
        return cls(tuple(stream.end for stream in _streams(thread)), rows, record.largest)


def _streams(thread: Thread) -> tuple[Stream, Stream]:
    return thread.log, thread.heap.stream


def _abandoned(thread: Thread) -> list[tombstones.Chosen]:
    return list(tombstones.with_subgraph_runs(thread, dead_rows.abandoned_runs(thread)))


def _records(listed: list[dead_rows.Rows]) -> Iterator[int]:
    """The address in the log of each checkpoint's header, and of each task's writes."""
    for rows in listed:
        yield from (entry.row.header[0] for entry in rows.entries.values())
        yield from (task.record[0] for task in rows.tasks)


def _headers_since(log: Stream, address: int) -> Iterator[Header]:
    """The log's other records are a task's writes, which are a pair, and replay bases, maps."""
    if address < log.end:
        records: Any = msgpack.Unpacker(
            use_list=False, strict_map_key=False, unicode_errors="surrogatepass", max_buffer_size=0
        )
        for start, data in log.segments([(address, log.end - address)]):
            records.feed(data[max(0, address - start) :])
        for record in records:
            if isinstance(record, tuple) and len(record) == len(Header._fields):
                yield Header(*record)


def _sweep(which: int, live: list[Span], end: int, start: int, thread: Thread) -> int | None:
    """Drop dead bytes below `end` from some blocks. Returns where to go on, or None when done."""
    stream = _streams(thread)[which]
    last_block = end - end % BLOCK_SPAN
    is_open = stream.end < last_block + BLOCK_SPAN  # if it has closed since, it waits for next time
    limit = stream.end if is_open else last_block
    stop = min(stream.block_after(start, _BLOCKS), limit)
    spans = live[max(0, bisect_left(live, (start, 0)) - 1) : bisect_left(live, (stop, 0))]
    if is_open:
        spans.append((end, stream.end - end))
    budget = garbage.rewrite_budget(thread)
    _, done = stream.drop_all_but(spans, thorough=False, budget=budget, within=range(start, stop))
    if not done:
        return start
    return stop if stop < limit else None
