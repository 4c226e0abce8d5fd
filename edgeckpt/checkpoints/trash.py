"""Deleting a thread. It vanishes in one commit, and its rows then go a few at a time."""

from itertools import islice

from edgeckpt import keys
from edgeckpt.checkpoints import catalog
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.engine.tables import BLOCKS, CATALOG, CHECKPOINTS, TRANSCRIPTS, WRITES
from edgeckpt.engine.transaction import Transaction

TRASH = b"x"
THREAD_TABLES = (BLOCKS, CHECKPOINTS, WRITES, TRANSCRIPTS)
_ROWS_PER_COMMIT = 256  # few enough for the pages that a full disk keeps in reserve


def discard(thread: Thread) -> None:
    txn = thread.txn
    txn.delete(CATALOG, thread.key)
    txn.delete(CATALOG, catalog.recent_key(thread.record.order))
    txn.put(CATALOG, TRASH + thread.prefix, thread.key)


def empty_some(txn: Transaction) -> bool:
    """Remove rows of discarded threads, damaged or not. True once none are left."""
    allowance = _ROWS_PER_COMMIT
    for marker, thread_key in txn.scan(CATALOG, TRASH):
        prefix = marker[len(TRASH) :]
        for table, start in (*((t, prefix) for t in THREAD_TABLES), (CATALOG, thread_key + prefix)):
            for key, _ in islice(txn.survey(table, start), allowance):
                txn.delete(table, key)
                allowance -= 1
            if not allowance:
                return False
        txn.delete(CATALOG, marker)
    return True


def discarded_numbers(txn: Transaction) -> list[int]:
    return [keys.split_number(key[len(TRASH) :])[0] for key, _ in txn.scan(CATALOG, TRASH)]
