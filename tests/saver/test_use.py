"""The saver among threads, processes and large graphs."""

import asyncio
import fcntl
import operator
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint import base as checkpoint_base
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from edgeckpt import EdgeSaver
from edgeckpt.compat.private import TranscriptEntry, TranscriptRef, TranscriptWrite
from tests.support import disk, versions
from tests.support.graphs import (
    chat,
    config,
    history,
    messages,
    noise,
    put,
    question,
    state_of,
    talk,
)
from tests.support.internals import engine_of

KIND = versions.or_plain("delta")
TURN = f"""
import sys
from edgeckpt import EdgeSaver
from tests.support.graphs import chat, talk
talk(chat(EdgeSaver(sys.argv[1], flush_interval=float(sys.argv[3])), {KIND!r}), [sys.argv[2]])
"""


def turn_in_a_process(path, name, *, flush_interval=0, under=(), **environment):
    command = [*under, sys.executable, "-c", TURN, path, name, str(flush_interval)]
    subprocess.run(command, check=True, timeout=100, env=os.environ | environment)


def test_langgraphs_conformance_suite_passes_with_every_capability(open_saver):
    names = iter(range(100))

    @checkpointer_test(name="EdgeSaver")
    async def factory():
        yield open_saver(f"db {next(names)}")

    results = asyncio.run(validate(factory)).results.values()
    assert [result.failures for result in results if not result.passed] == []
    assert sum(result.tests_passed for result in results) >= 81


def test_a_script_that_never_closes_exits_with_everything_stored(open_saver, tmp_path):
    turn_in_a_process(tmp_path / "db", "0", flush_interval=3600)
    assert len(messages(chat(open_saver(), KIND))) == 2


@pytest.mark.slow
def test_the_python_encoder_goes_on_from_the_other_and_back(saver):
    graph = talk(chat(saver, KIND), 2)
    turn_in_a_process(saver.path, "2", EDGECKPT_PURE="1")
    assert history(talk(graph, [3])) == history(talk(chat(InMemorySaver(), KIND), 4))


@pytest.mark.skipif(not shutil.which("faketime"), reason="faketime is not installed")
@pytest.mark.slow
def test_a_turn_after_the_clock_went_back_is_the_latest(saver):
    graph = talk(chat(saver, "delta"), 1)
    turn_in_a_process(saver.path, "1", under=["faketime", "-f", "-1h"], DONT_FAKE_MONOTONIC="1")
    states = list(graph.get_state_history(config()))
    assert states[0].created_at < states[-1].created_at
    assert [message.id for message in messages(graph)] == ["q0", "q0!", "q1", "q1!"]
    assert [state.metadata["step"] for state in states] == [4, 3, 2, 1, 0, -1]


def test_a_half_read_listing_holds_up_no_put(saver):
    talk(chat(saver), 3)
    listing = saver.list(config())
    next(listing)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(put, saver, "other", {"big": noise(0, 3_000_000)}).result(timeout=60)
    assert engine_of(saver).env.oldest_reader_lag() == 0
    assert len(list(listing)) == 8


def test_closing_one_saver_leaves_another_on_the_same_path(open_saver, tmp_path):
    first = open_saver()
    (tmp_path / "link").symlink_to(first.path)
    second = open_saver("link")
    put(first, "t", {"n": 1})
    first.close()
    assert state_of(second, put(second, "t", {"n": 2})) == {"n": 2}


def test_waiting_for_another_processs_lock_leaves_the_event_loop_free(saver):
    async def main():
        with open(os.path.join(saver.path, "queue.lock")) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            calls = asyncio.gather(
                saver.aput(config(), empty_checkpoint(), {}, {}),
                saver.aput_writes(config(checkpoint_id="1"), [("a", 1)], "task"),
                saver.adelete_thread("other"),
            )
            await asyncio.sleep(0.1)
            assert not calls.done() and await saver.aget_tuple(config()) is None
        await calls

    asyncio.run(main())
    assert state_of(saver, "t") == {}


def test_many_threads_take_turns(saver):
    graph = chat(saver)
    expected = history(talk(chat(InMemorySaver()), 3))

    async def converse(thread):
        for turn in range(3):
            await graph.ainvoke(question(turn), config(thread))

    async def main():
        await asyncio.gather(*map(converse, range(20)))

    asyncio.run(main())
    assert all(history(graph, thread) == expected for thread in range(20))


def test_parallel_writes_to_a_delta_channel_reload_in_the_live_order(saver):
    class State(TypedDict):
        log: Annotated[list, versions.delta_channel(lambda log, writes: sum(writes, log))]

    everyone = threading.Barrier(2)

    def node(name):
        def write(state):
            if name in "ab":
                everyone.wait(30)
            return {"log": [name]}

        return write

    builder = StateGraph(State)
    for name in "abcdefgh":
        builder.add_node(name, node(name)).add_edge(START, name)
    graph = builder.compile(checkpointer=saver)
    live = graph.invoke({"log": []}, config())
    assert graph.get_state(config()).values == live == {"log": [*"abcdefgh"]}

    first = put(saver, "one task", {})
    saver.put_writes(first, [("log", number) for number in range(12)], "task")
    found = saver.get_delta_channel_history(config=put(saver, first, {}), channels=["log"])
    assert [value for _, _, value in found["log"]["writes"]] == [*range(12)]


def test_twelve_nested_subgraphs_stay_apart(saver):
    class State(TypedDict):
        depth: Annotated[int, operator.add]

    node = lambda state: {"depth": 1}  # noqa: E731
    for level in range(13):
        builder = StateGraph(State).add_node(f"level_{level}", node)
        node = builder.add_edge(START, f"level_{level}").compile(saver if level == 12 else None)
    assert node.invoke({"depth": 0}, config()) == {"depth": 1}
    namespaces = {item.config["configurable"]["checkpoint_ns"] for item in saver.list(config())}
    assert len(namespaces) == 13 and max(map(len, namespaces)) > 511


@pytest.mark.parametrize("flush_interval", [0, 60])
@versions.needs("transcript")
def test_a_rejected_transcript_put_raises_at_once_and_fails_no_other(open_saver, flush_interval):
    saver = open_saver(flush_interval=flush_interval)

    def append(parent, base, text, channels=("messages",)):
        write = TranscriptWrite("one", base, base + 1, [TranscriptEntry(base + 1, text, text)])
        checkpoint = {**empty_checkpoint(), "channel_values": dict.fromkeys(channels, write)}
        return saver.aput(parent, checkpoint, {}, dict.fromkeys(channels, 1))

    async def main():
        first = await append(config(), 0, "a")
        return await asyncio.gather(
            append(first, 1, "b"),
            append(first, 1, "rival"),
            append(first, 5, "gap"),
            append(config("new"), 0, "twice", channels="xy"),
            append(config("other"), 0, "fine"),
            return_exceptions=True,
        )

    won, rival, gap, twice, other = asyncio.run(main())
    assert isinstance(rival, checkpoint_base.TranscriptConflictError)
    assert isinstance(gap, ValueError) and isinstance(twice, ValueError)
    transcript = saver.get_transcript(config=won, ref=TranscriptRef("one", 2))
    assert [entry.value for entry in transcript.entries] == ["a", "b"]
    assert state_of(saver, other) == {"messages": TranscriptRef("one", 1)}
    assert sorted(info.thread_id for info in saver.threads()) == ["other", "t"]


def test_an_allowlist_makes_a_copy_that_shares_the_database(open_saver):
    strict, workloads = open_saver(serde=versions.stock_serializer(None)), versions.workloads()
    allowing = strict.with_allowlist([("benchmarks.workloads", "Call")])
    put(allowing, "t", {"call": workloads.Call({}, {})})
    assert isinstance(state_of(allowing, "t")["call"], workloads.Call)
    del allowing
    assert not isinstance(state_of(strict, "t")["call"], workloads.Call)


def test_code_for_the_sqlite_savers_ports_by_its_import(tmp_path):
    with EdgeSaver.from_conn_string(str(tmp_path / "a" / "db")) as saver:
        saver.setup()
        put(saver, "t", {"n": 1})

    async def main():
        async with EdgeSaver.from_conn_string(tmp_path / "a" / "db") as saver:
            await saver.setup()
            return await saver.aget(config())

    assert asyncio.run(main())["channel_values"] == {"n": 1}


@pytest.mark.slow
def test_every_checkpoint_of_a_long_chat_equals_that_in_memory(open_saver, tmp_path):
    workload, memory = versions.workloads().build("chat"), InMemorySaver()
    workload.run(memory)
    with open_saver() as saver:
        workload.run(saver)
    assert disk.allocated(tmp_path / "db") < 4_000_000
    count = 0
    for ours, theirs in zip(open_saver().list(None), memory.list(None), strict=True):
        assert ours.checkpoint["channel_values"] == theirs.checkpoint["channel_values"]
        assert ours.metadata == theirs.metadata
        assert [w[1:] for w in ours.pending_writes] == [w[1:] for w in theirs.pending_writes]
        count += 1
    assert count == 1000
