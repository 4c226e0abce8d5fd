"""The part of retention that shares the transaction of each `put`."""

import logging
from collections.abc import Callable
from functools import partial
from itertools import islice

from edgeckpt.checkpoints.catalog import Namespace, Thread, require_thread
from edgeckpt.checkpoints.next_step import put_checkpoint
from edgeckpt.checkpoints.records import NewCheckpoint
from edgeckpt.errors import EdgeError
from edgeckpt.retention import garbage, removal, steps, tombstones
from edgeckpt.retention.policy import Retention
from edgeckpt.storage import Transaction, Writable

logger = logging.getLogger("edgeckpt")

_MAX_TOMBSTONES = 64  # in one put, which needs more than one only if history predates the policy


def put_and_prune(
    txn: Transaction, new: NewCheckpoint, policy: Retention
) -> Callable[[Writable], None] | None:
    """The transaction function of `EdgeSaver.put`: store, apply `keep_last`, and run GC if due.

    On a long thread that may take many transactions. It then returns a function that runs them,
    to be called once the checkpoint is stored.
    """
    thread, namespace = put_checkpoint(txn, new)
    is_marked = True
    if policy.keep_last is not None and (excess := namespace.count - policy.keep_last) > 0:
        is_marked = _mark_oldest(thread, namespace, min(excess, _MAX_TOMBSTONES))
    is_due = garbage.is_due(thread)
    if is_marked and not is_due:
        thread.keep()
        return None
    if is_marked and steps.is_short(thread):
        garbage.collect(require_thread(txn, new.thread))  # one that remembers no rows
        return None
    if is_due:
        thread.record.mark_collection_unfinished()
        thread.save()
    return partial(_prune_in_steps, name=new.thread, keep=policy.keep_last, collect=is_due)


def _mark_oldest(thread: Thread, namespace: Namespace, count: int) -> bool:
    """False, with nothing marked, if their subgraph runs are too long for one transaction."""
    record = thread.record
    if record.has_calls and record.checkpoints > steps.SHORT_ROWS:
        chosen = tombstones.with_subgraph_runs(thread, tombstones.oldest(thread, namespace, count))
        if any(islice(chosen, steps.SHORT_ROWS, None)):
            return False
    tombstones.mark_oldest(thread, namespace, count)
    thread.save()
    return True


def _prune_in_steps(db: Writable, name: str, keep: int | None, collect: bool) -> None:
    def choose(thread: Thread) -> list[tombstones.Chosen]:
        return [] if keep is None else tombstones.all_but_last(thread, keep)

    try:
        removal.remove(db, name, choose, collect=collect)
    except EdgeError as error:  # the checkpoint is stored, so its put must not fail
        logger.warning("the history of thread %r is left for a later sweep: %s", name[:100], error)
