"""Garbage collection (GC): freeing tombstoned checkpoints, and the bytes that only they needed.

It is mark and sweep over one thread. It reads all of the thread's live data, so a put runs it only
once the thread has tombstones and has doubled in size: see `is_due`. This file runs it in one
transaction, and `incremental` in many.
"""

from edgeckpt.checkpoints import trash
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.retention import dead_rows, roots, tombstones
from edgeckpt.retention.steps import OneTransaction
from edgeckpt.storage import encoding
from edgeckpt.storage.tables import CAP_KEY, CATALOG

_MIN_NEW_BYTES = 64_000  # that a thread gains before a put runs GC on it
_REWRITE_BYTES = 4_000_000  # in one commit


def is_due(thread: Thread) -> bool:
    record = thread.record
    return record.tombstones > 0 and record.new_bytes >= max(_MIN_NEW_BYTES, abs(record.live_bytes))


def collect(
    thread: Thread, *, thorough: bool = False, protect_runs: bool = True, low_space: bool = False
) -> bool:
    """Run GC and save the thread, or discard it if nothing is left. False if it must run again.

    `thorough` frees every dead byte, as erasure needs, even where the rewriting does not pay.
    `protect_runs` keeps tombstoned checkpoints that a run in flight may be about to build on.
    `low_space` rewrites no block, for when the disk is full.
    """
    record, steps = thread.record, OneTransaction(thread)
    tombstones.mark_chosen(thread, dead_rows.abandoned_runs(thread))
    listed = dead_rows.remove(steps, protect_runs)
    log, data = roots.mark(steps, listed)
    if discard_if_empty(thread):
        return True

    budget = 0 if low_space else rewrite_budget(thread)
    budget, data_done = thread.heap.stream.drop_all_but(data, thorough=thorough, budget=budget)
    _, log_done = thread.log.drop_all_but(log, thorough=thorough, budget=budget)
    done = data_done and log_done
    record.has_garbage = not (thorough and done)
    record.largest = roots.largest(listed)
    record.generation += 1
    record.revision += 1
    record.live_bytes = sum(length for _, length in (*log, *data))
    if not done:
        record.live_bytes = -max(1, record.live_bytes)
    thread.save()  # this adds what GC itself appended to `new_bytes`, so the reset comes after it
    record.new_bytes = 0 if done else max(1, record.new_bytes)  # the rest is still due
    thread.save()
    return done


def discard_if_empty(thread: Thread) -> bool:
    record = thread.record
    if is_empty := not (record.checkpoints or record.tombstones or record.tasks):
        trash.discard(thread)
    return is_empty


def rewrite_budget(thread: Thread) -> int:
    """A rewritten block needs new pages before its old ones are free, and a cap leaves few."""
    cap = thread.txn.get(CATALOG, CAP_KEY)
    return _REWRITE_BYTES if cap is None else min(_REWRITE_BYTES, encoding.unpack(cap) // 128)
