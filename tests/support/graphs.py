"""Real graphs for tests. What a node returns depends only on the state, so runs can be compared."""

import operator
import random
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import interrupt

from tests.support.versions import delta_channel, transcript_channel


def config(thread="t", **settings):
    return {"configurable": {"thread_id": thread, **settings}}


class Wrapper(BaseCheckpointSaver):
    """Like the LangGraph server's adapter, it rebuilds a DeltaChannel from `get_tuple` alone."""

    def __init__(self, inner):
        super().__init__()
        self.get_next_version = inner.get_next_version
        for name in ("get_tuple", "list", "put", "put_writes", "get_transcript"):
            setattr(self, name, getattr(inner, name))
            setattr(self, "a" + name, getattr(inner, "a" + name))


def listed_parent(saver, item):
    """The `parent_config` of a checkpoint, or None if that only stands in for removed ones."""
    parent = item.parent_config and saver.get_tuple(item.parent_config)
    return None if parent and parent.metadata.get("source") == "removed" else item.parent_config


def noise(seed, size):
    """Text that compresses to about half, and repeats nowhere."""
    return random.Random(str(seed)).randbytes(size // 2).hex()


def fold_messages(messages, batches):
    for batch in batches:
        messages = add_messages(messages, batch)
    return messages


def chat_state(kind):
    channel = {
        "plain": lambda: add_messages,
        "delta": lambda: delta_channel(fold_messages, snapshot_frequency=25),
        "transcript": lambda: transcript_channel(list),
    }[kind]()
    return TypedDict("Chat", {"messages": Annotated[list, channel]})


KINDS = ("plain", "delta", "transcript")


def chat(saver, kind="plain", *, window=None, size=600):
    """Answers each question. With `window`, it keeps only that many messages."""

    def answer(state):
        messages = state["messages"]
        dropped = messages[: max(0, len(messages) + 1 - window)] if window else []
        reply = AIMessage(noise(messages[-1].id + "!", size), id=messages[-1].id + "!")
        return {"messages": [*(RemoveMessage(id=message.id) for message in dropped), reply]}

    builder = StateGraph(chat_state(kind)).add_node(answer).add_edge(START, "answer")
    return builder.compile(checkpointer=saver)


def question(turn):
    return {"messages": [HumanMessage(noise(turn, 200), id=f"q{turn}")]}


def talk(graph, turns, thread="t", **options):
    for turn in range(turns) if isinstance(turns, int) else turns:
        graph.invoke(question(turn), config(thread), **options)
    return graph


class Errand(TypedDict):
    task: str
    steps: Annotated[list, operator.add]


def delegating(saver, kind="plain", *, memory=None, pause_on=None):
    """Runs a subgraph on every turn, which asks for approval on the question `pause_on`."""

    def work(state):
        return {"steps": [interrupt("may I?") if state["task"] == pause_on else "done"]}

    inner = StateGraph(Errand).add_node(work).add_edge(START, "work").compile(checkpointer=memory)

    def delegate(state):
        asked = state["messages"][-1].id
        steps = inner.invoke({"task": asked})["steps"]
        return {"messages": [AIMessage(f"{len(steps)}: {steps[-1]}", id=asked + "!")]}

    builder = StateGraph(chat_state(kind)).add_node(delegate).add_edge(START, "delegate")
    return builder.compile(checkpointer=saver)


def messages(graph, thread="t"):
    return graph.get_state(config(thread)).values.get("messages", [])


def history(graph, thread="t"):
    """A thread's states, newest first, without the ids that differ from run to run."""
    return [
        (state.values, state.next, state.metadata["step"], [task.result for task in state.tasks])
        for state in graph.get_state_history(config(thread))
    ]


def put(saver, where, values, *, id=None, **metadata):
    """Store a checkpoint by hand. `where` is a thread's id, or the config of the parent."""
    checkpoint = empty_checkpoint()
    checkpoint["id"] = id or checkpoint["id"]
    checkpoint["channel_values"] = values
    checkpoint["channel_versions"] = {name: saver.get_next_version(None, None) for name in values}
    parent = where if isinstance(where, dict) else config(where, checkpoint_ns="")
    return saver.put(parent, checkpoint, metadata, checkpoint["channel_versions"])


def state_of(saver, where):
    found = saver.get_tuple(where if isinstance(where, dict) else config(where))
    return found and found.checkpoint["channel_values"]
