"""White-box: shared commits, and flush_interval."""

import asyncio
import gc
import itertools
import random
import resource
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing import Pipe

import pytest

from edgeckpt import EdgeSaver, EdgeStore, StorageFullError
from edgeckpt.storage import Database, writer
from edgeckpt.storage.lmdb import commit, header
from edgeckpt.storage.tables import BLOBS, ITEMS
from tests.faults import shim
from tests.support import disk
from tests.support.children import PATIENCE, Child, in_child, wait_until
from tests.support.graphs import config, put, state_of
from tests.support.internals import writer_of


def commits(path):
    """Counted in the file itself."""
    with open(disk.lmdb_file(path), "rb") as file:
        metas = file.read(header.PAGE_SIZE), file.read(header.PAGE_SIZE)
    return max(header.Meta.parse(page).transaction for page in metas)


def on_disk(path, scratch):
    """The threads that a crash now would leave. No commit may be under way."""
    shutil.rmtree(scratch / "crashed", ignore_errors=True)
    disk.copy(path, scratch / "crashed", locks=False)
    with EdgeSaver(scratch / "crashed", readonly=True) as saver:
        return {thread.thread_id for thread in saver.threads()}


@contextmanager
def stalled_disk():
    """Commits wait until the block ends. Gives an event that is set once one is waiting."""
    waiting, free, real = threading.Event(), threading.Event(), commit.commit

    def stall(*arguments, **options):
        waiting.set()
        free.wait(PATIENCE)
        real(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(commit, "commit", stall)
        try:
            yield waiting
        finally:
            free.set()


def together(db, pool, functions):
    """Make the calls while an earlier commit is under way, and return their futures."""
    with stalled_disk() as waiting:
        pool.submit(db.write, setting(b"earlier"))
        assert waiting.wait(PATIENCE)
        futures = [pool.submit(db.write, function) for function in functions]
        batches = lambda: db.engine.writer._batches[1:]  # noqa: E731
        wait_until(
            lambda: (
                sum(len(b.calls) for b in batches()) + sum(f.done() for f in futures)
                == len(futures)
            )
        )
    return futures


def setting(key, value=b"value"):
    return lambda txn: txn.put(BLOBS, key, value)


def keys_of(db):
    return db.read(lambda txn: {key for key, _ in txn.scan_unverified(BLOBS, b"")}) - {b"earlier"}


def test_calls_that_arrive_together_share_one_commit(tmp_path):
    keys = {b"%d" % n for n in range(20)}
    with Database(tmp_path) as db, ThreadPoolExecutor(21) as pool:
        before = commits(tmp_path)
        for future in together(db, pool, map(setting, keys)):
            future.result()
        assert commits(tmp_path) - before == 2  # the earlier call's, and theirs
        assert keys_of(db) == keys


def put_at_once(path):
    async def run(saver):
        where = config(checkpoint_ns="", checkpoint_id="1")
        await asyncio.gather(*(saver.aput_writes(where, [("n", n)], f"{n}") for n in range(50)))

    shim.watch(path)
    with EdgeSaver(path) as saver:
        put(saver, "t", {}, id="1")
        before = commits(path)
        shim.configure(flush_microseconds=20_000)
        asyncio.run(run(saver))
        return len(saver.get_tuple(config()).pending_writes), commits(path) - before


def test_fifty_tasks_on_a_slow_card_share_their_commits(shimmed, tmp_path):
    stored, used = shimmed(put_at_once, tmp_path)
    assert stored == 50 and used < 25


def test_a_call_that_raises_stores_nothing_and_fails_no_other(tmp_path):
    def fail(txn):
        txn.put(BLOBS, b"half", b"done")
        raise ZeroDivisionError

    with Database(tmp_path) as db, ThreadPoolExecutor(4) as pool:
        futures = together(db, pool, [setting(b"a"), fail, setting(b"b")])
        assert [type(f.exception()) for f in futures] == [type(None), ZeroDivisionError, type(None)]
        assert keys_of(db) == {b"a", b"b"}


def test_a_call_too_large_for_the_disk_fails_no_other_in_its_commit(tmp_path):
    def run():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20,) * 2)
        large = setting(b"large", random.Random(1).randbytes(2 << 20))
        with Database(tmp_path) as db, ThreadPoolExecutor(4) as pool:
            futures = together(db, pool, [setting(b"a"), large, setting(b"b")])
            return [type(f.exception()).__name__ for f in futures], keys_of(db)

    assert in_child(run) == (["NoneType", StorageFullError.__name__, "NoneType"], {b"a", b"b"})


def test_a_durable_call_is_not_seen_before_it_is_on_disk(tmp_path):
    with Database(tmp_path) as db, ThreadPoolExecutor() as pool:
        with stalled_disk() as waiting:
            call = pool.submit(db.write, setting(b"a"))
            assert waiting.wait(PATIENCE)
            assert not call.done() and keys_of(db) == set()
        call.result()
        assert keys_of(db) == {b"a"}


def test_deferred_calls_do_not_wait_for_the_disk_and_are_read_at_once(tmp_path):
    with EdgeSaver(tmp_path, flush_interval=0.01) as saver, EdgeSaver(tmp_path) as other:
        before = commits(tmp_path)
        with stalled_disk() as waiting:
            put(saver, "t", {"n": 0})
            assert waiting.wait(PATIENCE)
            for n in range(1, 10):
                put(saver, "t", {"n": n})
                assert state_of(other, "t") == {"n": n}
            assert commits(tmp_path) == before
        wait_until(lambda: commits(tmp_path) == before + 2)  # with no further call


def test_there_is_at_most_one_commit_an_interval(tmp_path):
    with Database(tmp_path, flush_interval=0.05) as db:
        before, started = commits(tmp_path), time.monotonic()
        for n in itertools.count():
            db.write(setting(b"%d" % (n % 50)))
            if (made := commits(tmp_path) - before) >= 5:
                break
        assert made <= (time.monotonic() - started) / 0.05


def test_callers_wait_at_the_bound_and_are_deferred_again_afterwards(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_PENDING", 100_000)
    returned = []

    def write(name):
        for n in range(40):
            db.write(setting(b"%s %d" % (name, n), bytes(5000)))
            returned.append(n)

    with Database(tmp_path, flush_interval=1000) as db, ThreadPoolExecutor() as pool:
        before = commits(tmp_path)
        with stalled_disk() as waiting:
            writers = [pool.submit(write, name) for name in (b"a", b"b", b"c", b"d")]
            assert waiting.wait(PATIENCE)
            time.sleep(0.05)
            assert 0 < 5000 * len(returned) <= 100_000
        for one in writers:
            one.result()
        assert len(keys_of(db)) == 160
        assert commits(tmp_path) - before <= 2 * 8  # two each time that the bound is reached


def test_a_call_behind_one_that_passed_the_bound_is_still_deferred(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_PENDING", 100_000)
    with Database(tmp_path, flush_interval=1000) as db, ThreadPoolExecutor() as pool:
        before = commits(tmp_path)
        with stalled_disk() as waiting:
            large = pool.submit(db.write, setting(b"large", bytes(200_000)))
            assert waiting.wait(PATIENCE)
            small = pool.submit(db.write, setting(b"small"))
            time.sleep(0.05)
        large.result(), small.result()
        assert commits(tmp_path) - before == 1 and keys_of(db) == {b"large", b"small"}


@pytest.mark.parametrize("how", ["flush", "close", "a durable call", "garbage collection"])
def test_pending_calls_are_stored_by(tmp_path, how):
    path = tmp_path / "db"
    with EdgeStore(path) as store:
        saver = EdgeSaver(path, flush_interval=1000)
        put(saver, "t", {"n": 1})
        assert on_disk(path, tmp_path) == set()
        if how == "a durable call":
            store.put(("notes",), "key", {})
        elif how == "garbage collection":
            del saver
            gc.collect()
            wait_until(lambda: not writer_of(store).pending)
        else:
            getattr(saver, how)()
        assert on_disk(path, tmp_path) == {"t"}


def test_an_exit_stores_pending_calls_and_those_of_later_exit_handlers(tmp_path):
    program = """if True:
        import atexit, sys
        atexit.register(lambda: db.write(lambda txn: txn.put(ITEMS, b"late", b"")))
        from edgeckpt.storage import Database
        from edgeckpt.storage.tables import ITEMS
        db = Database(sys.argv[1], flush_interval=1000)
        db.write(lambda txn: txn.put(ITEMS, b"early", b""))
        sys.exit(3)
    """
    assert subprocess.run([sys.executable, "-c", program, tmp_path]).returncode == 3
    with Database(tmp_path) as db:
        assert db.read(lambda txn: dict(txn.scan(ITEMS, b""))) == {b"early": b"", b"late": b""}


def test_another_process_gets_its_turn_within_two_intervals(tmp_path):
    def write_without_pause():
        with Database(tmp_path, flush_interval=0.05) as busy:
            while not theirs.poll():
                busy.write(setting(b"busy"))

    ours, theirs = Pipe()
    child = Child(write_without_pause)
    try:
        with Database(tmp_path) as db:
            for _ in range(4):
                last = commits(tmp_path)
                wait_until(lambda last=last: commits(tmp_path) > last)
                lock = db.engine.writer.lock
                lock._queue.take()  # from here on the other process can tell that we wait
                asked = commits(tmp_path)
                lock.take()
                assert commits(tmp_path) - asked <= 2  # each of its commits ends an interval
                lock.release()
                db.write(setting(b"guest"))
    finally:
        ours.send("stop")
    child.result()


def test_close_raises_if_it_drops_a_call_that_came_after_its_flush(tmp_path, monkeypatch):
    def full(*arguments, **options):
        raise StorageFullError("full")

    def calls_of_other_threads():
        db.write(setting(b"late"))
        monkeypatch.setattr(commit, "commit", full)
        with pytest.raises(StorageFullError):
            db.engine.commit_pending()  # this one is told of the failure

    db = Database(tmp_path, flush_interval=1000)
    monkeypatch.setattr(db.engine, "flush", calls_of_other_threads)
    with pytest.raises(StorageFullError):
        db.close()
