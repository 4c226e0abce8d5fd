"""Storing a thread's rows over several commits, unseen until the last. For imports and copies.

Until then they are trash with a lease. So no reader, sweep or eviction takes them for a thread,
and after a crash they are deleted with the rest of the trash.
"""

from collections.abc import Iterable, Iterator

from edgeckpt.checkpoints import catalog, trash
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.errors import BusyError
from edgeckpt.storage import Transaction, encoding
from edgeckpt.storage.tables import BLOCKS, CATALOG, TRANSCRIPTS, Table

Row = tuple[bytes, bytes, bytes]  # the table's tag, the key after the thread's prefix, the value

TABLES = {table.tag: table for table in (*trash.THREAD_TABLES, CATALOG)}


def rows_of(thread: Thread, tables: Iterable[Table] = TABLES.values()) -> Iterator[Row]:
    """Blocks are still encoded."""
    for table in tables:
        # To verify an empty range reads other threads' rows, which may be damaged.
        if table is not TRANSCRIPTS or thread.record.has_transcripts:
            yield from rows_under(thread, table)


def rows_under(
    thread: Thread, table: Table, part: bytes = b"", start: bytes = b""
) -> Iterator[Row]:
    """Those whose keys begin with `part`, from `start` on. Damage is raised."""
    txn, prefix = thread.txn, thread.catalog_prefix if table is CATALOG else thread.prefix
    scan = txn.scan if table.linked else txn.scan_unverified
    for key, row in scan(table, prefix + part, start=prefix + start):
        if row is None:
            raise txn.damage("a block fails its checksum")
        yield table.tag, key[len(prefix) :], row


def store(
    txn: Transaction, name: str, number: int | None, rows: Iterable[Row], *, last: bool, verb: str
) -> int:
    """Add `rows` to those stored under `number`, which is None at first. Returns the number.

    With the `last` ones, the caller saves the thread's record. `verb` is what a user would repeat.
    """
    is_first = number is None
    number = catalog.new_number(txn) if number is None else number
    prefix, thread_key = encoding.number(number), catalog.thread_key(name)
    # A sentinel: emptying the trash deletes this row first, so it tells whether that has begun.
    if not is_first and txn.get(BLOCKS, prefix) is None:
        raise BusyError(
            f"{txn.codec.path}: thread {name!r} was cleared away while it was arriving, "
            f"by a compaction or after a long pause. {verb} again."
        )
    for tag, key, value in rows:
        table = TABLES[tag]
        txn.put(table, (thread_key + prefix if table is CATALOG else prefix) + key, value)
    if not last:
        trash.renew_lease(txn, prefix, thread_key)
        txn.put(BLOCKS, prefix, b"")
    elif not is_first:
        txn.delete(BLOCKS, prefix)
        txn.delete(CATALOG, trash.TRASH + prefix)
    return number
