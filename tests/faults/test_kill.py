"""kill -9, with and without another process that keeps the lock table alive."""

import os
import random
import signal
import time
from contextlib import ExitStack
from multiprocessing import Pipe

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from edgeckpt import EdgeSaver
from tests.faults import script, shim
from tests.faults.conftest import both_modes, campaign, count
from tests.support import disk, graphs, versions
from tests.support.children import PATIENCE, Child, Died, in_child
from tests.support.graphs import config, messages, noise, put, state_of, talk
from tests.support.internals import database_of, empty_the_wal, engine_of

TURNS = 5


def converse(path, build, kind, flush_interval, pipe):
    """Sends the number of turns that must be on disk."""
    pipe.send(0)
    saver = EdgeSaver(path, flush_interval=flush_interval)
    graph = build(saver, kind)
    stored = 0
    for turn in range(TURNS):
        pipe.send(stored)
        talk(graph, [turn])
        if not flush_interval or turn % 2:
            saver.flush()
            stored = turn + 1
    pipe.send(stored)
    signal.pause()


def resume(path, build, kind, stored):
    with EdgeSaver(path) as saver:
        graph = build(saver, kind)
        assert len(messages(graph)) >= 2 * stored
        if saver.get_tuple(config()):
            graph.invoke(None, config())
        talk(graph, range(len(messages(graph)) // 2, TURNS))
        script.assert_intact(saver)
        put(saver, "after", {})
        empty_the_wal(saver)  # a commit frees the slots of dead readers
        assert engine_of(saver).env._env.readers() == "(no active readers)\n"
        return messages(graph)


@campaign
@both_modes
def test_a_killed_graph_resumes_to_the_right_state(tmp_path, flush_interval):
    rng = random.Random(flush_interval)
    builds, turn_seconds = {}, 0
    for build in (graphs.chat, graphs.delegating):
        started = time.monotonic()
        builds[build] = messages(talk(build(InMemorySaver()), TURNS))
        turn_seconds = (time.monotonic() - started) / TURNS
    for number in range(count(quick=4, full=100)):
        path, build = tmp_path / str(number), rng.choice(list(builds))
        kind = versions.or_plain(graphs.KINDS[number % 3])
        ours, theirs = Pipe()
        with ExitStack() as survivors:
            if number % 2:
                survivors.enter_context(EdgeSaver(path))
            victim = Child(converse, path, build, kind, flush_interval, theirs)
            if number % 2:
                EdgeSaver(path).close()  # maps the file again after the fork
            for _ in range(rng.randint(1, TURNS + 1)):
                assert ours.poll(PATIENCE)
                stored = ours.recv()
            time.sleep(rng.uniform(0, 2 * turn_seconds))
            victim.kill()
            while ours.poll():
                stored = ours.recv()
            assert resume(path, build, kind, stored) == builds[build]


def die_as_the_commit_lands(path):
    shim.watch(path)
    with EdgeSaver(path) as saver:
        shim.configure(die_after_meta=1)
        put(saver, "victim", {"text": noise(1, 5000)})


@pytest.mark.slow
def test_a_commit_that_landed_as_its_writer_died_is_built_on(shimmed, tmp_path):
    with EdgeSaver(tmp_path) as survivor:
        with pytest.raises(Died, match="SIGKILL"):
            shimmed(die_as_the_commit_lands, tmp_path)
        put(survivor, "survivor", {"text": noise(2, 5000)})
        script.assert_intact(survivor)
    with EdgeSaver(tmp_path) as saver:
        assert state_of(saver, "victim") == {"text": noise(1, 5000)}
        assert state_of(saver, "survivor") == {"text": noise(2, 5000)}


def die_reading(path, go):
    saver = EdgeSaver(path, readonly=True)
    go.recv()
    database_of(saver).read(lambda txn: os.kill(os.getpid(), signal.SIGKILL))


def test_a_killed_reader_does_not_make_the_file_grow(tmp_path):
    with EdgeSaver(tmp_path) as saver:
        ours, theirs = Pipe()
        reader = Child(die_reading, tmp_path, theirs)
        where = put(saver, "t", {"n": 0})
        ours.send("go")
        with pytest.raises(Died):
            reader.result()
        for n in range(100):
            where = put(saver, where, {"n": n})
            engine_of(saver).fold()
    assert disk.size(tmp_path) < 500_000  # 4 MB if its slot stayed


def test_a_writer_killed_before_its_flush_loses_nothing_and_leaves_the_lock_free(tmp_path):
    def die_pending():
        saver = EdgeSaver(tmp_path, flush_interval=1000)
        put(saver, "flushed", {"n": 1})
        saver.flush()
        put(saver, "pending", {"n": 2})
        os.kill(os.getpid(), signal.SIGKILL)

    with EdgeSaver(tmp_path) as saver:
        with pytest.raises(Died):
            in_child(die_pending)
        put(saver, "next", {"n": 3})
        assert {thread.thread_id for thread in saver.threads()} == {"flushed", "pending", "next"}
