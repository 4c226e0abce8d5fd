"""Restoring everything: a copy of the backup takes the place of the data file.

Its threads get numbers above all that the database has used. So to a process that goes on with it,
each thread has been deleted and imported, which its caches and its unfinished work allow for.

The backup's cache is left out, since its entries may have been cleared or have expired since.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from edgeckpt.checkpoints import catalog, restores, trash, undone_runs
from edgeckpt.checkpoints.catalog import THREAD_KEY_BYTES, ThreadRecord
from edgeckpt.errors import CorruptionError
from edgeckpt.storage import Database, Transaction, encoding, replacement, rewriting
from edgeckpt.storage.lmdb import data_file
from edgeckpt.storage.lmdb.marker import Marker
from edgeckpt.storage.rewriting import Row
from edgeckpt.storage.tables import CAP_KEY, CATALOG, Table, is_cache_row
from edgeckpt.tools.check.thread_list import CatalogSummary


class _Kept(NamedTuple):
    """What the new file takes over from the old."""

    marker: Marker
    last_number: int = 0
    cap: bytes | None = None


def restore(directory: str, backup: Database, timeout: float) -> None:
    def write_draft(kept: _Kept) -> None:
        backup.read(partial(_write_draft, directory, kept))

    with suppress(CorruptionError):
        if data_file.exists(directory):
            with Database(directory, cipher=backup.cipher) as db:
                db.engine.replace_file(lambda: write_draft(_kept_of(db)), timeout)
                return
    # A process that has the damaged file open is told to open the database again.
    fresh = _Kept(Marker.new(backup.engine.key_check))
    replacement.replace_unopened(directory, partial(write_draft, fresh), timeout)


def _kept_of(db: Database) -> _Kept:
    marker = db.engine.marker()
    marker = marker.restarted(0, marker.writes + 1)
    return db.read(lambda txn: _Kept(marker, catalog.last_number(txn), txn.get(CATALOG, CAP_KEY)))


def _write_draft(directory: str, kept: _Kept, txn: Transaction) -> None:
    """`txn` reads the backup, and its changes go only to the draft."""
    last = catalog.last_number(txn)
    lowest = min(CatalogSummary(txn.scan(CATALOG, b"")).numbers, default=last + 1)
    shift = max(0, kept.last_number + 1 - lowest)
    restores.record(txn, shift)
    catalog.set_last_number(txn, last + shift)
    undone_runs.note_restore(txn)
    trash.end_leases(txn)
    if kept.cap:
        txn.put(CATALOG, CAP_KEY, kept.cap)
    database_id = txn.snapshot.marker().database_id or kept.marker.database_id
    marker = kept.marker._replace(database_id=database_id)
    rewriting.write_draft(txn, directory, marker, partial(_renumbered, shift))


def _renumbered(shift: int, table: Table, rows: Iterator[Row]) -> Iterator[Row]:
    def shifted(key: bytes, at: int) -> bytes:
        number, rest = encoding.split_number(key[at:])
        return key[:at] + encoding.number(number + shift) + rest

    for key, payload in rows:
        if is_cache_row(table, key):
            continue
        if table in trash.THREAD_TABLES:
            yield shifted(key, 0), payload
        elif table is not CATALOG:
            yield key, payload
        elif catalog.is_thread_key(key):
            record = ThreadRecord(*encoding.unpack(payload))
            record = replace(record, number=record.number + shift)
            yield key, encoding.pack(catalog.thread_fields(record))
        elif key.startswith(catalog.THREADS):
            yield shifted(key, THREAD_KEY_BYTES), payload
        elif key.startswith(trash.TRASH):
            yield shifted(key, len(trash.TRASH)), payload
        else:
            yield key, payload
