"""Cancelled tasks and Ctrl-C."""

import asyncio
import itertools
import random
import signal
import threading
import time
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path

from edgeckpt import EdgeSaver
from edgeckpt.storage import Database
from edgeckpt.storage.locks import WriterLock
from tests.faults import script
from tests.faults.conftest import both_modes, count
from tests.support.children import Child, in_child
from tests.support.graphs import chat, config, messages, noise, put, question, state_of
from tests.support.internals import database_of


def values(n):
    return {"n": n, "text": noise(n, 3000)}


def interrupt(work, *, after):
    """Repeat `work` until a real SIGINT has stopped it."""
    main, armed, sent = threading.get_ident(), threading.Lock(), []

    def press():
        with armed:
            time.sleep(after)
            signal.pthread_kill(main, signal.SIGINT)
            sent.append(None)

    armed.acquire()
    threading.Thread(target=press).start()
    try:
        armed.release()
        while not sent:
            work()
        time.sleep(1)  # ends at once, unless the signal fell into a finalizer and was dropped
    except KeyboardInterrupt:
        pass


@both_modes
def test_ctrl_c_leaves_each_call_whole_or_absent(tmp_path, flush_interval):
    def run():
        rng, returned, numbers = random.Random(1), set(), itertools.count()
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def work():
            n = next(numbers)
            put(saver, f"t{n % 7}", values(n), id=f"{n:06}")
            returned.add(n)
            for _ in range(n % 5):
                assert state_of(saver, f"t{n % 7}") == values(n)

        with EdgeSaver(tmp_path, flush_interval=flush_interval) as saver:
            for _ in range(count(quick=60, full=2000)):
                work()
                interrupt(work, after=rng.uniform(0, 0.003))
            saver.compact()  # would wait for ever for a transaction that had leaked
            stored = [entry for n in range(7) for entry in script.history_of(saver, f"t{n}")]
            assert all(state == values(int(id)) for id, state, _ in stored)
            assert len(returned) < next(numbers) and returned <= {int(id) for id, _, _ in stored}
            script.assert_intact(saver)

    in_child(run)


def test_ctrl_c_is_heard_while_another_process_has_the_writers_lock(tmp_path):
    def wait_for_the_lock():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with EdgeSaver(tmp_path) as saver:
            lock = WriterLock(str(tmp_path))
            lock.take()
            interrupt(lambda: put(saver, "t", values(1)), after=0.2)
            assert state_of(saver, "t") is None
            lock.close()
            put(saver, "u", values(2))
            assert [state_of(saver, name) for name in "tu"] == [values(1), values(2)]

    in_child(wait_for_the_lock)


def test_the_event_loop_runs_while_another_process_has_the_writers_lock(tmp_path):
    def hold_the_lock():
        with EdgeSaver(tmp_path) as other:
            database_of(other).write(lambda txn: (theirs.send("held"), theirs.recv()))

    async def run(saver):
        turn = asyncio.create_task(chat(saver).ainvoke(question(0), config()))
        await asyncio.sleep(0.1)
        assert not turn.done() and await saver.aget_tuple(config()) is None
        ours.send("let go")
        return await turn

    ours, theirs = Pipe()
    child = Child(hold_the_lock)
    ours.recv()
    with EdgeSaver(tmp_path) as saver:
        assert len(asyncio.run(run(saver))["messages"]) == 2
    child.result()


@both_modes
def test_a_cancelled_call_happens_whole_or_not_at_all(tmp_path, flush_interval):
    writes = [(channel, noise(channel, 1000)) for channel in "abc"]

    async def run(saver, where):
        rng, finished, cancelled = random.Random(1), set(), 0
        for n in range(count(quick=40, full=1000)):
            task = asyncio.create_task(saver.aput_writes(where, writes, f"task {n}"))
            for _ in range(rng.choice([0, 1, 2, 30, 300])):
                await asyncio.sleep(0)
            task.cancel()
            try:
                await task
                finished.add(f"task {n}")
            except asyncio.CancelledError:
                cancelled += 1
        await saver.aput_writes(where, writes, "last")
        assert cancelled
        return finished | {"last"}

    with EdgeSaver(tmp_path, flush_interval=flush_interval) as saver:
        where = put(saver, "t", values(0))
        finished, by_task = asyncio.run(run(saver, where)), {}
        for task, *write in saver.get_tuple(where).pending_writes:
            by_task.setdefault(task, []).append(tuple(write))
        assert finished <= by_task.keys() and all(kept == writes for kept in by_task.values())
        script.assert_intact(saver)


def test_a_cancelled_graph_resumes(tmp_path):
    async def run(graph):
        rng = random.Random(1)
        for turn in range(count(quick=8, full=100)):
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(
                    graph.ainvoke(question(turn), config()), rng.uniform(0, 0.01)
                )
            await database_of(saver).awrite(lambda txn: None)  # behind any call that was abandoned
            if await saver.aget_tuple(config()):
                await graph.ainvoke(None, config())
            if len(messages(graph)) == 2 * turn:
                await graph.ainvoke(question(turn), config())
        return turn + 1

    with EdgeSaver(tmp_path) as saver:
        turns = asyncio.run(run(graph := chat(saver)))
        assert [m.id for m in messages(graph)] == [
            f"q{turn}{mark}" for turn in range(turns) for mark in ("", "!")
        ]
        script.assert_intact(saver)


def test_ctrl_c_in_a_read_leaves_no_lock_that_others_wait_for(tmp_path):
    def held(db):
        """The locked bytes of the readers' table, but for byte 0, which says that it is in use."""
        text = Path(f"/proc/self/fdinfo/{db.engine.env._lock_file._descriptor}").read_text()
        return {line.split()[-2] for line in text.splitlines() if line.startswith("lock:")} - {"0"}

    def run():
        rng = random.Random(0)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with Database(str(tmp_path)) as db:
            assert db.read(lambda txn: held(db))
            for _ in range(500):
                try:
                    signal.setitimer(signal.ITIMER_REAL, rng.uniform(0.0001, 0.0003))
                    for _ in range(10_000):  # the signal may fall into a finalizer, and be dropped
                        db.read(lambda txn: None)
                    signal.setitimer(signal.ITIMER_REAL, 0)
                except KeyboardInterrupt:  # whose traceback is alive here, as in a notebook
                    assert not held(db)

    in_child(run)
