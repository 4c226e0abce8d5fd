"""The rules that a sweep applies. A new one goes in `rules_of`."""

import math
from collections.abc import Callable
from typing import NamedTuple

from edgeckpt.checkpoints import index, listing
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.checkpoints.records import POINTER
from edgeckpt.checkpoints.status import status_at
from edgeckpt.retention.garbage import GRACE_PERIOD
from edgeckpt.retention.policy import Retention


class Rule(NamedTuple):
    """Which threads lose checkpoints, and how many they keep.

    A thread is *idle* from its last write on. Once it has been idle for `min_idle` and for the
    grace period, sweeps ask `selects` about it one last time, until it is written to again.
    """

    keep: int  # the newest checkpoints of each namespace that stay; 0 deletes the thread
    selects: Callable[[Thread, float], bool]  # given a thread and its idle seconds
    min_idle: float = -math.inf  # seconds; a thread that was written more recently is left alone
    limit: int | None = None  # the most threads that it selects in one sweep


def rules_of(policy: Retention) -> list[Rule]:
    """The strictest comes first, because a sweep applies only the first that selects a thread."""
    rules = []
    if policy.ttl is not None:
        rule = Rule(0, _is_safe_to_delete) if policy.on_expiry == "delete" else _keep_last(1)
        rules.append(rule._replace(min_idle=policy.ttl.total_seconds(), limit=policy.sweep_limit))
    if policy.keep_last is not None:
        rules.append(_keep_last(policy.keep_last))
    return rules


def _keep_last(count: int) -> Rule:
    def has_more(thread: Thread, idle: float) -> bool:
        record = thread.record
        return record.tombstones > 0 or (
            record.checkpoints > count and any(n.count > count for n in thread.namespaces())
        )

    return Rule(count, has_more)


def _is_safe_to_delete(thread: Thread, idle: float) -> bool:
    """A run may be in a step that outlasts the TTL. That matters only if it needs its history."""
    if idle >= GRACE_PERIOD:
        return True
    namespace = listing.main_namespace(thread)
    head = index.latest(thread, namespace) if namespace else None
    if namespace is None or head is None:
        return True
    header = index.header(thread, head)
    needs_history = (
        thread.record.namespaces > 1
        or bool(header.snapshots or header.replayed())
        or any(ref[0] == POINTER for ref in header.values.values())
    )
    return not (needs_history and status_at(thread, namespace, head.id, header) == "unfinished")
