"""`write DB` runs a graph. `read DB` compares that with a run in memory, and resumes it."""

import operator
import platform
import sys
from random import Random
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph, add_messages

from edgeckpt import EdgeSaver

TURNS = 12
CONFIG = {"configurable": {"thread_id": "exchange"}}


class State(TypedDict):
    messages: Annotated[list, add_messages]
    files: Annotated[dict, operator.or_]
    frame: bytes


def edit(state):
    turn = len(state["messages"])
    rng = Random(turn)
    name = f"file {turn % 3}"
    old = state["files"].get(name) or rng.randbytes(10_000).hex()
    at = rng.randrange(len(old))
    return {
        "messages": [AIMessage(rng.randbytes(500).hex(), id=f"answer {turn}")],
        "files": {name: f"{old[:at]}edit {turn}{old[at + 20 :]}"},
        "frame": rng.randbytes(5000),
    }


def run(saver, turns):
    """Take the turns, and return the thread's whole history."""
    builder = StateGraph(State).add_node(edit).add_edge(START, "edit")
    graph = builder.compile(checkpointer=saver)
    for turn in turns:
        graph.invoke({"messages": [HumanMessage("Go on.", id=f"question {turn}")]}, CONFIG)
    return [
        (state.values, state.next, state.metadata, [task.result for task in state.tasks])
        for state in graph.get_state_history(CONFIG)
    ]


action, path = sys.argv[1:]
with EdgeSaver(path) as saver:
    if action == "write":
        history = run(saver, range(TURNS))
    else:
        memory = InMemorySaver()
        history = run(saver, [])
        if history != run(memory, range(TURNS)):
            sys.exit("the history differs from that of a run in memory")
        if run(saver, [TURNS]) != run(memory, [TURNS]):
            sys.exit("the history differs after one more turn")
print(f"{action} on {platform.system()} {platform.machine()}: {len(history)} checkpoints")
