"""Fills a database through `put` alone, where running a graph would take too long."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint

import edgeckpt


class Thread:
    """Puts a line of checkpoints, each with a new value in one channel."""

    def __init__(self, name: str) -> None:
        self.config: RunnableConfig = {"configurable": {"thread_id": name, "checkpoint_ns": ""}}
        self._version: Any = None
        self._step = -1

    def put(self, saver: BaseCheckpointSaver, value: Any) -> None:
        self._version = saver.get_next_version(self._version, None)
        self._step += 1
        checkpoint = empty_checkpoint()
        checkpoint["channel_values"] = {"notes": value}
        checkpoint["channel_versions"] = versions = {"notes": self._version}
        metadata = {"source": "loop", "step": self._step, "parents": {}}
        self.config = saver.put(self.config, checkpoint, metadata, versions)


def fill(directory: Path, threads: int, value: Callable[[int], Any] = "note {}".format) -> None:
    """Store one checkpoint in each of `thread-0`, `thread-1` and so on."""
    with edgeckpt.EdgeSaver(directory, flush_interval=1) as saver:
        for number in range(threads):
            Thread(f"thread-{number}").put(saver, value(number))
