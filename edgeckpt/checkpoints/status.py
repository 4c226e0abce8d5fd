"""Whether a run has ended at a checkpoint, told without the graph and without decoding state."""

from typing import Literal

from edgeckpt.checkpoints import routing, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import Header, Write

Status = Literal["idle", "interrupted", "error", "unfinished", "damaged"]

# Old savers gave these ordinary slots, so the slot alone does not tell them from a result.
_NO_RESULT = ("__error", "__interrupt__", "__resume__", "__scheduled__")


def status_at(thread: Thread, namespace: Namespace, checkpoint_id: str, header: Header) -> Status:
    """Idle threads get deleted, so any doubt makes a thread unfinished."""
    pending = writes.of_checkpoint(thread, namespace, checkpoint_id)
    if not pending:
        return "unfinished" if any(routing.triggers(thread, namespace, header)) else "idle"
    # A task that failed or paused, and then succeeded, has ordinary writes as well.
    done = {write.task_id for write in pending if is_result(write)}
    channels = {write.channel for write in pending if write.task_id not in done}
    if "__error__" in channels:
        return "error"
    return "interrupted" if "__interrupt__" in channels else "unfinished"


def is_result(write: Write) -> bool:
    """Whether the write comes from a task that succeeded."""
    return write.slot >= 0 and not write.channel.startswith(_NO_RESULT)
