"""Finding threads, and their statuses."""

import asyncio
from datetime import datetime, timedelta, timezone
from typing import TypedDict

import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from edgeckpt import InputError
from tests.support.graphs import chat, config, delegating, put, question, talk


class State(TypedDict):
    n: int


def ids(found):
    return [info.thread_id for info in found]


def status(saver):
    return saver.threads()[0].status


def test_a_thread_is_described(saver, clocks):
    graph = chat(saver)
    graph.invoke(question(0), config(user="ada"))
    clocks.wait(hours=1)
    graph.invoke(question(1), config(user="ada"))
    (info,) = asyncio.run(saver.athreads(metadata={"user": "ada"}))
    assert info.updated_at == datetime.fromtimestamp(clocks.date, timezone.utc)
    assert info.updated_at - info.created_at == timedelta(hours=1)
    assert (info.thread_id, info.status, info.checkpoints) == ("t", "idle", 6)
    assert info.metadata == saver.get_tuple(config()).metadata
    assert 1000 < info.bytes < 5000


def test_threads_are_filtered_and_paged_newest_first(open_saver, clocks):
    saver, dates = open_saver(flush_interval=60), []
    for number in range(300):
        put(saver, number, {"branch:to:node": None} if number % 100 == 1 else {}, odd=number % 2)
        dates.append(datetime.fromtimestamp(clocks.date, timezone.utc))
        clocks.wait(minutes=1)
    assert ids(saver.threads()) == [str(number) for number in range(299, -1, -1)]
    assert ids(saver.threads(metadata={"odd": 0}, limit=2, offset=1)) == ["296", "294"]
    assert ids(saver.threads(status=["unfinished", "error"])) == ["201", "101", "1"]
    assert ids(saver.threads(updated_after=dates[3], updated_before=dates[6])) == ["5", "4"]
    assert saver.threads(limit=0) == []
    page = saver.threads(limit=2)
    put(saver, 7, {})
    assert ids(saver.threads(limit=2, cursor=page[-1].cursor)) == ["297", "296"]
    assert ids(saver.threads(limit=1)) == ["7"]


def test_a_thread_that_is_written_to_during_a_listing_is_in_it_once(open_saver):
    moving = ["0", "299"]

    class Meddling(JsonPlusSerializer):
        def loads_typed(self, data):
            while moving:
                put(saver, moving.pop(), {})
            return super().loads_typed(data)

    saver = open_saver(serde=Meddling(), flush_interval=60)
    for number in range(300):
        put(saver, number, {})
    assert sorted(map(int, ids(saver.threads()))) == [*range(300)]


@pytest.mark.parametrize(
    "nonsense",
    [
        {"status": "busy"},
        {"status": 1},
        {"status": [["idle"]]},
        {"metadata": "user"},
        {"updated_after": "today"},
        {"limit": -1},
        {"cursor": "next"},
    ],
)
def test_nonsense_criteria_are_refused(saver, nonsense):
    with pytest.raises(InputError):
        saver.threads(**nonsense)


def test_listing_threads_decodes_no_state(open_saver):
    decoded = []

    class Watching(JsonPlusSerializer):
        def loads_typed(self, data):
            decoded.append(super().loads_typed(data))
            return decoded[-1]

    saver = open_saver(serde=Watching())
    for thread in range(20):
        put(saver, thread, {"state": "secret"}, user=thread)
    assert len(saver.threads(limit=2)) == 2
    assert decoded == [{"user": 19}, {"user": 18}]


def test_a_pause_in_a_subgraph_is_interrupted_until_it_is_answered(saver):
    graph = talk(delegating(saver, pause_on="q0"), 1)
    assert status(saver) == "interrupted"
    graph.invoke(Command(resume="yes"), config())
    assert status(saver) == "idle"


def test_a_failed_node_is_an_error_until_it_succeeds(saver):
    divisors = [1, 0]
    builder = StateGraph(State).add_node("divide", lambda state: {"n": 1 // divisors.pop()})
    graph = builder.add_edge(START, "divide").compile(checkpointer=saver)
    with pytest.raises(ZeroDivisionError):
        graph.invoke({"n": 0}, config())
    assert status(saver) == "error"
    graph.invoke(None, config())
    assert status(saver) == "idle"


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("route", ["edge", "send", "join", "deferred"])
def test_a_stop_before_a_node_is_never_idle(saver, route, durability):
    builder = StateGraph(State).add_node("last", lambda state: None, defer=route == "deferred")
    for name in "ab":
        builder.add_node(name, lambda state: None).add_edge(START, name)
    if route == "send":
        builder.add_conditional_edges("a", lambda state: [Send("last", state)])
    else:
        builder.add_edge(["a", "b"] if route == "join" else "a", "last")
    graph = builder.compile(checkpointer=saver, interrupt_before=["last"])
    graph.invoke({"n": 0}, config(), durability=durability)
    assert (graph.get_state(config()).next, status(saver)) == (("last",), "unfinished")
    graph.update_state(config(), None, as_node="__copy__")
    assert (graph.get_state(config()).next, status(saver)) == (("last",), "unfinished")
    graph.invoke(None, config(), durability=durability)
    assert (graph.get_state(config()).next, status(saver)) == ((), "idle")


@pytest.mark.parametrize("defer", [False, True])
def test_a_join_is_not_taken_for_empty_by_the_last_byte_of_a_name(saver, defer):
    names = ["\u5b50", "\u0410"]  # in UTF-8 both end as an empty list does in msgpack
    builder = StateGraph(State).add_node("last", lambda state: None, defer=defer)
    for name in names:
        builder.add_node(name, lambda state: None).add_edge(START, name)
    graph = builder.add_edge(names, "last").compile(checkpointer=saver, interrupt_before=["last"])
    graph.invoke({"n": 0}, config())
    assert status(saver) == "unfinished"
    graph.invoke(None, config())
    assert status(saver) == "idle"


@pytest.mark.parametrize("edit", [{"n": 1}, None])
def test_a_join_that_waits_is_not_idle_after_an_edit(saver, edit):
    builder = StateGraph(State).add_node("last", lambda state: None)
    for name in "abc":
        builder.add_node(name, lambda state: None).add_edge(START, name)
    graph = builder.add_edge(["a", "b"], "last").compile(saver, interrupt_before=["last"])
    graph.invoke({"n": 0}, config())
    graph.update_state(config(), edit, as_node="c")
    assert (graph.get_state(config()).next, status(saver)) == (("last",), "unfinished")


def test_the_functional_api_has_statuses_too(saver):
    @entrypoint(checkpointer=saver)
    def flow(number):
        return task(abs)(number).result() + interrupt("add what?")

    flow.invoke(-1, config())
    assert status(saver) == "interrupted"
    assert flow.invoke(Command(resume=2), config()) == 3
    assert status(saver) == "idle"


def test_a_thread_with_only_writes_is_unfinished(saver):
    saver.put_writes(config(checkpoint_id="1"), [("a", 1)], "task")
    assert [(info.status, info.checkpoints) for info in saver.threads()] == [("unfinished", 0)]
