"""readonly=True: beside a writer, and on media that take no lock file."""

import itertools
import os
import subprocess
from multiprocessing import Pipe

import pytest

from edgeckpt import EdgeError, EdgeSaver, EdgeStore, ReadOnlyError
from edgeckpt.checkpoints import get
from edgeckpt.checkpoints.records import Address
from tests.faults import script
from tests.faults.conftest import count
from tests.support import disk
from tests.support.children import Child, wait_until
from tests.support.graphs import config, noise, put, state_of
from tests.support.internals import database_of, engine_of


@pytest.fixture
def view_of(mount):
    """Gives a path from which a directory can be read, and nothing in it opened for writing."""

    def view(directory):
        if os.geteuid():
            for file in directory.iterdir():
                file.chmod(0o400)
            directory.chmod(0o500)
            return directory
        target = mount("--bind", directory)
        subprocess.run(["mount", "-o", "remount,bind,ro", target], check=True)
        return target

    return view


@pytest.mark.parametrize("kind", [EdgeSaver, EdgeStore])
def test_a_missing_path_is_not_created(tmp_path, kind):
    for path in (tmp_path / "no" / "such", tmp_path):
        with pytest.raises(EdgeError, match="no database here"):
            kind(path, readonly=True)
    assert os.listdir(tmp_path) == []


def test_every_write_is_refused(tmp_path):
    with EdgeSaver(tmp_path) as writer:
        where = put(writer, "t", {"n": 1})
        before = disk.fingerprint(tmp_path)
        with (
            EdgeSaver(tmp_path, readonly=True) as saver,
            EdgeStore(tmp_path, readonly=True) as store,
        ):
            for write in (
                lambda: put(saver, "t", {"n": 2}),
                lambda: saver.put_writes(where, [("n", 2)], "task"),
                lambda: saver.delete_thread("t"),
                lambda: saver.copy_thread("t", "u"),
                lambda: saver.prune(["t"]),
                lambda: store.put(("notes",), "key", {}),
                lambda: store.delete(("notes",), "key"),
                saver.compact,
                saver.sweep,
            ):
                with pytest.raises(ReadOnlyError, match="readonly=True"):
                    write()
        assert disk.fingerprint(tmp_path) == before


@pytest.mark.parametrize("name", ["db", "backup"])
def test_read_only_media_can_be_read_and_backed_up(tmp_path, view_of, name):
    with EdgeSaver(tmp_path / "db") as saver:
        put(saver, "t", {"n": 1})
        saver.backup(tmp_path / "backup")  # which has no lock files
    path = view_of(tmp_path / name)
    with pytest.raises(EdgeError, match="readonly=True"):
        EdgeSaver(path)
    with EdgeSaver(path, readonly=True) as saver:
        assert state_of(saver, "t") == {"n": 1}
        with pytest.raises(EdgeError, match="readonly=True"):
            EdgeSaver(path)
        saver.backup(tmp_path / "copy")
    with EdgeSaver(tmp_path / "copy") as saver:
        assert state_of(saver, "t") == {"n": 1}


def write_until_told(path, pipe):
    with EdgeSaver(path) as saver:
        for n in itertools.count():
            put(saver, "t", {"n": n, "text": noise(n, 9000)})
            if n % 4 == 3:
                saver.prune(["t"])
            if n == 0:
                pipe.send("open")
            if pipe.poll():
                return script.assert_intact(saver) or n


@pytest.mark.parametrize("lock_file", ["writable", "read-only"])
def test_reads_beside_a_live_writer(tmp_path, view_of, lock_file):
    path, (ours, theirs) = tmp_path / "db", Pipe()
    writer = Child(write_until_told, path, theirs)
    try:
        ours.recv()
        saver = EdgeSaver(path if lock_file == "writable" else view_of(path), readonly=True)
        newest = 0
        while newest < count(quick=40, full=2000):
            state = state_of(saver, config())
            assert state["n"] >= newest and state["text"] == noise(state["n"], 9000)
            newest = state["n"]

        def slow_read(txn):
            """On its first attempt, outlasts the commits for which a writer spares its pages."""
            if not attempts:
                wait_until(lambda: env._env.info()["last_txnid"] > txn.snapshot.txn.id() + 5)
            attempts.append(None)
            return get.get_checkpoint(txn, Address("t", "", None))

        attempts, env = [], engine_of(saver).env
        assert database_of(saver).read(slow_read)
        assert len(attempts) == (1 if lock_file == "writable" else 2)
    finally:
        ours.send("stop")
    with saver:
        assert writer.result() == state_of(saver, "t")["n"]
