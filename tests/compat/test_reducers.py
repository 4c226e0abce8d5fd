"""A reconstructed DeltaChannel, compared with what the graph itself makes of the same writes."""

import random
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import Overwrite

from edgeckpt import Inspector
from edgeckpt.compat import plain
from edgeckpt.compat.messages import role_of
from edgeckpt.compat.reducers import reconstruct
from tests.support import graphs
from tests.support.cli import report, run
from tests.support.graphs import config
from tests.support.versions import delta_channel


def graph_of(saver, **channels):
    builder = StateGraph(TypedDict("State", channels)).add_node("idle", lambda state: None)
    return builder.add_edge(START, "idle").compile(checkpointer=saver)


def random_update(rng, state):
    text, known = graphs.noise(rng.random(), 8), [m.id for m in state.get("messages", [])]
    messages = [
        [AIMessage(text, id=text), HumanMessage(text)],
        {"role": "user", "content": text},
        [("assistant", text)],
        text,
        Overwrite([HumanMessage(text, id=text)]),
        [AIMessage("lost", id="lost"), RemoveMessage("__remove_all__"), AIMessage(text, id=text)],
    ]
    for id_ in rng.sample(known, min(2, len(known))):
        messages += [[RemoveMessage(id_)], AIMessage(text, id=id_)] if id_ else []
    file = {f"/{rng.randrange(4)}.md": {"content": text, "encoding": "utf-8"}}
    files = [file, file, file, dict.fromkeys(file), Overwrite(file)]
    return {"messages": rng.choice(messages), "files": rng.choice(files)}


@pytest.mark.parametrize("seed", range(3))
def test_a_deep_agents_channels_equal_its_own_at_every_checkpoint(saver, seed):
    messages = pytest.importorskip("deepagents._messages_reducer")._messages_delta_reducer
    files = pytest.importorskip("deepagents.middleware.filesystem")._file_data_delta_reducer
    graph = graph_of(
        saver,
        messages=Annotated[list, delta_channel(messages, snapshot_frequency=7)],
        files=Annotated[dict, delta_channel(files, snapshot_frequency=5)],
    )
    rng = random.Random(seed)
    for _ in range(30):
        graph.invoke(random_update(rng, graph.get_state(config()).values), config())
    with Inspector(saver.path) as inspector:
        for state in list(graph.get_state_history(config()))[:-1]:
            shown = inspector.show("t", state.config["configurable"]["checkpoint_id"])["channels"]
            assert shown["files"]["reconstructed"] == state.values["files"]
            assert [(role_of(m), m["content"]) for m in shown["messages"]["reconstructed"]] == [
                (m.type, m.content) for m in state.values["messages"]
            ]


@pytest.mark.parametrize(
    "name, write",
    [("log", ["a", "b"]), ("messages", [1]), ("files", {"a": "text"}), ("files", ["a.txt"])],
)
def test_a_channel_that_is_not_recognized_keeps_its_raw_writes(saver, name, write):
    channel = Annotated[list, delta_channel(lambda old, writes: [*old, *writes])]
    graph_of(saver, **{name: channel}).invoke({name: write}, config())
    shown = report("show", saver.path, "t")["channels"][name]
    assert (shown["reconstructed"], shown["writes"]) == (None, [write])
    assert "write 1 of 1" in run("show", saver.path, "t").stdout


@pytest.mark.parametrize("overwrite", [Overwrite, lambda value: {"__overwrite__": value}])
def test_an_overwrite_among_the_writes_drops_what_came_before(overwrite):
    dumps, file = JsonPlusSerializer().dumps_typed, {"content": ""}
    writes = [dumps(write) for write in ({"a": file}, overwrite({"b": file}), {"c": file})]
    assert plain.decode(reconstruct("files", dumps({"d": file}), writes)) == dict.fromkeys(
        "bc", file
    )
    writes = [dumps(write) for write in ("a", overwrite(["b"]), "c")]
    assert [plain.decode(m)["content"] for m in reconstruct("messages", None, writes)] == ["b", "c"]


def test_a_diff_across_a_snapshot_is_only_the_new_messages(saver):
    graph = graphs.talk(graphs.chat(saver, "delta"), 12)
    before = graph.get_state(config()).config["configurable"]["checkpoint_id"]
    graphs.talk(graph, [12])
    found = report("diff", saver.path, "t", before)
    assert [(c["path"], c["change"]) for c in found["reconstructed"]["messages"]] == [
        (["messages", 24], "added"),
        (["messages", 25], "added"),
    ]
    assert ["messages", "snapshot"] in [change["path"] for change in found["changes"]]
    assert run("diff", saver.path, "t", before).stdout.count(": added") == 2
    assert "messages.snapshot: added" in run("diff", saver.path, "t", before, "--raw").stdout
