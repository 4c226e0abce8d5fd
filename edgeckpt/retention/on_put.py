"""The part of retention that shares the transaction of each `put`."""

from edgeckpt.checkpoints.catalog import require_thread
from edgeckpt.checkpoints.put import put_checkpoint
from edgeckpt.checkpoints.records import NewCheckpoint
from edgeckpt.retention import garbage, tombstones
from edgeckpt.retention.policy import Retention
from edgeckpt.storage import Transaction

_MAX_TOMBSTONES = 64  # in one put, which needs more than one only if history predates the policy


def put_and_prune(txn: Transaction, new: NewCheckpoint, policy: Retention) -> None:
    """The transaction function of `EdgeSaver.put`: store, apply `keep_last`, and run GC if due."""
    thread, namespace = put_checkpoint(txn, new)
    if policy.keep_last is not None and (excess := namespace.count - policy.keep_last) > 0:
        tombstones.mark_oldest(thread, namespace, min(excess, _MAX_TOMBSTONES))
        thread.save()
    if garbage.is_due(thread):
        garbage.collect(require_thread(txn, new.thread))  # one that remembers no rows
    else:
        thread.keep()
