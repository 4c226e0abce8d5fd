"""`export`, `import` and `push`."""

import socket
from pathlib import Path

import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore

from edgeckpt import EdgeStore
from edgeckpt.cli.errors import Exit
from tests.fixtures.postgres import postgres, url
from tests.support import disk, graphs
from tests.support.cli import KEY, encrypted, refusal, report, run, spawn, thread_ids

# Fixtures are imported, and then named as arguments.
# ruff: noqa: F401, F811


@pytest.fixture
def device(saver):
    graphs.talk(graphs.talk(graphs.chat(saver), 2), 1, "other")
    with EdgeStore(saver.path) as store:
        store.put(("users",), "ana", {"n": 1})
    return saver


@pytest.fixture
def closed_url():
    """A URL with a password, for a port of ours that takes no connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"postgresql://agent:hunter2@127.0.0.1:{closed.getsockname()[1]}/fleet"


def test_an_export_is_imported_once(device, open_saver, tmp_path):
    file, copy = tmp_path / "file", tmp_path / "copy"
    assert "2 threads, 9 checkpoints and 1 item" in spawn("export", device.path, file).stdout
    assert report("import", copy, file)["checkpoints"] == 9
    assert "2 threads and 1 item were there already" in run("import", copy, file).stdout
    assert graphs.history(graphs.chat(open_saver("copy"))) == graphs.history(graphs.chat(device))


def test_export_takes_chosen_threads_and_overwrites_only_when_told(device, tmp_path):
    file, copy = tmp_path / "file", tmp_path / "copy"
    file.write_text("precious")
    export = "export", device.path, file, "--thread", "other", "--no-store"
    assert "overwrite" in refusal(*export, code=Exit.USAGE)
    assert file.read_text() == "precious"
    assert report(*export, "--overwrite")["items"] == 0
    run("import", copy, file, "--prefix", "pi-7/")
    assert thread_ids(copy) == ["pi-7/other"]


def test_import_reads_sqlite_and_reports_a_thread_that_it_skips(device, tmp_path):
    source = tmp_path / "old.sqlite"
    with SqliteSaver.from_conn_string(str(source)) as sqlite:
        graph = graphs.talk(graphs.talk(graphs.chat(sqlite), [7], "t"), 2, "fresh")
        expected = graphs.history(graph, "fresh")
    own = graphs.history(graphs.chat(device))
    assert "Skipped thread t: " in run("import", device.path, source, code=Exit.INCOMPLETE).stdout
    assert graphs.history(graphs.chat(device), "fresh") == expected
    assert graphs.history(graphs.chat(device)) == own


def test_import_of_a_foreign_file_creates_no_database(tmp_path):
    (tmp_path / "notes").write_text("not a database")
    refusal("import", tmp_path / "new", tmp_path / "notes", code=Exit.FORMAT)
    assert not (tmp_path / "new").exists()


def test_encrypted_data_leaves_in_the_clear_only_when_asked(open_saver, tmp_path, closed_url):
    saver, sealed, clear = open_saver(serde=encrypted()), tmp_path / "sealed", tmp_path / "clear"
    graphs.put(saver, "t", {"pin": "4711"})
    assert report("export", saver.path, sealed, key=KEY)["encrypted"]
    refusal("import", tmp_path / "a", sealed, code=Exit.KEY)
    run("import", tmp_path / "a", sealed, key=KEY)
    refusal("threads", tmp_path / "a", code=Exit.KEY)
    run("import", tmp_path / "b", sealed, "--plaintext", key=KEY)
    run("export", saver.path, clear, "--plaintext", key=KEY)
    run("import", tmp_path / "c", clear)
    assert thread_ids(tmp_path / "b") == thread_ids(tmp_path / "c") == ["t"]
    assert "plain" in refusal("push", saver.path, closed_url, key=KEY, code=Exit.KEY)


def test_push_sends_what_is_new_to_postgres(device, url):
    push = "push", device.path, url, "--prefix", "pi-7/"
    assert "1 thread, 6 checkpoints and 0 items" in run(*push, "--thread", "t", "--no-store").stdout
    graphs.put(device, "unfit", {"back\\slash": [1]})
    sent = report(*push, code=Exit.INCOMPLETE)
    assert (sent["threads"], sent["threads_unchanged"], sent["items"]) == (1, 1, 1)
    assert [skipped["name"] for skipped in sent["skipped"]] == ["unfit"]
    with PostgresSaver.from_conn_string(url) as far:
        assert graphs.history(graphs.chat(far), "pi-7/t") == graphs.history(graphs.chat(device))


def test_push_says_what_it_adapted_and_still_succeeds(device, url):
    device.prune(["t"])
    push = "push", device.path, url, "--prefix"
    assert "Adapted thread t: there is a gap" in run(*push, "a/").stdout
    assert [(one["name"], one["kind"]) for one in report(*push, "b/")["adapted"]] == [("t", "gap")]


def test_a_watch_with_a_bad_argument_fails_at_once(device, closed_url, tmp_path):
    for code, *arguments in [
        (Exit.USAGE, device.path, closed_url, "--watch", "0s"),
        (Exit.USAGE, device.path, "hub", "--watch", "1m"),
        (Exit.NOT_FOUND, device.path, closed_url, "--watch", "1m", "--thread", "typo"),
        (Exit.NOT_FOUND, tmp_path / "typo", closed_url, "--watch", "1m"),
    ]:
        refusal("push", *arguments, code=code)


def test_a_password_is_never_printed(device, closed_url):
    for code, *arguments in [
        (Exit.FAILED, device.path, closed_url),
        (Exit.NOT_FOUND, closed_url, device.path),
        (Exit.USAGE, device.path, "extra", closed_url),
        (Exit.USAGE, device.path, "extra", "user=agent password=hunter2"),
    ]:
        assert "hunter2" not in refusal("push", *arguments, code=code)


def test_an_unknown_thread_or_source_is_not_found(device, closed_url, tmp_path):
    for command in (("export", device.path, tmp_path / "file"), ("push", device.path, closed_url)):
        assert "no thread 'typo'" in refusal(*command, "--thread", "typo", code=Exit.NOT_FOUND)
    refusal("import", tmp_path / "new", tmp_path / "file", code=Exit.NOT_FOUND)
    assert [path.name for path in tmp_path.iterdir()] == ["db"]


def test_an_export_goes_through_a_link_and_not_to_a_dash(device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "stdout" in refusal("export", device.path, "-", code=Exit.USAGE)
    Path("card").write_text("earlier")
    Path("link").symlink_to("card")
    size = report("export", device.path, "link", "--overwrite")["bytes"]
    assert Path("link").is_symlink() and Path("card").stat().st_size == size
    Path("inside").symlink_to(disk.wal_file(device.path))
    refusal("export", device.path, "inside", "--overwrite", code=Exit.USAGE)


def test_items_that_changed_in_sqlite_are_updated_on_request(tmp_path):
    db, source = tmp_path / "db", tmp_path / "store.sqlite"
    with SqliteStore.from_conn_string(str(source)) as old:
        old.setup()
        for key in ("changed", "taken over"):
            old.put(("a",), key, {"v": 1})
        old.conn.execute("UPDATE store SET created_at = '2024-01-01', updated_at = '2024-01-01'")
        run("import", db, source)
        for key in ("changed", "taken over"):
            old.put(("a",), key, {"v": 2})  # which also gives it a new created_at
    run("store", db, "put", "a", "taken over", '{"v": 3}')
    assert "--update-items" in run("import", db, source, code=Exit.INCOMPLETE).stdout
    found = report("import", db, source, "--update-items", code=Exit.INCOMPLETE)
    assert [one["name"] for one in found["skipped"]] == ["a/taken over"]
    assert [item["value"] for item in report("store", db, "items")] == [{"v": 2}, {"v": 3}]
