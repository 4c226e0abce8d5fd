"""Removing store items, in ways that work on a full disk."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from edgeckpt.errors import StorageFullError
from edgeckpt.items import reserved_pages
from edgeckpt.retention.removal import retry_smaller
from edgeckpt.storage import Purpose, Transaction, Writable

T = TypeVar("T")

_ITEMS_PER_COMMIT = 256


def delete_items(db: Writable, function: Callable[[Transaction], T]) -> T:
    """If the file is full, retry with the consecutive pages that a placeholder row holds for it."""
    try:
        return db.write(function, Purpose.DELETION)
    except StorageFullError:
        if not db.write(reserved_pages.release, Purpose.DELETION):
            raise
    try:
        return db.write(function, Purpose.DELETION)
    finally:
        with suppress(StorageFullError):  # then the next put with a vector restores the row
            db.write(reserved_pages.ensure, Purpose.DELETION)


def remove_in_steps(db: Writable, remove: Callable[[Transaction, int], int]) -> int:
    """Call `remove(txn, limit)` until it removes fewer than `limit` items. Returns the total."""

    def delete(limit: int) -> int:
        if limit == 1:  # the last resort
            return delete_items(db, lambda txn: remove(txn, 1))
        return db.write(lambda txn: remove(txn, limit), Purpose.DELETION)

    total, limit = 0, _ITEMS_PER_COMMIT
    while True:
        count, limit = retry_smaller(delete, limit)
        total += count
        if count < limit:
            return total
        limit = min(_ITEMS_PER_COMMIT, limit + 1 + limit // 4)
