"""`threads`, `history`, `show` and `diff`, compared with what real graphs report."""

import json
import operator
import subprocess
import sys
import time
from dataclasses import dataclass
from datetime import date, datetime, timezone
from decimal import Decimal
from pathlib import Path
from typing import Annotated, TypedDict
from uuid import UUID

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.load import dumps
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send
from pydantic import SecretStr

from edgeckpt import Retention
from edgeckpt.cli.errors import Exit
from edgeckpt.cli.values import Renderer
from edgeckpt.compat import plain
from tests.support import disk, graphs
from tests.support.cli import refusal, report, run, spawn, thread_ids
from tests.support.graphs import config
from tests.support.pickler import Pickler


@dataclass
class Reading:
    sensor: str
    at: datetime


class Verbatim(JsonPlusSerializer):
    """Stores a (type, bytes) tuple as it is."""

    def dumps_typed(self, value):
        return value if isinstance(value, tuple) else super().dumps_typed(value)


class Steps(TypedDict):
    steps: Annotated[list, operator.add]


def id_of(where):
    return where["configurable"]["checkpoint_id"]


def oldest_first(graph):
    return list(graph.get_state_history(config()))[::-1]


def values(path, *arguments):
    channels = report("show", path, "t", *arguments)["channels"]
    return {name: channel["value"] for name, channel in channels.items()}


def test_threads_are_filtered_by_status_age_and_metadata(saver, clocks):
    clocks.date = time.time() - 10 * 86400
    graphs.put(saver, "old", {}, user=42, device={"room": "shed"})
    clocks.wait(days=10)
    graphs.talk(graphs.delegating(saver, pause_on="q0"), 1, "paused")
    graphs.put(saver, "new", {}, user="42", admin=True)
    path = saver.path
    assert thread_ids(path, "--status", "interrupted", "--status", "error") == ["paused"]
    assert thread_ids(path, "--older-than", "9d") == ["old"]
    assert thread_ids(path, "--newer-than", "12h") == ["new", "paused"]
    assert thread_ids(path, "--metadata", "user=42") == ["new", "old"]
    assert thread_ids(path, "--metadata", "user=42", "--metadata", "device.room=shed") == ["old"]
    assert thread_ids(path, "--metadata", "admin=true") == ["new"]
    for nobody in ("user=null", "user=", "admin=1"):
        assert thread_ids(path, "--metadata", nobody) == []
    assert "KEY=VALUE" in refusal("threads", path, "--metadata", "user", code=Exit.USAGE)
    lines = run("threads", path, "--limit", "2").stdout.splitlines()
    assert [line.split()[:2] for line in lines[1:]] == [["new", "idle"], ["paused", "interrupted"]]


@pytest.mark.parametrize("kind", graphs.KINDS)
def test_history_agrees_with_the_graph_and_marks_a_fork(saver, kind):
    graph = graphs.talk(graphs.chat(saver, kind), 2)
    branch = oldest_first(graph)[2].config
    graph.invoke(graphs.question("again"), branch)
    states, rows = oldest_first(graph), report("history", saver.path, "t")
    assert [(r["checkpoint_id"], r["step"], r["source"], r["time"]) for r in rows] == [
        (id_of(s.config), s.metadata["step"], s.metadata["source"], s.created_at) for s in states
    ]
    assert [row["changed"] for row in rows[:3]] == [[], ["messages"], ["messages"]]
    assert [row["parent_id"] for row in rows if row["fork"]] == [id_of(branch)]
    assert f"fork from {rows[2]['short_id']}\n" in run("history", saver.path, "t").stdout
    assert report("history", saver.path, "t", "--limit", "3") == rows[-3:]
    for row in rows:
        shown = report("show", saver.path, "t", row["short_id"])
        assert shown["checkpoint_id"] == row["checkpoint_id"]


@pytest.mark.parametrize("memory", [None, True])
def test_history_puts_a_subgraph_run_below_its_caller(saver, memory):
    graphs.talk(graphs.delegating(saver, memory=memory), 2)
    lines = run("history", saver.path, "t").stdout.splitlines()[1:]
    assert [line.startswith("  ") for line in lines] == 2 * [False, False, *4 * [True], False]
    assert lines[2].startswith("  subgraph delegate")
    assert len(report("history", saver.path, "t", "--namespace", "")) == 6
    assert values(saver.path, lines[5].split()[0]) == {"steps": ["done"], "task": "q0"}
    assert values(saver.path, "--namespace", lines[9].split()[1])["task"] == "q1"


def test_history_is_in_the_order_stored_when_the_clock_went_back(saver):
    where = "t"
    ids = [f"{n:04}" for n in (*range(500, 700), *range(100))]
    for checkpoint_id in ids:
        where = graphs.put(saver, where, {}, id=checkpoint_id)
    rows = report("history", saver.path, "t")
    assert [row["checkpoint_id"] for row in rows] == ids and not any(row["fork"] for row in rows)


def test_a_prefix_must_name_one_checkpoint(saver):
    graphs.put(saver, graphs.put(saver, "t", {"n": 1}, id="ab"), {"n": 2}, id="abc")
    assert values(saver.path, "ab") == {"n": 1}
    assert "abc, ab" in refusal("show", saver.path, "t", "a", code=Exit.USAGE)
    graphs.put(saver, config(checkpoint_ns="inner"), {"n": 3}, id="ab")
    assert "'inner'" in refusal("show", saver.path, "t", "ab", code=Exit.USAGE)
    assert values(saver.path, "ab", "--namespace", "inner") == {"n": 3}
    for missing in (["u"], ["t", "x"], ["t", "--namespace", "x"], ["t", "--channel", "x"]):
        refusal("show", saver.path, *missing, code=Exit.NOT_FOUND)
    assert "edgeckpt threads" in refusal("history", saver.path, "u", code=Exit.NOT_FOUND)


def test_messages_read_as_a_conversation(saver):
    picture = {"type": "image", "url": "cam://1"}
    messages = [
        HumanMessage([{"type": "text", "text": "Is it dry?\nBe brief."}, picture]),
        AIMessage("", tool_calls=[{"name": "moisture", "args": {"bed": 2}, "id": "1"}]),
        ToolMessage("no sensor", name="moisture", tool_call_id="1", status="error"),
        {"role": "assistant", "content": "I cannot tell."},
        ("user", "Thanks."),
    ]
    graphs.put(saver, "t", {"messages": messages})
    assert run("show", saver.path, "t").stdout.split("\n\n")[1].splitlines() == [
        "messages:",
        "  human:",
        "    Is it dry?",
        "    Be brief.",
        '    {"type": "image", "url": "cam://1"}',
        "  ai:",
        "    -> moisture(bed=2)",
        "  tool moisture (failed):",
        "    no sensor",
        "  assistant:",
        "    I cannot tell.",
        "  user:",
        "    Thanks.",
    ]


def test_a_transcript_reads_as_a_conversation_at_any_checkpoint(saver):
    graph = graphs.talk(graphs.chat(saver, "transcript", window=4), 4)
    for state in oldest_first(graph)[1:]:
        text = run("show", saver.path, "t", id_of(state.config)).stdout
        spoken = "".join(f"  {m.type}:\n    {m.content}\n" for m in state.values["messages"])
        assert f"messages (transcript):\n{spoken}\n" in text + "\n"


@pytest.mark.parametrize(
    "turns, snapshot, pruned", [(2, 0, False), (14, 25, False), (14, 25, True)]
)
def test_a_delta_channel_is_its_snapshot_and_the_writes_since(saver, turns, snapshot, pruned):
    graph = graphs.talk(graphs.chat(saver, "delta"), turns)
    if pruned:
        saver.prune(["t"])
    channel = report("show", saver.path, "t")["channels"]["messages"]
    parts = [channel["snapshot"] or [], *channel["writes"]]
    assert channel["kind"] == "delta" and len(parts[0]) == snapshot
    assert [m["id"] for part in parts for m in part] == [m.id for m in graphs.messages(graph)]
    text = run("show", saver.path, "t", "--raw").stdout
    assert "DeltaChannel" in text and f"write 1 of {2 * turns - snapshot}:" in text
    assert ("last snapshot:" in text) == bool(snapshot)


def test_an_interrupt_is_shown_until_it_is_answered(saver):
    graph = graphs.talk(graphs.delegating(saver, pause_on="q0"), 1)
    paused, shown = graph.get_state(config()), report("show", saver.path, "t")
    assert [(i["node"], i["id"], i["value"]) for i in shown["interrupts"]] == [
        ("delegate", paused.interrupts[0].id, "may I?")
    ]
    assert 'interrupt in delegate: "may I?"' in run("show", saver.path, "t").stdout
    inner = report("show", saver.path, "t", shown["subgraphs"][0]["checkpoint_id"])
    assert inner["next"] == ["work"] and inner["status"] == "interrupted"
    graph.invoke(Command(resume="yes"), config())
    assert report("show", saver.path, "t", id_of(paused.config))["interrupts"] == []


def test_an_error_is_shown_beside_the_writes_of_tasks_that_finished(saver):
    def broken(state):
        while not saver.get_tuple(config()).pending_writes:
            time.sleep(0.001)
        raise TimeoutError("no answer")

    builder = StateGraph(Steps).add_node(broken).add_node("fine", lambda state: {"steps": [1]})
    graph = builder.add_edge(START, "broken").add_edge(START, "fine").compile(checkpointer=saver)
    with pytest.raises(TimeoutError):
        graph.invoke({"steps": []}, config(), durability="sync")
    text = run("show", saver.path, "t").stdout
    assert "error in broken:\n  TimeoutError('no answer')" in text
    assert "writes not yet applied:\n  steps, by fine: [1]" in text
    assert "next        broken\n" in text


def test_next_names_the_nodes_that_the_graph_would_run(saver):
    builder = StateGraph(Steps)
    for name in ("a", "b", "c", "joined", "sent"):
        builder.add_node(name, lambda state: {"steps": [1]})
    builder.add_edge(START, "a").add_edge(START, "b").add_edge("b", "c")
    builder.add_edge(["a", "c"], "joined")
    builder.add_conditional_edges("joined", lambda state: [Send("sent", state)] * 2)
    graph = builder.compile(checkpointer=saver)
    graph.invoke({"steps": []}, config())
    for state in oldest_first(graph):
        shown = report("show", saver.path, "t", id_of(state.config))
        assert sorted(shown["next"]) == sorted(state.next)


def test_objects_become_plain_data(saver):
    noon = datetime(2026, 1, 2, 12, tzinfo=timezone.utc)
    stored = {
        "object": Reading("shed", noon),
        "familiar": [date(2026, 1, 2), UUID(int=1), Decimal("1.50"), Path("/a/b"), {3, 1}],
        "keys": {1: "number", "1": "text", (2, 3): "pair"},
        "odd": [float("nan"), SecretStr("hunter2"), b"12345", np.zeros((2, 3), "<f4")],
    }
    graphs.put(saver, "t", stored)
    found = values(saver.path)
    kind = f"{__name__}.Reading"
    assert found["object"] == {"$type": kind, "sensor": "shed", "at": noon.isoformat()}
    assert found["familiar"] == ["2026-01-02", str(UUID(int=1)), "1.50", str(Path("/a/b")), [1, 3]]
    assert found["keys"] == {"1": "number", "1'": "text", "[2, 3]": "pair"}
    text = run("show", saver.path, "t").stdout
    for expected in ('"nan"', "<secret>", "<bytes, 5 B>", "<array of <f4, shape [2, 3], 24 B>"):
        assert expected in text
    assert "hunter2" not in text + json.dumps(found)


def test_nothing_that_the_data_names_is_imported_or_run(open_saver, tmp_path):
    (tmp_path / "trap.py").write_text("open(__file__ + '.sprung', 'w')\ndef Trap(*a, **k): ...\n")
    packed = msgpack.packb(["trap", "Trap", {"x": 1}, "method"])
    constructor = {"lc": 2, "type": "constructor", "id": ["trap", "Trap"], "kwargs": {"x": 1}}
    stored = {f"ext{n}": ("msgpack", msgpack.packb(msgpack.ExtType(n, packed))) for n in range(6)}
    stored |= {
        "json": ("json", json.dumps(constructor).encode()),
        "old_message": ("json", dumps([HumanMessage("hello")]).encode()),
        "pickle": ("pickle", b"ctrap\nTrap\n(tR."),
        "custom": ("protobuf", b"123"),
    }
    saver = open_saver(serde=Verbatim())
    graphs.put(saver, "t", stored)
    text = spawn("show", saver.path, "t", PYTHONPATH=str(tmp_path)).stdout
    assert not (tmp_path / "trap.py.sprung").exists()
    for expected in ("ext5: Trap(x=1)", "json: Trap(x=1)", "<pickle, 15 B>", "<protobuf, 3 B>"):
        assert expected in text
    assert "  human:\n    hello\n" in text
    load = f"import pickle; pickle.loads({stored['pickle'][1]!r})"
    subprocess.run([sys.executable, "-c", load], cwd=tmp_path, check=True)
    assert (tmp_path / "trap.py.sprung").exists()


def test_a_serializer_that_pickles_everything_leaves_the_outline_readable(open_saver):
    saver = open_saver(serde=Pickler())
    graphs.talk(graphs.delegating(saver, pause_on="q0"), 1)
    assert thread_ids(saver.path, "--status", "interrupted") == ["t"]
    assert len(report("history", saver.path, "t")) == 4
    assert "interrupt in delegate: <pickle," in run("show", saver.path, "t").stdout


names = st.sampled_from(
    "$type $opaque bytes type role content tool_calls name args text user lc id kwargs".split()  # noqa: SIM905
)
nested = st.recursive(
    st.none() | st.floats() | st.integers(-9, 9) | st.binary(max_size=4) | names,
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(names, inner, max_size=4)
        | st.builds(msgpack.ExtType, st.integers(0, 9), inner.map(msgpack.packb))
    ),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.binary(max_size=20) | nested.map(msgpack.packb))
def test_any_bytes_decode_to_strict_json_and_can_be_shown(data):
    for kind in ("msgpack", "json"):
        value = plain.decode((kind, data))
        assert json.loads(json.dumps(value, allow_nan=False)) == value
        assert next(Renderer(full=False).labelled("x", value))[0].startswith("x:")
        assert list(Renderer(full=True).labelled("x", [value] * 30))


def test_deep_nesting_is_cut_off(open_saver):
    saver = open_saver(serde=Verbatim())
    first = graphs.put(saver, "t", {"deep": ("msgpack", b"\x81\xa1k" * 99 + b"\x01")})
    graphs.put(saver, first, {"deep": ("msgpack", b"\x81\xa1k" * 900 + b"\x01")})
    assert "<nested too deeply>" in run("show", saver.path, "t").stdout
    assert "<nested too deeply>" in run("diff", saver.path, "t", id_of(first)).stdout


def test_long_values_are_shortened_unless_asked_for(saver):
    graphs.put(saver, "t", {"text": "x" * 2500, "files": {f"file{n}": "" for n in range(150)}})
    short = run("show", saver.path, "t").stdout
    assert "500 more characters" in short and "50 more" in short and "file149" not in short
    whole = run("show", saver.path, "t", "--full", "--channel", "text").stdout
    assert "x" * 2500 in whole and "file" not in whole


def test_diff_names_each_change(saver):
    old = {
        "gone": 1,
        "flag": 1,
        "same": [1],
        "file": "a\nb\nc",
        "blob": b"1",
        "pin": SecretStr("a"),
    }
    new = {
        "new": 2,
        "flag": True,
        "same": [1],
        "file": "a\nB\nc",
        "blob": b"2",
        "pin": SecretStr("b"),
    }
    old["jobs"] = [{"id": 1}, {"id": 2}, {"id": 3, "done": False}]
    new["jobs"] = [{"id": 2}, {"id": 3, "done": True}, {"id": 4}]
    graphs.put(saver, graphs.put(saver, "t", old, id="a"), new, id="b")
    changes = report("diff", saver.path, "t", "a", "b")["changes"]
    assert [(*change["path"], change["change"]) for change in changes] == [
        ("blob", "changed"),
        ("file", "changed"),
        ("flag", "changed"),
        ("gone", "removed"),
        ("jobs", 0, "removed"),
        ("jobs", 1, "done", "changed"),
        ("jobs", 2, "added"),
        ("new", "added"),
        ("pin", "rewritten"),
    ]
    text = run("diff", saver.path, "t", "a").stdout
    assert "  a\n- b\n+ B\n  c\n" in text and "jobs[1].done: changed\n- false\n+ true\n" in text
    assert "The state is the same." in run("diff", saver.path, "t", "b", "b").stdout


@pytest.mark.parametrize("kind", graphs.KINDS)
def test_the_diff_of_a_turn_is_its_two_messages(saver, kind):
    graph = graphs.talk(graphs.chat(saver, kind), 3)
    text = run("diff", saver.path, "t", id_of(oldest_first(graph)[5].config)).stdout
    asked, answered = graphs.messages(graph)[-2:]
    assert [line for line in text.splitlines() if line.startswith(("+ ", "- "))] == [
        *("+ human:", f"+   {asked.content}"),
        *("+ ai:", f"+   {answered.content}"),
    ]
    assert ("DeltaChannel" in text) == (kind == "delta")


def test_read_only_commands_change_no_file(saver):
    graphs.talk(graphs.chat(saver, "delta"), 2)
    saver.close()
    before = disk.fingerprint(saver.path)
    for name, *rest in (
        ["threads"],
        ["history", "t"],
        ["show", "t"],
        ["stats"],
        ["store"],
        ["cap"],
    ):
        run(name, saver.path, *rest)
    run("prune", saver.path, "--all", "--dry-run")
    assert disk.fingerprint(saver.path) == before


def test_a_thread_with_only_writes_shows_them(saver):
    saver.put_writes(config(checkpoint_id="1"), [("x", "y" * 300)], "task", "~__pregel_pull, node")
    saver.put_writes(config(checkpoint_id="2"), [("__error__", "lost")], "task")
    inner = graphs.put(saver, config(checkpoint_ns="inner:1"), {})
    shown = report("show", saver.path, "t", "--channel", "x")
    assert (shown["checkpoint_id"], shown["status"]) == (None, "unfinished")
    assert shown.keys() == report("show", saver.path, "t", id_of(inner)).keys()
    assert shown["writes"] == [
        {
            "task_id": "task",
            "node": "node",
            "channel": "x",
            "value": "y" * 300,
            "checkpoint_id": "1",
        }
    ]
    assert [(error["checkpoint_id"], error["error"]) for error in shown["errors"]] == [
        ("2", "lost")
    ]
    assert shown["subgraphs"] == [
        {"namespace": "inner:1", "checkpoint_id": id_of(inner), "agent": None}
    ]
    text = run("show", saver.path, "t").stdout
    assert "only writes" in text and "x, by node" in text and "lost" in text
    refusal("diff", saver.path, "t", "1", "--namespace", "", code=Exit.NOT_FOUND)


def test_only_writes_in_a_subgraph_are_shown_and_outlast_pruning(saver):
    saver.put_writes(config(checkpoint_ns="inner:1", checkpoint_id="1"), [("x", 1)], "task")
    run("prune", saver.path, "--all", "--yes")
    run("rm", saver.path, "--status", "idle", "--yes")
    shown = report("show", saver.path, "t")
    assert (shown["namespace"], shown["writes"][0]["value"]) == ("inner:1", 1)
    assert report("history", saver.path, "t") == []
    assert "edgeckpt show" in run("history", saver.path, "t").stderr


def test_the_writes_of_a_removed_subgraph_run_are_not_shown(open_saver):
    saver = open_saver(retention=Retention(keep_last=3))
    graph = graphs.talk(graphs.delegating(saver), 1)
    (inner,) = {item.config["configurable"]["checkpoint_ns"] for item in saver.list(None)} - {""}
    graphs.talk(graph, [1])
    refusal("show", saver.path, "t", "--namespace", inner, code=Exit.NOT_FOUND)


def test_next_leaves_out_finished_sends_and_deferred_nodes(saver):
    builder = StateGraph(Steps).add_node("divide", lambda n: {"steps": [1 // n]})
    builder.add_node("last", lambda state: None, defer=True).add_edge(START, "last")
    builder.add_conditional_edges(START, lambda state: [Send("divide", n) for n in (1, 0)])
    graph = builder.compile(checkpointer=saver)
    with pytest.raises(ZeroDivisionError):
        graph.invoke({"steps": []}, config() | {"max_concurrency": 1})
    assert (
        report("show", saver.path, "t")["next"] == [*graph.get_state(config()).next] == ["divide"]
    )
