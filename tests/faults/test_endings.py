"""How real programs end: signals, a second Ctrl-C, the interpreter's end, and gevent's timeouts."""

import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from edgeckpt import EdgeError, EdgeSaver, EdgeStore
from edgeckpt.storage import Database
from edgeckpt.storage.lmdb.environment import Environment
from edgeckpt.storage.tables import ITEMS
from edgeckpt.system import files
from tests.faults import script
from tests.faults.conftest import both_modes, count
from tests.support import disk
from tests.support.children import PATIENCE, Died, in_child, wait_until
from tests.support.graphs import config, noise, put, state_of
from tests.support.internals import database_of, engine_of

PRELUDE = """
import sys
from edgeckpt.storage import Database
from edgeckpt.storage.tables import ITEMS
def write(db, key):
    db.write(lambda txn: txn.put(ITEMS, key, b""))
"""


def run(program, path, first=""):
    done = subprocess.run(
        [sys.executable, "-c", first + PRELUDE + program, path],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    return done.returncode, done.stdout.strip(), done.stderr


def keys_in(path):
    with Database(path, readonly=True) as db:
        return db.read(lambda txn: {key.decode() for key, _ in txn.scan(ITEMS, b"")})


@pytest.mark.parametrize("death", [signal.SIGTERM, signal.SIGKILL, None], ids=str)
def test_a_deferred_call_outlives_its_process(tmp_path, death):
    def write_and_die():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        saver, store = (kind(tmp_path, flush_interval=1000) for kind in (EdgeSaver, EdgeStore))
        for call in calls:
            script.perform(call, saver, store)
        if death:
            signal.raise_signal(death)
        raise SystemExit  # for the child to end by `os._exit`

    calls, states = script.make(0, 12, {"put": 2, "write": 1, "remember": 1})
    with pytest.raises(Died if death else AssertionError):
        in_child(write_and_die)
    with EdgeSaver(tmp_path) as saver, EdgeStore(tmp_path) as store:
        assert script.observe(saver, store) == states[-1]


def test_an_exit_folds_the_log_and_stores_the_calls_of_later_handlers_and_finalizers(tmp_path):
    program = """
class Agent:
    def __del__(self, write=write):
        write(self.db, b"finalizer")
        self.db.close()
agent = Agent()
agent.db = Database(sys.argv[1], flush_interval=1000)
write(agent.db, b"first"), write(agent.db, b"logged")
sys.exit(3)
"""
    first = "import atexit; atexit.register(lambda: write(agent.db, b'handler'))"
    assert run(program, tmp_path, first) == (3, "", "")
    assert not disk.wal_file(tmp_path).exists()
    assert keys_in(tmp_path) == {"first", "logged", "handler", "finalizer"}


def test_a_finalizer_can_write_to_a_database_that_a_late_exit_handler_opened(tmp_path):
    program = """
class Agent:
    def open(self):
        write(db := Database(sys.argv[1]), b"handler")
        self.db = db
    def __del__(self, write=write):
        write(self.db, b"finalizer")
agent = Agent()
"""
    assert run(program, tmp_path, "import atexit; atexit.register(lambda: agent.open())")[::2] == (
        0,
        "",
    )
    assert keys_in(tmp_path) == {"handler", "finalizer"}


@pytest.mark.parametrize("step", ["files.sync_data", "wal_file.remove"])
def test_close_works_from_a_signal_handler_during_the_exit_hook(tmp_path, step):
    program = f"""
import os, signal
from edgeckpt.storage.wal import file as wal_file
from edgeckpt.system import files
db, other = Database(sys.argv[1], flush_interval=1000), Database(sys.argv[1] + "/other")
write(db, b"first"), write(db, b"logged")
signal.signal(signal.SIGTERM, lambda *_: (db.close(), other.close(), os._exit(7)))
def interrupted(*arguments, real={step}):
    {step} = real
    signal.raise_signal(signal.SIGTERM)
{step} = interrupted
"""
    assert run(program, tmp_path) == (7, "", "")
    assert keys_in(tmp_path) == {"first", "logged"}


def test_an_exception_just_after_a_record_is_written_leaves_no_stale_cache(saver, monkeypatch):
    """As gevent's timeouts are raised wherever a call yields."""
    for n in range(3):
        put(saver, "t", {"n": n})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Environment, "note_writes", lambda *_: 1 / 0)
        put(saver, "t", {"n": 3})
    put(saver, "t", {"n": 4})
    assert [values["n"] for _, values, _ in script.history_of(saver, "t")] == [0, 1, 2, 3, 4]


def test_a_finalizer_gets_an_error_if_the_interpreter_stopped_a_thread_inside_a_call(tmp_path):
    program = """
import threading, time
class Agent:
    def __del__(self, write=write):
        write(self.db, b"finalizer")
agent = sys.modules["agent"] = Agent()
agent.db, inside = Database(sys.argv[1]), threading.Lock()
inside.acquire()
names = {"release": inside.release, "sleep": time.sleep}  # not ours, which it would keep alive
work = eval("lambda txn: (release(), sleep(1000))", names)
threading.Thread(target=agent.db.read, args=[work], daemon=True).start()
inside.acquire()
"""
    code, _, errors = run(program, tmp_path)
    assert code == 0 and "BusyError: The interpreter is ending" in errors


@both_modes
def test_close_works_from_a_signal_handler_wherever_that_strikes(tmp_path, flush_interval):
    def close_after(seconds, path):
        def handler(*_):
            saver.close()
            store.close()
            closed.append(flusher.pending and not flushes)

        def flush(descriptor):
            real(descriptor)
            flushes.append(None)

        saver, store = (
            kind(path, flush_interval=flush_interval) for kind in (EdgeSaver, EdgeStore)
        )
        flusher, real, closed, returned = engine_of(saver).writer.flusher, files.sync_data, [], 0
        files.sync_data, flushes = flush, []
        signal.signal(signal.SIGUSR1, handler)
        threading.Timer(
            seconds, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]
        ).start()
        with pytest.raises(EdgeError, match="is closed"):
            while True:
                put(saver, "t", {"n": returned + 1})
                returned += 1
                store.put(("a",), "k", {}, ttl=1), store.get(("a",), "k"), store.flush()
                list(saver.list(config(), limit=3))
        assert closed == [False]
        wait_until(lambda: not disk.wal_file(path).exists())
        with EdgeSaver(path) as saver:
            assert (state_of(saver, "t") or {"n": 0})["n"] >= returned

    rng = random.Random(0)
    for trial in range(count(quick=5, full=300)):
        in_child(close_after, rng.uniform(0, 0.02), tmp_path / str(trial))


def test_close_in_a_signal_handler_flushes_although_its_thread_holds_the_readers_locks(tmp_path):
    def close_inside_a_read():
        def read(txn):
            with engine.env._map_lock, engine.cache._lock:
                signal.raise_signal(signal.SIGUSR1)
                assert flushes

        saver, flushes = EdgeSaver(tmp_path, flush_interval=1000), []
        put(saver, put(saver, "t", {"n": 1}), {"n": 2})
        engine, files.sync_data = engine_of(saver), flushes.append
        signal.signal(signal.SIGUSR1, lambda *_: saver.close())
        database_of(saver).read(read)
        wait_until(lambda: not disk.wal_file(tmp_path).exists())

    in_child(close_inside_a_read)


def test_close_works_after_it_has_been_interrupted(tmp_path):
    def interrupt_closing(seconds):
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        saver = EdgeSaver(tmp_path, flush_interval=1000)
        put(saver, put(saver, "t", {}), {"text": noise(seconds, 500)})
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            saver.close()
            time.sleep(0.1)  # ends at once, unless the signal fell into a finalizer and was dropped
        except KeyboardInterrupt:
            saver.close()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(PATIENCE)
        with EdgeSaver(tmp_path) as saver:
            assert state_of(saver, "t") == {"text": noise(seconds, 500)}
            saver.compact()  # it would wait for ever for anything that had leaked

    rng = random.Random(0)
    for _ in range(count(quick=6, full=500)):
        in_child(interrupt_closing, rng.uniform(1e-5, 0.003))


def test_gevents_timeouts_leave_each_call_whole_and_the_writer_usable(tmp_path):
    pytest.importorskip("gevent")
    program = f"""
import gevent, random
def work(db, name, rng):
    for n in range({count(quick=15, full=500)}):
        with gevent.Timeout(rng.random() * 0.004, False):
            key = f"{{name}} {{n}}".encode()
            db.write(lambda txn: txn.put(ITEMS, key, bytes(3000)), share_flush=n % 2)
            print(key.decode())
with Database(sys.argv[1]) as db:
    greenlets = [gevent.spawn(work, db, n, random.Random(n)) for n in range(10)]
    gevent.joinall(greenlets, raise_error=True)
    gevent.spawn(write, db, b"later").get()
"""
    code, returned, errors = run(program, tmp_path, "from gevent import monkey; monkey.patch_all()")
    assert (code, errors) == (0, "")
    assert {*returned.splitlines(), "later"} <= keys_in(tmp_path)
