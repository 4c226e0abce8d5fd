"""Copying one thread out of a damaged database: whole, or else what is intact of it.

It keeps its number and its streams' addresses, so values stay shared and are not encoded again.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from edgeckpt.checkpoints import catalog, index
from edgeckpt.checkpoints.catalog import Namespace, Thread, ThreadRecord
from edgeckpt.checkpoints.trash import THREAD_TABLES
from edgeckpt.errors import CorruptionError
from edgeckpt.storage import Database, Transaction, encoding
from edgeckpt.storage.tables import BLOCKS, CATALOG, CHECKPOINTS, TRANSCRIPTS, WRITES, Table
from edgeckpt.tools.check.lost_names import Names
from edgeckpt.tools.salvage.readable_checkpoints import Intact
from edgeckpt.values.stream import BLOCK, FRAGMENT, Stream

_BATCH_BYTES = 2_000_000
_LOG, _DATA, _FRAGMENTS = b"L", b"D", b"~"  # in the keys of a thread's blocks

TableRow = tuple[Table, bytes, bytes]


def copy_whole(thread: Thread, target: Database) -> None:
    parts = [*((table, thread.prefix) for table in THREAD_TABLES), (CATALOG, thread.catalog_prefix)]
    _store(target, (row for table, prefix in parts for row in _rows(thread.txn, table, prefix)))
    target.write(lambda txn: _enter(Thread(txn, thread.key, thread.record)))


def stand_in(txn: Transaction, name: str, number: int) -> ThreadRecord:
    """For a thread whose record is lost, with what its other rows tell."""
    prefix = encoding.number(number)
    record = ThreadRecord(
        name, number, has_transcripts=any(txn.scan_unverified(TRANSCRIPTS, prefix))
    )
    for _, rest in _namespace_keys(txn, prefix):
        record.epoch = max(record.epoch, encoding.split_number(rest)[0])
    record.log, record.data = ((_end(txn, prefix, stream), 0) for stream in (_LOG, _DATA))
    return record


def has_every_row(thread: Thread) -> bool:
    """Among rows of different commits, links prove nothing, and only the counts do."""
    record = thread.record
    rows = [key for _, key in _namespace_keys(thread.txn, thread.prefix) if key[0]]
    tasks = [key for _, key, _ in _rows(thread.txn, WRITES, thread.prefix) if key != thread.prefix]
    return (len(rows), len(tasks)) == (record.checkpoints + record.tombstones, record.tasks)


class Remains:
    """What is intact of a thread that fails to verify."""

    def __init__(self, thread: Thread, names: Names) -> None:
        self._thread = thread
        rows = _rows(thread.txn, CATALOG, thread.catalog_prefix + catalog.NAMESPACES)
        self._recorded = [Namespace(*encoding.unpack(row)) for _, _, row in rows]
        numbers = {number for number, _ in _namespace_keys(thread.txn, thread.prefix)}
        self._unrecorded = numbers - {namespace.number for namespace in self._recorded}
        namespaces = {namespace.name: namespace for namespace in self._recorded}
        for number in sorted(self._unrecorded, reverse=True):
            if namespace := self._name(number, names):
                namespaces.setdefault(namespace.name, namespace)
        self._parts = [(namespace, Intact(thread, namespace)) for namespace in namespaces.values()]
        self._parts = [(namespace, intact) for namespace, intact in self._parts if intact.kept]
        self.saved = sum(len(intact.kept) for _, intact in self._parts)

    def has_latest(self, total: int | None) -> bool:
        """Whether the thread is sure to resume where it was, given how many checkpoints it had."""
        if self.saved == total:
            return True
        counted = sum(namespace.count for namespace in self._recorded)
        if self._unrecorded or not self._recorded or total not in (None, counted):
            return False
        heads = {
            (namespace.name, namespace.head[1]) for namespace in self._recorded if namespace.head
        }
        kept = {(namespace.name, id_) for namespace, intact in self._parts for id_ in intact.kept}
        # A subgraph's run matters only while the checkpoint that called it is the latest.
        return all(
            (namespace.name, namespace.head[1]) in kept
            for namespace in self._recorded
            if namespace.head and (namespace.caller is None or namespace.caller in heads)
        )

    def copy(self, target: Database, name: str) -> None:
        thread = self._thread
        transcript_rows = [row for _, intact in self._parts for row in intact.transcript_rows()]
        tasks = [row for _, i in self._parts for kept in i.kept.values() for row in kept.tasks]
        firsts = [CHECKPOINTS, WRITES, *([TRANSCRIPTS] if transcript_rows else [])]
        _store(target, _closed_blocks(thread.txn, thread.prefix + _LOG, thread.log.end))
        _store(target, _closed_blocks(thread.txn, thread.prefix + _DATA, thread.heap.stream.end))
        _store(target, ((table, thread.prefix, b"") for table in firsts))
        _store(target, ((TRANSCRIPTS, *row) for row in transcript_rows))
        _store(target, ((WRITES, *row) for row in tasks))
        record = replace(
            thread.record,
            name=name,
            namespaces=max(thread.record.namespaces, max(self._unrecorded, default=0) + 1),
            checkpoints=self.saved,
            tombstones=0,
            tasks=len(tasks),
            has_transcripts=bool(transcript_rows),
            has_garbage=True,
        )
        tails = _tail(thread.log), _tail(thread.heap.stream)
        target.write(partial(self._rebuild, template=record, tails=tails))

    def _name(self, number: int, names: Names) -> Namespace | None:
        if earlier := names.namespaces.get((self._thread.record.number, number)):
            return Namespace(earlier.name, number, pruned=True, caller=earlier.caller)
        if number == 0:  # the first is the root graph's, unless the thread provably has none
            try:
                self._thread.namespace("")
            except CorruptionError:
                return Namespace("", 0, pruned=True)
        return None

    def _rebuild(
        self, txn: Transaction, template: ThreadRecord, tails: tuple[list[bytes], list[bytes]]
    ) -> None:
        record, prefix = replace(template), self._thread.prefix
        record.log = _closed_part(txn, prefix + _LOG, record.log[0])
        record.data = _closed_part(txn, prefix + _DATA, record.data[0])
        thread = Thread(txn, catalog.thread_key(record.name), record)
        for stream, fragments in zip((thread.log, thread.heap.stream), tails, strict=True):
            for fragment in fragments:
                stream.append(fragment)
        handed_out = max(record.namespaces, *(old.number + 1 for old, _ in self._parts))
        for old, intact in self._parts:
            record.namespaces = old.number  # so that it gets the number that its keys have
            _fill(thread, thread.ensure_namespace(old.name), old, intact)
        record.namespaces = handed_out
        sizes = [kept.entry.row.size for _, i in self._parts for kept in i.kept.values()]
        record.logical_bytes, record.largest = sum(sizes), max(sizes)
        if not record.order:
            thread.touch()
        _enter(thread)


def _fill(thread: Thread, namespace: Namespace, old: Namespace, intact: Intact) -> None:
    positions = [kept.entry.position for kept in intact.kept.values()]
    namespace.count, namespace.oldest, namespace.head = (
        len(positions),
        min(positions),
        max(positions),
    )
    namespace.pruned = old.pruned or namespace.count != old.count
    thread.set_caller(namespace, old.caller)
    for kept in intact.kept.values():
        row = kept.entry.row
        row = row._replace(replay_base=thread.append(kept.replay_base)) if kept.replay_base else row
        index.store(thread, namespace, kept.entry._replace(row=row))


def _enter(thread: Thread) -> None:
    thread.txn.put(CATALOG, catalog.recent_key(thread.record.order), thread.key)
    thread.save()


def _tail(stream: Stream) -> list[bytes]:
    """The fragments of its open block. Zeros, which nothing kept refers to, replace a lost one."""
    fragments = []
    for start in range(stream.end - stream.end % BLOCK, stream.end, FRAGMENT):
        fragment = bytes(min(FRAGMENT, stream.end - start))
        with suppress(CorruptionError):
            fragment = stream.read((start, len(fragment)))
        fragments.append(fragment)
    return fragments


def _closed_blocks(txn: Transaction, prefix: bytes, end: int) -> Iterator[TableRow]:
    stop = prefix + encoding.number(end // BLOCK)
    return (row for row in _rows(txn, BLOCKS, prefix) if row[1] < stop)


def _closed_part(txn: Transaction, prefix: bytes, end: int) -> tuple[int, int]:
    return end - end % BLOCK, sum(len(row) for _, _, row in _rows(txn, BLOCKS, prefix))


def _end(txn: Transaction, prefix: bytes, stream: bytes) -> int:
    """Where the last of a stream's blocks and fragments ends."""
    ends = [0]
    for _, key, _ in _rows(txn, BLOCKS, prefix + stream):
        ends.append((encoding.split_number(key[len(prefix + stream) :])[0] + 1) * BLOCK)
    for _, _, row in _rows(txn, BLOCKS, prefix + _FRAGMENTS + stream):
        start, content = encoding.split_number(txn.codec.unpack(row))
        ends.append(start + len(content))
    return max(ends)


def _namespace_keys(txn: Transaction, prefix: bytes) -> Iterator[tuple[int, bytes]]:
    """The keys of a thread's checkpoints, as the namespace's number and the rest."""
    rows = _rows(txn, CHECKPOINTS, prefix)
    return (encoding.split_number(key[len(prefix) :]) for _, key, _ in rows if key != prefix)


def _rows(txn: Transaction, table: Table, prefix: bytes) -> Iterator[TableRow]:
    return ((table, key, row) for key, row in txn.scan_unverified(table, prefix) if row is not None)


def _store(target: Database, rows: Iterable[TableRow]) -> None:
    def put(txn: Transaction) -> None:
        for row in batch:
            txn.put(*row)

    batch: list[TableRow] = []
    size = 0
    for row in rows:
        batch.append(row)
        size += len(row[1]) + len(row[2])
        if size >= _BATCH_BYTES:
            target.write(put)
            batch, size = [], 0
    if batch:
        target.write(put)
