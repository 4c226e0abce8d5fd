"""The steps of a check. Each is one short transaction, and takes and returns plain data."""

from collections.abc import Callable, Iterator
from typing import Any

from edgeckpt.checkpoints import catalog, trash
from edgeckpt.checkpoints.catalog import THREAD_KEY_BYTES, Thread, ThreadRecord, is_thread_key
from edgeckpt.errors import CorruptionError
from edgeckpt.items import raw, reading
from edgeckpt.storage import Codec, Database, Transaction, encoding, timeline
from edgeckpt.storage.tables import BLOCKS, CATALOG, TABLES, Table
from edgeckpt.tools.check import thread_list, threads
from edgeckpt.tools.check.reports import Problem

_PAGE_ROWS, _PAGE_BYTES = 2000, 4_000_000
_CACHE_BYTES = 4_000_000
SETTINGS = b"!"  # what the keys of the catalog's single rows start with
_BY_NAME = {table.name: table for table in TABLES}


class Failure(Exception):
    """A step met damage that it could not go past."""


def run(db: Database, step: str, *arguments: Any, codec: Codec | None = None) -> Any:
    def in_transaction(txn: Transaction) -> Any:
        txn.use_empty_cache(_CACHE_BYTES)
        txn.codec = codec or txn.codec
        return _STEPS[step](txn, *arguments)

    try:
        return db.read(in_transaction)
    except CorruptionError as error:
        raise Failure(cause(error)) from error


def cause(error: CorruptionError) -> str:
    """The message without the path, and without the advice to run a check."""
    return str(error).partition(" is damaged: ")[2].rpartition(". `edgeckpt")[0] or str(error)


def last_number(txn: Transaction) -> int:
    """The highest that a thread has been given. A reader's changes are dropped."""
    return catalog.new_number(txn) - 1


def catalog_page(txn: Transaction, start: bytes) -> tuple[Any, ...]:
    """Threads as (name, number), the numbers in the trash, faults as (what, name), the next."""
    rows, damage, following = _page(txn, CATALOG, start)
    listed, discarded = [], []
    faults: list[tuple[str, str | None]] = [(what, None) for what in damage]
    for key, row in rows:
        name = None
        if is_thread_key(key):
            record = ThreadRecord(*encoding.unpack(row))
            listed.append((name := record.name, record.number))
        elif key.startswith(trash.TRASH):
            discarded.append(encoding.split_number(key[len(trash.TRASH) :])[0])
        try:
            faults += [(what, name) for what in _catalog_row(txn, key, row)]
        except CorruptionError:
            if not damage:  # or it is that same damage again
                faults.append(("the catalog is damaged", None))
    return listed, discarded, faults, following


def _catalog_row(txn: Transaction, key: bytes, row: bytes) -> Iterator[str]:
    if key.startswith(catalog.RECENT):
        thread = Thread.at(txn, row)
        if thread is None or catalog.recent_key(thread.record.order) != key:
            yield "the list of threads has an entry that belongs to none"
    elif is_thread_key(key):
        record = ThreadRecord(*encoding.unpack(row))
        if catalog.thread_key(record.name) != key:
            yield "its id does not lead to it"
        if txn.get(CATALOG, catalog.recent_key(record.order)) != key:
            yield "it is missing from the list of threads"
        if record.order > timeline.now(txn).order:
            yield "it is newer than the database's last write"
    elif key.startswith(catalog.THREADS):
        number, _ = encoding.split_number(key[THREAD_KEY_BYTES:])
        owner = Thread.at(txn, key[:THREAD_KEY_BYTES])
        discarded = txn.get(CATALOG, trash.TRASH + encoding.number(number))
        if discarded is None and (owner is None or owner.record.number != number):
            yield f"the catalog has rows of thread number {number}, which does not exist"
    elif not key.startswith((SETTINGS, trash.TRASH)):
        yield f"row {key[:24].hex()} of the catalog is of no known kind"


def thread(txn: Transaction, name: str) -> int | None:
    """How many checkpoints it has, or None if it was deleted after it was listed."""
    found = Thread.find(txn, name)
    if found is None:
        return None
    threads.verify(found)
    return found.record.checkpoints


def table_page(txn: Transaction, name: str, start: bytes) -> tuple[Any, ...]:
    """The numbers of the threads that these rows belong to, faults, and the next start."""
    table = _BY_NAME[name]
    rows, faults, following = _page(txn, table, start)
    numbers = sorted({encoding.split_number(key)[0] for key, _ in rows})
    return numbers, faults, following


def _page(
    txn: Transaction, table: Table, start: bytes
) -> tuple[list[tuple[bytes, bytes]], list[str], bytes | None]:
    rows: list[tuple[bytes, bytes]] = []
    faults, size, following = [], 0, None
    for key, row in txn.scan_unverified(table, b"", start=start):
        if row is None:
            faults.append(f"table {table.name}: a row fails its checksum")
        elif rows and key <= rows[-1][0]:
            raise txn.damage("its rows are out of order")
        elif len(rows) >= _PAGE_ROWS or size >= _PAGE_BYTES:
            following = key
            break
        else:
            rows.append((key, b"" if table is BLOCKS else row))
            size += len(row)
    if table.linked and not faults and has_gaps(txn, table, start, following):
        faults.append(f"table {table.name}: rows are missing")
    return rows, faults, following


def has_gaps(txn: Transaction, table: Table, start: bytes = b"", end: bytes | None = None) -> bool:
    try:
        for key, _ in txn.scan(table, b"", start=start):
            if end is not None and key >= end:
                break
    except CorruptionError:
        return True
    return False


def store_problem(namespace: tuple[str, ...] | None, key: str | None, what: str) -> Problem:
    return Problem(what, None, namespace, key) if namespace else Problem(f"store: {what}")


def store_namespace(txn: Transaction, stem: bytes) -> None:
    """Read all its items. It tells who is affected once `store_page` has failed."""
    reading.summary_of(txn, stem)
    for row in reading.newest_in(txn, stem):
        reading.find(txn, stem, row.key)
        reading.body_of(txn, row)
        reading.vectors_of(txn, row)


_STEPS: dict[str, Callable[..., Any]] = {
    "last_number": last_number,
    "catalog_page": catalog_page,
    "lost_threads": lambda txn: thread_list.survey(txn)[1],
    "thread": thread,
    "table_page": table_page,
    "store_page": raw.verify,
    "store_totals": raw.totals,
    "store_namespace": store_namespace,
}
