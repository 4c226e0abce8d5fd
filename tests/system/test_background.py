"""White-box: what is dropped without being closed leaves no thread and no descriptor behind."""

import gc
import os
import sys
import threading
from contextlib import suppress

import pytest
from langgraph.checkpoint.base import empty_checkpoint

from edgeckpt import EdgeSaver, EdgeStore, Retention
from edgeckpt.system.background import Periodic, uninterrupted
from tests.support import versions
from tests.support.children import in_child, wait_until
from tests.support.graphs import config


class Owner:
    def __init__(self, seconds=float("inf"), first=None):
        self.rounds = 0
        self.periodic = Periodic(self.work, seconds, "periodic-test", first=first)

    def work(self):
        self.rounds += 1


def threads():
    """Without the entries that `threading` keeps for bare threads, even once they have ended."""
    return {thread for thread in threading.enumerate() if not thread.name.startswith("Dummy")}


def running():
    return [thread for thread in threading.enumerate() if thread.name == "periodic-test"]


def open_files(path):
    found = []
    for number in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):
            found.append(os.readlink(f"/proc/self/fd/{number}"))
    return [name for name in found if name.startswith(str(path))]


def used_saver(path, **options):
    saver = EdgeSaver(path, retention=Retention(keep_last=5), **options)
    saver.put(config(), empty_checkpoint(), {}, {})
    return saver


def used_store(path, **options):
    store = EdgeStore(path, ttl={"default_ttl": 600, "sweep_interval_minutes": 600}, **options)
    store.put(("a",), "k", {})
    return store


def test_work_repeats_until_it_is_stopped():
    owner = Owner(0.001)
    wait_until(lambda: owner.rounds >= 3)
    assert owner.periodic.stop() and owner.periodic.stop()
    assert running() == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("flush_interval", [0, 600])
@pytest.mark.parametrize("use", [used_saver, used_store])
def test_a_dropped_saver_or_store_leaves_nothing_open(tmp_path, use, flush_interval):
    before = threads()
    held = [use(tmp_path / str(n % 2), flush_interval=flush_interval) for n in range(4)]
    assert open_files(tmp_path) and threads() - before
    held.clear()
    gc.collect()
    wait_until(lambda: threads() <= before and not open_files(tmp_path))


def test_a_dropped_store_writes_its_refreshes_without_waiting_for_their_timer(
    tmp_path, clocks, monkeypatch
):
    monkeypatch.setattr("edgeckpt.store.ttl._LATEST", 3600.0)
    before = threads()
    store = used_store(tmp_path, flush_interval=600)
    clocks.wait(minutes=400)
    assert store.get(("a",), "k")
    del store
    gc.collect()
    wait_until(lambda: threads() <= before)
    clocks.wait(minutes=400)
    with EdgeStore(tmp_path) as store:
        assert store.sweep_ttl() == 0


@versions.needs("allowlist")
def test_a_copy_of_a_dropped_saver_keeps_the_sweeper(tmp_path):
    saver = used_saver(tmp_path)
    periodic = saver._sweeper._periodic
    with saver.with_allowlist([("a", "B")]):
        del saver
        gc.collect()
        assert periodic._end.empty() and periodic._thread.is_alive()


def test_the_owner_may_be_collected_at_any_line_of_its_own_thread():
    def drop_at(line):
        held, seen, started = [], [], threading.Event()

        def trace(frame, event, _):
            started.wait()
            seen.append(event)
            if len(seen) == line:
                held.clear()
            return trace

        threading.settrace(trace)
        held.append(Owner(0.0001))
        started.set()
        wait_until(lambda: not running())

    in_child(lambda: [drop_at(line) for line in range(1, 80)])


@pytest.mark.parametrize("resumed", [False, True])
def test_an_owner_dropped_in_a_forked_child_ends_only_the_childs_thread(resumed):
    held = [Owner()]

    def drop():
        if resumed:
            held[0].periodic.ensure_running()
        started = len(running())
        held.clear()
        wait_until(lambda: not running())
        return started

    assert in_child(drop) == resumed
    assert len(running()) == 1
    held.clear()
    wait_until(lambda: not running())


def test_a_thread_whose_start_is_interrupted_does_its_work_once(monkeypatch):
    def interrupted(thread):
        start(thread)
        try:
            raise KeyboardInterrupt
        finally:
            threading.Lock().release()  # as the wait for the thread to begin may

    start, calls = threading.Thread.start, []
    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        uninterrupted(lambda: calls.append(1), "interrupted-test")
    wait_until(lambda: calls)
    assert calls == [1]
