"""The saver and the store that a push writes to. `postgres` has subclasses for Postgres."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from inspect import signature
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.store.base import BaseStore

from edgeckpt.compat import features
from edgeckpt.compat.schema import TIME
from edgeckpt.compat.serialized import TransferError
from edgeckpt.errors import EdgeError
from edgeckpt.system import clock
from edgeckpt.tools.push import origin
from edgeckpt.tools.push.raw_serde import with_raw_serde
from edgeckpt.tools.push.summaries import TAIL, Key, Summary
from edgeckpt.tools.push.target_limits import Abilities

T = TypeVar("T")
ItemsHeld = dict[tuple[tuple[str, ...], str], bytes]  # a digest of the value, by namespace and key


class LoginError(EdgeError):
    """The user, the password, the database or a setting in the URL was turned down."""


class Target:
    """Any saver, and perhaps a store."""

    takes_task_path = True
    checkpoints_sent = 0

    def __init__(self, saver: BaseCheckpointSaver[Any], store: BaseStore | None) -> None:
        self.saver, self.store = with_raw_serde(saver), store
        self.name = type(saver).__name__
        self.takes_task_path = "task_path" in signature(saver.put_writes).parameters

    @cached_property
    def abilities(self) -> Abilities:
        delta = features.DELTA_CHANNEL
        textual = isinstance(self.saver.get_next_version(None, None), str)
        return Abilities(textual, False, None if delta.is_installed else delta.requirement)

    @cached_property
    def items_held(self) -> ItemsHeld:
        """Those of our items that its store has been seen to have, or has been given."""
        return {}

    def connect(self) -> None:
        """Raises `EdgeError` if the target cannot be reached now."""

    def now(self) -> float:
        """The date from which a run at the target would take its ids."""
        return clock.wall()

    def summarize(self, thread: str) -> dict[Key, Summary]:
        return _summaries(self.saver.list({"configurable": {"thread_id": thread}}))

    def summarize_tail(self, thread: str, namespace: str) -> dict[Key, Summary]:
        return _summaries(self.saver.list(config_of(thread, namespace, None), limit=TAIL))

    def update_record(
        self, thread: str, key: Key, record: origin.Record, put_again: Callable[[], object]
    ) -> None:
        """Replace the origin record of a checkpoint that the target has."""
        put_again()

    def transaction(self) -> AbstractContextManager[object]:
        """Makes the calls within it atomic, where the target can."""
        return nullcontext()

    def attempt(self, work: Callable[[], T]) -> T:
        """Run `work`, which must be safe to repeat. Raises only `TransferError` and `EdgeError`."""
        try:
            return self._run(work)
        except (TransferError, EdgeError):
            raise
        except Exception as error:
            raise EdgeError(
                f"{self.name} failed: {type(error).__name__}: {error}. "
                "The next push goes on from where this stopped."
            ) from error

    def close(self) -> None:
        """The caller's own saver stays open."""

    def _run(self, work: Callable[[], T]) -> T:
        return work()


def config_of(thread: str, namespace: str, checkpoint_id: str | None) -> RunnableConfig:
    settings = {"thread_id": thread, "checkpoint_ns": namespace}
    return {"configurable": settings | ({"checkpoint_id": checkpoint_id} if checkpoint_id else {})}


def _summaries(items: Iterable[CheckpointTuple]) -> dict[Key, Summary]:
    found = {}
    for item in items:
        where, checkpoint = item.config["configurable"], dict(item.checkpoint)
        parent = (item.parent_config or {}).get("configurable", {}).get("checkpoint_id")
        found[where.get("checkpoint_ns", ""), where["checkpoint_id"]] = Summary.of(
            parent, checkpoint.get(TIME), checkpoint.get(origin.KEY), item.pending_writes or ()
        )
    return found
