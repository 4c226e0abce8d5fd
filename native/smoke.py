"""Tries an installed wheel: each C module must be in use, and a thread must survive reopening."""

import runpy
import tempfile
from pathlib import Path

from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import empty_checkpoint

from edgeckpt import EdgeSaver
from edgeckpt.system.native import load


def main() -> None:
    modules = runpy.run_path(str(Path(__file__).with_name("modules.py")))["MODULES"]
    if missing := [module for module in modules if load(module) is None]:
        raise SystemExit(f"these C modules are missing: {', '.join(missing)}")

    thread = {"configurable": {"thread_id": "smoke", "checkpoint_ns": ""}}
    messages = [HumanMessage(f"message {number} " * 50, id=str(number)) for number in range(9)]
    states = [{"messages": messages[:count]} for count in range(1, len(messages) + 1)]
    with tempfile.TemporaryDirectory() as path:
        with EdgeSaver(path) as saver:
            config = thread
            for step, values in enumerate(states):
                versions = {"messages": step + 1}
                checkpoint = empty_checkpoint()
                checkpoint.update(channel_values=values, channel_versions=versions)
                config = saver.put(config, checkpoint, {"step": step}, versions)
        with EdgeSaver(path) as saver:
            found = [item.checkpoint["channel_values"] for item in saver.list(thread)]
    if found[::-1] != states:
        raise SystemExit("the thread reads back differently")
    print(f"{len(modules)} C modules, {len(found)} checkpoints")


if __name__ == "__main__":
    main()
