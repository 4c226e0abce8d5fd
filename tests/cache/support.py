"""A graph with a cached node, and short ways to fill and read a cache."""

import asyncio
import random

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import CachePolicy

from edgeckpt.cached import entries
from tests.support.internals import database_of

NS = ("app", "node")


def answering(cache, calls, *, saver=None, ttl=None, answer=str.upper):
    def model(state):
        calls.append(question := state["messages"][-1].content)
        return {"messages": [AIMessage(answer(question))]}

    policy = CachePolicy(key_func=lambda state: state["messages"][-1].content, ttl=ttl)
    builder = StateGraph(MessagesState).add_node("model", model, cache_policy=policy)
    return builder.add_edge(START, "model").compile(cache=cache, checkpointer=saver)


def ask(graph, question, thread="t"):
    state = graph.invoke(
        {"messages": [("user", question)]}, {"configurable": {"thread_id": thread}}
    )
    return state["messages"][-1].content


def ask_async(graph, question):
    return asyncio.run(graph.ainvoke({"messages": [("user", question)]}))["messages"][-1].content


def put(cache, key, value, ttl=None):
    cache.set({(NS, str(key)): (value, ttl)})


def get(cache, key):
    return cache.get([(NS, str(key))]).get((NS, str(key)))


def blob(seed, size=8000):
    """It does not compress."""
    return random.Random(str(seed)).randbytes(size)


def fill(cache, keys, size=8000, ttl=None, at_once=10):
    keys = list(keys)
    for start in range(0, len(keys), at_once):
        cache.set({(NS, str(key)): (blob(key, size), ttl) for key in keys[start : start + at_once]})


def present(cache, keys):
    return [key for key in keys if get(cache, key) is not None]


def stored(owner):
    """How many entries are on disk, expired or not."""
    return database_of(owner).read(entries.totals).entries
