"""Deleting a thread. It vanishes in one commit, and its rows then go a few at a time.

An import keeps a half-arrived thread here too, under a lease, so that a crash leaks nothing.
"""

from itertools import islice

from edgeckpt.checkpoints import catalog
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.storage import Transaction, encoding, timeline
from edgeckpt.storage.tables import BLOCKS, CATALOG, CHECKPOINTS, TRANSCRIPTS, WRITES

TRASH = b"x"
THREAD_TABLES = (BLOCKS, CHECKPOINTS, WRITES, TRANSCRIPTS)
ROWS_PER_COMMIT = 256
_LEASE = 600  # seconds


def discard(thread: Thread) -> None:
    txn = thread.txn
    txn.delete(CATALOG, thread.key)
    txn.delete(CATALOG, catalog.recent_key(thread.record.order))
    txn.put(CATALOG, TRASH + thread.prefix, encoding.pack((thread.key, 0)))


def lease(txn: Transaction, number: int, name: str) -> None:
    """Make the rows of an unpublished thread trash, which is left alone for a while."""
    put_off(txn, encoding.number(number), catalog.thread_key(name))


def put_off(txn: Transaction, prefix: bytes, thread_key: bytes) -> None:
    txn.put(CATALOG, TRASH + prefix, encoding.pack((thread_key, timeline.now(txn).age + _LEASE)))


def _markers(txn: Transaction) -> list[tuple[bytes, bytes]]:
    """The sound ones. To miss one only leaks space, while raising would stop every removal."""
    return [(marker, row) for marker, row in txn.scan_unverified(CATALOG, TRASH) if row is not None]


def end_leases(txn: Transaction) -> None:
    for marker, row in _markers(txn):
        thread_key, until = encoding.unpack(row)
        if until:
            txn.put(CATALOG, marker, encoding.pack((thread_key, 0)))


def waiting(txn: Transaction) -> list[tuple[bytes, bytes]]:
    """The prefix and the catalog key of each thread that may be cleared away now."""
    found = []
    for marker, row in _markers(txn):
        thread_key, until = encoding.unpack(row)
        if not until or until < timeline.now(txn).age:
            found.append((marker[len(TRASH) :], thread_key))
    return found


def empty_some(
    txn: Transaction, only: bytes | None = None, allowance: int = ROWS_PER_COMMIT
) -> bool:
    """Remove rows of discarded threads, or of the one with prefix `only`. True once none wait."""
    for prefix, thread_key in waiting(txn):
        if only not in (None, prefix):
            continue
        for table, start in (*((t, prefix) for t in THREAD_TABLES), (CATALOG, thread_key + prefix)):
            for key, _ in islice(txn.scan_unverified(table, start), allowance):
                txn.delete(table, key)
                allowance -= 1
            if not allowance:
                return False
        txn.delete(CATALOG, TRASH + prefix)
    return True
