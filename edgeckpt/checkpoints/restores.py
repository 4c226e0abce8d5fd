"""The list of a database's whole restores, by which `push` tells that its history has forked."""

import os
from typing import NamedTuple

from edgeckpt.checkpoints import catalog
from edgeckpt.storage import Transaction, encoding
from edgeckpt.storage.tables import CATALOG

_KEY = b"!restores"


class Restore(NamedTuple):
    id: str
    age: int  # of the backup's last write to a thread, in milliseconds. Later ones were undone
    shift: int  # what was added to the number of each thread


def record(txn: Transaction, shift: int = 0) -> None:
    """Call it on the restored data, before any thread in that is written to."""
    newest = next(catalog.newest_first(txn), None)
    age = int(newest.thread(txn).record.age * 1000) if newest else 0
    restore = Restore(os.urandom(8).hex(), age, shift)
    txn.put(CATALOG, _KEY, encoding.pack([*listed(txn), restore]))


def listed(txn: Transaction) -> tuple[Restore, ...]:
    """Oldest first."""
    row = txn.get(CATALOG, _KEY)
    return () if row is None else tuple(Restore(*fields) for fields in encoding.unpack(row))
