"""Threads that old releases of LangGraph wrote, held against what those said comes next."""

import json
import lzma
import operator
import pickle
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Annotated, NamedTuple, TypedDict

import pytest
from langgraph.channels import LastValue
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph
from langgraph.pregel import NodeBuilder, Pregel
from langgraph.types import Send

from edgeckpt import EdgeSaver, Inspector, import_from
from tests.support.cli import report, run, thread_ids
from tests.support.graphs import config

FIXTURES = Path(__file__).parents[1] / "fixtures" / "old_langgraph"
LAYOUTS = {"0.2.0": 1, "0.2.76": 1, "0.3.21": 2, "0.4.10": 3}


class Imported(NamedTuple):
    path: Path
    layout: int
    expected: dict  # by thread: the "next", "error" and "interrupts" of the release's get_state
    shown: dict


class State(TypedDict):
    log: Annotated[list, operator.add]


def unpacked(release, directory):
    file = directory / "old.sqlite"
    file.write_bytes(lzma.decompress((FIXTURES / f"{release}.sqlite.xz").read_bytes()))
    return file


@pytest.fixture(scope="module", params=LAYOUTS)
def old(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("old")
    file, path = unpacked(request.param, directory), directory / "db"
    with closing(sqlite3.connect(file)) as connection:
        expected = json.loads(connection.execute("SELECT json FROM expected").fetchone()[0])
    assert import_from(path, file).threads == len(expected) > 35
    with Inspector(path) as inspector:
        shown = {name: inspector.show(name) for name in expected}
    return Imported(path, LAYOUTS[request.param], expected, shown)


def status_for(state):
    if state["error"]:
        return "error"
    return "interrupted" if state["interrupts"] else "unfinished" if state["next"] else "idle"


def has_node_channels(old, name):
    return name.startswith("stateless") or (old.layout < 3 and not name.startswith("functional"))


def cannot_be_told(old, name):
    """Whether a thread that has ended looks just like one that is paused."""
    return has_node_channels(old, name) and not (name.endswith("twice") or name == "loop/run")


def test_a_thread_is_idle_only_if_it_has_certainly_ended(old):
    expected = {name: status_for(state) for name, state in old.expected.items()}
    for name, status in expected.items():
        if status == "idle" and cannot_be_told(old, name):
            expected[name] = "unfinished"
    assert {info["thread_id"]: info["status"] for info in report("threads", old.path)} == expected
    assert {name: shown["status"] for name, shown in old.shown.items()} == expected


def test_removing_idle_threads_keeps_every_paused_one(old):
    plan = report("rm", old.path, "--status", "idle", "--dry-run")
    doomed = [loss["thread_id"] for loss in plan["threads"]]
    assert sorted(doomed) == thread_ids(old.path, "--status", "idle")
    assert [name for name in doomed if old.expected[name]["next"]] == []
    assert len(doomed) >= 10


def test_show_names_the_next_nodes_or_says_that_it_cannot(old):
    for name, shown in old.shown.items():
        found, expected = sorted(shown["next"]), old.expected[name]["next"]
        if name in ("functional/run", "stateless/before a"):
            assert found == ["__start__"]  # no channel has the name of the node that reads it
        elif name.startswith("question") and old.layout == 3 and shown["writes"]:
            assert found == ["a", "b"]  # nothing in this file says which node has finished
        elif shown["next_complete"]:
            assert found == expected, name
        else:
            assert set(found) <= set(expected), name
            assert has_node_channels(old, name) or "then" in name
        assert [one["value"] for one in shown["interrupts"]] == old.expected[name]["interrupts"]
    for name in ("line/before a", "line/before b, second turn", "loop/before b", "join/before c"):
        assert old.shown[name]["next"] == old.expected[name]["next"] != []
    assert old.shown["send/before b"]["next"] == ["b", "b"]
    assert old.shown["send_first/before a"]["next"] == ["a"]
    text = run("show", old.path, "line/before b").stdout
    assert ("next        cannot be told" if old.layout < 3 else "next        b\n") in text


def test_routing_channels_are_not_shown_as_state(old):
    for name, shown in old.shown.items():
        if not name.startswith(("stateless", "functional")):
            assert {*shown["channels"], *(w["channel"] for w in shown["writes"])} == {"log"}, name
    history = report("history", old.path, "then/run")
    assert [row["changed"] for row in history[1:]] == [["log"]] * 4
    assert old.shown["stateless/before b"]["channels"]["a"]["value"] == {"log": ["in"]}


def test_a_paused_thread_resumes_today_and_is_then_idle(old):
    builder = StateGraph(State).add_edge(START, "a").add_edge("a", "b")
    for name in "ab":
        builder.add_node(name, lambda state, name=name: {"log": [name]})
    with EdgeSaver(old.path) as saver:
        saver.copy_thread("line/before b", "t")
        assert builder.compile(saver).invoke(None, config()) == {"log": ["in", "a", "b"]}
        assert saver.threads(limit=1)[0].status == "idle"
        saver.delete_thread("t")


def test_pruning_never_makes_a_paused_thread_idle(old):
    with EdgeSaver(old.path) as saver:
        for name in ("grown/between turns", "line/before b", "send/before b"):
            saver.copy_thread(name, "t")
            saver.prune(["t"])
            assert [(t.checkpoints, t.status) for t in saver.threads(limit=1)] == [
                (1, "unfinished")
            ]
            saver.delete_thread("t")


def status_of(saver, values, **fields):
    """A field that is given as None is left out."""
    checkpoint = empty_checkpoint() | {"v": 4, "channel_values": values} | fields
    checkpoint = {key: value for key, value in checkpoint.items() if value is not None}
    saver.put(config(checkpoint_ns=""), checkpoint, {}, {})
    with Inspector(saver.path) as inspector:
        shown = inspector.show("t")
    assert shown["status"] == saver.threads()[0].status
    assert (shown["status"] == "idle") == (shown["next_complete"] and not shown["next"])
    return shown["status"]


@pytest.mark.parametrize("layout", [None, 0, 5, "4", 4.0, True, [4]])
def test_an_unknown_layout_is_never_idle(saver, layout):
    assert status_of(saver, {"log": []}) == "idle"
    assert status_of(saver, {"log": []}, v=layout) == "unfinished"


@pytest.mark.parametrize(
    ("values", "fields"),
    [
        ({"join:a+b:c": "a"}, {}),
        ({"join:a+b:c": None}, {}),
        ({"join:a+b:c": {1}}, {}),
        ({"branch:a:b::then": 1}, {"v": 3}),
        ({"branch:a:b::then": []}, {"v": 3}),
        ({"__pregel_tasks": {}}, {}),
        ({"__pregel_tasks": [[], []]}, {}),
        ({}, {"v": 3, "pending_sends": "a"}),
        ({}, {"versions_seen": ["a"]}),
        ({"log": []}, {"versions_seen": {"a": 1}}),
    ],
)
def test_routing_of_an_unknown_shape_is_never_idle(saver, values, fields):
    assert status_of(saver, values, **fields) == "unfinished"


class Pickling(JsonPlusSerializer):
    def dumps_typed(self, value):
        return "pickle", pickle.dumps(value)


def test_routing_in_an_unreadable_format_is_never_idle(open_saver):
    saver = open_saver(serde=Pickling(pickle_fallback=True))
    assert status_of(saver, {"log": []}) == "idle"
    for values in ({"__pregel_tasks": [Send("a", 1)]}, {"join:a+b:c": {"a", "b"}}):
        assert status_of(saver, values, updated_channels=["log"]) == "unfinished"
    assert status_of(saver, {}, v=3, pending_sends=[Send("a", 1)]) == "unfinished"


@pytest.mark.parametrize("names", [["a", "b"], ["a+b", "c"], ["a:1", "b"], ["a" * 200, "b"]])
def test_a_join_triggers_only_when_it_is_full(saver, names):
    join = f"join:{'+'.join(names)}:last"
    assert status_of(saver, {join: set(names)}, updated_channels=[]) == "unfinished"
    assert status_of(saver, {join: {names[1]}}) == "idle"


def test_state_that_is_named_like_old_routing_is_state_today(saver):
    seen = {"role": {"branch:to:role": 1}}
    values, versions = {"role": "role", "start:time": 1}, {"branch:to:role": 2}
    assert status_of(saver, values, versions_seen=seen, channel_versions=versions) == "idle"
    assert list(report("show", saver.path, "t")["channels"]) == ["role", "start:time"]


@pytest.mark.parametrize("stop", ["first", "second"])
def test_a_paused_graph_of_bare_nodes_is_not_idle(saver, stop):
    graph = Pregel(
        nodes={
            "first": NodeBuilder().subscribe_only("a").do(abs).write_to("b"),
            "second": NodeBuilder().subscribe_only("b").do(abs).write_to("c"),
        },
        channels={name: LastValue(int) for name in "abc"},
        input_channels="a",
        output_channels="c",
        checkpointer=saver,
    )
    graph.invoke(1, config(), interrupt_before=[stop])
    assert (graph.get_state(config()).next, saver.threads()[0].status) == ((stop,), "unfinished")


def test_an_interrupt_in_an_ordinary_slot_is_no_result(saver, tmp_path):
    """langgraph-checkpoint 1.0 had no slot of its own for it."""
    file = unpacked("0.2.76", tmp_path)
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        for table in ("checkpoints", "writes"):
            connection.execute(f"DELETE FROM {table} WHERE thread_id != 'question/run'")
        connection.execute("UPDATE writes SET idx = 0 WHERE channel = '__interrupt__'")
    import_from(saver.path, file)
    shown = report("show", saver.path, "question/run")
    assert (shown["status"], shown["interrupts"][0]["value"]) == ("interrupted", "may I?")
