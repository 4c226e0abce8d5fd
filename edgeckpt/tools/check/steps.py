"""The steps of a check. Each is one short transaction, whose arguments and result can be pickled.

A step that pages through rows takes the key to start at, and returns the next one last.
"""

from collections.abc import Callable, Iterator
from typing import Any

from edgeckpt.checkpoints import catalog, trash
from edgeckpt.checkpoints.catalog import THREAD_KEY_BYTES, Thread, ThreadRecord, is_thread_key
from edgeckpt.errors import CorruptionError, EdgeError
from edgeckpt.items import reading
from edgeckpt.storage import Codec, Database, Transaction, encoding, timeline
from edgeckpt.storage.tables import BLOCKS, CATALOG, Table
from edgeckpt.tools.check import threads
from edgeckpt.tools.check.reports import Problem
from edgeckpt.tools.check.thread_list import CatalogSummary

_PAGE_ROWS, _PAGE_BYTES = 2000, 4_000_000
_CACHE_BYTES = 4_000_000
SETTINGS = b"!"  # what the keys of the catalog's single rows start with


class StepFailed(EdgeError):
    """A step met damage that it could not go past."""


def run(db: Database, step: Callable[..., Any], *arguments: Any, codec: Codec | None = None) -> Any:
    def in_transaction(txn: Transaction) -> Any:
        txn.use_empty_cache(_CACHE_BYTES)
        txn.codec = codec or txn.codec
        return step(txn, *arguments)

    try:
        return db.read(in_transaction)
    except CorruptionError as error:
        raise StepFailed(cause(error)) from error


def cause(error: CorruptionError) -> str:
    """The message without the path, and without the advice to run a check."""
    return str(error).partition(" is damaged: ")[2].rpartition(". `edgeckpt")[0] or str(error)


def catalog_page(
    txn: Transaction, start: bytes
) -> tuple[CatalogSummary, list[Problem], bytes | None]:
    rows, damage, following = _page(txn, CATALOG, start)
    summary, problems = CatalogSummary(rows), list(damage)
    for key, row in rows:
        name = summary.records[key].name if key in summary.records else None
        try:
            problems += [Problem(what, name) for what in _catalog_faults(txn, key, row)]
        except CorruptionError:
            if not damage:  # or it is that same damage again
                problems.append(Problem("the catalog is damaged"))
    return summary, problems, following


def _catalog_faults(txn: Transaction, key: bytes, row: bytes) -> Iterator[str]:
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


def verify_thread(txn: Transaction, name: str) -> int:
    """Returns how many checkpoints it has, or 0 if it was deleted after it was listed."""
    thread = Thread.find(txn, name)
    if thread is None:
        return 0
    threads.verify(thread)
    return thread.record.checkpoints


def table_page(
    txn: Transaction, table: Table, start: bytes
) -> tuple[set[int], list[Problem], bytes | None]:
    """The first result is the numbers of the threads that the rows belong to."""
    rows, problems, following = _page(txn, table, start)
    return {encoding.split_number(key)[0] for key, _ in rows}, problems, following


def _page(
    txn: Transaction, table: Table, start: bytes
) -> tuple[list[tuple[bytes, bytes]], list[Problem], bytes | None]:
    rows: list[tuple[bytes, bytes]] = []
    problems, size, following = [], 0, None
    for key, row in txn.scan_unverified(table, b"", start=start):
        if row is None:
            problems.append(Problem(f"table {table.name}: a row fails its checksum"))
        elif rows and key <= rows[-1][0]:
            raise txn.damage("its rows are out of order")
        elif len(rows) >= _PAGE_ROWS or size >= _PAGE_BYTES:
            following = key
            break
        else:
            rows.append((key, b"" if table == BLOCKS else row))
            size += len(row)
    if table.linked and not problems and has_gaps(txn, table, start, following):
        problems.append(Problem(f"table {table.name}: rows are missing"))
    return rows, problems, following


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
    """Read all its items, to find which namespaces are affected once `raw.verify` has failed."""
    reading.summary_of(txn, stem)
    for row in reading.newest_in(txn, stem):
        reading.find(txn, stem, row.key)
        reading.body_of(txn, row)
        reading.vectors_of(txn, row)
