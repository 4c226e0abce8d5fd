"""The saver and the store that a push writes to. `postgres` has subclasses for Postgres."""

from collections.abc import Callable
from inspect import signature
from typing import Any, TypeVar

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore

from edgeckpt.compat import features
from edgeckpt.compat.serialized import TransferError
from edgeckpt.errors import EdgeError
from edgeckpt.tools.push.planning import CheckpointSummary, ThreadSummary
from edgeckpt.tools.push.raw_serde import with_raw_serde

T = TypeVar("T")


class Target:
    """Any saver, and perhaps a store."""

    takes_task_path = True
    limits_known = False  # to `target_limits`; if not, every checkpoint is read back to verify it
    checkpoints_sent = 0

    def __init__(self, saver: BaseCheckpointSaver[Any], store: BaseStore | None) -> None:
        self.saver, self.store = with_raw_serde(saver), store
        self.name = type(saver).__name__
        self.takes_task_path = "task_path" in signature(saver.put_writes).parameters

    def lacks_for_delta_channels(self) -> str | None:
        """What must be installed before the target can be given a DeltaChannel."""
        return None if features.DELTA_CHANNEL.is_installed else features.DELTA_CHANNEL.requirement

    def summarize(self, thread: str) -> ThreadSummary:
        found = {}
        for item in self.saver.list({"configurable": {"thread_id": thread}}):
            where, writes = item.config["configurable"], item.pending_writes or ()
            parent = (item.parent_config or {}).get("configurable", {}).get("checkpoint_id")
            summary = CheckpointSummary.of(parent, item.checkpoint.get("ts"), writes)
            found[where.get("checkpoint_ns", ""), where["checkpoint_id"]] = summary
        return found

    def attempt(self, work: Callable[[], T]) -> T:
        """Run `work`, which must be safe to repeat. Raises only `TransferError` and `EdgeError`."""
        try:
            return self._run(work)
        except (TransferError, EdgeError):
            raise
        except Exception as error:
            raise EdgeError(
                f"{self.name} failed: {type(error).__name__}: {error}. "
                "Push again to go on from where this stopped."
            ) from error

    def close(self) -> None:
        """The caller's own saver stays open."""

    def _run(self, work: Callable[[], T]) -> T:
        return work()
