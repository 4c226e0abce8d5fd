"""Recognizing when a saver that wraps ours is walking a checkpoint's ancestors.

Such a saver rebuilds a DeltaChannel with `get_tuple`: it reads the checkpoint again, and then each
parent. It takes None to mean the start of the thread. So during a walk, a checkpoint that
retention has just removed gives its data, a stand-in or an error. Outside a walk it gives None.
"""

from contextvars import ContextVar
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from edgeckpt.checkpoints.get import LastRead
from edgeckpt.checkpoints.records import Address
from edgeckpt.compat.schema import Hints

_Scope = tuple[str, str, str]  # a database's path, a thread and a namespace

# What this OS thread or task read last. A dict, so that a call in `to_thread` can clear it too.
last_read: ContextVar[dict[_Scope, LastRead] | None] = ContextVar("edgeckpt.walk", default=None)


class _ParentConfig(dict[str, Any]):
    """A walk passes this very object back, from whichever OS thread or task it goes on in."""

    __slots__ = ("child",)
    child: LastRead

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def previous(path: str, address: Address, config: RunnableConfig) -> LastRead | None:
    """The checkpoint that was read just before, if this read may be the next step of a walk."""
    if isinstance(config, _ParentConfig):
        return config.child
    return (last_read.get() or {}).get((path, *address[:2]))


def record_read(
    path: str, address: Address, config: RunnableConfig, found: CheckpointTuple | None
) -> CheckpointTuple | None:
    """Returns `found`, with a `parent_config` that identifies the walk if it is passed back."""
    walking = isinstance(config, _ParentConfig)
    if found is None or not (walking or Hints.delta_channels_in(found.metadata)):
        last_read.set(None)
        return found
    parent = found.parent_config["configurable"]["checkpoint_id"] if found.parent_config else None
    read = LastRead(found.checkpoint["id"], parent)
    last_read.set({(path, *address[:2]): read})
    if address.id is None or found.parent_config is None:
        return found
    parent_config: Any = _ParentConfig(found.parent_config)
    parent_config.child = read
    return found._replace(parent_config=parent_config)


def forget_last_read() -> None:
    """The caller has written, removed or asked for a whole history, so it is not in a walk."""
    if last := last_read.get():
        last.clear()
