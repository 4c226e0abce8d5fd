"""Which threads a database has, for tools that must go on past a damaged one."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import msgpack

from edgeckpt.checkpoints import catalog, trash
from edgeckpt.checkpoints.catalog import THREAD_KEY_BYTES, Namespace, ThreadRecord, is_thread_key
from edgeckpt.errors import CorruptionError
from edgeckpt.storage import Database, Transaction, encoding
from edgeckpt.storage.lmdb import extraction, links
from edgeckpt.storage.tables import CATALOG
from edgeckpt.system.files import translate_os_errors

_PAGE_ROWS = 2000


class CatalogSummary:
    """What some rows of the catalog say about threads. A damaged row, given as None, is skipped."""

    def __init__(self, rows: Iterable[tuple[bytes, bytes | None]]) -> None:
        self.records: dict[bytes, ThreadRecord] = {}  # by key
        self.listed: set[bytes] = set()  # the keys of the threads in the order of use
        self.numbers: set[int] = set()  # of the threads that have a record or are in the trash
        for key, row in rows:
            if row is None:
                continue
            if is_thread_key(key):
                record = self.records[key] = ThreadRecord(*encoding.unpack(row))
                self.numbers.add(record.number)
            elif key.startswith(catalog.RECENT):
                self.listed.add(row)
            elif key.startswith(trash.TRASH):
                self.numbers.add(encoding.split_number(key[len(trash.TRASH) :])[0])

    def lost_keys(self) -> set[bytes]:
        """Of the threads without a sound record. A damaged record's own key cannot be trusted."""
        return self.listed - self.records.keys()


class NameIndex:
    """The names of threads and namespaces on any page of the file, for when a record is lost.

    Free pages count too. No number is used twice, so nothing here can be out of date.
    """

    def __init__(self, directory: str) -> None:
        self.threads: dict[bytes, str] = {}  # by the thread's key
        self.thread_keys: dict[int, bytes] = {}  # by its number
        self.namespaces: dict[tuple[int, int], Namespace] = {}  # by its number and their own
        for key, stored in extraction.rows_of_every_leaf(directory, catalog.THREADS):
            if is_thread_key(key) and (name := _leading_name(stored)) is not None:
                self.threads[catalog.thread_key(name)] = name  # a damaged name matches no key
            if links.checked_link(CATALOG, key, stored) is not None:
                self._add_sound_row(key[:THREAD_KEY_BYTES], key[THREAD_KEY_BYTES:], stored[:-8])

    def _add_sound_row(self, thread_key: bytes, suffix: bytes, row: bytes) -> None:
        if suffix:
            number, suffix = encoding.split_number(suffix)
        else:
            number = ThreadRecord(*encoding.unpack(row)).number
        self.thread_keys[number] = thread_key
        if suffix.startswith(catalog.NAMESPACES):
            namespace = Namespace(*encoding.unpack(row))
            self.namespaces[number, namespace.number] = namespace


class ThreadList(NamedTuple):
    names: list[str]  # first those whose record is unreadable, then from the least recently used
    complete: bool  # False if damage may hide yet other threads


def list_threads(db: Database) -> ThreadList:
    """A thread that exists throughout is listed once, whoever writes meanwhile.

    Unlike `thread_scan`, this reads the threads' own records and not the index by last write. An
    export or an erasure must not miss a thread because that index has lost its row.
    """
    with suppress(CorruptionError):
        return ThreadList([name for _, name in sorted(_orders_and_names(db))], True)
    summary, complete = db.read(_summarize_damaged_catalog)
    lost = lost_names(db.path, summary)
    sound = sorted((record.order, record.name) for record in summary.records.values())
    complete = complete and len(lost) == len(summary.lost_keys())
    return ThreadList(lost + [name for _, name in sound], complete)


def _orders_and_names(db: Database) -> Iterator[tuple[int, str]]:
    def page(txn: Transaction, start: bytes) -> list[tuple[bytes, bytes]]:
        return list(islice(txn.scan(CATALOG, catalog.THREADS, start=start), _PAGE_ROWS))

    start = catalog.THREADS
    while rows := db.read(partial(page, start=start)):
        yield from ((record.order, record.name) for record in CatalogSummary(rows).records.values())
        start = rows[-1][0] + b"\0"


def _summarize_damaged_catalog(txn: Transaction) -> tuple[CatalogSummary, bool]:
    """Also returns whether the summary is sure to mention every thread."""
    records, order = (txn.scan_unverified(CATALOG, p) for p in (catalog.THREADS, catalog.RECENT))
    summary = CatalogSummary(chain(records, order))
    with suppress(CorruptionError):
        return summary, sum(1 for _ in txn.scan(CATALOG, catalog.RECENT)) == len(summary.listed)
    return summary, False


def lost_names(directory: str, summary: CatalogSummary) -> list[str]:
    """The names of the threads without a sound record, as far as any page still has them."""
    if not (keys := summary.lost_keys()):
        return []
    with translate_os_errors(directory):
        names = NameIndex(directory).threads
    return sorted(names[key] for key in keys if key in names)


def is_unreadable(txn: Transaction, name: str) -> bool:
    """Whether the thread's record is in its place, and fails its checksum."""
    key = catalog.thread_key(name)
    return next(txn.scan_unverified(CATALOG, key), None) == (key, None)


def discard_unreadable(txn: Transaction, name: str) -> None:
    """Like `trash.discard`, with the thread's number and order taken from its other rows."""
    key = catalog.thread_key(name)
    own = [found[len(key) :] for found, row in txn.scan_unverified(CATALOG, key) if row is not None]
    recent = [found for found, row in txn.scan_unverified(CATALOG, catalog.RECENT) if row == key]
    for found in (key, *recent):
        txn.delete(CATALOG, found)
    for number in {encoding.split_number(rest)[0] for rest in own}:
        marker = trash.TRASH + encoding.number(number)
        if txn.get(CATALOG, marker) is None:  # or it is an earlier thread's, or an import's
            txn.put(CATALOG, marker, encoding.pack((key, 0)))


def _leading_name(row: bytes) -> str | None:
    """A thread's record starts with its name, which damage further on leaves readable."""
    unpacker = msgpack.Unpacker(unicode_errors="surrogatepass", max_buffer_size=len(row))
    unpacker.feed(row)
    with suppress(ValueError, TypeError, msgpack.UnpackException):
        unpacker.read_array_header()
        if isinstance(name := unpacker.unpack(), str):
            return name
    return None
