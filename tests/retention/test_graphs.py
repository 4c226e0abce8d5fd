"""Random use of a graph with every kind of channel and subgraph, beside one that keeps it all."""

import operator
import random
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import EphemeralValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from edgeckpt import EdgeError, Retention
from edgeckpt.retention import garbage
from edgeckpt.storage.tables import BLOBS
from tests.support import disk, versions
from tests.support.graphs import Wrapper, chat, config, messages, noise, put, question, talk
from tests.support.internals import database_of, engine_of


def extend(items, batches):
    return [*items, *(item for batch in batches for item in batch)]


class State(TypedDict):
    log: Annotated[list, versions.delta_or_plain(extend, snapshot_frequency=7)]
    rare: Annotated[list, versions.delta_or_plain(extend)]
    hint: Annotated[str, EphemeralValue]
    plan: str


class Inner(TypedDict):
    plan: str
    notes: Annotated[list, versions.delta_or_plain(extend)]
    calls: Annotated[int, operator.add]


def subgraph(letter, memory=None, inner=None):
    def first(state):
        return {"notes": inner.invoke({"plan": state["plan"]})["notes"] if inner else ["first"]}

    def second(state):
        return {"notes": [interrupt(letter) if letter in state["plan"] else "-"], "calls": 1}

    builder = StateGraph(Inner).add_sequence([first, second]).add_edge(START, "first")
    return builder.compile(checkpointer=memory)


def build(saver):
    """The letters of the plan say where a turn pauses, and what it writes."""
    errand, lasting = subgraph("a", inner=subgraph("b")), subgraph("c", True, subgraph("d"))

    def calling(graph):
        def node(state):
            result = graph.invoke({"plan": state["plan"]})
            return {"log": [f"{result['calls']} {result['notes']}"]}

        return node

    def fan_out(state):
        return [Send("part", n) for n in range(2)] if "s" in state["plan"] else []

    builder = StateGraph(State)
    builder.add_node("open", lambda s: {"hint": s["plan"], "rare": ["r"] * ("r" in s["plan"])})
    builder.add_node("errand", calling(errand)).add_node("memory", calling(lasting))
    builder.add_node("part", lambda n: {"log": [f"part {n}"]})
    builder.add_node("close", lambda state: {"log": ["closed"]})
    builder.add_edge(START, "open").add_edge("open", "errand").add_edge("errand", "memory")
    builder.add_edge(["open", "memory"], "close").add_conditional_edges("close", fan_out)
    return builder.compile(checkpointer=saver)


def act(graph, seed):
    rng, state = random.Random(seed), graph.get_state(config())
    options = {"durability": rng.choice(["sync", "async", "exit"])}
    if rng.random() < 0.2:
        options["interrupt_before"] = [rng.choice(["errand", "close", "part"])]
    where = state.config if state.values and rng.random() < 0.2 else config()
    choice = rng.random()
    if choice < 0.1 and state.metadata:
        graph.update_state(config(), {"log": [f"edit {seed}"]}, as_node="close")
    elif choice < 0.2 and state.metadata:
        graph.update_state(config(), None, as_node="__copy__")
    elif state.interrupts and choice < 0.9:
        graph.invoke(Command(resume=f"yes {seed}"), config(), **options)
    elif state.next and choice < 0.9:
        graph.invoke(None, config(), **options)
    else:
        plan = "".join(letter for letter in "abcdrs" if rng.random() < 0.2)
        graph.invoke({"plan": plan, "log": [f"turn {seed}"]}, where, **options)
    state = graph.get_state(config())
    return state.values, state.next, [pause.value for pause in state.interrupts]


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 12))]
)
@pytest.mark.parametrize("wrap", [lambda saver: saver, Wrapper], ids=["direct", "wrapped"])
def test_no_use_of_a_graph_can_tell_that_history_has_gone(open_saver, monkeypatch, seed, wrap):
    if seed % 3:
        monkeypatch.setattr(garbage, "is_due", lambda thread: thread.record.tombstones > 0)
    saver = open_saver(retention=Retention(keep_last=1 + seed % 4 // 3), flush_interval=60)
    graph, reference = build(wrap(saver)), build(open_saver("all", flush_interval=60))
    for step in range(100 * seed, 100 * seed + 16):
        expected = act(reference, step)
        assert act(graph, step) == expected, step
        assert not (expected[1] and saver.threads(status="idle"))
        if step % 5 == 4:
            saver.sweep()
    for _ in range(2):
        graph.invoke({"plan": ""}, config())
    saver.sweep()
    assert len(list(saver.list(config()))) <= 6


@pytest.mark.parametrize("after_gc", [False, True])
@pytest.mark.parametrize("kind", ["delta", "transcript"])
def test_a_copy_of_a_checkpoint_whose_parent_is_gone_has_its_state(open_saver, kind, after_gc):
    saver = open_saver(retention=Retention(keep_last=1))
    graph = talk(chat(saver, kind), 3)
    if after_gc:
        saver.sweep()
    graph.update_state(config(), None, as_node="__copy__")
    saver.compact()
    assert messages(talk(graph, [3])) == messages(talk(chat(InMemorySaver(), kind), 4))


@pytest.mark.parametrize("with_parent", [False, True])
def test_a_checkpoint_put_again_as_it_was_read_keeps_its_state(open_saver, with_parent):
    saver = open_saver(retention=Retention(keep_last=1))
    graph = talk(chat(saver, "delta"), 3)
    read = saver.get_tuple(config())
    where = read.parent_config if with_parent else config()
    saver.put(where, read.checkpoint, read.metadata, read.checkpoint["channel_versions"])
    assert len(messages(graph)) == 6


def test_the_last_value_of_an_ephemeral_channel_goes_with_its_checkpoint(open_saver):
    saver, secret = open_saver(retention=Retention(keep_last=1)), noise("secret", 60)
    builder = StateGraph(State).add_node("listen", lambda state: {"log": ["heard"]})
    graph = builder.add_edge(START, "listen").compile(checkpointer=saver)
    graph.invoke({"hint": secret}, config())
    graph.invoke({"plan": ""}, config())
    saver.compact()
    assert disk.shown(saver.path, [secret]) == []
    assert graph.get_state(config()).values["log"] == ["heard", "heard"]


def test_a_plain_channel_that_became_a_delta_channel_keeps_its_value(open_saver):
    saver = open_saver(retention=Retention(keep_last=1))
    before = messages(talk(chat(saver, "plain"), 2))
    other = StateGraph(Inner).add_node("idle", lambda state: None).add_edge(START, "idle")
    other.compile(checkpointer=saver).invoke({"plan": ""}, config())
    saver.compact()
    assert chat(saver, "delta").invoke(question(2), config())["messages"][:4] == before


@pytest.mark.parametrize("meanwhile", ["a call fails", "the cache fills", "the past is read"])
@pytest.mark.parametrize("durability", ["sync", "exit"])
@versions.needs("delta")
def test_a_run_whose_thread_is_deleted_is_refused_even_if(saver, durability, meanwhile):
    def fail(txn):
        txn.put(BLOBS, b"half", b"done")
        raise ZeroDivisionError

    def delete(state):
        if state["plan"] == "delete":
            if meanwhile == "a call fails":
                with pytest.raises(ZeroDivisionError):
                    database_of(saver).write(fail)
            elif meanwhile == "the cache fills":
                engine_of(saver).cache.budget = 20_000
                for n in range(10):
                    put(saver, f"other {n}", {"text": noise(n, 5000)})
            else:
                graph.get_state(oldest)
            saver.delete_thread("t")
        return {"log": ["late"]}

    builder = StateGraph(State).add_node(delete).add_edge(START, "delete")
    graph = builder.compile(checkpointer=saver)
    graph.invoke({"plan": "", "log": ["early"]}, config())
    oldest = list(saver.list(config()))[-1].config
    with pytest.raises(EdgeError, match="was removed while a run built on it"):
        graph.invoke({"plan": "delete"}, config(), durability=durability)
    assert saver.get_tuple(config()) is None
