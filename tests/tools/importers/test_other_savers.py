"""Importing the files of other savers."""

import json
import lzma
import os
import pickle
import re
import shutil
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path

import lmdb
import msgpack
import pytest
from langgraph.checkpoint.memory import InMemorySaver, PersistentDict
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore
from langgraph.types import Command
from langgraph_checkpoint_lmdb import LMDBSaver

from edgeckpt import (
    BusyError,
    CorruptionError,
    EdgeSaver,
    EdgeStore,
    EncryptionError,
    FormatError,
    Inspector,
)
from edgeckpt.compat.private import DeltaSnapshot
from edgeckpt.items import raw
from edgeckpt.storage import Database
from edgeckpt.tools.importers.import_from import import_from
from tests.fixtures import scenes
from tests.fixtures.scenes import PORTABLE
from tests.support import disk, graphs, versions
from tests.support.cli import refusal
from tests.support.graphs import config

TESTS = Path(__file__).parents[2]


def sqlite_saver(file, serde=None):
    connection = sqlite3.connect(file, check_same_thread=False)
    connection.execute("PRAGMA synchronous = OFF")
    return SqliteSaver(connection, serde=serde)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a? #b").mkdir()  # signs that mean something in SQLite's URIs
    return tmp_path / "a? #b" / "old.sqlite"


@pytest.fixture
def old(file):
    saver = sqlite_saver(file)
    yield saver
    saver.conn.close()


@pytest.fixture
def new(tmp_path):
    with EdgeSaver(tmp_path / "new", flush_interval=9) as saver:
        yield saver


def test_sqlite_with_a_live_log_arrives_whole_and_resumes(file, old, new):
    scenes.play(old, PORTABLE)
    assert os.path.getsize(f"{file}-wal") > file.stat().st_size
    calls = []
    report = import_from(new.path, file, progress=lambda *call: calls.append(call))
    count = len(list(old.list(None)))
    assert (report.source, report.threads, report.checkpoints) == ("sqlite", 5, count)
    assert calls == [(done + 1, count) for done in range(count)]
    assert scenes.story(new, PORTABLE) == scenes.story(old, PORTABLE)
    threads = new.threads()
    assert [thread.thread_id for thread in threads] == PORTABLE[::-1]
    assert [t.status for t in threads] == ["error", "interrupted", "interrupted", "idle", "idle"]
    dates = [item.checkpoint["ts"] for item in old.list(config("odd"))]
    assert threads[0].created_at.isoformat() == dates[-1]
    assert threads[0].updated_at.isoformat() == dates[0]
    scenes.resume(new)
    scenes.assert_sound(new.path)


@versions.needs("delta")
def test_a_snapshot_shows_in_later_checkpoints(file, old, new):
    scenes.play(old, ["fan"])
    scenes.fan(old).invoke({"letters": ["2"]}, config("fan"))
    import_from(new.path, file)

    def snapshots(saver):
        values = (item.checkpoint["channel_values"] for item in saver.list(None))
        return sum(isinstance(value.get("letters"), DeltaSnapshot) for value in values)

    assert snapshots(new) > snapshots(old) > 0
    assert scenes.story(new, ["fan"]) == scenes.story(old, ["fan"])


def test_a_closed_source_is_left_exactly_as_it_was(file, old, new):
    graphs.talk(graphs.chat(old), 2)
    old.conn.close()
    before = scenes.contents(file.parent)
    assert import_from(new.path, file).checkpoints == 6
    assert scenes.contents(file.parent) == before


def test_a_log_left_by_a_crash_is_read_and_not_applied(file, old, new, tmp_path):
    graphs.talk(graphs.chat(old), 2)
    crashed = shutil.copytree(
        file.parent, tmp_path / "crashed", ignore=lambda *_: ["old.sqlite-shm"]
    )
    before = scenes.contents(crashed)
    assert import_from(new.path, crashed / file.name).checkpoints == 6
    assert before.items() <= scenes.contents(crashed).items()


def test_a_source_that_is_written_to_meanwhile_is_noticed(file, old, new):
    graphs.put(old, "t", {"x": 1})
    old.conn.close()

    def write(done, total):
        with closing((saver := sqlite_saver(file)).conn):
            graphs.put(saver, "t", {"x": "y" * 9000})

    with pytest.raises(BusyError, match="Import again"):
        import_from(new.path, file, progress=write)
    assert new.threads() == []


def test_a_second_import_brings_what_the_source_has_gained(file, old, new):
    graph = graphs.talk(graphs.talk(graphs.chat(old), 1, "still"), 1)
    import_from(new.path, file)
    graphs.talk(graph, [1])
    report = import_from(new.path, file)
    assert (report.threads, report.checkpoints, report.threads_unchanged) == (1, 3, 1)
    assert graphs.history(graphs.chat(new)) == graphs.history(graph)


def test_a_file_without_task_paths_reads_as_sqlite_reads_it(file, old, new):
    scenes.play(old, ["fan", "form"])
    if "task_path" in [row[1] for row in old.conn.execute("PRAGMA table_info(writes)")]:
        old.conn.execute("ALTER TABLE writes DROP COLUMN task_path")
    import_from(new.path, file)
    with closing((upgraded := sqlite_saver(file)).conn):
        assert scenes.story(new, ["fan", "form"]) == scenes.story(upgraded, ["fan", "form"])


def test_old_checkpoints_in_json_and_writes_without_a_checkpoint(file, old, new):
    message = {
        "lc": 1,
        "type": "constructor",
        "id": ["langchain", "schema", "messages", "HumanMessage"],
        "kwargs": {"content": "hi"},
    }
    checkpoint = {"v": 1, "id": "1", "ts": "2024-08-01T10:00:00+00:00", "pending_sends": []}
    checkpoint |= {"channel_values": {"messages": [message]}, "channel_versions": {"messages": 2}}
    old.put_writes(config("early", checkpoint_ns="", checkpoint_id="7"), [("x", 1)], "task")
    row = [json.dumps(checkpoint).encode()]
    old.conn.execute("INSERT INTO checkpoints VALUES ('t', '', '1', NULL, 'json', ?, NULL)", row)
    old.conn.commit()
    assert import_from(new.path, file).threads == 2
    assert new.get_tuple(config()) == old.get_tuple(config())
    assert graphs.state_of(new, "t")["messages"][0].content == "hi"
    early = graphs.put(new, "early", {}, id="7")
    assert new.get_tuple(early).pending_writes == [("task", "x", 1)]


class Unpackable:
    """Roots pickle, and counts how often it is loaded."""

    loads = 0

    def __init__(self):
        self.state = 1

    def __setstate__(self, state):
        Unpackable.loads += 1


def test_no_class_is_loaded_and_what_needs_one_is_reported(file, old, new, monkeypatch):
    old.serde = JsonPlusSerializer(pickle_fallback=True)
    graphs.put(old, "pickled", {"x": Unpackable()})
    graphs.put(old, "damaged", {"x": "y" * 99})
    where = graphs.put(old, "t", {"x": scenes.Reading(1.0)})
    old.put_writes(where, [("x", Unpackable())], "task")
    old.conn.execute(
        "UPDATE checkpoints SET checkpoint = substr(checkpoint, 1, 150) WHERE thread_id = 'damaged'"
    )
    old.conn.commit()
    with monkeypatch.context() as patch:
        patch.setattr(Unpackable, "loads", 0)
        patch.delattr(scenes, "Reading")
        report = import_from(new.path, file, serde=old.serde)
        assert Unpackable.loads == 0
    assert [skipped.name for skipped in report.skipped] == ["pickled", "damaged"]
    with EdgeSaver(new.path, serde=old.serde) as saver:
        assert graphs.state_of(saver, "t") == {"x": scenes.Reading(1.0)}
        assert isinstance(saver.get_tuple(where).pending_writes[0][2], Unpackable)


def test_encrypted_rows_need_their_key_and_stay_encrypted(file, old, tmp_path):
    old.serde = serde = scenes.encrypted()
    scenes.play(old, ["paused"])
    for key in (None, scenes.encrypted(b"x" * 16)):
        with pytest.raises(EncryptionError):
            import_from(tmp_path / "new", file, serde=key)
    assert not (tmp_path / "new").exists()
    import_from(tmp_path / "new", file, serde=serde)
    with EdgeSaver(tmp_path / "new", serde=serde) as new:
        assert scenes.story(new, ["paused"]) == scenes.story(old, ["paused"])


class NoExtensions(sqlite3.Connection):
    """Some Pythons cannot load sqlite-vec, and the store needs it only to search."""

    def enable_load_extension(self, *_):
        pass

    load_extension = enable_load_extension


def test_a_sqlite_store_keeps_values_dates_ttls_and_vectors(file, new):
    index = {"dims": 2, "embed": lambda texts: [[len(t), 9.0] for t in texts], "fields": ["text"]}
    with closing(sqlite3.connect(file, isolation_level=None, factory=NoExtensions)) as connection:
        old = SqliteStore(connection, index={**index, "text_fields": ["text"]})
        old.setup()
        old.put(("a", "b"), "long", {"text": "x" * 40, "more": [1.5, None, {"Köln": True}]})
        old.put(("a", "b"), "brief", {"text": "x"}, ttl=60)
        old.put(("c",), "broken", {})
        old.conn.execute("UPDATE store SET created_at = '2020-01-02 03:04:05'")
        old.conn.execute("UPDATE store SET value = '{' WHERE key = 'broken'")
        report = import_from(new.path, file)
        expected = [old.get(("a", "b"), key) for key in ("brief", "long")]
    assert (report.items, [skipped.name for skipped in report.skipped]) == (2, ["c/broken"])
    with EdgeStore(new.path, index=index) as store:
        found = store.search(("a",), query="z")
    assert [(item.key, item.value) for item in found] == [(i.key, i.value) for i in expected]
    assert [item.score for item in found] == pytest.approx([1, 121 / (82 * 1681) ** 0.5])
    assert found[0].created_at.isoformat() == "2020-01-02T03:04:05+00:00"
    with Database(new.path) as db:
        brief = db.read(lambda txn: raw.get(txn, ("a", "b"), "brief"))
    assert brief.ttl == 60 and 3000 < brief.remaining <= 3600
    assert import_from(new.path, file).items_unchanged == 2


def test_a_store_from_before_ttls(file, new):
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        connection.execute(SqliteStore.MIGRATIONS[0])
        connection.execute(
            """INSERT INTO store (prefix, key, value) VALUES ('a', 'k', '{"v":1}')"""
        )
    import_from(new.path, file)
    with EdgeStore(new.path) as store:
        assert store.get(("a",), "k").value == {"v": 1}


def test_truncated_and_foreign_sqlite_files(file, old, tmp_path):
    graphs.talk(graphs.chat(old), 3)
    old.conn.close()
    os.truncate(file, file.stat().st_size // 2)
    with pytest.raises(CorruptionError, match="truncated"):
        import_from(tmp_path / "new", file)
    for name, table in (("SqliteStore's", "t (x)"), ("0.2", "checkpoints (thread_id, thread_ts)")):
        with closing(sqlite3.connect(tmp_path / name)) as connection:
            connection.execute(f"CREATE TABLE {table}")
        with pytest.raises(FormatError, match=f"(before LangGraph|or a) {name}"):
            import_from(tmp_path / "new", tmp_path / name)
    assert not (tmp_path / "new").exists()


def test_an_lmdb_saver_arrives_whole_and_resumes(tmp_path, new):
    source, names, run = tmp_path / "lmdb", ["forked", "paused", "odd"], uuid.UUID(int=5)
    with lmdb.open(str(source), max_dbs=2, sync=False) as env:
        old = LMDBSaver(env)
        scenes.play(old, names)
        graphs.put(old, "fork", {"x": 1}, run_id=run)
        expected = scenes.story(old, names)
        with pytest.raises(BusyError):
            import_from(new.path, source)
    before = disk.fingerprint(source)
    report = import_from(new.path, source)
    assert (report.source, report.threads, report.skipped) == ("lmdb", 4, ())
    assert disk.fingerprint(source) == before
    found = scenes.story(new, names)
    assert [found[name][0] for name in names] == [expected[name][0] for name in names]
    result = scenes.GRAPHS["paused"](new).invoke(Command(resume="yes"), config("paused"))
    assert result["messages"][-1].content == "1: yes"
    new.delete_for_runs([str(run)])
    assert graphs.state_of(new, "fork") is None


def restore_lmdb(path, release, encoding):
    """Returns what that release read back from the directory."""
    fixture = TESTS / "fixtures" / "old_langgraph" / f"lmdb-{release}.msgpack.xz"
    stored = msgpack.unpackb(lzma.decompress(fixture.read_bytes()))[encoding]
    with lmdb.open(str(path), max_dbs=2, sync=False) as env:
        for name, rows in stored["rows"].items():
            with env.begin(env.open_db(name.encode()), write=True) as txn:
                txn.cursor().putmulti(map(tuple, rows))
    return stored["expected"]


@pytest.mark.parametrize("encoding", ["msgpack", "orjson"])
@pytest.mark.parametrize("release", ["0.1.0", "0.2.0", "0.3.0"])
def test_older_lmdb_savers_arrive_with_their_metadata(tmp_path, new, release, encoding):
    expected = restore_lmdb(tmp_path / "lmdb", release, encoding)
    report = import_from(new.path, tmp_path / "lmdb")
    assert (report.checkpoints, report.skipped) == (len(expected), ())
    for where, parent, checkpoint, metadata, writes in expected:
        found = new.get_tuple(where)
        if (release, encoding) == ("0.3.0", "orjson"):
            metadata = json.loads(metadata)  # that release reads its own back as text
        elif release == "0.3.0" and metadata.get("type") == "image":
            metadata["value"] = found.metadata["value"]  # its JSON for bytes is not revived
        assert (found.parent_config, found.checkpoint) == (parent, checkpoint)
        assert found.metadata == metadata
        assert sorted(map(list, found.pending_writes)) == sorted(writes)
    statuses = {info.thread_id: info.status for info in new.threads()}
    assert (statuses["ended"], statuses["paused"]) == ("idle", "unfinished")


class Renaming(JsonPlusSerializer):
    """Reads only what it has written itself."""

    def dumps_typed(self, value):
        return "own", json.dumps(value).encode()

    def loads_typed(self, data):
        assert data[0] == "own"
        return json.loads(data[1])


def test_plain_lmdb_metadata_goes_through_the_given_serializer(tmp_path):
    restore_lmdb(tmp_path / "lmdb", "0.2.0", "orjson")
    import_from(tmp_path / "new", tmp_path / "lmdb", serde=Renaming())
    with EdgeSaver(tmp_path / "new", serde=Renaming()) as new:
        found = new.threads(metadata={"type": "note"})
    assert [info.metadata for info in found] == [{"type": "note", "value": "hi"}]


class JsonOnly(JsonPlusSerializer):
    def dumps_typed(self, value):
        return "json", json.dumps(value).encode()


@pytest.mark.parametrize("kind", ["stock", "encrypted", "orjson"])
def test_serialized_lmdb_metadata_is_unwrapped_once(tmp_path, kind):
    serde = {"stock": None, "encrypted": scenes.encrypted(), "orjson": JsonOnly()}[kind]
    metadata = {"type": "json", "value": "{}"}
    with lmdb.open(str(tmp_path / "lmdb"), max_dbs=2, sync=False) as env:
        old = LMDBSaver(env, serde=serde, encoding="orjson" if kind == "orjson" else "msgpack")
        graphs.put(old, "t", {"x": 1}, **metadata)
    import_from(tmp_path / "new", tmp_path / "lmdb", serde=serde)
    with EdgeSaver(tmp_path / "new", serde=serde) as new:
        assert new.get_tuple(config()).metadata == metadata


@pytest.mark.parametrize("kind", ["sqlite", "no table", "lmdb"])
def test_a_source_with_only_writes_keeps_them_and_needs_their_key(file, old, tmp_path, kind):
    serde, where = scenes.encrypted(), config(checkpoint_ns="", checkpoint_id="7")
    if kind == "lmdb":
        with lmdb.open(source := str(tmp_path / "lmdb"), max_dbs=2, sync=False) as env:
            LMDBSaver(env, serde=serde).put_writes(where, [("x", 1)], "task")
    else:
        source, old.serde = file, serde
        old.put_writes(where, [("x", 1)], "task")
        if kind == "no table":
            old.conn.execute("DROP TABLE checkpoints")
            old.conn.execute(SqliteStore.MIGRATIONS[0])
    with pytest.raises(EncryptionError):
        import_from(tmp_path / "new", source)
    assert not (tmp_path / "new").exists()
    report = import_from(tmp_path / "new", source, serde=serde)
    assert (report.threads, report.checkpoints, report.skipped) == (1, 0, ())
    with Inspector(tmp_path / "new", serde=serde) as inspector:
        assert [(w["channel"], w["value"]) for w in inspector.show("t")["writes"]] == [("x", 1)]
    assert import_from(tmp_path / "new", source, serde=serde).threads_unchanged == 1


@pytest.fixture
def project(tmp_path):
    """A paused thread, stored the way that `langgraph dev` stores it."""
    directory = tmp_path / "project" / ".langgraph_api"
    directory.mkdir(parents=True)
    files = (str(directory / f".langgraph_checkpoint.{number}.pckl") for number in range(1, 9))
    with InMemorySaver(factory=lambda *a: PersistentDict(*a, filename=next(files))) as saver:
        graphs.talk(graphs.delegating(saver, pause_on="q1"), 2)
    (directory / "store.pckl").write_bytes(pickle.dumps(Unpackable(), 2))
    (directory / ".langgraph_ops.pckl").touch()
    return directory.parent


def test_the_pickles_of_langgraph_dev_are_named_and_never_loaded(project, tmp_path, monkeypatch):
    monkeypatch.setattr(Unpackable, "loads", 0)
    directory = project / ".langgraph_api"
    copy = shutil.copytree(directory, tmp_path / "copy")
    for source in (project, directory, f"{directory}/", copy, *directory.iterdir()):
        message = refusal("import", tmp_path / "new", source, code=6)
        assert "`langgraph dev`" in message and "docs/migrating.md" in message
    with pytest.raises(FormatError, match="is a Python pickle"):
        import_from(tmp_path / "new", shutil.copy(copy / "store.pckl", tmp_path / "renamed"))
    assert Unpackable.loads == 0 and not (tmp_path / "new").exists()


def test_the_manual_copies_threads_out_of_langgraph_dev(project, monkeypatch):
    manual = (TESTS.parent / "docs" / "migrating.md").read_text()
    monkeypatch.chdir(project)
    exec(re.search(r"## From langgraph dev.*?```python\n(.*?)```", manual, re.DOTALL)[1], {})
    with EdgeSaver("agent.db") as new:
        assert [info.status for info in new.threads()] == ["interrupted"]
        result = graphs.delegating(new, pause_on="q1").invoke(Command(resume="yes"), config())
    assert [message.content for message in result["messages"][1::2]] == ["1: done", "1: yes"]


@pytest.mark.parametrize("version", [0, 1])
def test_truncated_and_foreign_lmdb_directories(tmp_path, version):
    with lmdb.open(str(tmp_path / "cut"), max_dbs=2, sync=False, lib_version=version) as env:
        graphs.talk(graphs.chat(LMDBSaver(env)), 3)
    disk.truncate(tmp_path / "cut", disk.size(tmp_path / "cut") // 2)
    with pytest.raises((CorruptionError, FormatError), match="truncated"):
        import_from(tmp_path / "new", tmp_path / "cut")
    lmdb.open(str(tmp_path / "other"), lib_version=version).close()
    with pytest.raises(FormatError, match="not a directory of"):
        import_from(tmp_path / "new", tmp_path / "other")


MEASURED = """
import re, sys
from edgeckpt.tools.importers.import_from import import_from

import_from(*sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.slow
def test_the_large_chat_fits_in_three_megabytes(file, old, tmp_path):
    chat, path = versions.workloads().build("chat"), tmp_path / "new"
    theirs = chat.run(old)
    old.conn.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    command = [sys.executable, "-c", MEASURED, path, file]
    memory = int(subprocess.run(command, capture_output=True, check=True).stdout) * 1024
    size = disk.size(path, locks=True)
    print(f"{file.stat().st_size:,} bytes became {size:,}, in {memory:,} of memory")
    assert file.stat().st_size > 350e6 and size < 3e6 and memory < 300e6
    with EdgeSaver(path) as new:
        ours, count, before = chat.compile(new), 0, None
        # In pages, since a graph holds all of a history's states at once.
        while page := list(theirs.get_state_history(chat.config, before=before, limit=20)):
            assert list(ours.get_state_history(chat.config, before=before, limit=20)) == page
            count, before = count + len(page), page[-1].config
        assert count == new.threads()[0].checkpoints == 1000
    file.unlink()
