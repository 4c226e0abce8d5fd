"""A saver that wraps ours sees the whole of a DeltaChannel, whatever has been removed."""

import asyncio
import operator
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import EphemeralValue, UntrackedValue
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from edgeckpt import EdgeError, InputError, Retention, StorageFullError, export_to, import_from
from tests.support.encryption import encrypted
from tests.support.graphs import (
    Wrapper,
    chat,
    chat_state,
    config,
    messages,
    noise,
    put,
    question,
    talk,
)
from tests.support.internals import refusing_disk

DAY = timedelta(days=1)


def ids(graph, thread="t"):
    return [message.id for message in messages(graph, thread)]


def said(turns):
    return [f"q{turn}{mark}" for turn in range(turns) for mark in ("", "!")]


def evict(saver, clocks):
    clocks.wait(minutes=1)
    for frame in range(30):
        put(saver, "camera", {"frame": noise(frame, 100_000)})


def expire(saver, clocks):
    clocks.wait(days=2)
    saver.sweep()


REMOVALS = {
    "keep_last": (Retention(keep_last=4), lambda saver, clocks: None),
    "keep_last, swept": (Retention(keep_last=1), lambda saver, clocks: saver.sweep()),
    "prune": (None, lambda saver, clocks: saver.prune(["t"])),
    "ttl": (Retention(ttl=DAY, on_expiry="keep_latest"), expire),
    "cap": (Retention(max_bytes=900_000), evict),
    "runs": (None, lambda saver, clocks: saver.delete_for_runs(["run 0", "run 5", "run 13"])),
}


@pytest.mark.parametrize("removal", REMOVALS)
def test_a_chat_is_whole_after_every_kind_of_removal(open_saver, clocks, removal):
    policy, remove = REMOVALS[removal]
    saver = open_saver(retention=policy, flush_interval=60)
    graph = chat(Wrapper(saver), "delta")
    for turns in (range(7), range(7, 15)):  # the second passes a snapshot
        for turn in turns:
            settings = config() | {"metadata": {"run_id": f"run {turn}"}}
            assert len(graph.invoke(question(turn), settings)["messages"]) == 2 * turn + 2
        remove(saver, clocks)
        states = list(graph.get_state_history(config()))
        assert len(states) < 3 * turns.stop and ids(graph) == said(turns.stop)
        direct = chat(saver, "delta").get_state_history(config())
        assert [state.values for state in states] == [state.values for state in direct]


@pytest.mark.parametrize("way", ["copy_thread", "export", "backup"])
def test_it_is_whole_in_a_copy(open_saver, tmp_path, way):
    serde, thread = encrypted(), "t"
    saver = open_saver(retention=Retention(keep_last=2), serde=serde)
    talk(chat(Wrapper(saver), "delta"), 4)
    if way == "copy_thread":
        saver.copy_thread("t", thread := "copy")
        saver.delete_thread("t")
    elif way == "export":
        export_to(saver.path, tmp_path / "file", serde=serde)
        import_from(tmp_path / "other", tmp_path / "file", serde=serde)
    else:
        saver.backup(tmp_path / "other")
    copy = saver if way == "copy_thread" else open_saver("other", serde=serde)
    assert ids(talk(chat(Wrapper(copy), "delta"), [4], thread), thread) == said(5)


def test_it_is_whole_in_a_subgraph_with_its_own_memory(open_saver):
    def delegate(state):
        heard = inner.invoke({"messages": state["messages"][-1:]})["messages"]
        sizes.append(len(heard))

    saver, inner, sizes = open_saver(retention=Retention(keep_last=1)), chat(True, "delta"), []
    builder = StateGraph(chat_state("plain")).add_node(delegate).add_edge(START, "delegate")
    graph = builder.compile(checkpointer=Wrapper(saver))
    talk(graph, 3)
    saver.sweep()
    talk(graph, [3])
    assert sizes == [2, 4, 6, 8]


@pytest.fixture(params=["tombstoned", "collected"])
def pruned(request, open_saver):
    saver = open_saver(retention=Retention(keep_last=1))
    talk(chat(saver, "delta"), 3)
    if request.param == "collected":
        saver.sweep()
    return saver


def test_the_stand_in_says_what_it_is_and_is_not_listed(pruned):
    (latest,) = pruned.list(config())
    stand_in = pruned.get_tuple(latest.parent_config)
    assert (stand_in.config, stand_in.parent_config) == (latest.parent_config, None)
    assert stand_in.metadata["source"] == "removed"
    assert stand_in.metadata["ancestors_of"] == latest.checkpoint["id"]
    assert not [*pruned.list(stand_in.config), *pruned.list(config(), before=stand_in.config)]
    assert chat(pruned, "delta").get_state(stand_in.config).next == ()


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_nothing_can_be_built_on_the_stand_in(pruned, durability):
    graph = chat(pruned, "delta")
    stand_in = graph.get_state(config()).parent_config
    for attempt in (
        lambda: put(pruned, stand_in, {"x": 1}),
        lambda: pruned.put_writes(stand_in, [("messages", [])], "task"),
        lambda: graph.invoke(question("fork"), stand_in, durability=durability),
        lambda: graph.update_state(stand_in, question("edit"), as_node="answer"),
    ):
        with pytest.raises(InputError, match="only stands in"):
            attempt()
    assert ids(graph) == said(3)


def test_a_stored_checkpoint_may_have_an_id_like_a_stand_ins(saver):
    first = put(saver, "t", {"n": 1}, id="00000000dead-2")
    assert saver.get_tuple(put(saver, first, {"n": 2}, id="2")).parent_config == first
    assert saver.get_tuple(first).checkpoint["channel_values"] == {"n": 1}


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_thread_without_such_a_channel_has_no_parent(open_saver, durability):
    class State(TypedDict):
        log: Annotated[list, operator.add]
        hint: Annotated[str, EphemeralValue]
        socket: Annotated[str, UntrackedValue]

    saver = open_saver(retention=Retention(keep_last=1))
    builder = StateGraph(State).add_node("note", lambda state: {"log": ["seen"]})
    graph = builder.add_edge(START, "note").compile(checkpointer=saver)
    for turn in range(4):
        given = {"log": []} if turn % 2 else {"hint": "h", "socket": "s"}
        graph.invoke(given, config(), durability=durability)
        assert saver.get_tuple(config()).parent_config is None
    saver.sweep()
    assert saver.get_tuple(config()).parent_config is None


def test_a_removed_checkpoint_is_not_found(open_saver):
    saver = open_saver()
    graph = talk(chat(Wrapper(saver), "delta"), 2)
    latest, *older = (item.config for item in saver.list(config()))
    assert ids(graph) == said(2)
    saver.prune(["t"])
    assert [saver.get_tuple(each) for each in older] == [None] * 5
    assert saver.get_tuple(latest) is not None


class Overtaken(Wrapper):
    """Has another thread do `work` just before read number `at`."""

    def __init__(self, inner, work, at):
        super().__init__(inner)
        self.reads = 0

        def before():
            self.reads += 1
            if self.reads == at:
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(work).result()

        self.get_tuple = lambda config: before() or inner.get_tuple(config)
        self.aget_tuple = lambda config: before() or inner.aget_tuple(config)


@pytest.mark.parametrize("read", ["get_state", "aget_state"])
@pytest.mark.parametrize("work", ["a turn", "prune"])
def test_a_removal_between_two_reads_of_a_walk_never_shortens_the_channel(open_saver, work, read):
    expected, outcomes = messages(talk(chat(InMemorySaver(), "delta"), 3)), []
    for at in range(2, 6):
        saver = open_saver(f"db{at}", retention=Retention(keep_last=3), flush_interval=60)
        direct = talk(chat(saver, "delta"), 3)
        works = {"a turn": lambda g=direct: talk(g, [3]), "prune": lambda s=saver: s.prune(["t"])}
        wrapper = Overtaken(saver, works[work], at)
        try:
            state = getattr(chat(wrapper, "delta"), read)(config())
            state = asyncio.run(state) if read == "aget_state" else state
            outcomes.append(state.values["messages"] == expected)
        except EdgeError as error:
            outcomes.append("Read the thread again" in str(error) and "error")
        assert wrapper.reads >= at
    # Once GC has removed the checkpoint that the walk is at too, it cannot go on.
    assert outcomes == ([True] * 4 if work == "a turn" else [True, True, "error", "error"])


def test_a_walk_that_goes_on_in_other_threads_is_never_shortened(open_saver):
    saver = open_saver(retention=Retention(keep_last=3), flush_interval=60)
    direct = talk(chat(saver, "delta"), 3)
    wrapper = Overtaken(saver, lambda: talk(direct, [3]), at=4)
    wrapper.aget_tuple = lambda config: asyncio.to_thread(wrapper.get_tuple, config)
    state = asyncio.run(chat(wrapper, "delta").aget_state(config()))
    assert [message.id for message in state.values["messages"]] == said(3)


@pytest.mark.parametrize("removal", ["prune", "delete_thread", "adelete_thread"])
def test_what_the_caller_has_itself_removed_is_not_found(saver, removal):
    async def run():
        read = await saver.aget_tuple(config())
        done = getattr(saver, removal)(["t"] if removal == "prune" else "t")
        if done:
            await done
        return await saver.aget_tuple(read.parent_config if removal == "prune" else read.config)

    talk(chat(saver, "delta"), 2)
    assert asyncio.run(run()) is None


def test_a_parent_config_is_copied_as_a_plain_dict(saver):
    talk(chat(saver, "delta"), 1)
    parent = saver.get_tuple(saver.get_tuple(config()).config).parent_config
    assert type(copied := pickle.loads(pickle.dumps(parent))) is dict and copied == parent


def put_delta(saver, parent, id_):
    checkpoint = empty_checkpoint() | {"id": id_, "channel_versions": {"d": 1}}
    return saver.put(parent, checkpoint, {"counters_since_delta_snapshot": {"d": 1}}, {"d": 1})


def fail_the_second_put(saver):
    first = put_delta(saver, config("t"), "1")
    saver.put_writes(first, [("d", "hello")], "task")
    with refusing_disk(), pytest.raises(StorageFullError):
        put_delta(saver, first, "2")
    return first


def test_a_run_cannot_build_on_a_checkpoint_that_was_not_stored(saver):
    fail_the_second_put(saver)
    for parent, child in ("23", "34"):
        with pytest.raises(EdgeError, match="needs its history"):
            put_delta(saver, config("t", checkpoint_id=parent), child)


def test_a_failed_put_does_not_hide_that_the_head_before_it_is_deleted(saver):
    first = fail_the_second_put(saver)
    saver.delete_thread("t")
    with pytest.raises(EdgeError, match="needs its history"):
        put_delta(saver, first, "3")
