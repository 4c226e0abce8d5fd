"""What a retention policy has against a thread, given the time."""

from typing import NamedTuple

from edgeckpt.checkpoints import index, listing
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.checkpoints.records import POINTER
from edgeckpt.checkpoints.status import status_at
from edgeckpt.retention.garbage import GRACE
from edgeckpt.retention.policy import Retention
from edgeckpt.storage.timeline import Stopwatch


class Verdict(NamedTuple):
    needs_work: bool
    settled: bool  # after that work, it needs no other look until it is written to


def on_expiry(policy: Retention, thread: Thread, watch: Stopwatch) -> Verdict | None:
    """None if it has not expired."""
    unused, settled = watch.since(thread.record.age), _is_past_grace(thread, watch)
    if policy.ttl is None or unused < policy.ttl.total_seconds():
        return None
    if policy.on_expiry == "keep_latest":
        return Verdict(_has_more_than(thread, 1), settled)
    return Verdict(unused >= GRACE or not _may_be_running_on_history(thread), settled)


def on_length(policy: Retention, thread: Thread, watch: Stopwatch) -> Verdict:
    return Verdict(_has_more_than(thread, policy.keep_last or 0), _is_past_grace(thread, watch))


def _is_past_grace(thread: Thread, watch: Stopwatch) -> bool:
    """By the age alone, which is what a collection spares checkpoints by."""
    return watch.age - thread.record.age >= GRACE


def _has_more_than(thread: Thread, count: int) -> bool:
    record = thread.record
    return record.tombstones > 0 or (
        record.checkpoints > count and any(n.count > count for n in thread.namespaces())
    )


def _may_be_running_on_history(thread: Thread) -> bool:
    """A run with a step longer than the ttl can do without its past, unless it replays that."""
    namespace = listing.main_namespace(thread)
    head = index.latest(thread, namespace) if namespace else None
    if namespace is None or head is None:
        return False
    header = index.header(thread, head)
    leans = (
        thread.record.namespaces > 1
        or bool(header.snapshots or header.replayed())
        or any(ref[0] == POINTER for ref in header.values.values())
    )
    return leans and status_at(thread, namespace, head.id, header) == "unfinished"
