"""A long thread is pruned in short transactions, and is sound between any two of them."""

import asyncio
import itertools
import os
import random
import signal

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver

from edgeckpt import EdgeError, EdgeSaver, Inspector, Retention
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.compat.private import TranscriptEntry, TranscriptRef, TranscriptWrite
from edgeckpt.retention import cap, garbage, incremental, steps
from edgeckpt.storage.tables import TRANSCRIPTS
from tests.support import versions
from tests.support.children import Died, in_child
from tests.support.graphs import (
    Wrapper,
    chat,
    config,
    delegating,
    messages,
    noise,
    put,
    question,
    state_of,
    talk,
)
from tests.support.internals import database_of
from tests.support.marks import slow
from tests.support.stepping import between_transactions, verify_all

ROWS = 8


@pytest.fixture(autouse=True)
def short_steps(monkeypatch):
    monkeypatch.setattr(steps, "ROWS", ROWS)
    monkeypatch.setattr(steps, "SHORT_ROWS", ROWS)
    monkeypatch.setattr(incremental, "_BLOCKS", 2)
    monkeypatch.setattr(incremental, "_PAUSE", 0)
    monkeypatch.setattr(incremental, "_QUIET", 0)


@pytest.fixture
def other(open_saver):
    return open_saver(flush_interval=60)


def record_of(saver):
    return database_of(saver).read(lambda txn: Thread.find(txn, "t").record)


def line(saver, length, where="t", size=3000, **metadata):
    configs = []
    for step in range(length):
        where = put(saver, where, {"v": noise((step, metadata), size)}, **metadata)
        saver.put_writes(where, [("v", step)], "task")
        configs.append(where)
    return configs


def by_aput(saver, parent):
    checkpoint = empty_checkpoint() | {"channel_values": {"v": 1}}
    asyncio.run(saver.aput(parent, checkpoint, {}, {}))


@pytest.mark.parametrize("way", ["put", "sweep", "prune", *slow("aput", "runs", "plan", "most")])
def test_no_commit_grows_with_the_history(open_saver, other, monkeypatch, tmp_path, way):
    old = line(other, 60, run_id="old")
    (head,) = line(other, 1, old[-1], run_id="new")
    keep = 55 if way == "most" else 1
    saver, sizes = open_saver(retention=Retention(keep_last=keep)), []
    before = saver.threads()[0].bytes
    between_transactions(monkeypatch, saver, lambda changes: sizes.append(len(changes)))
    if way == "put":
        put(saver, head, {"v": 1})
        del sizes[0]  # its own transaction tombstones a fixed number
    elif way == "aput":
        by_aput(saver, head)
    elif way == "prune":
        saver.prune(["t"])
    elif way == "runs":
        saver.delete_for_runs(["old"])
    elif way == "plan":
        with Inspector(tmp_path / "db") as inspector:
            (loss,) = inspector.plan_removal(["t"], keep_last=1).apply().removed
        assert (loss.checkpoints, loss.bytes > before / 2) == (60, True)
    else:
        assert saver.sweep().checkpoints_removed == 61 - keep
    assert max(sizes, default=0) <= 3 * ROWS and sum(sizes) < 10 * 60
    record = record_of(other)
    assert (record.checkpoints, record.tombstones, record.needs_collection) == (keep, 0, False)
    assert other.threads()[0].bytes < (before if way == "most" else before / 10)


def test_a_put_leaves_the_collection_to_the_call_that_has_begun_it(saver, other, monkeypatch):
    head, after_put = line(other, 40)[-1], []

    def go_on(changes):
        if changes and not after_put:
            put(other, head, {})
            after_put.append(record_of(other))

    between_transactions(monkeypatch, saver, go_on)
    saver.prune(["t"])
    assert (after_put[0].generation, after_put[0].tombstones) == (0, ROWS)


def test_a_put_removes_a_long_subgraph_run_in_steps(open_saver, other, monkeypatch):
    caller = put(other, "t", {})
    parents = {"": caller["configurable"]["checkpoint_id"]}
    line(other, 40, config(checkpoint_ns="node:1"), size=10, parents=parents)
    saver, sizes = open_saver(retention=Retention(keep_last=1)), []
    between_transactions(monkeypatch, saver, lambda changes: sizes.append(len(changes)))
    put(saver, caller, {})
    assert max(sizes) <= 3 * ROWS
    assert len(list(other.list(config()))) == 1


@pytest.mark.parametrize("kind", ["delta", *slow("plain", "transcript", "subgraph")])
def test_each_step_keeps_every_stored_checkpoint_whole(saver, other, monkeypatch, kind):
    def build(saver):
        return delegating(saver, "delta") if kind == "subgraph" else chat(saver, kind, window=5)

    graph = talk(build(other), 4)
    fork = list(graph.get_state_history(config()))[6].config
    graph.invoke(question("fork"), fork)
    states = list(graph.get_state_history(config()))

    def past(state):
        return other.get_delta_channel_history(config=state.config, channels=["messages"])

    pasts, wrapped = [past(state) for state in states], build(Wrapper(other))

    def check(changes):
        if changes:
            verify_all(other)
            assert messages(wrapped) == states[0].values["messages"]
            for state, expected in zip(states, pasts, strict=True) if kind == "delta" else ():
                try:  # also a tombstoned one, until its row has gone
                    assert past(state) == expected
                except EdgeError as error:
                    assert "has been removed" in str(error)

    between_transactions(monkeypatch, saver, check)
    saver.prune(["t"])
    assert record_of(other).checkpoints == 1


@pytest.mark.parametrize("kind", ["transcript", *slow("delta", "plain")])
def test_it_finishes_beside_a_run_on_the_same_thread(saver, other, monkeypatch, kind):
    graph, turns, sizes = talk(chat(other, kind, window=6), 6), itertools.count(6), []

    def go_on(changes):
        sizes.append(len(changes))
        if changes:
            talk(graph, [next(turns)])

    between_transactions(monkeypatch, saver, go_on)
    saver.prune(["t"])
    assert max(sizes) <= 3 * ROWS and record_of(other).tombstones == 0
    assert messages(graph) == messages(talk(chat(InMemorySaver(), kind, window=6), next(turns)))


def test_blocks_that_fill_meanwhile_are_kept(saver, other, monkeypatch):
    monkeypatch.setattr(garbage, "is_due", lambda thread: False)
    configs, frames = line(other, 10)[-1:], []

    def grow(changes):
        if changes:
            frames.append({"v": noise(len(frames), 70_000)})
            configs.append(put(other, configs[-1], frames[-1]))

    between_transactions(monkeypatch, saver, grow)
    saver.prune(["t"])
    verify_all(other)
    assert [state_of(other, each) for each in configs[1:]] == frames


@pytest.mark.parametrize("after", [10, *slow(*range(1, 10), *range(11, 30, 2))])
def test_two_collectors_do_not_both_remove_a_row(saver, other, monkeypatch, clocks, after):
    head = put(other, line(other, 3)[-1], {})
    for number in range(20):
        other.put_writes(config(checkpoint_ns="", checkpoint_id=f"0{number}"), [("v", 1)], "lost")
    clocks.wait(hours=2)
    count = itertools.count(1)
    between_transactions(monkeypatch, saver, lambda _: next(count) == after and other.prune(["t"]))
    saver.prune(["t"])
    verify_all(other)
    assert (record_of(other).tasks, state_of(other, head)) == (0, {})


def test_a_fork_from_a_checkpoint_that_is_about_to_go_keeps_its_history(saver, other, monkeypatch):
    old = line(other, 20, size=10)
    expected = other.get_delta_channel_history(config=old[3], channels=["v"])
    forks = []

    def fork(changes):
        if changes and not forks and 0 < record_of(other).tasks < 20:
            checkpoint = empty_checkpoint() | {"channel_versions": {"v": 1}}
            forks.append(other.put(old[2], checkpoint, {}, {}))

    between_transactions(monkeypatch, saver, fork)
    saver.prune(["t"])
    found = other.get_delta_channel_history(config=forks[0], channels=["v"])
    assert found["v"]["writes"] == expected["v"]["writes"] != []


def test_a_checkpoint_that_is_put_again_meanwhile_stays(saver, other, monkeypatch):
    first, revived = line(other, 20, size=10)[0], []

    def revive(changes):
        if changes and not revived and record_of(other).tasks < 20:
            revived.append(
                put(other, "t", {"v": "again"}, id=first["configurable"]["checkpoint_id"])
            )

    between_transactions(monkeypatch, saver, revive)
    saver.prune(["t"])
    assert state_of(other, first) == {"v": "again"}


@versions.needs("transcript")
def test_a_transcript_that_is_pointed_at_again_meanwhile_stays(saver, other, monkeypatch):
    where, entries, carried = "t", [TranscriptEntry(n, f"m{n}", n) for n in range(1, 21)], []
    for n, entry in enumerate(entries):
        where = put(other, where, {"said": TranscriptWrite("old", n, n + 1, [entry])})
    put(other, "t", {})
    ref = TranscriptRef("old", 3)

    def carry(changes):
        if not carried and any(key.startswith(TRANSCRIPTS.tag) for key in changes):
            checkpoint = empty_checkpoint() | {"channel_values": {"said": ref}}
            carried.append(other.put(config(checkpoint_ns=""), checkpoint, {}, {}))

    between_transactions(monkeypatch, saver, carry)
    saver.prune(["t"])
    assert other.get_transcript(config=carried[0], ref=ref).entries == entries[:3]


def test_bytes_that_a_cache_still_offers_are_not_dropped(saver, other, monkeypatch):
    payload, done = noise("payload", 300_000), []
    head = line(other, 12, size=10)[-1]
    other.put_writes(head, [("v", payload)], "result")
    head = put(other, head, {"v": payload})

    def act(changes):
        # The commit that starts marking changes only the thread's record.
        if len(changes) == 1 and not done and not record_of(other).tombstones:
            done.append(True)
            other.put_writes(head, [("__interrupt__", payload + "?")], "asks")
            other.put_writes(head, [("__interrupt__", "short")], "asks")
            put(other, "t", {}, id=head["configurable"]["checkpoint_id"])
        elif len(done) == 1:  # no row that was listed has the payload, but the cache does
            done.append(True)
            other.put_writes(head, [("__interrupt__", payload + "!")], "again")

    between_transactions(monkeypatch, saver, act)
    saver.prune(["t"])
    assert len(done) == 2
    verify_all(other)


@pytest.mark.parametrize("seed", [0, *slow(*range(1, 25))])
def test_any_calls_may_come_between_its_steps(saver, other, monkeypatch, seed):
    rng, kind = random.Random(seed), ("delta", "transcript", "plain")[seed % 3]
    graph = talk(chat(other, kind, window=5, size=8000 if seed else 600), 10 if seed else 4)
    calls, expected = itertools.count(), messages(graph)

    def act(changes):
        if rng.random() > 0.3 or (call := next(calls)) > (12 if seed else 3):
            return
        assert messages(graph) == expected
        choice = rng.random()
        if choice < 0.15:
            other.prune(["t"])
        else:
            visible = list(graph.get_state_history(config()))
            start = rng.choice(visible) if choice < 0.6 else visible[0]
            graph.invoke(question(f"new{call}"), start.config, durability="sync")
        verify_all(other)
        expected[:] = messages(graph)

    between_transactions(monkeypatch, saver, act)
    saver.prune(["t"])
    assert messages(graph) == expected


def test_a_thread_that_replaces_it_meanwhile_is_left_alone(saver, other, monkeypatch):
    line(other, 20, size=10)
    other.copy_thread("t", "twin")
    replaced = []

    def replace(changes):
        if changes and not replaced:
            other.delete_thread("t")
            replaced.append(other.copy_thread("twin", "t"))

    between_transactions(monkeypatch, saver, replace)
    saver.prune(["t"])
    assert len(list(other.list(config()))) == 20


@pytest.mark.parametrize("commits", [4, *slow(1, 2, 3, *range(5, 10))])
def test_a_later_removal_finishes_what_a_crash_has_left(open_saver, tmp_path, clocks, commits):
    with open_saver(flush_interval=60) as saver:
        expected = messages(talk(chat(saver, "delta"), 6))

    def die():
        saver, count = EdgeSaver(tmp_path / "db"), itertools.count(1)

        def kill(changes):
            if changes and next(count) == commits:
                os.kill(os.getpid(), signal.SIGKILL)

        between_transactions(pytest.MonkeyPatch(), saver, kill)
        saver.prune(["t"])

    with pytest.raises(Died, match="SIGKILL"):
        in_child(die)
    saver = open_saver()
    verify_all(saver)
    assert messages(chat(saver, "delta")) == expected
    clocks.wait(hours=2)
    saver.prune(["t"])
    record = record_of(saver)
    assert (record.checkpoints, record.tombstones, record.needs_collection) == (1, 0, False)
    assert messages(chat(saver, "delta")) == expected


@pytest.mark.parametrize("way", ["sweep", "cap"])
def test_bytes_that_outlive_their_rows_in_a_crash_are_freed_first(open_saver, monkeypatch, way):
    def crash(*_):
        raise KeyboardInterrupt

    saver = open_saver(flush_interval=60)
    line(saver, 5, "older"), line(saver, 60, size=40_000)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(incremental, "_sweep", crash)
        saver.prune(["t"])
    assert record_of(saver).tombstones == 0
    before = saver.stats()["live_bytes"]
    if way == "sweep":
        open_saver(retention=Retention(keep_last=5)).sweep()
    else:
        cap.shrink(database_of(saver).engine, before // 2)
    assert saver.stats()["live_bytes"] < before / 2
    assert len(list(saver.list(config("older")))) == 5
