"""A graph that counts turns in its thread, and visits across all threads."""

from typing import TypedDict

from langgraph.graph import START, StateGraph


class Counts(TypedDict, total=False):
    turns: int
    visits: int


async def count(state: Counts, runtime) -> Counts:
    item = await runtime.store.aget(("stats",), "visits")
    visits = item.value["n"] + 1 if item else 1
    await runtime.store.aput(("stats",), "visits", {"n": visits})
    return {"turns": state.get("turns", 0) + 1, "visits": visits}


# The server adds the checkpointer and the store.
graph = StateGraph(Counts).add_node(count).add_edge(START, "count").compile()
