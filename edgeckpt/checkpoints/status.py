"""Whether a run has ended at a checkpoint, told without the graph and without decoding state."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

from edgeckpt.checkpoints import index, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import Header, Write
from edgeckpt.compat import routing
from edgeckpt.compat.channels import ERROR, INTERRUPT, is_result

Status = Literal["idle", "interrupted", "error", "unfinished", "damaged"]


def status_at(thread: Thread, namespace: Namespace, checkpoint_id: str, header: Header) -> Status:
    """The status of the run at this checkpoint.

    In doubt it is "unfinished", because users delete the threads that are "idle".
    """
    pending = writes.of_checkpoint(thread, namespace, checkpoint_id)
    if not pending:
        return "unfinished" if any(triggers(thread, namespace, header)) else "idle"
    channels = {write.channel for write in of_unfinished_tasks(pending)}
    if ERROR in channels:
        return "error"
    return "interrupted" if INTERRUPT in channels else "unfinished"


def triggers(thread: Thread, namespace: Namespace, header: Header) -> Iterator[routing.Trigger]:
    return routing.triggers(header, thread.heap.load, partial(index.find_header, thread, namespace))


def of_unfinished_tasks(pending: list[Write]) -> list[Write]:
    """A task that failed or paused, and then succeeded, still has its error or interrupt."""
    done = {write.task_id for write in pending if is_result(write.slot, write.channel)}
    return [write for write in pending if write.task_id not in done]
