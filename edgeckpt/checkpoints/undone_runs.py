"""Refusing the writes of a run that began before its thread was restored.

Thread numbers serve as the clock, since they only rise, across a restore too. A run notes the last
number as it reads its state, and each restore takes a new one.
"""

from edgeckpt.checkpoints import catalog
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.errors import EdgeError
from edgeckpt.storage import Transaction, encoding
from edgeckpt.storage.tables import CATALOG

_KEY = b"!restored"  # with a thread's prefix added, for one that was restored alone

now = catalog.last_number


def note_restore(txn: Transaction, thread: Thread | None = None) -> None:
    """Of `thread`, or of the whole database."""
    moment = catalog.new_number(txn)
    if thread:
        txn.put(CATALOG, _KEY + thread.prefix, encoding.pack(moment))
    txn.put(CATALOG, _KEY, encoding.pack((moment, _last_restores(txn)[1] if thread else moment)))


def refuse_if_undone(txn: Transaction, name: str, began: int) -> None:
    last, whole = _last_restores(txn)
    if began < last and (began < whole or began < _restored_alone(Thread.find(txn, name))):
        raise EdgeError(
            f"{txn.codec.path}: thread {name!r} was restored from a backup while a run built on "
            "it. Read the thread again, and run from its latest state."
        )


def was_restored(thread: Thread) -> bool:
    last, whole = _last_restores(thread.txn)
    return thread.record.number < last and bool(
        thread.record.number < whole or _restored_alone(thread)
    )


def _last_restores(txn: Transaction) -> tuple[int, int]:
    """The last of any kind, and the last whole one."""
    row = txn.get(CATALOG, _KEY)
    return (0, 0) if row is None else encoding.unpack(row)


def _restored_alone(thread: Thread | None) -> int:
    row = thread.txn.get(CATALOG, _KEY + thread.prefix) if thread else None
    return 0 if row is None else encoding.unpack(row)
