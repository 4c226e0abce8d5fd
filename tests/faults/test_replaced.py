"""A directory that is removed, swapped or overwritten under a live saver is an error."""

import os
import shutil
from contextlib import suppress

import pytest

from edgeckpt import EdgeError, EdgeSaver, EdgeStore, check
from edgeckpt.storage import Engine, registry
from edgeckpt.storage.lmdb import data_file
from tests.support import disk
from tests.support.children import Child, in_child
from tests.support.graphs import put, state_of
from tests.support.internals import engine_of

OLD, RESTORED = {"text": "x" * 500}, {"text": "y" * 500}


def swap(path, backup):
    path.rename(path.with_name("aside"))
    backup.rename(path)


def remove_and_restore(path, backup):
    shutil.rmtree(path)
    disk.copy(backup, path)


WAYS = {
    "swapped": swap,
    "removed": lambda path, backup: shutil.rmtree(path),
    "removed and restored": remove_and_restore,
    "file replaced": lambda path, backup: disk.replace_files(backup, path, os.rename),
    "file overwritten": lambda path, backup: disk.replace_files(backup, path, shutil.copy),
}


@pytest.fixture
def backup(tmp_path):
    with EdgeSaver(tmp_path / "backup") as saver:
        put(saver, "restored", RESTORED)
    return tmp_path / "backup"


@pytest.fixture(params=[0, 60], ids=["durable", "deferred"])
def live(request, tmp_path):
    saver = EdgeSaver(tmp_path / "db", flush_interval=request.param)
    for _ in range(3):
        put(saver, "old", OLD)
        saver.flush()
    yield saver
    with suppress(EdgeError):
        saver.close()


def refused():
    return pytest.raises(EdgeError, match=r"(replaced|overwritten) while")


def assert_all_is_refused(saver):
    for call in (
        lambda: state_of(saver, "restored"),
        lambda: put(saver, "old", {"n": 1}),
        lambda: saver.delete_thread("restored"),
        saver.compact,
    ):
        with refused():
            call()


@pytest.mark.parametrize("fork", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_every_call_raises_and_the_new_files_are_left_alone(tmp_path, live, backup, way, fork):
    path, expected = tmp_path / "db", disk.fingerprint(backup)
    with EdgeStore(path) as store:
        # A background fold that touched the map while the file is cut short would get SIGBUS.
        engine_of(live).writer.locked(WAYS[way], path, backup)
        if fork:
            in_child(assert_all_is_refused, live)
        assert_all_is_refused(live)
        with refused():
            store.put(("notes",), "key", {})
    live.close()
    if way == "removed":
        assert not path.exists()
    else:
        assert disk.fingerprint(path).items() >= expected.items()  # perhaps beside the old log
        with EdgeSaver(path) as saver:
            assert state_of(saver, "restored") == RESTORED


def test_calls_that_were_pending_are_reported_and_stay_with_their_file(tmp_path, backup):
    saver = EdgeSaver(tmp_path / "db", flush_interval=60)
    put(saver, "first", OLD)
    put(saver, "pending", OLD)
    swap(tmp_path / "db", backup)
    for call in (saver.flush, saver.close):
        with refused():
            call()
    with EdgeSaver(tmp_path / "aside") as moved:
        assert state_of(moved, "pending") == OLD


def test_a_swap_during_a_compaction_is_not_overwritten(tmp_path, live, backup, monkeypatch):
    def write_and_swap(*arguments):
        write_draft(*arguments)
        disk.replace_files(backup, tmp_path / "db", os.rename)

    write_draft, expected = data_file.write_draft, disk.fingerprint(backup)
    monkeypatch.setattr(data_file, "write_draft", write_and_swap)
    with refused():
        live.compact()
    assert disk.fingerprint(tmp_path / "db").items() >= expected.items()


def test_a_refused_compaction_removes_only_its_own_draft(tmp_path, live, backup, monkeypatch):
    def write_and_swap(*arguments):
        write_draft(*arguments)
        swap(tmp_path / "db", backup)

    write_draft = data_file.write_draft
    (backup / data_file.DRAFT_FILE).write_bytes(b"another compaction's")
    monkeypatch.setattr(data_file, "write_draft", write_and_swap)
    with refused():
        live.compact()
    assert (tmp_path / "db" / data_file.DRAFT_FILE).exists()
    assert not (tmp_path / "aside" / data_file.DRAFT_FILE).exists()


@pytest.mark.parametrize("name", ["restored", "old"])
def test_a_file_with_as_many_commits_is_not_mixed_with_the_caches(tmp_path, name):
    with EdgeSaver(tmp_path / "other") as other:
        put(other, name, RESTORED)
    with EdgeSaver(tmp_path / "db") as saver:
        put(saver, "old", OLD)
        disk.replace_files(tmp_path / "other", tmp_path / "db", shutil.copy2)
        assert state_of(saver, name) == RESTORED
        put(saver, "old", {"n": 1})
    assert check(tmp_path / "db").ok


def test_a_backup_still_rescues_a_removed_database(tmp_path, live):
    shutil.rmtree(tmp_path / "db")
    live.backup(tmp_path / "rescued")
    with EdgeSaver(tmp_path / "rescued") as saver:
        assert state_of(saver, "old") == OLD


def test_a_compaction_by_the_parent_is_no_swap_to_an_idle_child(live, monkeypatch):
    theirs, ours = os.pipe()
    wake = Engine.after_fork_in_child  # the child may first run after the compaction
    monkeypatch.setattr(Engine, "after_fork_in_child", lambda e: os.read(theirs, 1) and wake(e))
    child = Child(lambda: state_of(live, put(live, "child", OLD)))
    live.compact()
    os.write(ours, b"!" * len(registry.engines()))
    assert child.result() == OLD
