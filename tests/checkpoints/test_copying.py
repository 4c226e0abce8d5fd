"""A large thread is copied over many commits, and still whole or not at all."""

import itertools
import os
import signal
import tracemalloc

import pytest

from edgeckpt import EdgeSaver, InputError, Retention, StorageFullError
from edgeckpt.checkpoints import copying, trash
from edgeckpt.storage.tables import BLOCKS, CATALOG
from edgeckpt.tools.check import check
from tests.support import disk
from tests.support.children import Died, in_child
from tests.support.encryption import encrypted
from tests.support.graphs import chat, config, history, noise, put, state_of, talk
from tests.support.internals import database_of, write_count
from tests.support.marks import slow
from tests.support.stepping import between_transactions


@pytest.fixture(autouse=True)
def small_commits(monkeypatch):
    monkeypatch.setattr(copying, "COMMIT_BYTES", 100_000)


def frames(saver, numbers, where="t", size=100_000):
    for number in numbers:
        where = put(saver, where, {"frame": noise(number, size)})
    return where


def states(saver, thread):
    return [found.checkpoint for found in saver.list(config(thread))]


def leftovers(saver):
    """The trash's markers, and how many threads have blocks."""

    def read(txn):
        owners = {key[:2] for key, _ in txn.scan_unverified(BLOCKS, b"\x01")}
        return list(txn.scan(CATALOG, trash.TRASH)), len(owners)

    return database_of(saver).read(read)


def test_a_small_thread_takes_one_write(saver):
    talk(chat(saver), 2)
    before = write_count(saver)
    saver.copy_thread("t", "copy")
    assert write_count(saver) == before + 1


@pytest.mark.parametrize("serde", [lambda: None, *slow(encrypted)])
def test_memory_does_not_grow_with_the_thread(open_saver, serde):
    saver = open_saver(serde=serde(), flush_interval=60)
    frames(saver, range(60))
    tracemalloc.start()
    try:
        saver.copy_thread("t", "copy")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < saver.threads()[0].bytes / 2
    assert states(saver, "copy") == states(saver, "t")
    assert leftovers(saver) == ([], 2)


@pytest.mark.parametrize("kind", ["transcript", *slow("delta", "plain")])
def test_a_graph_goes_on_in_an_encrypted_copy(open_saver, monkeypatch, kind):
    monkeypatch.setattr(copying, "COMMIT_BYTES", 20_000)
    saver = open_saver(serde=encrypted(), flush_interval=60)
    graph = talk(chat(saver, kind, size=30_000), 4)
    saver.copy_thread("t", "copy")
    assert history(talk(graph, [4], "copy"), "copy") == history(talk(graph, [4]))


@pytest.mark.parametrize("prune", [False, True])
def test_it_is_one_state_of_a_source_that_keeps_changing(open_saver, monkeypatch, prune):
    saver, other = open_saver(), open_saver(flush_interval=60)
    head, numbers, seen = [frames(other, range(10))], itertools.count(10), []

    def act(changes):
        if not other.get_tuple(config("copy")):
            assert [info.thread_id for info in other.threads()] == ["t"]
            head[0] = frames(other, [next(numbers)], head[0], size=30_000)
            if prune and len(seen) == 4:
                other.prune(["t"])
            seen.append(states(other, "t"))

    between_transactions(monkeypatch, saver, act)
    saver.copy_thread("t", "copy")
    assert len(seen) > 5 and states(other, "copy") in seen
    sizes = {info.thread_id: info.bytes for info in other.threads()}
    assert sizes["copy"] < 1.5 * sizes["t"]
    assert check.problems(database_of(other)) == []


@pytest.mark.parametrize("event", ["target", "deletion", "compaction", "interrupt"])
def test_what_comes_between_its_commits_leaks_nothing(open_saver, monkeypatch, event):
    saver, other, commits = open_saver(), open_saver(flush_interval=60), itertools.count()
    frames(other, range(8))

    def act(changes):
        if changes and next(commits) == 1:
            if event == "interrupt":
                raise KeyboardInterrupt
            {
                "target": lambda: put(other, "copy", {"mine": 1}),
                "deletion": lambda: other.delete_thread("t"),
                "compaction": other.compact,
            }[event]()

    between_transactions(monkeypatch, saver, act)
    if error := {"target": InputError, "interrupt": KeyboardInterrupt}.get(event):
        with pytest.raises(error):
            saver.copy_thread("t", "copy")
    else:
        saver.copy_thread("t", "copy")
    expected = {"target": {"mine": 1}, "compaction": state_of(other, "t")}.get(event)
    assert state_of(other, "copy") == expected
    assert leftovers(other) == ([], len(other.threads()))


@pytest.mark.parametrize("event", ["pause", "reboot", "copy"])
def test_what_a_crash_leaves_is_unseen_and_goes_with_the_trash(open_saver, tmp_path, clocks, event):
    with open_saver(flush_interval=60) as saver:
        frames(saver, range(8))

    def die():
        saver = EdgeSaver(tmp_path / "db")

        def kill(changes):
            if changes:
                os.kill(os.getpid(), signal.SIGKILL)

        between_transactions(pytest.MonkeyPatch(), saver, kill)
        saver.copy_thread("t", "copy")

    with pytest.raises(Died, match="SIGKILL"):
        in_child(die)
    saver = open_saver()
    assert [info.thread_id for info in saver.threads()] == ["t"]
    assert check.problems(database_of(saver)) == [] and leftovers(saver)[1] == 2
    saver.sweep()
    assert leftovers(saver)[1] == 2
    if event == "copy":
        saver.copy_thread("t", "copy")
    else:
        clocks.wait(minutes=11 if event == "pause" else 1)
        if event == "reboot":
            clocks.reboot()
            clocks.date = 20.0  # no battery
        saver.sweep()
    assert leftovers(saver) == ([], len(saver.threads()))


@pytest.mark.parametrize("count", [24, *slow(14, 34, 60)])
def test_history_makes_room_for_a_copy_under_the_cap(open_saver, tmp_path, count):
    saver = open_saver(retention=Retention(max_bytes=2_000_000), flush_interval=60)
    frames(saver, range(count))
    saver.copy_thread("t", "copy")
    assert state_of(saver, "copy") == state_of(saver, "t")
    assert disk.size(tmp_path / "db") <= 2_000_000 and leftovers(saver) == ([], 2)


def test_a_copy_that_cannot_fit_under_the_cap_leaves_nothing(open_saver):
    saver = open_saver(retention=Retention(max_bytes=2_000_000))
    frames(saver, [0], size=2_200_000)
    with pytest.raises(StorageFullError):
        saver.copy_thread("t", "copy")
    assert leftovers(saver) == ([], 1)
