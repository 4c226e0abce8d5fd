"""Several processes on one database."""

import os
import random
import resource
import subprocess
import sys
import threading
import time
from multiprocessing import Pipe

import pytest

from edgeckpt import EdgeSaver, EdgeStore
from edgeckpt.storage.tables import BLOCKS, CATALOG
from tests.faults import script
from tests.faults.conftest import both_modes, campaign, count, shrink_the_map
from tests.support import disk
from tests.support.children import Child, in_child, wait_until
from tests.support.graphs import config, put, state_of
from tests.support.internals import database_of, engine_of

WRITERS = range(4)
STEPS = count(quick=10, full=150)


def values_of(id):
    return {"id": id, "frame": random.Random(id).randbytes(12_000), "same": bytes(range(256)) * 9}


def write(path, writer, flush_interval):
    with (
        EdgeSaver(path, flush_interval=flush_interval) as saver,
        EdgeStore(path, flush_interval=flush_interval) as store,
    ):
        for step in range(STEPS):
            id = f"{step:04} {writer}"
            for name in (f"own {writer}", "shared"):
                where = put(saver, name, values_of(id), id=id)
                saver.put_writes(where, [("id", id)], "task")
            store.update(("counts",), "steps", lambda old: {"n": old["n"] + 1 if old else 1})


def read(path, stop):
    wait_until(lambda: disk.exists(path))
    seen = {}
    with EdgeSaver(path, readonly=True) as saver:
        while True:
            last_round = stop.poll(0.005)
            for name in ("shared", *(f"own {writer}" for writer in WRITERS)):
                if found := saver.get_tuple(config(name)):
                    id = found.checkpoint["id"]
                    assert found.checkpoint["channel_values"] == values_of(id)
                    assert name == "shared" or id >= seen.get(name, "")
                    seen[name] = id
            if last_round:
                return seen


@pytest.mark.slow
@campaign
@both_modes
def test_four_writers_and_four_readers_lose_nothing(tmp_path, monkeypatch, flush_interval):
    shrink_the_map(monkeypatch)
    path, (ours, theirs) = tmp_path / "db", Pipe()  # the writers also race to create it
    readers = [Child(read, path, theirs) for _ in range(4)]
    try:
        for writer in [Child(write, path, number, flush_interval) for number in WRITERS]:
            writer.result()
    finally:
        ours.send("stop")
    run_positions = [reader.result() for reader in readers]

    with EdgeSaver(path) as saver, EdgeStore(path) as store:
        expected = {f"own {w}": [f"{step:04} {w}" for step in range(STEPS)] for w in WRITERS}
        expected["shared"] = sorted(id for ids in expected.values() for id in ids)
        histories = script.observe(saver, store).threads
        assert {name: sorted(history) for name, history in histories.items()} == {
            name: [(id, values_of(id), (("task", "id", id),)) for id in ids]
            for name, ids in expected.items()
        }
        assert run_positions == 4 * [{name: history[-1][0] for name, history in histories.items()}]
        assert store.get(("counts",), "steps").value == {"n": STEPS * len(WRITERS)}
        script.assert_intact(saver)
    assert disk.size(path) > 8 * (128 << 10)


@pytest.mark.skipif(sys.platform != "linux", reason="needs locks that belong to a descriptor")
def test_copying_the_directory_does_not_cost_a_reader_its_snapshot(tmp_path):
    def churn():
        theirs.recv()
        with EdgeSaver(path) as other:
            for n in range(15):
                other.delete_thread("t")
                put(other, "t", values_of(f"{n}"))

    def read_slowly(txn):
        before = list(txn.scan_unverified(BLOCKS, b""))
        disk.copy(path, tmp_path / "copy")
        ours.send("go")
        child.result()
        assert list(txn.scan_unverified(BLOCKS, b"")) == before

    path, (ours, theirs) = tmp_path / "db", Pipe()
    child = Child(churn)
    with EdgeSaver(path) as saver:
        put(saver, "t", values_of("first"))
        database_of(saver).read(read_slowly)


def test_readers_beyond_the_126_slots_wait_their_turn(tmp_path):
    inside, done, leave, (ours, theirs) = [], [], threading.Event(), Pipe()
    latecomer = Child(lambda: theirs.recv() and state_of(EdgeSaver(tmp_path), "t"))

    def hold(txn):
        inside.append(None)
        leave.wait()
        return next(txn.scan(CATALOG, b""))

    with EdgeSaver(tmp_path) as saver:
        put(saver, "t", {"n": 1})
        threads = [
            threading.Thread(target=lambda: done.append(database_of(saver).read(hold)))
            for _ in range(135)
        ]
        try:
            for thread in threads:
                thread.start()
            wait_until(lambda: len(inside) >= 126)
            ours.send("open it")
            time.sleep(0.05)
        finally:
            leave.set()
        for thread in threads:
            thread.join()
    assert len(done) == 135 and latecomer.result() == {"n": 1}


def address_space():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[0]) * os.sysconf("SC_PAGESIZE")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_map_makes_do_with_the_address_space_that_is_left(tmp_path):
    def run():
        resource.setrlimit(resource.RLIMIT_AS, (address_space() + (150 << 20),) * 2)
        with EdgeSaver(tmp_path) as saver:
            assert engine_of(saver).env._env.info()["map_size"] < 150 << 20
            put(saver, "t", values_of("first"))
            return state_of(saver, "t")

    assert in_child(run) == values_of("first")


@pytest.mark.slow
def test_a_graph_runs_in_two_gigabytes_of_address_space(tmp_path):
    program = """if True:
        import resource, sys
        resource.setrlimit(resource.RLIMIT_AS, (2_000_000_000,) * 2)
        from edgeckpt import EdgeSaver
        from edgeckpt import EdgeStore
        from tests.support.graphs import chat, messages, talk
        with EdgeSaver(sys.argv[1] + "/a") as saver, EdgeStore(sys.argv[1] + "/b") as store:
            store.put(("notes",), "count", {"n": len(messages(talk(chat(saver), 5)))})
            print(store.get(("notes",), "count").value)
    """
    done = subprocess.run(
        [sys.executable, "-c", program, tmp_path],
        cwd=os.path.join(os.path.dirname(__file__), "../.."),
        capture_output=True,
        text=True,
    )
    assert (done.stdout, done.returncode) == ("{'n': 10}\n", 0), done.stderr
