"""Removing store items, in ways that work on a full disk."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from edgeckpt.errors import StorageFullError
from edgeckpt.items import ballast
from edgeckpt.storage import Purpose, Transaction, Writable

T = TypeVar("T")

_STEP = 256


def delete_items(db: Writable, function: Callable[[Transaction], T]) -> T:
    """Run a deletion of items, with the ballast's pages if it finds no others."""
    write: Callable[[], T] = partial(db.write, function, Purpose.DELETION)
    try:
        return write()
    except StorageFullError:
        if not db.write(ballast.release, Purpose.DELETION):
            raise
    try:
        return write()
    finally:
        with suppress(StorageFullError):  # then the next put with a vector brings it back
            db.write(ballast.keep, Purpose.DELETION)


def remove_in_steps(db: Writable, remove: Callable[[Transaction, int], int]) -> int:
    """Call `remove` until it takes fewer items than it may, and return how many went."""
    total, step = 0, _STEP
    while True:
        write = (
            partial(delete_items, db) if step == 1 else partial(db.write, purpose=Purpose.DELETION)
        )
        try:
            count: int = write(lambda txn: remove(txn, step))  # noqa: B023
        except StorageFullError:
            if step == 1:
                raise
            step = max(1, step // 8)
            continue
        total += count
        if count < step:
            return total
        step = min(_STEP, step + 1 + step // 4)
