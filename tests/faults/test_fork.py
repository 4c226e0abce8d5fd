"""fork, as multiprocessing and pre-forking servers use it."""

import itertools
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe

import pytest

from edgeckpt import EdgeSaver
from edgeckpt.storage.lmdb import data_file
from tests.faults import script
from tests.faults.conftest import both_modes, count
from tests.support.children import PATIENCE, Child, in_child
from tests.support.graphs import chat, messages, noise, put, state_of, talk

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@both_modes
def test_parent_and_child_both_go_on_with_the_same_saver(tmp_path, flush_interval):
    with EdgeSaver(tmp_path, flush_interval=flush_interval) as saver:
        graph = talk(chat(saver), 2)

        def go_on():
            talk(graph, [2])
            saver.close()

        child = Child(go_on)
        talk(graph, 2, "parent")
        child.result()
        assert [len(messages(graph, name)) for name in ("t", "parent")] == [6, 4]
        script.assert_intact(saver)


def test_a_child_sees_pending_calls_and_does_not_store_them_again(tmp_path):
    with EdgeSaver(tmp_path, flush_interval=1000) as saver:
        put(saver, "t", {"n": 1})
        ours, theirs = Pipe()

        def look_and_close():
            theirs.send(state_of(saver, "t"))
            theirs.recv()
            saver.close()

        child = Child(look_and_close)
        assert ours.recv() == {"n": 1}
        saver.delete_thread("t")
        saver.flush()
        ours.send("close")
        child.result()
        assert saver.threads() == []


@both_modes
def test_forks_beside_threads_that_write_and_read(tmp_path, flush_interval):
    stop = threading.Event()

    def work(name):
        for n in itertools.count():
            put(saver, name, {"text": noise(n, 2000)})
            assert state_of(saver, name) == {"text": noise(n, 2000)}
            if stop.wait(0.001):
                return n + 1

    def in_the_child(n):
        put(saver, "children", {"n": n})
        assert state_of(saver, "children") == {"n": n}
        saver.close()

    forks = count(quick=5, full=100)
    with EdgeSaver(tmp_path, flush_interval=flush_interval) as saver, ThreadPoolExecutor() as pool:
        workers = {name: pool.submit(work, name) for name in "ab"}
        try:
            for n in range(forks):
                in_child(in_the_child, n)
        finally:
            stop.set()
        puts = {name: worker.result() for name, worker in workers.items()} | {"children": forks}
        assert {name: len(script.history_of(saver, name)) for name in puts} == puts
        script.assert_intact(saver)


def test_a_multiprocessing_child_stores_its_pending_calls_as_it_ends(tmp_path):
    with EdgeSaver(tmp_path, flush_interval=1000) as saver:
        put(saver, "parent", {"n": 1})
        context = multiprocessing.get_context("fork")
        process = context.Process(target=put, args=(saver, "child", {"n": 2}), daemon=True)
        process.start()
        process.join(PATIENCE)
        assert process.exitcode == 0
        assert [state_of(saver, name) for name in ("parent", "child")] == [{"n": 1}, {"n": 2}]


def test_a_child_forked_during_a_backup_does_not_keep_it_locked(tmp_path, monkeypatch):
    children, (ours, theirs), publish = [], Pipe(), data_file.publish_draft

    def fork_and_publish(directory):
        children.append(Child(theirs.recv))
        publish(directory)

    with EdgeSaver(tmp_path / "db") as saver:
        put(saver, "t", {"n": 1})
        monkeypatch.setattr(data_file, "publish_draft", fork_and_publish)
        saver.backup(tmp_path / "backup")
    with EdgeSaver(tmp_path / "backup") as backup:
        assert state_of(backup, "t") == {"n": 1}
    ours.send("still there")
    assert children[0].result() == "still there"
