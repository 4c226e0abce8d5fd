"""Threads for the newest LangGraph: `python -m tests.compat.newer_threads write|resume DB`."""

import operator
import sys
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import Overwrite, Send

from edgeckpt import EdgeSaver
from tests.support.graphs import chat, config, messages, question, talk
from tests.support.versions import delta_channel

# Each chat's kind of channel, and its number of turns.
CHATS = {
    "plain": ("plain", 3),
    "replayed": ("delta", 3),
    "snapshot": ("delta", 13),
    "updated": ("delta", 3),
    "updated-pruned": ("delta", 3),
    "transcript": ("transcript", 3),
}


def notes(saver, channel=operator.add):
    """It pauses before the tasks that it sends, and never writes `files`."""

    class Notes(TypedDict):
        said: Annotated[list, operator.add]
        files: Annotated[list, channel]

    def route(state):
        return [Send("work", "late", timeout=60)] if state["said"] == ["send"] else ["reset"]

    builder = StateGraph(Notes).add_conditional_edges(START, route)
    builder.add_node("work", lambda text: {"said": [text]})
    builder.add_node("reset", lambda s: {"said": Overwrite([]) if "wipe" in s["said"] else []})
    return builder.compile(checkpointer=saver, interrupt_before=["work"])


class WithoutCounters(EdgeSaver):
    """Stores an update as LangGraph 1.2.0 does."""

    def put(self, config, checkpoint, metadata, new_versions):
        metadata = {k: v for k, v in metadata.items() if k != "counters_since_delta_snapshot"}
        return super().put(config, checkpoint, metadata, new_versions)


def write(path):
    with EdgeSaver(path, flush_interval=60) as saver, WithoutCounters(path) as early:
        for name, (kind, turns) in CHATS.items():
            talk(chat(saver, kind), turns, name)
        for name in "updated", "updated-pruned":
            chat(early, "delta").update_state(config(name), question("edit"), as_node="answer")
        saver.prune(["updated-pruned"])
        notes(saver, delta_channel(sum)).invoke({"said": ["hello"]}, config("unwritten"))
        notes(saver).invoke({"said": ["send"]}, config("send"))
        notes(saver).invoke({"said": ["wipe"]}, config("overwrite"))


def resume(path):
    """Every chat, and every copy of one, must have all its messages and take another turn."""
    with EdgeSaver(path, flush_interval=60) as saver:
        names = [info.thread_id for info in saver.threads()]
        chats = [name for name in names if name.removeprefix("copy of ") in CHATS]
        assert set(chats) >= CHATS.keys(), names
        for name in chats:
            kind, turns = CHATS[name.removeprefix("copy of ")]
            expected = [f"q{turn}{end}" for turn in range(turns) for end in ("", "!")]
            expected += ["qedit"] * ("updated" in name) + ["qlast", "qlast!"]
            graph = talk(chat(saver, kind), ["last"], name)
            assert [message.id for message in messages(graph, name)] == expected, name


if __name__ == "__main__":
    {"write": write, "resume": resume}[sys.argv[1]](sys.argv[2])
