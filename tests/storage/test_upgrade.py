"""From format 1 to format 2, also beside the real first release, taken from git's history."""

import os
import subprocess
import sys
import tarfile
from io import BytesIO
from multiprocessing import Pipe
from pathlib import Path

import pytest

from edgeckpt import EdgeSaver, EdgeStore, Inspector, check, export_to, salvage
from edgeckpt.storage.locks import DirectoryLock
from edgeckpt.storage.tables import CATALOG
from tests.support import disk
from tests.support.children import Child, in_child, wait_until
from tests.support.graphs import put, state_of
from tests.support.internals import engine_of

FIRST_RELEASE = "bc31fe0"
OLD_PROGRAM = """
import sys, edgeckpt
for line in sys.stdin:
    try:
        exec(line)
    except edgeckpt.EdgeError as error:
        answer = type(error).__name__
    print(globals().pop("answer", None), flush=True)
"""


@pytest.fixture
def old(tmp_path):
    """A database of format 1."""
    with EdgeSaver(tmp_path / "db") as saver:
        put(saver, "old", {"n": 0})
    disk.set_format_1(tmp_path / "db")
    return tmp_path / "db"


@pytest.fixture
def first_release(tmp_path):
    """Runs a line in a process of the first release, and returns its `answer`."""
    command = ["git", "-C", Path(__file__).parents[2], "archive", FIRST_RELEASE, "edgeckpt"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the first release's commit")
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as tar:
        tar.extractall(tmp_path / "release", filter="data")
    pipe, command = subprocess.PIPE, [sys.executable, "-c", OLD_PROGRAM]
    with subprocess.Popen(command, cwd=tmp_path / "release", stdin=pipe, stdout=pipe) as process:

        def run(line):
            process.stdin.write(line.encode() + b"\n")
            process.stdin.flush()
            return process.stdout.readline().decode().strip()

        assert run("answer = edgeckpt.__file__").startswith(str(tmp_path))
        yield run


def test_looking_changes_nothing(old, tmp_path):
    before = disk.fingerprint(old)
    for readonly in (True, False):
        with EdgeSaver(old, readonly=readonly) as saver, EdgeStore(old, readonly=readonly) as store:
            assert state_of(saver, "old") == {"n": 0} and store.search(()) == []
            saver.stats(), saver.backup(tmp_path / f"backup {readonly}")
    with Inspector(old) as inspector:
        assert len(inspector.threads()) == 1
    assert check(old).ok and salvage(old, tmp_path / "new").ok
    export_to(old, tmp_path / "export")
    assert disk.fingerprint(old) == before
    assert disk.format_of(old) == disk.format_of(tmp_path / "backup True") == 1


def test_the_first_write_upgrades(old):
    with EdgeSaver(old) as saver:
        put(saver, "new", {"n": 1})
        assert disk.format_of(old) == 2 and disk.wal_file(old).exists()
        assert state_of(saver, "old") == {"n": 0}


def test_another_process_of_this_release_does_not_keep_it_from_upgrading(old):
    def work():
        with EdgeSaver(old, flush_interval=1000) as other:
            while name := theirs.recv():
                theirs.send(state_of(other, name))

    ours, theirs = Pipe()
    child = Child(work)
    with EdgeSaver(old, flush_interval=1000) as saver:
        ours.send("old")
        assert ours.recv() == {"n": 0}
        wait_until(lambda: put(saver, "new", {"n": 1}) and disk.format_of(old) == 2)
        put(saver, "new", {"n": 2})
        ours.send("new")
        assert ours.recv() == {"n": 2}
    ours.send(None)
    child.result()


def test_it_steps_aside_after_a_slow_call_that_stores_nothing(old):
    def slow_call(txn):
        wait_until(has_stepped_aside)
        txn.get(CATALOG, b"absent")

    def has_stepped_aside():
        return engine_of(saver).env.directory_lock.descriptor is None

    with EdgeSaver(old) as saver:
        engine_of(saver).write(slow_call)
        wait_until(has_stepped_aside)


def test_a_file_that_is_replaced_between_calls_is_not_mixed_with_the_caches(old, tmp_path):
    other = disk.copy(old, tmp_path / "other")
    for path, letter in ((old, "a"), (other, "b")):
        with EdgeSaver(path) as saver:
            put(saver, "old", {"text": letter * 500})
        disk.set_format_1(path)
    with EdgeSaver(old) as saver:
        assert state_of(saver, "old") == {"text": "a" * 500}
        wait_until(lambda: engine_of(saver).env.directory_lock.descriptor is None)
        disk.replace_files(other, old, os.replace)
        assert state_of(saver, "old") == {"text": "b" * 500}


def test_while_its_directory_is_held_each_call_is_a_commit(old):
    holder = DirectoryLock(str(old))
    holder.join()
    in_child(lambda: put(saver := EdgeSaver(old, flush_interval=9), put(saver, "t", {}), {"n": 1}))
    assert disk.format_of(old) == 1 and not disk.wal_file(old).exists()
    holder.close()
    with EdgeSaver(old) as saver:
        assert state_of(saver, "t") == {"n": 1}


@pytest.mark.slow
def test_beside_the_first_release_nothing_is_lost_and_afterwards_it_refuses(
    first_release, tmp_path
):
    path = tmp_path / "db"
    opening = f"store = edgeckpt.EdgeStore({str(path)!r}, flush_interval=0.05)"
    add_one = "store.update(('a',), 'k', lambda old: {'n': old['n'] + 1 if old else 1})"
    first_release(opening)
    with EdgeStore(path, flush_interval=1000) as store:
        for turn in range(10):
            first_release(add_one)
            first_release("store.flush()")
            assert eval(add_one, {"store": store}) == {"n": 2 * turn + 2}
        assert disk.format_of(path) == 1
        assert first_release("answer = store.get(('a',), 'k').value") == "{'n': 20}"
        first_release("store.close()")
        assert eval(add_one, {"store": store}) == {"n": 21}
        assert first_release(opening) == "FormatError"
    assert first_release(opening) == "FormatError"

    # The way back.
    export_to(path, tmp_path / "export")
    back = str(tmp_path / "back")
    first_release(f"edgeckpt.import_from({back!r}, {str(tmp_path / 'export')!r})")
    assert (
        first_release(f"answer = edgeckpt.EdgeStore({back!r}).get(('a',), 'k').value")
        == "{'n': 21}"
    )
