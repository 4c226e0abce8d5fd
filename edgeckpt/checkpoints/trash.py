"""Deleting a thread. It vanishes in one commit, and its rows then go a few at a time.

A marker in the catalog lists the rows as trash. `staging` marks an unfinished thread too, so that
a crash leaks nothing. Its marker has a *lease*: a time until which the rows are left alone.
"""

from itertools import islice
from typing import Any

from edgeckpt.checkpoints import catalog
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.storage import Transaction, encoding, timeline
from edgeckpt.storage.tables import BLOCKS, CATALOG, CHECKPOINTS, TRANSCRIPTS, WRITES
from edgeckpt.system import clock

TRASH = b"x"
THREAD_TABLES = (BLOCKS, CHECKPOINTS, WRITES, TRANSCRIPTS)
ROWS_PER_COMMIT = 256
_LEASE = 600  # seconds
_LEASE_BOOT = b"!leased"


def discard(thread: Thread) -> None:
    txn = thread.txn
    txn.delete(CATALOG, thread.key)
    txn.delete(CATALOG, catalog.recent_key(thread.record.order))
    txn.put(CATALOG, TRASH + thread.prefix, encoding.pack((thread.key, 0)))


def renew_lease(txn: Transaction, prefix: bytes, thread_key: bytes) -> None:
    """Mark the rows with `prefix` as trash, with a new lease."""
    now = timeline.now(txn)
    if txn.get(CATALOG, _LEASE_BOOT) != now.boot:
        if _has_rebooted(txn, now):
            end_leases(txn)
        txn.put(CATALOG, _LEASE_BOOT, now.boot)
    txn.put(CATALOG, TRASH + prefix, encoding.pack((thread_key, now.age + _LEASE)))


def _markers(txn: Transaction) -> list[tuple[Any, ...]]:
    """The prefix, the thread's key and the end of the lease, of each marker."""
    # To skip a damaged marker only leaks space, while raising would stop every removal.
    rows = txn.scan_unverified(CATALOG, TRASH)
    return [(key[len(TRASH) :], *encoding.unpack(row)) for key, row in rows if row is not None]


def end_leases(txn: Transaction, only: bytes | None = None) -> None:
    """All of them, or only those with this prefix or this thread's key."""
    for prefix, thread_key, until in _markers(txn):
        if until and only in (None, prefix, thread_key):
            txn.put(CATALOG, TRASH + prefix, encoding.pack((thread_key, 0)))


def waiting(txn: Transaction) -> list[tuple[bytes, bytes]]:
    """The prefix and the catalog key of each thread whose rows may be deleted now."""
    return [(p, key) for p, key, until in _markers(txn) if not (until and _lasts(txn, until))]


def _lasts(txn: Transaction, until: float) -> bool:
    now = timeline.now(txn)
    return now.age <= until and not _has_rebooted(txn, now)


def _has_rebooted(txn: Transaction, now: timeline.Moment) -> bool:
    """Since the last lease was granted. None has a holder then."""
    return clock.can_tell_boots() and txn.get(CATALOG, _LEASE_BOOT) not in (None, now.boot)


def delete_rows(
    txn: Transaction, only: bytes | None = None, allowance: int = ROWS_PER_COMMIT
) -> bool:
    """Delete up to `allowance` rows of trash, all with prefix `only` if given. True when done."""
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
