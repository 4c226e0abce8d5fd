"""A row that only holds consecutive pages of the file, for deleting an item when that is full.

Such a deletion rewrites a page of sketches. That is a long row of a linked table, which cannot be
split, and the pages that a full file keeps free may all lie apart.
"""

from edgeckpt.items.pages import SKETCHES
from edgeckpt.storage import Transaction
from edgeckpt.storage.tables import CATALOG

# The second row never goes, so that the first is never rewritten for the sake of its link.
_KEY, _NEXT_KEY = b"!ballast", b"!ballast."


def keep(txn: Transaction) -> None:
    if txn.get(CATALOG, _NEXT_KEY) != b"1":
        txn.put(CATALOG, _KEY, bytes(SKETCHES.capacity))
        txn.put(CATALOG, _NEXT_KEY, b"1")


def release(txn: Transaction) -> bool:
    """False if there is none."""
    if held := txn.get(CATALOG, _NEXT_KEY) == b"1":
        txn.delete(CATALOG, _KEY)
        txn.put(CATALOG, _NEXT_KEY, b"0")
    return held
