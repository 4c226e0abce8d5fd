"""A saver that keeps references and does nothing else: the limit for any saver's speed.

It has only what a run and `get_state` call. It is right only for graphs that never change a stored
value in place, as the workloads' do not.
"""

from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    PendingWrite,
    copy_checkpoint,
)


class NothingSaver(BaseCheckpointSaver[int]):
    def __init__(self) -> None:
        super().__init__()
        # Checkpoint ids are unique across threads. The last item is the parent's id.
        self._checkpoints: dict[str, tuple[Checkpoint, CheckpointMetadata, str | None]] = {}
        # By checkpoint id, then by task path and task id.
        self._writes: dict[str, dict[tuple[str, str], Sequence[tuple[str, Any]]]] = {}
        self._newest: dict[tuple[str, str], str] = {}

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        parent_id = config["configurable"].get("checkpoint_id")
        self._checkpoints[checkpoint["id"]] = (checkpoint, metadata, parent_id)
        self._newest[_namespace(config)] = checkpoint["id"]
        return _at(config, checkpoint["id"])

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        tasks = self._writes.setdefault(config["configurable"]["checkpoint_id"], {})
        tasks[task_path, task_id] = writes

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        checkpoint_id = self._id(config)
        if checkpoint_id not in self._checkpoints:
            return None
        checkpoint, metadata, parent_id = self._checkpoints[checkpoint_id]
        return CheckpointTuple(
            _at(config, checkpoint_id),
            copy_checkpoint(checkpoint),  # A run changes the versions of the one that it is given.
            metadata,
            _at(config, parent_id) if parent_id else None,
            self._pending_writes(checkpoint_id),
        )

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> dict[str, DeltaChannelHistory]:
        """The inherited method would build a whole tuple for each ancestor."""
        checkpoint_id = self._id(config)
        parent_id = self._checkpoints[checkpoint_id][2] if checkpoint_id else None
        return {channel: self._history(parent_id, channel) for channel in channels}

    # Each of these is its twin, with no hop to another thread.

    async def aput(self, config, checkpoint, metadata, new_versions):
        return self.put(config, checkpoint, metadata, new_versions)

    async def aput_writes(self, config, writes, task_id, task_path=""):
        self.put_writes(config, writes, task_id, task_path)

    async def aget_tuple(self, config):
        return self.get_tuple(config)

    async def aget_delta_channel_history(self, *, config, channels):
        return self.get_delta_channel_history(config=config, channels=channels)

    def _id(self, config: RunnableConfig) -> str | None:
        return config["configurable"].get("checkpoint_id") or self._newest.get(_namespace(config))

    def _pending_writes(self, checkpoint_id: str) -> list[PendingWrite]:
        tasks = sorted(self._writes.get(checkpoint_id, {}).items())
        return [(task_id, *write) for (_, task_id), writes in tasks for write in writes]

    def _history(self, checkpoint_id: str | None, channel: str) -> DeltaChannelHistory:
        history: DeltaChannelHistory = {"writes": []}
        while checkpoint_id and "seed" not in history:
            for write in reversed(self._pending_writes(checkpoint_id)):
                if write[1] == channel:
                    history["writes"].append(write)
            checkpoint, _, checkpoint_id = self._checkpoints[checkpoint_id]
            if channel in checkpoint["channel_values"]:
                history["seed"] = checkpoint["channel_values"][channel]
        history["writes"].reverse()
        return history


def _namespace(config: RunnableConfig) -> tuple[str, str]:
    return config["configurable"]["thread_id"], config["configurable"].get("checkpoint_ns", "")


def _at(config: RunnableConfig, checkpoint_id: str) -> RunnableConfig:
    thread, name = _namespace(config)
    address = {"thread_id": thread, "checkpoint_ns": name, "checkpoint_id": checkpoint_id}
    return {"configurable": address}
