"""The rules that a sweep applies. A new one goes in `rules_of`."""

import math
from collections.abc import Callable
from typing import NamedTuple

from edgeckpt.checkpoints import index, listing
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.checkpoints.records import POINTER
from edgeckpt.checkpoints.status import status_at
from edgeckpt.retention.dead_rows import GRACE_PERIOD
from edgeckpt.retention.policy import Retention


class Rule(NamedTuple):
    """Which threads lose checkpoints, and how many they keep.

    Sweeps judge a thread until `min_unused` and the grace period have both passed since its last
    write, and then skip it until its next write. So a time limit belongs in `min_unused`, never in
    `selects`. A thread's status is `listing.describe(thread).info.status`. A rule that deletes
    within the grace period should also ask `_is_safe_to_delete`.
    """

    keep: int  # the newest checkpoints of each namespace that stay; 0 deletes the thread
    selects: Callable[[Thread, float], bool]  # given a thread and the seconds since its last write
    min_unused: float = -math.inf  # a thread that was written within these seconds is left alone
    limit: int | None = None  # the most threads that it selects in one sweep


def rules_of(policy: Retention) -> list[Rule]:
    """Sorted by `keep`, because a sweep applies only the first rule that selects a thread."""
    rules = []
    if policy.ttl is not None:
        rule = Rule(0, _is_safe_to_delete) if policy.on_expiry == "delete" else _keep_last(1)
        rules.append(rule._replace(min_unused=policy.ttl.total_seconds(), limit=policy.sweep_limit))
    if policy.keep_last is not None:
        rules.append(_keep_last(policy.keep_last))
    return sorted(rules, key=lambda rule: rule.keep)


def _keep_last(count: int) -> Rule:
    def has_more(thread: Thread, unused: float) -> bool:
        record = thread.record
        return record.holds_removed_history or (
            record.checkpoints > count and any(n.count > count for n in thread.namespaces())
        )

    return Rule(count, has_more)


def _is_safe_to_delete(thread: Thread, unused: float) -> bool:
    """A run may be in a step that outlasts the TTL. That matters only if it needs its history."""
    if unused >= GRACE_PERIOD:
        return True
    namespace = listing.main_namespace(thread)
    head = index.latest(thread, namespace) if namespace else None
    if namespace is None or head is None:
        return True
    header = index.header(thread, head)
    needs_history = (
        thread.record.namespaces > 1
        or bool(header.snapshots or header.channels_to_rebuild())
        or any(ref[0] == POINTER for ref in header.values.values())
    )
    return not (needs_history and status_at(thread, namespace, head.id, header) == "unfinished")
