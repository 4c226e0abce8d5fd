"""What a target cannot hold as it is: adapted and reported, or skipped with a way out."""

import datetime
import lzma
import operator
import uuid
from functools import partial
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import LastValue
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph
from langgraph.pregel import NodeBuilder, Pregel
from langgraph.types import Command, Send, interrupt

from edgeckpt import EdgeSaver, Retention, export_to, import_from, push
from tests.fixtures import scenes
from tests.support import graphs, versions
from tests.support.graphs import config
from tests.tools.push.support import adapted, is_unchanged, latest, reasons, states


class Log(TypedDict):
    log: Annotated[list, operator.add]


def old_shape(name, saver):
    """The graphs that wrote the threads of old releases."""

    def graph(*edges, **nodes):
        builder = StateGraph(Log)
        for node in sorted({*"".join(edges), *nodes} - {"^"}):
            builder.add_node(node, nodes.get(node) or (lambda state, node=node: {"log": [node]}))
        for *sources, end in edges:
            builder.add_edge(sources if sources[1:] else sources[0].replace("^", START), end)
        return builder

    shapes = {
        "line": lambda: graph("^a", "ab"),
        "join": lambda: graph("^a", "^b", "abc"),
        "send": lambda: graph("^a", b=None).add_conditional_edges(
            "a", lambda state: [Send("b", state)] * 2
        ),
        "subgraph": lambda: graph("^a", a=graph("^x", "xy").compile()),
        "question": lambda: graph("^a", "^b", b=lambda state: {"log": [interrupt("may I?")]}),
    }
    return shapes[name]().compile(checkpointer=saver)


OLD = [
    "line/twice",
    "line/before b",
    "join/before c",
    "send/before b",
    "subgraph/run",
    "question/run",
]


@pytest.mark.slow
@pytest.mark.parametrize(
    "release",
    ["0.2.0", "0.2.76", "0.3.21", "0.4.10"],
)
def test_threads_of_old_releases_go_on_as_they_would_here(tmp_path, far, release):
    # Not every LangGraph can resume these, with any saver.
    unfit = {"0.2.0": ("send", "question"), "0.2.76": ("question",)}.get(release, ())
    names = [name for name in OLD if not name.startswith(unfit)]
    packed = Path(scenes.__file__).with_name("old_langgraph") / f"{release}.sqlite.xz"
    (tmp_path / "old").write_bytes(lzma.decompress(packed.read_bytes()))
    import_from(path := tmp_path / "db", tmp_path / "old")
    assert {"writes", "sends"} <= adapted(push(path, far))
    assert is_unchanged(push(path, far))
    with EdgeSaver(path, flush_interval=9) as edge:
        for name in names:
            here, there = (old_shape(name.partition("/")[0], saver) for saver in (edge, far))
            assert states(there, name) == states(here, name)
            given = Command(resume="yes") if name.startswith("question") else None
            expected = here.invoke(given, config(name))
            assert there.invoke(given, config(name)) == expected
            assert latest(there, name)[1:] == latest(here, name)[1:]
            assert push(path, far, threads=[name], prefix="later/").threads == 1
            assert states(there, f"later/{name}") == states(here, name)


class Counting(InMemorySaver):
    get_next_version = BaseCheckpointSaver.get_next_version


def test_numeric_versions_become_text_and_forks_keep_their_own_values(edge, target):
    edge.get_next_version = partial(BaseCheckpointSaver.get_next_version, edge)
    scenes.play(edge, ["forked", "form"])
    assert adapted(push(edge.path, target)) == {"versions"}
    graphs.talk(graphs.chat(edge), [8], "forked")
    assert push(edge.path, target).checkpoints == 3 and is_unchanged(push(edge.path, target))
    assert scenes.story(target, ["forked", "form"]) == scenes.story(edge, ["forked", "form"])
    assert len(graphs.messages(graphs.talk(graphs.chat(target), [9], "forked"), "forked")) == 8
    assert scenes.form(target).invoke(Command(resume="two"), config("form"))["__interrupt__"]


@pytest.mark.parametrize("counts_in_numbers", [False, True])
def test_a_new_version_starts_no_node_again(edge, far, counts_in_numbers):
    def doubling(saver):
        node = NodeBuilder().subscribe_only("x").do(lambda x: x * 2).write_to("y")
        channels = {name: LastValue(list) for name in "xy"}
        ends = {"input_channels": "x", "output_channels": "y"}
        return Pregel(nodes={"double": node}, channels=channels, checkpointer=saver, **ends)

    if counts_in_numbers:
        edge.get_next_version = partial(BaseCheckpointSaver.get_next_version, edge)
    doubling(edge).invoke([1], config())
    last = edge.get_tuple(config())
    raw_put(
        edge,
        last.config,
        {"x": [2], "y": [1, 1]},
        last.checkpoint["channel_versions"],
        v=4,
        versions_seen=last.checkpoint["versions_seen"],
    )
    assert adapted(push(edge.path, far)) == {"versions"}
    assert doubling(far).get_state(config()).next == doubling(edge).get_state(config()).next == ()


def raw_put(saver, where, values, counts, **fields):
    checkpoint = empty_checkpoint() | {"channel_values": values, "channel_versions": counts}
    where = config(where, checkpoint_ns="") if isinstance(where, str) else where
    return saver.put(where, checkpoint | fields, {}, {})


@pytest.mark.parametrize("keep_last", [None, 1])
@pytest.mark.parametrize("counts", [{}, {"x": "1.1"}], ids=["no version", "changed in place"])
def test_each_value_arrives_whatever_its_version(tmp_path, target, counts, keep_last):
    where, kinds = "t", set()
    with EdgeSaver(tmp_path, flush_interval=9, retention=Retention(keep_last=keep_last)) as edge:
        for value in (values := [[1], [1, 2], [1, 2], [1], [3]]):
            where = raw_put(edge, where, {"x": value}, counts)
            kinds |= adapted(push(tmp_path, target))
    assert [one.checkpoint["channel_values"]["x"] for one in target.list(None)] == values[::-1]
    assert kinds == {"versions"}


def test_a_set_in_another_order_is_no_change(edge, far):
    where = raw_put(edge, "t", {"x": {0, 8}}, {"x": "1.1"})
    raw_put(edge, where, {"x": set([8, 0])}, {"x": "1.1"})  # noqa: C405
    assert adapted(push(edge.path, far)) == set()


def test_sends_that_an_old_checkpoint_dropped_do_not_come_back(edge, far):
    where = raw_put(edge, "t", {}, {"x": "1.1"}, v=3, pending_sends=[])
    edge.put_writes(where, [("__pregel_tasks", Send("b", {}))], "task")
    raw_put(edge, where, {}, {"x": "2.1"}, v=3, pending_sends=[])
    assert adapted(push(edge.path, far)) == {"sends"}
    assert graphs.state_of(far, "t") == {}


def test_metadata_becomes_json(edge, far):
    run, day = uuid.UUID(int=7), datetime.date(2030, 1, 2)
    graphs.put(edge, "t", {}, run=run, odd=[day, 1e30, "a\0b"], plain=1.5, writes={"node": 1})
    assert adapted(push(edge.path, far)) == {"metadata", "writes"}
    expected = {"run": str(run), "odd": ["2030-01-02", "1e+30", "a\ufffdb"], "plain": 1.5}
    assert far.get_tuple(config()).metadata == expected


@versions.needs("transcript")
def test_a_transcript_arrives_as_a_list_and_goes_on_as_one(edge, target):
    scenes.play(edge, ["transcript"])
    here, there = (graphs.chat(saver, "transcript") for saver in (edge, target))
    assert adapted(push(edge.path, target)) == {"transcript"}
    graphs.talk(here, [8], "transcript")
    assert push(edge.path, target).checkpoints == 3
    assert states(there, "transcript") == states(here, "transcript")
    ends = [graphs.messages(graphs.talk(g, [9], "transcript"), "transcript") for g in (here, there)]
    assert ends[0] == ends[1] and len(ends[0]) == 8


def test_a_thread_whose_id_is_unfit_goes_as_a_copy(edge, url, far):
    for name in (names := ["NUL\0", graphs.noise(0, 9000)]):
        graphs.put(edge, name, {"x": [1]})
    found = reasons(push(edge.path, url))
    assert "another id" in found[names[0]] and "Postgres refuses" in found[names[1]]
    assert list(far.list(None)) == []
    for number, name in enumerate(names):
        edge.copy_thread(name, str(number))
        edge.delete_thread(name)
    assert adapted(push(edge.path, url)) == set()
    assert graphs.state_of(far, "0") == graphs.state_of(far, "1") == {"x": [1]}


def test_a_thread_with_only_writes_goes_once_it_has_run(edge, far):
    edge.put_writes(config(checkpoint_ns="", checkpoint_id="1"), [("x", 1)], "task")
    assert "no checkpoint" in reasons(push(edge.path, far))["t"]
    graph = graphs.talk(graphs.chat(edge), 1)
    assert adapted(push(edge.path, far)) == set()
    assert states(graphs.chat(far)) == states(graph)


class Opaque:
    """A serializer of the user's own."""

    def dumps_typed(self, value):
        return "own", JsonPlusSerializer().dumps_typed([value])[1]

    def loads_typed(self, typed):
        return JsonPlusSerializer().loads_typed(("msgpack", typed[1]))[0]


@pytest.mark.parametrize("why", ["backslash", "key of its own", "serializer", "count on"])
def test_what_only_an_export_can_carry_arrives_that_way(tmp_path, far, why):
    serde = Opaque() if why == "serializer" else None
    name = "back\\slash" if why == "backslash" else "x"
    fields = {"own": {1, 2}} if why == "key of its own" else {}
    target = Counting() if why == "count on" else far
    with EdgeSaver(tmp_path / "db", serde=serde) as edge:
        raw_put(edge, "t", {name: [1]}, {name: "1.1"}, **fields)
        reason = reasons(push(edge.path, target))["t"]
        assert why in reason and "Export" in reason and not list(target.list(None))
        export_to(edge.path, tmp_path / "file")
        import_from(tmp_path / "hub", tmp_path / "file")
        with EdgeSaver(tmp_path / "hub", serde=serde) as hub:
            assert hub.get_tuple(config()) == edge.get_tuple(config())
