"""Writing the draft of a data file whose rows are another's, each converted on the way."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from edgeckpt.errors import StorageFullError
from edgeckpt.storage import encoding, space
from edgeckpt.storage.lmdb import commit, data_file, repacking, rows
from edgeckpt.storage.lmdb.links import SENTINEL
from edgeckpt.storage.lmdb.marker import Marker
from edgeckpt.storage.lmdb.pages import PAGE_SIZE
from edgeckpt.storage.lmdb.snapshot import OWN_PAGES
from edgeckpt.storage.tables import CAP_KEY, CATALOG, TABLES, Table
from edgeckpt.storage.transaction import Transaction

Row = tuple[bytes, bytes]  # a key and its whole payload, still encoded in an encoded table
Convert = Callable[[Table, Iterator[Row]], Iterable[Row]]  # it must keep the keys in order

# Blobs and blocks come before the tables that record their sizes.
_ORDER = TABLES[::-1]


def write_draft(txn: Transaction, directory: str, marker: Marker, convert: Convert) -> None:
    """Of all that the read `txn` sees, with its own changes. Damage is raised, and not copied."""
    changes = commit.as_stored(txn.codec, txn.overlay.changes() | txn.changes)

    cap = encoding.unpack(row) if (row := txn.get(CATALOG, CAP_KEY)) else None

    def content(table: Table) -> Iterable[Row]:
        found = txn.snapshot.rows(table).payloads(changes.get(table, ()))
        converted = convert(table, (row for row in found if row[0] != SENTINEL))
        if table.linked:
            return rows.sealed(table, chain([(SENTINEL, b"")], converted))
        # Under a cap, the old file may fit only because it has been repacked so.
        return (repacking.cut_to_fill if cap else rows.sealed)(table, converted)

    size = (OWN_PAGES + data_file.write_draft(directory, marker, content, _ORDER)) * PAGE_SIZE
    if cap and size > space.live_limit(cap):
        raise StorageFullError(
            f"{directory}: its new data of {size:,} bytes would leave no room under the size cap "
            f"of {cap:,}, so nothing was changed. Raise the cap with `edgeckpt cap`, and try again."
        )
