"""Threads and namespaces: their names, their numbers, and the order in which they were used."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from edgeckpt.checkpoints import growth
from edgeckpt.checkpoints.latest_rows import LatestRows
from edgeckpt.checkpoints.records import Position
from edgeckpt.errors import CorruptionError, NotFoundError
from edgeckpt.storage import Transaction, Value, encoding, timeline
from edgeckpt.storage.tables import CATALOG, CHECKPOINTS, WRITES
from edgeckpt.values.heap import Heap, Ref
from edgeckpt.values.stream import Span, Stream

THREADS, RECENT = b"t", b"r"  # RECENT lists the threads by their last write
NAMESPACES, CALLS = b"n", b"c"  # under a thread's own prefix
THREAD_KEY_BYTES = len(THREADS + encoding.digest(""))
_LAST_NUMBER = b"!threads"
_REORDER_INTERVAL = 1_000_000  # microseconds for which the newest thread keeps its row in RECENT
_ROW_BYTES = 75  # about what a checkpoint's or a task's row takes, with its key
_INLINE_METADATA = 2048  # so that listing and filtering need only the log
_THREADS_KEPT, _NAMESPACES_KEPT = 128, 8


@dataclass(slots=True)
class ThreadRecord:
    """A thread's row in the catalog. Exports name its fields: see `tools/export/archive.py`."""

    name: str
    number: int  # never used again, even after the thread is deleted
    created: float = 0.0
    updated: float = 0.0
    age: float = 0.0  # the database's age, in seconds, at the last write
    order: int = 0  # the timestamp of the last write, which is its key in RECENT
    epoch: int = 0  # sorts checkpoints before their ids do; rises when the clock has gone back
    revision: int = 0  # in cache keys; rises when a checkpoint's ancestors may have changed
    generation: int = 0  # in cache keys; rises with each GC
    namespaces: int = 0  # numbers handed out
    checkpoints: int = 0
    tombstones: int = 0
    tasks: int = 0  # rows of writes
    logical_bytes: int = 0  # what its checkpoints would take, each stored whole
    largest: int = 0  # of its checkpoints
    has_calls: bool = False  # some namespace has a `caller`
    has_transcripts: bool = False
    has_garbage: bool = False  # the streams may hold bytes that nothing needs
    live_bytes: int = 0  # in the streams, at the last GC; negated while one is unfinished
    new_bytes: int = 0  # appended since
    log: tuple[int, int] = (0, 0)  # each stream's end, and the size of its closed blocks
    data: tuple[int, int] = (0, 0)

    @property
    def needs_collection(self) -> bool:
        """Whether GC may free something."""
        return self.tombstones > 0 or (self.has_garbage and self.new_bytes > 0)

    @property
    def has_unfinished_collection(self) -> bool:
        return self.live_bytes < 0

    @property
    def holds_removed_history(self) -> bool:
        return self.tombstones > 0 or self.has_unfinished_collection

    def mark_collection_unfinished(self) -> None:
        """No put then starts another GC, but a sweep or the size cap does."""
        self.live_bytes = -max(1, abs(self.live_bytes) + self.new_bytes)
        self.has_garbage, self.new_bytes = True, 1


@dataclass(slots=True)
class Namespace:
    name: str
    number: int
    count: int = 0  # `count`, `head` and `oldest` leave tombstoned checkpoints out
    head: Position | None = None
    oldest: Position | None = None
    pruned: bool = False  # checkpoints have been removed from it
    # The namespace and checkpoint id that started this subgraph run. None for the root graph, and
    # for a subgraph that keeps its state between runs.
    caller: tuple[str, str] | None = None
    latest: LatestRows = field(default_factory=LatestRows, compare=False, repr=False)  # not stored

    @property
    def head_id(self) -> str | None:
        return self.head[1] if self.head else None


thread_fields = attrgetter(*(each.name for each in fields(ThreadRecord)))
namespace_fields = attrgetter(*(each.name for each in fields(Namespace) if each.compare))


class Thread:
    """One thread inside a transaction. Changes to it and its namespaces wait for `save`.

    Whatever changes a thread's rows also changes its record. So while the record's row stays the
    same, the next write can go on with this object: see `keep` and `for_writing`.
    """

    __slots__ = (
        "_loaded",
        "_saved",
        "catalog_prefix",
        "heap",
        "key",
        "log",
        "prefix",
        "record",
        "txn",
    )

    def __init__(self, txn: Transaction, key: bytes, record: ThreadRecord) -> None:
        self.txn, self.key, self.record = txn, key, record
        self.prefix = encoding.number(record.number)  # of its keys in all tables but the catalog
        self.catalog_prefix = key + self.prefix
        self.log = Stream(txn, self.prefix, b"L", *record.log)
        self.heap = Heap(txn, self.cache_key, Stream(txn, self.prefix, b"D", *record.data))
        self._loaded: dict[str, tuple[Namespace, bytes, bytes | None]] = {}  # with key and row
        self._saved = b""  # the record's row at the last `save`

    @property
    def cache_key(self) -> bytes:
        """Includes the creation time, since a file copied over ours may reuse thread numbers."""
        return self.catalog_prefix + encoding.pack(self.record.created)

    @classmethod
    def find(cls, txn: Transaction, name: str) -> "Thread | None":
        return cls.at(txn, thread_key(name))

    @classmethod
    def at(cls, txn: Transaction, key: bytes) -> "Thread | None":
        row = txn.get(CATALOG, key)
        return None if row is None else cls(txn, key, ThreadRecord(*encoding.unpack(row)))

    @classmethod
    def for_writing(cls, txn: Transaction, name: str) -> "Thread":
        """The object that the last write kept, if it is still true. A missing thread is created."""
        thread: Thread | None = txn.kept.pop(name, None)
        if thread is None or txn.get(CATALOG, thread.key) != thread._saved:
            thread = cls.find(txn, name)
        if thread is None:
            thread = cls(txn, thread_key(name), ThreadRecord(name, new_number(txn)))
            # A scan verifies the link from the row before it. An empty first row keeps that in the
            # thread, so that damage to a neighbouring thread cannot fail the scan.
            for table in (CHECKPOINTS, WRITES):
                txn.put(table, thread.prefix, b"")
        return thread

    def namespace(self, name: str) -> Namespace | None:
        if name not in self._loaded:
            key = self._namespace_key(name)
            if (row := self.txn.get(CATALOG, key)) is None:
                return None
            self._loaded[name] = Namespace(*encoding.unpack(row)), key, row
        return self._loaded[name][0]

    def ensure_namespace(self, name: str) -> Namespace:
        if name in self._loaded:
            return self._loaded[name][0]
        namespace = self.namespace(name)
        if namespace is None:
            namespace = Namespace(name, self.record.namespaces)
            namespace.latest.tasks_above = b""  # it has no rows yet
            self.record.namespaces += 1
            self._loaded[name] = namespace, self._namespace_key(name), None
        return namespace

    def namespaces(self) -> list[Namespace]:
        """All of them, in the order of their first use."""
        for key, row in self.txn.scan(CATALOG, self.catalog_prefix + NAMESPACES):
            namespace = Namespace(*encoding.unpack(row))
            self._loaded.setdefault(namespace.name, (namespace, key, row))
        return sorted((loaded[0] for loaded in self._loaded.values()), key=attrgetter("number"))

    def drop_namespace(self, namespace: Namespace) -> None:
        self.set_caller(namespace, None)
        self.txn.delete(CATALOG, self._loaded.pop(namespace.name)[1])

    def prefix_of(self, namespace: Namespace) -> bytes:
        return self.prefix + encoding.number(namespace.number)

    def set_caller(self, namespace: Namespace, caller: tuple[str, str] | None) -> None:
        if caller != namespace.caller:
            number = encoding.number(namespace.number)
            if namespace.caller:
                self.txn.delete(CATALOG, self._calls_prefix(*namespace.caller) + number)
            if caller:
                self.txn.put(
                    CATALOG, self._calls_prefix(*caller) + number, encoding.text(namespace.name)
                )
                self.record.has_calls = True
            namespace.caller = caller

    def called_by(
        self, namespace: Namespace, checkpoint_id: str, *, last: int | None = None
    ) -> list[Namespace]:
        """The namespaces of the subgraph runs that this checkpoint's tasks started, in order."""
        if not self.record.has_calls:
            return []
        prefix = self._calls_prefix(namespace.name, checkpoint_id)
        if last is None:
            rows = list(self.txn.scan(CATALOG, prefix))
        else:
            rows = list(islice(self.txn.scan_back(CATALOG, prefix), last))[::-1]
        return [found for _, name in rows if (found := self.namespace(encoding.from_text(name)))]

    def append_to_log(self, record: Any) -> Span:
        return self.log.append(encoding.pack(record))

    def read_from_log(self, span: Span) -> Any:
        return encoding.unpack(self.log.read(span))

    def store_metadata(self, value: Value, previous: Ref | None) -> Ref:
        if len(value[1]) < _INLINE_METADATA:
            return value
        return self.heap.store(value, [previous] if previous else ())

    def disk_bytes(self) -> int:
        """Its compressed streams and its rows, without the free room in their pages."""
        record = self.record
        rows = record.checkpoints + record.tombstones + record.tasks + 4
        return self.log.disk_bytes() + self.heap.stream.disk_bytes() + rows * _ROW_BYTES

    def disk_bytes_if_readable(self) -> int:
        """0 for a damaged thread, so that measuring one does not keep it from being deleted."""
        try:
            return self.disk_bytes()
        except CorruptionError:
            return 0

    def touch(self) -> None:
        """Record a write: set the thread's dates, and move it to the end of RECENT."""
        txn, record = self.txn, self.record
        moment = timeline.now(txn)
        if not record.created:
            record.created = moment.wall
            self.heap.owner = self.cache_key
        record.updated, record.age = moment.wall, moment.age
        microseconds = int(moment.wall * 1e6)
        newest = record.order and record.order == moment.order
        if not (newest and 0 <= microseconds - record.order < _REORDER_INTERVAL):
            if record.order:
                txn.delete(CATALOG, recent_key(record.order))
            record.order = max(microseconds, moment.order + 1)
            txn.put(CATALOG, recent_key(record.order), self.key)
            timeline.record(txn, timeline.Moment(*moment[:4], record.order))
            growth.sample(txn, moment.wall)

    def save(self) -> None:
        record, log, data = self.record, self.log, self.heap.stream
        record.new_bytes += log.end - record.log[0] + data.end - record.data[0]
        record.log, record.data = (log.end, log.closed_bytes), (data.end, data.closed_bytes)
        self._saved = encoding.pack(thread_fields(record))
        self.txn.put(CATALOG, self.key, self._saved)
        for name, (namespace, key, stored) in self._loaded.items():
            if (row := encoding.pack(namespace_fields(namespace))) != stored:
                self.txn.put(CATALOG, key, row)
                self._loaded[name] = namespace, key, row

    def keep(self) -> None:
        """Leave this object for the thread's next write. It must have been saved."""
        self.log.rows.clear()
        self.heap.stream.rows.clear()
        if len(self._loaded) > _NAMESPACES_KEPT:
            self._loaded = dict(list(self._loaded.items())[-_NAMESPACES_KEPT:])
        kept = self.txn.kept
        kept[self.record.name] = self
        if len(kept) > _THREADS_KEPT:
            del kept[next(iter(kept))]

    def _namespace_key(self, name: str) -> bytes:
        return self.catalog_prefix + NAMESPACES + encoding.digest(name)

    def _calls_prefix(self, namespace: str, checkpoint_id: str) -> bytes:
        return self.catalog_prefix + CALLS + encoding.digest(f"{namespace}\0{checkpoint_id}")


def find_namespace(txn: Transaction, thread_id: str, name: str) -> tuple[Thread, Namespace] | None:
    thread = Thread.find(txn, thread_id)
    return (thread, namespace) if thread and (namespace := thread.namespace(name)) else None


def thread_key(name: str) -> bytes:
    return THREADS + encoding.digest(name)


def is_thread_key(key: bytes) -> bool:
    return key.startswith(THREADS) and len(key) == THREAD_KEY_BYTES


def recent_key(order: int) -> bytes:
    return RECENT + order.to_bytes(8, "big")


def last_number(txn: Transaction) -> int:
    """The highest number that any thread has been given."""
    row = txn.get(CATALOG, _LAST_NUMBER)
    return 0 if row is None else encoding.unpack(row)


def set_last_number(txn: Transaction, number: int) -> None:
    txn.put(CATALOG, _LAST_NUMBER, encoding.pack(number))


def new_number(txn: Transaction) -> int:
    number = last_number(txn) + 1
    set_last_number(txn, number)
    return number


class RecentRow(NamedTuple):
    """A thread's row in RECENT, which can be read even if the thread's record is damaged."""

    order: int
    key: bytes  # the thread's; empty for a damaged range of RECENT that ends at `order`

    def thread(self, txn: Transaction) -> Thread:
        if not self.key:
            raise txn.damage("a part of the list of threads is damaged or missing")
        thread = Thread.at(txn, self.key)
        if thread is None:
            raise txn.damage("the list of threads names one that is missing")
        return thread


def oldest_first(txn: Transaction, after: int = 0) -> Iterator[RecentRow]:
    """The threads whose `order` is above `after`, least recently written first. Skips damage."""
    while True:
        try:
            for row_key, key in txn.scan(CATALOG, RECENT, start=recent_key(after + 1)):
                after = int.from_bytes(row_key[len(RECENT) :], "big")
                yield RecentRow(after, key)
            return
        except CorruptionError:
            rows = txn.scan_unverified(CATALOG, RECENT, start=recent_key(after + 1))
            sound = next((row_key for row_key, row in rows if row is not None), None)
        if sound is None:
            yield RecentRow(max(after + 1, timeline.now(txn).order), b"")
            return
        # Always advance: a scan may fail even from a sound row, if that row is not yet committed.
        after = max(after + 1, int.from_bytes(sound[len(RECENT) :], "big") - 1)
        yield RecentRow(after, b"")


def newest_first(txn: Transaction, before: int | None = None) -> Iterator[RecentRow]:
    below = None if before is None else recent_key(before)
    for row_key, key in txn.scan_back(CATALOG, RECENT, below=below):
        yield RecentRow(int.from_bytes(row_key[len(RECENT) :], "big"), key)


@contextmanager
def name_in_errors(thread: str) -> Iterator[None]:
    try:
        yield
    except CorruptionError as error:
        add_name(error, thread)
        raise


def add_name(error: BaseException, thread: str) -> None:
    """Add the thread's id to a report of damage."""
    if isinstance(error, CorruptionError):
        error.args = (f"thread {thread[:100]!r}: {error}",)


def require_thread(txn: Transaction, name: str) -> Thread:
    thread = Thread.find(txn, name)
    if thread is None:
        raise NotFoundError(
            f"{txn.codec.path} has no thread {name[:100]!r}. `edgeckpt threads` lists them."
        )
    return thread
