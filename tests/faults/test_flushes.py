"""White-box: when the log is written, flushed and folded, and who waits for that."""

import asyncio
import gc
import itertools
import random
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing import Pipe

import pytest

from edgeckpt import EdgeSaver, EdgeStore, StorageFullError
from edgeckpt.storage import Database, commit_delay, writer
from edgeckpt.storage.group_flush import GroupFlush
from edgeckpt.storage.locks import WriterLock
from edgeckpt.storage.tables import BLOBS
from edgeckpt.storage.wal.file import WalFile
from edgeckpt.system import files, syscalls
from tests.faults import shim
from tests.support import disk
from tests.support.children import PATIENCE, Child, in_child, wait_until
from tests.support.graphs import chat, noise, put, state_of, talk
from tests.support.internals import database_of, write_count, writer_of


class Card:
    """Counts the flushes of the log, and can hold them up."""

    def __init__(self, patch):
        self.flushes, self._real = 0, files.sync_data
        self._waiting, self._free = threading.Event(), threading.Event()
        self._free.set()
        patch.setattr(files, "sync_data", self._flush)

    def _flush(self, descriptor):
        self._waiting.set()
        self._free.wait(PATIENCE)
        self._real(descriptor)
        self.flushes += 1

    @contextmanager
    def stalled(self):
        """Gives a function that returns once a flush is waiting."""
        self._waiting.clear()
        self._free.clear()
        try:
            yield lambda: wait_until(self._waiting.is_set)
        finally:
            self._free.set()


@pytest.fixture
def card(monkeypatch):
    return Card(monkeypatch)


def setting(key, value=b"value"):
    return lambda txn: txn.put(BLOBS, key, value)


def keys_of(db):
    return db.read(lambda txn: {key for key, _ in txn.scan_unverified(BLOBS, b"")}) - {b"first"}


def started(owner, card=None):
    """A process's first write is a commit, and starts the log."""
    (owner if isinstance(owner, Database) else database_of(owner)).write(setting(b"first"))
    if card:
        card.flushes = 0
    return owner


def events_of_ten_calls(path, log):
    with started(EdgeSaver(path)) as saver, EdgeStore(path) as store:
        where = put(saver, "t", {"n": 0})
        writer._IDLE = PATIENCE
        shim.watch(path, log)
        for n in range(5):
            where = put(saver, where, {"n": n})
            store.put(("notes",), f"{n}", {"n": n})
        return shim.events(log)


def test_a_durable_call_is_one_small_sequential_write_and_one_flush(shimmed, tmp_path):
    events = shimmed(events_of_ten_calls, tmp_path / "db", tmp_path / "log")
    assert {event.path for event in events} == {str(disk.wal_file(tmp_path / "db"))}
    writes = [event for event in events if event.kind == "w" and len(event.data) > 24]  # no seals
    assert len(writes) == [event.kind for event in events].count("f") == 10
    assert all(len(event.data) < 1000 for event in writes)
    assert all(b.offset == a.offset + len(a.data) - 24 for a, b in itertools.pairwise(writes))


def together(db, card, pool, functions):
    """Make the calls while an earlier flush is under way, and return their futures."""
    with card.stalled() as until_waiting:
        pool.submit(db.write, setting(b"first"))
        until_waiting()
        before = db.engine.env.known_writes
        futures = [pool.submit(db.write, function) for function in functions]
        failed = lambda: sum(f.done() and bool(f.exception()) for f in futures)  # noqa: E731
        wait_until(lambda: db.engine.env.known_writes - before + failed() == len(futures))
        assert not any(future.done() and not future.exception() for future in futures)
    return futures


def test_calls_that_arrive_together_share_one_flush(tmp_path, card):
    keys = {b"%d" % n for n in range(20)}
    with started(Database(tmp_path), card) as db, ThreadPoolExecutor(21) as pool:
        for future in together(db, card, pool, map(setting, keys)):
            future.result()
        assert card.flushes == 2  # the earlier call's, and theirs
        assert keys_of(db) == keys


def test_tasks_that_arrive_together_share_one_flush(tmp_path, card):
    async def run(db):
        with card.stalled() as until_waiting:
            first = asyncio.create_task(db.awrite(setting(b"first")))
            await asyncio.to_thread(until_waiting)
            rest = asyncio.gather(*(db.awrite(setting(b"%d" % n)) for n in range(50)))
            await asyncio.sleep(0)
        await first, await rest

    with started(Database(tmp_path), card) as db:
        asyncio.run(run(db))
        assert card.flushes == 2 and len(keys_of(db)) == 50


def test_a_call_that_raises_stores_nothing_and_fails_no_other(tmp_path, card):
    def fail(txn):
        txn.put(BLOBS, b"half", b"done")
        raise ZeroDivisionError

    with started(Database(tmp_path)) as db, ThreadPoolExecutor(4) as pool:
        futures = together(db, card, pool, [setting(b"a"), fail, setting(b"b")])
        assert [type(f.exception()) for f in futures] == [type(None), ZeroDivisionError, type(None)]
        assert keys_of(db) == {b"a", b"b"}


def test_a_call_too_large_for_the_disk_fails_no_other(tmp_path):
    def run():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20,) * 2)
        with started(Database(tmp_path, flush_interval=1000)) as db:
            db.write(setting(b"a"))
            with pytest.raises(StorageFullError):
                db.write(setting(b"large", random.Random(1).randbytes(2 << 20)))
            db.write(setting(b"b"))
        with Database(tmp_path) as db:
            return keys_of(db)

    assert in_child(run) == {b"a", b"b"}


def test_a_durable_call_that_changes_nothing_flushes_what_it_saw(tmp_path, card):
    with Database(tmp_path) as db:
        in_child(lambda: started(Database(tmp_path, flush_interval=1000)).write(setting(b"a")))
        for _ in range(2):
            assert db.write(lambda txn: txn.get(BLOBS, b"a")) == b"value"
            assert card.flushes == 1


# The commit delay.


@pytest.fixture
def long_delay(monkeypatch):
    """So that the outcome does not depend on how fast this machine is."""
    monkeypatch.setattr(commit_delay, "_FULL_DELAY", PATIENCE / 4)


def test_a_tasks_writes_wait_for_the_next_put_and_share_its_flush(saver, card, long_delay):
    where = put(saver, "t", {"n": 0})
    card.flushes, before = 0, write_count(saver)
    with ThreadPoolExecutor() as pool:
        writes = pool.submit(saver.put_writes, where, [("n", 1)], "task")
        wait_until(lambda: write_count(saver) > before)
        time.sleep(0.02)
        assert not writes.done() and card.flushes == 0
        put(saver, where, {"n": 1})
    assert card.flushes == 1


def test_a_coroutines_writes_wait_for_the_next_put_too(saver, card, long_delay):
    async def run():
        writes = asyncio.create_task(saver.aput_writes(where, [("n", 1)], "task"))
        await asyncio.sleep(0.02)
        assert not writes.done() and card.flushes == 0
        await database_of(saver).awrite(setting(b"next"))
        await writes

    where = put(saver, "t", {"n": 0})
    card.flushes = 0
    asyncio.run(run())
    assert card.flushes == 1


@pytest.mark.parametrize("way", ["on the main thread", "of an interrupt"])
def test_writes_that_no_put_will_follow_do_not_wait(saver, monkeypatch, way):
    where = put(saver, "t", {"n": 0})
    monkeypatch.setattr(commit_delay.CommitDelay, "hold", lambda _: pytest.fail("it waits"))
    if way == "on the main thread":
        in_child(lambda: saver.put_writes(put(saver, where, {}), [("n", 1)], "task"))
    else:
        with ThreadPoolExecutor() as pool:
            pool.submit(saver.put_writes, where, [("__interrupt__", 1)], "task").result()


def test_the_delay_stops_while_it_is_useless_and_returns_when_it_pays():
    delay, holds = commit_delay.CommitDelay(), []
    for joined in 80 * [False] + 40 * [True]:
        holds.append(hold := delay.hold())
        if hold:
            delay.note_wait(hold, joined=joined)
    assert sum(holds[:80]) < 4 * holds[0] and holds[-10:] == 10 * [holds[0]]


def test_a_call_that_the_flush_under_way_covers_is_not_counted_as_delayed(monkeypatch):
    def flush():
        waiters.append(pool.submit(flusher.wait, ticket, may_delay=True))
        wait_until(lambda: flusher._sleepers)

    monkeypatch.setattr(commit_delay.CommitDelay, "note_wait", lambda *_, **__: pytest.fail())
    flusher, waiters = GroupFlush(flush), []
    with ThreadPoolExecutor() as pool:
        flusher.wait(ticket := flusher.take_ticket())
    assert [waiter.result() for waiter in waiters] == [None]


def test_a_write_that_may_wait_for_the_disk_lets_go_of_the_gil(tmp_path, monkeypatch):
    def write_at(descriptor, data, offset):
        with_gil.append(data)
        return len(data)

    with_gil = []
    EdgeSaver(tmp_path).close()
    monkeypatch.setattr(syscalls, "write_at", write_at)
    file = WalFile.create(str(tmp_path))
    file.write(1000, b"usual")
    file.write(file.size(), b"growing")
    monkeypatch.setattr(files, "sync_data", lambda _: file.write(1000, b"during a flush"))
    file.flush()
    assert with_gil == [b"usual"]


def test_a_graphs_step_costs_one_flush(saver, card, monkeypatch):
    # A fixed delay: on a busy machine, one wait in vain would switch off the adaptive one.
    monkeypatch.setattr(commit_delay.CommitDelay, "hold", lambda _: 0.2)
    graph = talk(chat(saver, size=10), 1)
    card.flushes = 0
    talk(graph, range(1, 5), durability="sync")
    assert card.flushes <= 4 * 3 + 2  # three puts a turn, and two put_writes; the log may grow


# flush_interval.


def test_deferred_calls_wait_for_no_flush_and_every_process_sees_them(tmp_path, card):
    def read_when_asked():
        with EdgeSaver(tmp_path, readonly=True) as other:
            while theirs.recv():
                theirs.send(state_of(other, "t"))

    ours, theirs = Pipe()
    with started(EdgeSaver(tmp_path, flush_interval=0.01), card) as saver:
        reader = Child(read_when_asked)
        with card.stalled() as until_waiting:
            for n in range(10):
                put(saver, "t", {"n": n})
                until_waiting()
                ours.send(True)
                assert ours.recv() == {"n": n}
        wait_until(lambda: not writer_of(saver).flusher.pending)  # with no further call
        assert card.flushes == 2
        ours.send(False)
        reader.result()


def test_there_is_at_most_one_flush_an_interval(tmp_path, card):
    with started(Database(tmp_path, flush_interval=0.05), card) as db:
        began = time.monotonic()
        while card.flushes < 4:
            db.write(setting(b"key"))
            time.sleep(0.005)
        assert card.flushes <= (time.monotonic() - began) / 0.05


def test_no_lock_is_held_between_deferred_calls(tmp_path):
    with started(Database(tmp_path, flush_interval=1000)) as db:
        db.write(setting(b"a"))
        wait_until(lambda: not WriterLock(str(tmp_path)).is_held_elsewhere())
        assert db.engine.writer.flusher.pending


@pytest.mark.parametrize("how", ["flush", "close", "a durable call", "garbage collection"])
def test_deferred_calls_are_flushed_by(tmp_path, card, how):
    with EdgeStore(tmp_path) as store:
        saver = started(EdgeSaver(tmp_path, flush_interval=1000), card)
        put(saver, "t", {"n": 1})
        assert card.flushes == 0
        if how == "a durable call":
            store.put(("notes",), "key", {})
        elif how == "garbage collection":
            del saver
            gc.collect()
            wait_until(lambda: card.flushes)
        else:
            getattr(saver, how)()
        assert card.flushes == 1


def test_a_busy_writer_lets_another_process_in(tmp_path):
    def write_without_pause():
        with Database(tmp_path, flush_interval=1) as busy:
            while not theirs.poll():
                busy.write(setting(b"busy"))

    ours, theirs = Pipe()
    child = Child(write_without_pause)
    try:
        with Database(tmp_path) as db:
            wait_until(lambda: keys_of(db))
            lock = WriterLock(str(tmp_path))
            lock._queue.take()  # as if we were waiting for the lock, and always lost the race
            asked = db.read(lambda txn: db.engine.env.known_writes)
            time.sleep(0.05)
            assert db.read(lambda txn: db.engine.env.known_writes) - asked <= 1
            lock.close()
    finally:
        ours.send("stop")
    child.result()


# Failed flushes.


def write_past_a_failed_flush(path, flush_interval):
    shim.watch(path)
    saver = started(EdgeSaver(path, flush_interval=flush_interval))
    shim.configure(failing_flushes=1)
    put(saver, "t", {"n": 1})
    wait_until(lambda: not (writer_of(saver).flusher.pending or disk.wal_file(path).exists()))
    for n in (2, 3):
        put(saver, "u", {"n": n})


@pytest.mark.parametrize("flush_interval", [0, 0.01])
def test_after_a_failed_flush_the_calls_are_folded_and_the_file_is_dropped(
    shimmed, tmp_path, flush_interval
):
    shimmed(write_past_a_failed_flush, tmp_path, flush_interval)
    with EdgeSaver(tmp_path) as saver:
        assert [state_of(saver, name) for name in "tu"] == [{"n": 1}, {"n": 3}]


def write_to_a_dead_card(path, flush_interval):
    shim.watch(path)
    saver = started(EdgeSaver(path, flush_interval=flush_interval))
    shim.configure(failing_flushes=1000)
    with pytest.raises(StorageFullError):
        put(saver, "t", {"n": 1})
        saver.flush()
    for call in (lambda: put(saver, "u", {"n": 2}), saver.flush):
        with pytest.raises(StorageFullError):
            call()
    assert state_of(saver, "u") is None
    shim.configure(failing_flushes=0)
    put(saver, "v", {"n": 3})
    put(saver, "v", {"n": 4})
    shim.configure(failing_flushes=1000)
    if flush_interval:
        with pytest.raises(StorageFullError):
            put(saver, "v", {"n": 4})
            saver.close()


@pytest.mark.parametrize("flush_interval", [0, 1000])
def test_a_card_that_takes_no_flush_fails_every_call_until_it_does(
    shimmed, tmp_path, flush_interval
):
    shimmed(write_to_a_dead_card, tmp_path, flush_interval)
    with EdgeSaver(tmp_path) as saver:
        assert [state_of(saver, name) for name in "uv"] == [None, {"n": 4}]


# Folding.


def test_an_idle_log_is_folded_only_once_it_is_fairly_full(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_IDLE", 0.001)
    rng = random.Random(0)
    with started(Database(tmp_path, flush_interval=1000)) as db:
        for size in (150_000, 200_000):
            assert db.engine.writer.commits == 1
            while db.engine.writer._tail.end < size and db.engine.writer.commits == 1:
                db.write(setting(b"key", rng.randbytes(5000)))
            time.sleep(0.05)
        wait_until(lambda: db.engine.writer.commits == 2)


def test_a_large_value_is_not_written_to_the_log(saver):
    started(saver)
    frame = random.Random(0).randbytes(50_000)
    put(saver, "t", {"frame": frame})
    assert disk.all_bytes(saver.path).count(frame[:100]) == 1
    assert frame[:100] not in disk.wal_file(saver.path).read_bytes()


@pytest.mark.parametrize("value", [b"small", bytes(30_000)], ids=["small", "compressible"])
def test_the_log_and_the_memory_for_it_are_bounded(tmp_path, value):
    with Database(tmp_path, flush_interval=1000) as db:
        for n in range(10_000 if len(value) < 100 else 300):
            db.write(setting(b"%d" % n, value))
            if n % 100 == 99:
                overlay = db.engine.writer._tail.overlay.changes()
                assert sum(map(len, overlay.values())) <= 4 << 20
                assert disk.wal_file(tmp_path).stat().st_size <= 1 << 20
        assert db.engine.writer.commits > 1


def test_folding_many_threads_leaves_the_file_no_larger_than_single_commits_do(tmp_path):
    def size(path):
        with EdgeSaver(path, flush_interval=1000) as saver:
            for turn in range(3):
                for thread in range(60):
                    put(saver, thread, {"text": noise((turn, thread), 5000)})
        with EdgeSaver(path, readonly=True) as saver:
            return disk.allocated(path) - saver.stats()["live_bytes"]

    assert size(tmp_path) <= 200_000  # the reserve of 160 KiB, and the lock file
