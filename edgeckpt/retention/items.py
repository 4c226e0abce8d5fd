"""Removing many store items, in commits that are small enough for a full disk."""

from collections.abc import Callable

from edgeckpt.engine.transaction import Transaction
from edgeckpt.errors import StorageFullError
from edgeckpt.retention.removal import Remover

_STEP = 256


def remove_in_steps(db: Remover, remove: Callable[[Transaction, int], int]) -> int:
    """Call `remove` until it takes fewer items than it may, and return how many went."""
    total, step = 0, _STEP
    while True:
        try:
            count: int = db.write(lambda txn: remove(txn, step), frees=True)  # noqa: B023
        except StorageFullError:
            if step == 1:
                raise
            step = max(1, step // 8)
            continue
        total += count
        if count < step:
            return total
        step = min(_STEP, step + 1 + step // 4)
