"""A row of zeros that reserves adjacent LMDB pages, for deleting an item from a full file.

Deleting an item rewrites a page of sketches. That is a long row of a linked table, which needs
adjacent LMDB pages, and the free pages of a full file may all be scattered. That is why the
reserve of `storage.space`, which only counts pages, is not enough.
"""

from edgeckpt.items.vector_pages import SKETCHES
from edgeckpt.storage import Transaction
from edgeckpt.storage.tables import CATALOG

# The second row is never deleted, so the first never has to be rewritten to update its link.
_KEY, _NEXT_KEY = b"!ballast", b"!ballast."


def ensure(txn: Transaction) -> None:
    if txn.get(CATALOG, _NEXT_KEY) != b"1":
        txn.put(CATALOG, _KEY, bytes(SKETCHES.capacity))
        txn.put(CATALOG, _NEXT_KEY, b"1")


def release(txn: Transaction) -> bool:
    """Free the reserved pages. False if none were reserved."""
    if held := txn.get(CATALOG, _NEXT_KEY) == b"1":
        txn.delete(CATALOG, _KEY)
        txn.put(CATALOG, _NEXT_KEY, b"0")
    return held
