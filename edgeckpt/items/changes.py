"""Finding the items that were written since an earlier look, without reading the others."""

from itertools import takewhile
from typing import NamedTuple

from edgeckpt.items import layout, reading
from edgeckpt.items.layout import Namespace
from edgeckpt.storage import Transaction, encoding
from edgeckpt.storage.tables import CATALOG

_COPIES = b"!item_copies"


class Cursor(NamedTuple):
    order: int  # the highest that had been handed out
    copies: int


def cursor(txn: Transaction) -> Cursor:
    row = txn.get(CATALOG, _COPIES)
    return Cursor(layout.read_state(txn).order, 0 if row is None else encoding.unpack(row))


def note_copy(txn: Transaction) -> None:
    """Items that are copied in keep their own order, so no cursor would find them."""
    txn.put(CATALOG, _COPIES, encoding.pack(cursor(txn).copies + 1))


def since(txn: Transaction, earlier: Cursor) -> list[tuple[Namespace, str]] | None:
    """Their namespaces and keys, or None if they may be any.

    If there are some, it also reads one small row for each namespace.
    """
    now = cursor(txn)
    if now.copies != earlier.copies or now.order < earlier.order:
        return None
    return [
        (namespace, row.key)
        for namespace, stem, summary in (reading.namespaces(txn, ()) if now != earlier else ())
        if summary.newest > earlier.order
        for row in takewhile(lambda row: row.order > earlier.order, reading.newest_in(txn, stem))
    ]
