"""The files never pass `max_bytes`, and no latest state or store item pays for that."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from edgeckpt import EdgeStore, Retention, StorageFullError, check, salvage
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.retention import garbage
from edgeckpt.retention.cap import shrink
from edgeckpt.storage.tables import BLOCKS
from tests.support import disk, versions
from tests.support.graphs import chat, config, messages, noise, put, state_of, talk
from tests.support.internals import database_of

CAP = 2_000_000


def frame(seed, size=100_000):
    return {"frame": random.Random(seed).randbytes(size)}


def film(saver, thread, frames, size=100_000):
    parent = thread
    for number in range(frames):
        parent = put(saver, parent, frame(f"{thread} {number}", size))


def counts(saver):
    return {info.thread_id: info.checkpoints for info in saver.threads()}


@pytest.mark.parametrize("flush_interval", [0, 0.05])
@pytest.mark.slow
def test_a_hundred_megabytes_of_frames_run_under_twenty(open_saver, flush_interval):
    saver = open_saver(retention=Retention(max_bytes=20_000_000), flush_interval=flush_interval)
    workload = versions.workloads().build("frames", turns=50)
    graph, largest = workload.compile(saver), 0
    for call in workload.calls():
        for _ in graph.stream(*call):
            largest = max(largest, disk.footprint(saver.path))
    assert 15_000_000 < largest <= 20_000_000
    assert graph.get_state(workload.config).values["count"] == 500
    assert saver.stats()["checkpoints"] > 50


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "delta", "transcript"])
def test_a_chat_goes_on_under_the_smallest_cap(open_saver, kind):
    saver = open_saver(retention=Retention(max_bytes=500_000))
    graph = talk(chat(saver, kind, window=6, size=8000), 100)
    assert disk.footprint(saver.path) <= 500_000
    assert [message.id for message in messages(graph)][::2] == ["q97", "q98", "q99"]


def test_expired_threads_go_first_and_then_the_oldest_history(open_saver, clocks):
    day = timedelta(days=1)
    saver = open_saver(retention=Retention(max_bytes=CAP, ttl=day, sweep_interval=99 * day))
    for thread, hours in (("expired", 30), ("older", 1), ("newer", 1)):
        film(saver, thread, 5)
        clocks.wait(hours=hours)
    film(saver, "first", 4)
    assert counts(saver) == {"older": 5, "newer": 5, "first": 4}
    clocks.wait(hours=1)
    film(saver, "second", 4)
    after = counts(saver)
    assert after.pop("older") < 5 and after == {"newer": 5, "first": 4, "second": 4}


def test_when_only_latest_states_are_left_writes_fail_and_deleting_works(open_saver):
    saver = open_saver(retention=Retention(max_bytes=CAP))
    with EdgeStore(saver.path) as store:
        store.put(("user",), "photo", frame("photo", 300_000))
        stored = []
        with pytest.raises(StorageFullError, match=r"latest states of \d+ threads.*store items"):
            for thread in range(100):
                stored.append(put(saver, thread, frame(thread)))
        with pytest.raises(StorageFullError, match="size cap"):
            store.put(("user",), "another", frame("another", 300_000))
        assert [state_of(saver, each) for each in stored] == [*map(frame, range(len(stored)))]
        assert store.get(("user",), "photo").value == frame("photo", 300_000)
    assert disk.footprint(saver.path) <= CAP and len(counts(saver)) == len(stored) > 10
    saver.prune(["0", "1"], strategy="delete")
    assert state_of(saver, put(saver, "new", frame("new"))) == frame("new")


@pytest.mark.slow
def test_space_freed_in_single_pages_takes_a_large_value(open_saver):
    saver = open_saver(retention=Retention(max_bytes=CAP))
    with pytest.raises(StorageFullError):
        for thread in range(10_000):
            put(saver, thread, frame(thread, 3000))
    saver.prune([*map(str, range(0, thread, 2))], strategy="delete")
    for seed in range(3):
        assert state_of(saver, put(saver, "large", frame(seed, 200_000))) == frame(seed, 200_000)
    large = database_of(saver).read(lambda txn: Thread.find(txn, "large").prefix)
    assert stored_rows(saver, large) > 50 and disk.footprint(saver.path) <= CAP
    saver.close()

    saver = open_saver()
    saver.copy_thread("1", "copy")
    saver.backup(saver.path + ".backup")
    assert check(saver.path + ".backup").ok and salvage(saver.path, saver.path + ".salvaged").ok
    for name in ("db.backup", "db.salvaged"):
        assert state_of(open_saver(name), "large") == frame(2, 200_000)
    saver.delete_thread("large")
    assert stored_rows(saver, large) == 0


def stored_rows(saver, prefix):
    """Each part of a split row counts."""

    def count_rows(txn):
        return sum(key.startswith(prefix) for key, _ in txn.snapshot.rows(BLOCKS).copy())

    return database_of(saver).read(count_rows)


def test_a_write_that_can_never_fit_costs_no_history(open_saver):
    saver = open_saver(retention=Retention(max_bytes=CAP))
    film(saver, "t", 5)
    with pytest.raises(StorageFullError, match="never fit"):
        put(saver, "t", frame("huge", CAP))
    assert counts(saver) == {"t": 5}


@pytest.mark.slow
def test_the_cap_is_stored_and_can_be_lowered_raised_and_lifted(open_saver):
    with open_saver() as saver:
        film(saver, "t", 40)
    open_saver(retention=Retention(max_bytes=CAP)).close()
    saver = open_saver()
    assert disk.footprint(saver.path) <= CAP and 8 < counts(saver)["t"] < 20
    for cap in (CAP, 2 * CAP):
        saver.set_max_bytes(cap)
        film(saver, "t", 60)
        assert cap / 2 < disk.footprint(saver.path) <= cap == saver.stats()["max_bytes"]
    saver.set_max_bytes(None)
    film(saver, "t", 60)
    assert disk.footprint(saver.path) > 2 * CAP


def test_a_cap_too_small_for_the_latest_states_removes_nothing(open_saver):
    with open_saver() as saver:
        for thread in range(10):
            film(saver, thread, 2)
    with pytest.raises(StorageFullError, match="was not set"):
        open_saver(retention=Retention(max_bytes=600_000))
    saver = open_saver()
    assert set(counts(saver).values()) == {2} and saver.stats()["max_bytes"] is None
    assert len(list(saver.list(config(3)))) == 2


@pytest.mark.parametrize("cap", range(1_000_000, 1_500_001, 100_000))
def test_a_cap_is_either_set_or_costs_no_history(open_saver, cap):
    saver = open_saver(flush_interval=60)
    for thread in range(10):
        film(saver, thread, 2)
    try:
        saver.set_max_bytes(cap)
    except StorageFullError:
        assert set(counts(saver).values()) == {2} and cap < 1_400_000
    else:
        assert disk.footprint(saver.path) <= cap


def test_a_small_cap_can_be_set_on_a_long_history(open_saver):
    saver = open_saver(flush_interval=60)
    film(saver, "t", 400, size=33_000)
    saver.set_max_bytes(500_000)
    assert disk.footprint(saver.path) <= 500_000 and state_of(saver, "t") == frame("t 399", 33_000)


def test_a_cap_that_is_set_beside_a_writer_holds(open_saver):
    saver, stop = open_saver(), threading.Event()
    film(saver, "t", 40)

    def write():
        while not stop.is_set():
            film(saver, "t", 1, size=300_000)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            saver.set_max_bytes(CAP)
            assert disk.footprint(saver.path) <= CAP
        finally:
            stop.set()
        writer.result()


def test_all_expired_threads_go_before_any_history_whatever_the_sweep_limit(open_saver, clocks):
    day = timedelta(days=1)
    policy = Retention(max_bytes=CAP, ttl=day, sweep_interval=99 * day, sweep_limit=1)
    saver = open_saver(retention=policy)
    for thread in range(40):
        put(saver, thread, frame(thread, 30_000))
    clocks.wait(days=2)
    film(saver, "live", 12)
    assert counts(saver)["live"] == 12


def test_overwritten_data_is_not_taken_for_a_latest_state(open_saver):
    saver = open_saver(retention=Retention(max_bytes=CAP))
    where = put(saver, "t", {})
    for attempt in range(40):
        saver.put_writes(where, [("__error__", frame(attempt))], "task")
    assert saver.get_tuple(where).pending_writes == [("task", "__error__", frame(39))]


def test_a_collection_that_stops_between_its_commits_goes_on_before_any_eviction(
    open_saver, monkeypatch
):
    def collect_once(*arguments, **options):
        if next(calls):
            raise KeyboardInterrupt
        return collect(*arguments, **options)

    saver, where = open_saver(retention=Retention(max_bytes=10_000_000), flush_interval=60), "t"
    put(saver, put(saver, "older", {}), {})
    log = [noise(step, 8000) for step in range(60)]
    for step in range(60):
        where = put(saver, where, {"log": log[:step], "frame": noise(-1 - step, 50_000)})
    collect, calls = garbage.collect, itertools.count()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(garbage, "collect", collect_once)
        saver.prune(["t"])
    shrink(database_of(saver).engine, saver.stats()["live_bytes"] // 2)
    assert len(list(saver.list(config("older")))) == 2
