"""Each mistake gets an error that names its cause, and nothing on disk changes."""

import os
import subprocess
import sys
from datetime import datetime

import lmdb
import pytest
from langgraph.checkpoint.base import empty_checkpoint

from edgeckpt import EdgeError, EdgeSaver, FormatError, InputError, ReadOnlyError
from edgeckpt.storage.lmdb import marker
from tests.support import disk
from tests.support.graphs import config, put, state_of


def refused(directory, error, match, call):
    before = disk.snapshot(directory, readers=False)
    with pytest.raises(error, match=match):
        call()
    assert disk.snapshot(directory, readers=False) == before


def test_a_path_that_is_a_file(tmp_path):
    (tmp_path / "file").write_text("mine")
    for path in (tmp_path / "file", tmp_path / "file" / "db"):
        refused(tmp_path, EdgeError, "is a file", lambda path=path: EdgeSaver(path))


def test_an_unwritable_path(tmp_path):
    # Root may write anywhere, so the child gives that up once everything is imported.
    program = """
import os, sys
from edgeckpt import EdgeError
from edgeckpt import EdgeSaver
if os.geteuid() == 0:
    os.setuid(65534)
try:
    EdgeSaver(sys.argv[1])
except EdgeError as error:
    print(error)
"""
    tmp_path.chmod(0o555)
    command = [sys.executable, "-c", program, tmp_path / "db"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    tmp_path.chmod(0o700)
    assert str(tmp_path / "db") in output and "Permission denied" in output
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("lib_version", [0, 1])
def test_someone_elses_lmdb_data(tmp_path, lib_version):
    with lmdb.open(str(tmp_path), lib_version=lib_version) as env, env.begin(write=True) as txn:
        txn.put(b"theirs", b"data")
    refused(tmp_path, FormatError, str(tmp_path), lambda: EdgeSaver(tmp_path))


def test_a_newer_format(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(marker, "FORMAT_VERSION", marker.FORMAT_VERSION + 1)
        EdgeSaver(tmp_path).close()
    marker.parse.cache_clear()
    refused(tmp_path, FormatError, "newer|[Uu]pgrade", lambda: EdgeSaver(tmp_path))


@pytest.mark.parametrize(
    "options", [{"flush_interval": -1}, {"flush_interval": "1"}, {"retention": {"keep_last": 1}}]
)
def test_nonsense_options(tmp_path, options):
    refused(
        tmp_path, InputError, next(iter(options)), lambda: EdgeSaver(tmp_path / "db", **options)
    )


CALLS = {
    "thread_id": [
        lambda saver: saver.get_tuple({"configurable": {}}),
        lambda saver: saver.get_tuple({}),
        lambda saver: list(saver.list({"configurable": {"thread_id": None}})),
        lambda saver: saver.put({"configurable": {}}, empty_checkpoint(), {}, {}),
        lambda saver: saver.put_writes({"configurable": {"checkpoint_id": "1"}}, [], "task"),
        lambda saver: saver.delete_thread(None),
    ],
    "'bad'.*cannot serialize": [
        lambda saver: put(saver, "t", {"fine": 1, "bad": object()}),
        lambda saver: saver.put_writes(config(checkpoint_id="1"), [("bad", object())], "task"),
    ],
    "checkpoint id": [
        lambda saver: put(saver, "t", {}, id="x" * 401),
        lambda saver: saver.put_writes(config(), [("a", 1)], "task"),
    ],
    "strategy": [lambda saver: saver.prune(["t"], strategy="keep_last")],
    "list of ids": [
        lambda saver: saver.prune("t", strategy="delete"),
        lambda saver: saver.delete_for_runs("run"),
    ],
    "status": [lambda saver: saver.threads(status="busy")],
    "limit": [lambda saver: saver.threads(limit=-1)],
    "cursor": [lambda saver: saver.threads(cursor="next")],
    "datetime": [lambda saver: saver.threads(updated_after=str(datetime.now()))],
    "threshold": [lambda saver: saver.stats(warn_threads="many")],
}


def test_bad_calls(saver):
    put(saver, "t", {"n": 1})
    before = disk.fingerprint(saver.path)
    for cause, calls in CALLS.items():
        for call in calls:
            with pytest.raises(InputError, match=cause):
                call(saver)
    assert disk.fingerprint(saver.path) == before
    assert state_of(saver, "t") == {"n": 1}


WRITES = [
    lambda saver: put(saver, "t", {}),
    lambda saver: saver.put_writes(config(checkpoint_id="1"), [("a", 1)], "task"),
    lambda saver: saver.delete_thread("t"),
    lambda saver: saver.delete_for_runs(["run"]),
    lambda saver: saver.copy_thread("t", "u"),
    lambda saver: saver.prune(["t"]),
    lambda saver: saver.sweep(),
    lambda saver: saver.compact(),
    lambda saver: saver.set_max_bytes(10**9),
]
READS = [
    lambda saver: saver.get_tuple(config()),
    lambda saver: list(saver.list(None)),
    lambda saver: saver.threads(),
    lambda saver: saver.stats(),
    lambda saver: saver.flush(),
]


def test_use_after_close(saver, tmp_path):
    saver.close()
    saver.close()
    for call in WRITES + READS:
        refused(tmp_path, EdgeError, "is closed", lambda call=call: call(saver))


def test_writes_through_a_readonly_saver(open_saver, tmp_path):
    put(open_saver(), "t", {"n": 1})
    reader = open_saver(readonly=True)
    for call in WRITES:
        with pytest.raises(ReadOnlyError):
            call(reader)
    assert state_of(reader, "t") == {"n": 1}
