"""The saver's core: what goes in comes out. These also run on emulated ARM."""

import asyncio
import pickle
import uuid
from datetime import datetime, timezone

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from edgeckpt import InputError
from tests.support.graphs import (
    KINDS,
    chat,
    config,
    delegating,
    history,
    messages,
    noise,
    put,
    question,
    state_of,
    talk,
)


@pytest.mark.parametrize("kind", KINDS)
def test_a_history_equals_that_in_memory_also_after_reopening(open_saver, kind):
    expected = history(talk(chat(InMemorySaver(), kind, window=9), 15))
    with open_saver() as saver:
        assert history(talk(chat(saver, kind, window=9), 15)) == expected
    assert history(chat(open_saver(readonly=True), kind)) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_a_fork_and_its_origin_both_go_on(saver, kind):
    def run(saver):
        graph = talk(chat(saver, kind), 4)
        states = list(graph.get_state_history(config()))
        graph.invoke(question("forked"), states[6].config)
        graph.invoke(question("again"), states[0].config)
        return history(graph)

    assert run(saver) == run(InMemorySaver())


def test_a_paused_subgraph_resumes_after_reopening(open_saver):
    with open_saver() as saver:
        talk(delegating(saver, pause_on="q1"), 2)
    graph = delegating(open_saver(), pause_on="q1")
    assert graph.get_state(config()).interrupts[0].value == "may I?"
    assert graph.invoke(Command(resume="yes"), config())["messages"][-1].content == "1: yes"


def test_a_checkpoint_keeps_unknown_keys_and_values_without_versions(saver):
    checkpoint = {
        **empty_checkpoint(),
        "v": 99,
        "from_the_future": {"when": datetime(2030, 1, 1, tzinfo=timezone.utc)},
        "channel_values": {"unversioned": 1, "none": None, "bytes": b"\0" * 999},
        "channel_versions": {"absent": 1.5, "none": 2, "bytes": "3"},
    }
    metadata = {"id": uuid.UUID(int=7), "long": noise(0, 9000)}
    found = saver.get_tuple(saver.put(config(), checkpoint, metadata, {"absent": 1.5}))
    assert (found.checkpoint, found.metadata) == (checkpoint, metadata)
    assert type(found.checkpoint["channel_values"]["bytes"]) is bytes


def test_a_value_changed_in_place_is_stored_as_it_was_at_each_put(saver):
    checkpoint = {**empty_checkpoint(), "channel_versions": {"notes": 1}}
    notes = checkpoint["channel_values"]["notes"] = [noise(1, 500)]
    first = saver.put(config(), checkpoint, {}, {"notes": 1})
    notes.append("more")
    second = saver.put(first, {**checkpoint, "id": empty_checkpoint()["id"]}, {}, {})
    notes.clear()
    state_of(saver, second)["notes"].clear()
    assert state_of(saver, first) == {"notes": [noise(1, 500)]}
    assert state_of(saver, second) == {"notes": [noise(1, 500), "more"]}


def test_a_value_is_not_inherited_from_the_parent(saver):
    first = put(saver, "t", {"a": 1})
    copy = saver.get_tuple(first).checkpoint | {"id": "z", "channel_values": {}}
    assert state_of(saver, saver.put(first, copy, {}, {})) == {}


def test_putting_an_id_again_replaces_it_where_it_stands(saver):
    first = put(saver, "t", {"a": noise(1, 500)}, id="1")
    put(saver, first, {"a": 2}, id="2")
    put(saver, "t", {"a": 3}, id="1")
    assert [item.checkpoint["channel_values"] for item in saver.list(config())] == [
        {"a": 2},
        {"a": 3},
    ]


def test_writes_keep_their_first_value_but_special_ones_their_last(saver):
    early = config(checkpoint_ns="", checkpoint_id="1")
    saver.put_writes(early, [("a", 1), ("__error__", "first")], "task", "2")
    saver.put_writes(early, [("a", 2), ("__error__", "last"), ("b", 3)], "task", "2")
    saver.put_writes(early, [("a", 0)], "zebra", "1")
    assert saver.get_tuple(early) is None
    assert saver.get_tuple(put(saver, "t", {}, id="1")).pending_writes == [
        ("zebra", "a", 0),
        ("task", "__error__", "last"),
        ("task", "a", 1),
        ("task", "b", 3),
    ]


def test_the_latest_is_the_last_stored_whatever_its_id(saver):
    stored = [put(saver, "t", {"n": n}, id=id_) for n, id_ in enumerate(["5", "6", "2", "3", "1"])]
    assert state_of(saver, "t") == {"n": 4}
    assert [item.config for item in saver.list(config())] == stored[::-1]
    assert [item.config for item in saver.list(config(), before=stored[3])] == stored[2::-1]
    unknown = config(checkpoint_id="4")
    assert [item.checkpoint["id"] for item in saver.list(config(), before=unknown)] == [*"132"]


def test_a_listing_is_newest_first_across_namespaces_and_threads(saver):
    places = [("a", ""), ("b", ""), ("a", "sub"), ("b", "sub")] * 75
    ids = [f"{number:03}" for number in range(len(places))]
    for (thread, namespace), id_ in zip(places, ids, strict=True):
        put(saver, config(thread, checkpoint_ns=namespace), {}, id=id_)

    def listed(*where, **options):
        return [item.checkpoint["id"] for item in saver.list(*where, **options)]

    assert listed(None) == ids[::-1]
    assert listed(config("a")) == ids[::2][::-1]
    assert listed(config("a", checkpoint_ns="sub"), before=config(checkpoint_id="008")) == [
        "006",
        "002",
    ]
    assert listed(config("a", checkpoint_id="002")) == ["002"]
    assert listed(None, before=config(checkpoint_id="002")) == ["001", "000"]
    assert listed(config("a"), limit=0) == listed(config("c")) == []


def test_metadata_filters_by_equality_before_the_limit(saver):
    metadata = {"pos": {"x": 1, "y": 2}, "tags": ["Köln"], "fw-rev": 7, "a.b": 1}
    wanted = put(saver, "t", {}, **metadata)
    for _ in range(10):
        put(saver, "t", {}, pos={"x": 2}, tags=[], **{"fw-rev": 8})
    for filter_ in (
        {"pos": {"y": 2, "x": 1}},
        {"tags": ["Köln"]},
        {"tags": ("Köln",)},
        {"fw-rev": 7},
        {"pos.x": 1},
        {"a.b": 1},
        metadata,
    ):
        assert [item.config for item in saver.list(config(), filter=filter_, limit=1)] == [wanted]
    assert list(saver.list(config(), filter={"pos": {"x": 1}})) == []


@pytest.mark.parametrize("thread_id", [42, uuid.UUID(int=42)])
def test_a_thread_id_is_its_string_in_every_method(saver, thread_id):
    name = str(thread_id)
    put(saver, name + "0", {"other": True})
    stored = put(saver, put(saver, thread_id, {"n": 1}), {"n": 2})
    saver.put_writes(
        config(thread_id, **{"checkpoint_id": stored["configurable"]["checkpoint_id"]}),
        [("a", 1)],
        "task",
    )
    assert saver.get_tuple(config(name)).pending_writes == [("task", "a", 1)]
    saver.prune([thread_id])
    assert len(list(saver.list(config(thread_id)))) == 1
    saver.copy_thread(thread_id, 7)
    saver.delete_thread(thread_id)
    assert [state_of(saver, each) for each in (name, "7", name + "0")] == [
        None,
        {"n": 2},
        {"other": True},
    ]


def test_any_string_is_a_name(saver):
    names = ["", "\0", "a\0b", "\ud800", "😀|:/", "x" * 3000 + "a", "x" * 3000 + "b"]
    for name in names:
        stored = put(saver, config(name, checkpoint_ns=name), {name: names.index(name)})
        saver.put_writes(stored, [(name, 1)], name, name)
    for name in names:
        (found,) = saver.list(config(name))
        assert found.config["configurable"]["checkpoint_ns"] == name
        assert found.checkpoint["channel_values"] == {name: names.index(name)}
        assert found.pending_writes == [(name, name, 1)]


def test_versions_rise_are_unique_and_have_langgraphs_form(saver):
    first = saver.get_next_version(None, None)
    forks = {saver.get_next_version(first, None) for _ in range(100)}
    assert len(forks) == 100
    assert all(first < version and version.startswith(f"{2:032}.") for version in forks)
    assert saver.get_next_version(7, None) > 7 and saver.get_next_version(1.5, None) > 1.5


def test_a_cycle_of_parents_ends_the_walk(saver):
    for id_, parent in (("1", "2"), ("2", "1")):
        stored = put(saver, config(checkpoint_id=parent), {}, id=id_)
        saver.put_writes(stored, [("log", id_)], "task")
    assert saver.get_delta_channel_history(config=config(), channels=["log"]) == {
        "log": {"writes": [("task", "log", "1")]}
    }


def test_a_late_write_to_an_ancestor_shows_in_the_history(saver):
    first = put(saver, "t", {})
    put(saver, put(saver, first, {}), {})
    for count in (1, 2):
        saver.put_writes(first, [("log", count)], f"task {count}")
        found = saver.get_delta_channel_history(config=config(), channels=["log"])
        assert len(found["log"]["writes"]) == count


@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_lives_on_without_its_source(saver, kind):
    graph = talk(chat(saver, kind), 3)
    expected = history(graph)
    saver.copy_thread("t", "copy")
    with pytest.raises(InputError, match="exists"):
        saver.copy_thread("copy", "t")
    saver.delete_thread("t")
    assert history(graph, "copy") == expected
    assert len(messages(talk(graph, [3], "copy"), "copy")) == 8


@pytest.mark.parametrize("kind", KINDS)
def test_deleting_a_run_leaves_the_others_as_they_were(saver, kind):
    graph = chat(saver, kind)
    for turn in range(4):
        graph.invoke(question(turn), {**config(), "metadata": {"run_id": f"run {turn}"}})
    before = history(graph)
    saver.delete_for_runs(["run 1", "run 3"])
    assert history(graph) == before[3:6] + before[9:]
    assert [message.id for message in messages(talk(graph, [9]))][-3:] == ["q2!", "q9", "q9!"]


def test_any_serde_works(open_saver):
    class Pickling:
        def dumps_typed(self, value):
            return "pickled", pickle.dumps(value)

        def loads_typed(self, data):
            assert type(data[1]) is bytes
            return pickle.loads(data[1])

    expected = history(talk(chat(InMemorySaver(), "delta"), 3))
    assert history(talk(chat(open_saver(serde=Pickling()), "delta"), 3)) == expected


def test_one_saver_serves_sync_calls_and_any_event_loop(saver):
    graph = talk(chat(saver), 1)

    async def turn(number):
        await graph.ainvoke({"messages": [HumanMessage("hi", id=f"q{number}")]}, config())
        return len(messages(graph)), len([item async for item in saver.alist(config())])

    assert asyncio.run(turn(1)) == (4, 6)
    assert asyncio.run(turn(2)) == (6, 9)
