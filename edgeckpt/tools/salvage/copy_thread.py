"""Copying one thread out of a damaged database: whole, or else what is intact of it.

It keeps its number and its streams' addresses, so values stay shared and are not encoded again.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from edgeckpt.checkpoints import catalog
from edgeckpt.checkpoints.catalog import Namespace, Thread, ThreadRecord
from edgeckpt.checkpoints.trash import THREAD_TABLES
from edgeckpt.errors import CorruptionError
from edgeckpt.storage import Database, Transaction, encoding
from edgeckpt.storage.tables import BLOCKS, CATALOG, CHECKPOINTS, TRANSCRIPTS, WRITES, Table
from edgeckpt.tools.check.thread_list import NameIndex
from edgeckpt.tools.salvage.copy_namespace import DamagedNamespace
from edgeckpt.values.stream import BLOCK_SPAN, FRAGMENT, Stream

_BATCH_BYTES = 2_000_000
_LOG, _DATA, _FRAGMENTS = b"L", b"D", b"~"  # in the keys of a thread's blocks

TableRow = tuple[Table, bytes, bytes]


def copy_whole(thread: Thread, target: Database) -> None:
    parts = [*((table, thread.prefix) for table in THREAD_TABLES), (CATALOG, thread.catalog_prefix)]
    _store(target, (row for table, prefix in parts for row in _rows(thread.txn, table, prefix)))
    target.write(lambda txn: _publish(Thread(txn, thread.key, thread.record)))


def reconstruct_record(txn: Transaction, name: str, number: int) -> ThreadRecord:
    """A record for a thread that has lost its own, inferred from its other rows."""
    prefix = encoding.number(number)
    record = ThreadRecord(name, number)
    record.has_transcripts = any(txn.scan_unverified(TRANSCRIPTS, prefix))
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


class DamagedThread:
    """A thread that fails to verify. `readable` counts the checkpoints that can be saved."""

    def __init__(self, thread: Thread, names: NameIndex) -> None:
        self._thread = thread
        rows = _rows(thread.txn, CATALOG, thread.catalog_prefix + catalog.NAMESPACES)
        self._recorded = [Namespace(*encoding.unpack(row)) for _, _, row in rows]
        numbers = {number for number, _ in _namespace_keys(thread.txn, thread.prefix)}
        self._unrecorded = numbers - {namespace.number for namespace in self._recorded}
        namespaces = {namespace.name: namespace for namespace in self._recorded}
        for number in sorted(self._unrecorded, reverse=True):
            if namespace := self._recover_namespace(number, names):
                namespaces.setdefault(namespace.name, namespace)
        parts = (DamagedNamespace(thread, namespace) for namespace in namespaces.values())
        self._parts = [part for part in parts if part.kept]
        self._kept = [kept for part in self._parts for kept in part.kept.values()]
        self.readable = len(self._kept)

    def has_latest(self, total: int | None) -> bool:
        """Whether the thread is sure to resume where it was, given how many checkpoints it had."""
        if self.readable == total:
            return True
        counted = sum(namespace.count for namespace in self._recorded)
        if self._unrecorded or not self._recorded or total not in (None, counted):
            return False
        heads = {(ns.name, ns.head[1]): ns.caller for ns in self._recorded if ns.head}
        kept = {(part.namespace.name, id_) for part in self._parts for id_ in part.kept}
        # A subgraph's run matters only while the checkpoint that called it is the latest.
        return all(head in kept for head, caller in heads.items() if not caller or caller in heads)

    def copy_to(self, target: Database) -> None:
        thread = self._thread
        transcript_rows = [row for part in self._parts for row in part.transcript_rows()]
        tasks = [row for kept in self._kept for row in kept.tasks]
        sizes = [kept.entry.row.size for kept in self._kept]
        firsts = [CHECKPOINTS, WRITES, *([TRANSCRIPTS] if transcript_rows else [])]
        _store(target, _closed_blocks(thread.txn, thread.prefix + _LOG, thread.log.end))
        _store(target, _closed_blocks(thread.txn, thread.prefix + _DATA, thread.heap.stream.end))
        _store(target, ((table, thread.prefix, b"") for table in firsts))
        _store(target, ((TRANSCRIPTS, *row) for row in transcript_rows))
        _store(target, ((WRITES, *row) for row in tasks))
        record = replace(
            thread.record,
            namespaces=max(thread.record.namespaces, max(self._unrecorded, default=0) + 1),
            checkpoints=self.readable,
            tombstones=0,
            tasks=len(tasks),
            has_transcripts=bool(transcript_rows),
            has_garbage=True,
            logical_bytes=sum(sizes),
            largest=max(sizes),
        )
        tails = [_open_fragments(thread.log), _open_fragments(thread.heap.stream)]
        target.write(lambda txn: self._rebuild(txn, replace(record), tails))

    def _recover_namespace(self, number: int, names: NameIndex) -> Namespace | None:
        if earlier := names.namespaces.get((self._thread.record.number, number)):
            return Namespace(earlier.name, number, pruned=True, caller=earlier.caller)
        if number == 0:  # the first is the root graph's, unless the thread provably has none
            try:
                self._thread.namespace("")
            except CorruptionError:
                return Namespace("", 0, pruned=True)
        return None

    def _rebuild(self, txn: Transaction, record: ThreadRecord, tails: list[list[bytes]]) -> None:
        """It changes `record`, so each run of the transaction needs its own copy."""
        prefix = self._thread.prefix
        record.log = _closed_part(txn, prefix + _LOG, record.log[0])
        record.data = _closed_part(txn, prefix + _DATA, record.data[0])
        thread = Thread(txn, catalog.thread_key(record.name), record)
        for stream, fragments in zip((thread.log, thread.heap.stream), tails, strict=True):
            for fragment in fragments:
                stream.append(fragment)
        count = max(record.namespaces, *(part.namespace.number + 1 for part in self._parts))
        for part in self._parts:
            part.rebuild_in(thread)
        record.namespaces = count
        if not record.order:
            thread.touch()
        _publish(thread)


def _publish(thread: Thread) -> None:
    thread.txn.put(CATALOG, catalog.recent_key(thread.record.order), thread.key)
    thread.save()


def _open_fragments(stream: Stream) -> list[bytes]:
    """The fragments of its open block. Zeros, which nothing kept refers to, replace a lost one."""
    fragments = []
    for start in range(stream.end - stream.end % BLOCK_SPAN, stream.end, FRAGMENT):
        fragment = bytes(min(FRAGMENT, stream.end - start))
        with suppress(CorruptionError):
            fragment = stream.read((start, len(fragment)))
        fragments.append(fragment)
    return fragments


def _closed_blocks(txn: Transaction, prefix: bytes, end: int) -> Iterator[TableRow]:
    stop = prefix + encoding.number(end // BLOCK_SPAN)
    return (row for row in _rows(txn, BLOCKS, prefix) if row[1] < stop)


def _closed_part(txn: Transaction, prefix: bytes, end: int) -> tuple[int, int]:
    """Where a stream's closed blocks end, and their size on disk."""
    return end - end % BLOCK_SPAN, sum(len(row) for _, _, row in _rows(txn, BLOCKS, prefix))


def _end(txn: Transaction, prefix: bytes, stream: bytes) -> int:
    """Where the last of a stream's blocks and fragments ends."""
    ends = [0]
    for _, key, _ in _rows(txn, BLOCKS, prefix + stream):
        ends.append((encoding.split_number(key[len(prefix + stream) :])[0] + 1) * BLOCK_SPAN)
    for _, _, row in _rows(txn, BLOCKS, prefix + _FRAGMENTS + stream):
        start, content = encoding.split_number(txn.codec.decode(row))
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
