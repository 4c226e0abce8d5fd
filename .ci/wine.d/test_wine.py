"""Wine and the workarounds behave as Windows is documented to. Nothing here uses edgeckpt."""

import asyncio
import ctypes
import msvcrt
import multiprocessing
import subprocess
import sys
import time
from contextlib import contextmanager
from typing import TypedDict

import lmdb
import pytest

MB = 1 << 20


def open_env(path, map_size=1024 * MB, **options):
    return lmdb.open(str(path), map_size=map_size, lib_version=1, **options)


def put(env, key, value):
    with env.begin(write=True) as txn:
        txn.put(key, value)


def get(env, key):
    with env.begin() as txn:
        return txn.get(key)


def grow(path, map_size=1024 * MB):
    with open_env(path, map_size) as env:
        put(env, b"large", b"x" * 4 * MB)


@contextmanager
def child(path, code):
    """Runs `code` with an `env`, until it waits for a line of input."""
    start = "import lmdb, sys; env = lmdb.open(sys.argv[1], lib_version=1, "
    command = [sys.executable, "-uc", start + code, str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"ready"
        yield process


def spawn(function, *args):
    process = multiprocessing.get_context("spawn").Process(target=function, args=args)
    process.start()
    process.join()
    assert process.exitcode == 0


@pytest.mark.parametrize("writemap", [False, True])
def test_the_file_grows_with_its_pages(tmp_path, writemap):
    data = tmp_path / "data.mdb"
    with open_env(tmp_path, writemap=writemap) as env:
        assert data.stat().st_size == 2 * 4096
        for number in range(20):
            put(env, b"%d" % number, b"x" * 100_000)
            assert data.stat().st_size == (env.info()["last_pgno"] + 1) * 4096


def test_an_aborted_transaction_grows_the_file(tmp_path):
    with open_env(tmp_path) as env:
        txn = env.begin(write=True)
        txn.put(b"large", b"x" * MB)
        txn.abort()
    assert (tmp_path / "data.mdb").stat().st_size > MB


def test_a_full_map_can_be_resized(tmp_path):
    with open_env(tmp_path, MB) as env:
        with pytest.raises(lmdb.MapFullError):
            put(env, b"large", b"x" * 2 * MB)
        for size in range(1, 50):
            env.set_mapsize(size * 1024 * MB)
        put(env, b"large", b"x" * 2 * MB)
        assert get(env, b"large") == b"x" * 2 * MB
    assert (tmp_path / "data.mdb").stat().st_size < 3 * MB


def test_another_process_s_growth_is_seen(tmp_path):
    with open_env(tmp_path) as env:
        spawn(grow, tmp_path)
        assert get(env, b"large") == b"x" * 4 * MB


def test_another_process_s_larger_map_is_adopted(tmp_path):
    with open_env(tmp_path, MB) as env:
        spawn(grow, tmp_path)
        with pytest.raises(lmdb.MapResizedError):
            get(env, b"large")
        env.set_mapsize(0)
        assert get(env, b"large") == b"x" * 4 * MB


def test_a_read_only_map_ends_where_the_file_did(tmp_path):
    with open_env(tmp_path) as env:
        put(env, b"small", b"x")
        read = "readonly=True, map_size=1 << 30); input('ready\\n'); {} env.begin().get(b'large')"
        with (
            child(tmp_path, read.format("")) as stale,
            child(tmp_path, read.format("env.set_mapsize(0);")) as remapped,
        ):
            put(env, b"large", b"x" * 4 * MB)
            stale.communicate(b"\n")
            remapped.communicate(b"\n")
    assert stale.returncode != 0
    assert remapped.returncode == 0


def test_a_killed_writer_frees_the_lock(tmp_path):
    write = "); txn = env.begin(write=True); txn.put(b'lost', b'x'); input('ready\\n')"
    with open_env(tmp_path) as env, child(tmp_path, write) as writer:
        writer.kill()
        put(env, b"kept", b"x")
        assert (get(env, b"lost"), get(env, b"kept")) == (None, b"x")


def test_a_killed_reader_s_slot_is_cleared_once_no_handle_to_it_is_left(tmp_path):
    with open_env(tmp_path) as env:
        with child(tmp_path, "); txn = env.begin(); input('ready\\n')") as reader:
            reader.kill()
        assert env.reader_check() == 0
        del reader
        while not env.reader_check():
            time.sleep(0.05)


@pytest.mark.parametrize("compact", [False, True])
def test_a_copy_is_whole(tmp_path, compact):
    grow(tmp_path / "db")
    with open_env(tmp_path / "db") as env:
        env.copy(str(tmp_path), compact=compact)
    with open_env(tmp_path) as copy:
        assert get(copy, b"large") == b"x" * 4 * MB


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda data, other: data.write_bytes(b""), id="overwrite"),
        pytest.param(lambda data, other: other.replace(data), id="replace"),
        pytest.param(lambda data, other: data.replace(other), id="rename"),
        pytest.param(lambda data, other: data.unlink(), id="delete"),
    ],
)
def test_a_database_in_use_is_protected(tmp_path, change):
    data, other = tmp_path / "data.mdb", tmp_path / "other"
    other.touch()
    with open_env(tmp_path), pytest.raises(OSError):
        change(data, other)
    change(data, other)


def test_a_locked_range_cannot_be_locked_again(tmp_path):
    path = tmp_path / "lock"
    with path.open("wb") as first, path.open("wb") as second:
        msvcrt.locking(first.fileno(), msvcrt.LK_NBLCK, 1)
        with pytest.raises(PermissionError):
            msvcrt.locking(second.fileno(), msvcrt.LK_NBLCK, 1)


def test_unlocking_a_free_range_says_that_it_is_not_locked(tmp_path):
    kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    with (tmp_path / "lock").open("wb") as file:
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
        assert not kernel32.UnlockFileEx(handle, 0, 1, 0, ctypes.create_string_buffer(32))
    assert ctypes.get_last_error() == 158  # ERROR_NOT_LOCKED


def test_langgraph_runs():
    # Imported here, as each spawned process imports this module.
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, StateGraph

    class State(TypedDict):
        count: int

    builder = StateGraph(State).add_node("add", lambda state: {"count": state["count"] + 1})
    graph = builder.add_edge(START, "add").compile(checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "1"}}
    assert graph.invoke({"count": 0}, config) == {"count": 1}
    assert asyncio.run(graph.ainvoke({}, config)) == {"count": 2}
