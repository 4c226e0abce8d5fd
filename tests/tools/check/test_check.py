"""White-box: `check`, on damage that is planted in chosen rows and pages."""

import dataclasses
import json
import os
import subprocess
import sys
import threading

import pytest

from edgeckpt import EdgeError, EdgeSaver, EdgeStore, EncryptionError, FormatError
from edgeckpt.checkpoints import catalog, trash
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.storage import Database, encoding
from edgeckpt.storage.lmdb import header
from edgeckpt.storage.lmdb.header import PAGE_SIZE
from edgeckpt.storage.tables import BLOBS, BLOCKS, CATALOG, CHECKPOINTS, TRANSCRIPTS, WRITES
from edgeckpt.tools.check import child
from edgeckpt.tools.check.check import check, problems
from tests.support import disk, graphs, versions
from tests.support.encryption import encrypted
from tests.support.integrity import keys_in, layout_of, spoil
from tests.support.internals import database_of


def test_a_sound_database_passes_and_is_left_alone(sample, image):
    before, calls = disk.fingerprint(image), []
    report = check(image, progress=lambda *call: calls.append(call))
    assert report.ok and report.pages_checked
    assert (report.threads, report.checkpoints, report.items) == (
        len(sample.contents.latest),
        len(sample.contents.checkpoints),
        len(sample.contents.items),
    )
    assert calls == [(done + 1, len(calls)) for done in range(len(calls))]
    assert len(calls) > report.threads
    assert disk.fingerprint(image) == before


@versions.needs("transcript")
def test_it_names_the_damaged_threads_and_namespaces_and_no_others(image):
    for table, thread in ((BLOCKS, "plain"), (WRITES, "delta"), (TRANSCRIPTS, "transcript")):
        spoil(image, table, keys_in(image, table, thread)[2])
    spoil(image, BLOBS, keys_in(image, BLOBS)[0])
    report = check(image)
    assert report.damaged_threads == ["delta", "plain", "transcript"]
    assert report.damaged_namespaces == [("user", "u0")]
    json.dumps(dataclasses.asdict(report))


@pytest.mark.parametrize(
    ("fate", "told"),
    [
        ("os.abort()", "crashes LMDB (SIGABRT)"),
        pytest.param("time.sleep(999)", "hangs LMDB", marks=pytest.mark.slow),
    ],
)
def test_it_goes_on_past_a_thread_that_kills_its_process(image, monkeypatch, fate, told):
    """The engine keeps LMDB from the damage that we know how to make, so this fault is planted."""
    start = (
        "import os, time\n"
        "from edgeckpt.tools.check import child\n"
        "from edgeckpt.tools.check import threads\n"
        "verify = threads.verify\n"
        f"threads.verify = lambda t: {fate} if t.record.name == 'delta' else verify(t)\n"
        "child.serve()"
    )
    monkeypatch.setattr(child, "_PROGRAM", start)
    monkeypatch.setattr(child, "TIMEOUT", 3)
    spoil(image, WRITES, keys_in(image, WRITES, "pruned")[2])
    report = check(image)
    assert report.damaged_threads == ["delta", "pruned"]
    assert f"thread 'delta': reading it {told}" in map(str, report.problems)


def test_a_child_that_is_killed_is_not_taken_for_damage(image, monkeypatch):
    monkeypatch.setattr(child, "_PROGRAM", "import os; os.kill(os.getpid(), 9)")
    with pytest.raises(EdgeError, match="could not run to its end"):
        check(image)


def test_threads_behind_a_lost_page_of_the_catalog_are_still_checked(image):
    spoil(image, WRITES, keys_in(image, WRITES, "delta")[2])
    disk.zero(image, layout_of(image).trees["catalog"].root)
    assert "delta" in check(image).damaged_threads


@pytest.mark.parametrize("size", [0, 50_000])
def test_a_file_that_is_cut_short_is_reported(image, size):
    disk.truncate(image, size)
    assert not check(image).ok


def test_a_file_that_lacks_one_byte_of_a_page_in_use_is_reported(image):
    disk.truncate(image, (max(layout_of(image).used) + 1) * PAGE_SIZE - 1)
    assert not check(image).ok


def test_damage_to_the_free_list_is_found_before_a_write_trips_on_it(image):
    with header.open_pages(image) as file:
        leaf = file.page(layout_of(image).leaves["the list of free pages"][0])
    record = next(value for value in map(leaf.inline_value, leaf.nodes) if len(value) > 8)
    disk.flip(image, disk.lmdb_file(image).read_bytes().index(record, leaf.number * PAGE_SIZE) + 8)
    assert any("free pages" in problem.what for problem in check(image).problems)


def _stray_row(table, suffix):
    return lambda txn, thread: txn.put(table, thread.prefix + suffix, b"x")


LEAKS = {
    "rows of no thread": lambda txn, thread: (
        trash.discard(thread),
        txn.delete(CATALOG, trash.TRASH + thread.prefix),
    ),
    "rows of a thread to come": lambda txn, _: txn.put(WRITES, encoding.number(999), b""),
    "checkpoint of no namespace": _stray_row(CHECKPOINTS, encoding.number(7)),
    "id of no checkpoint": _stray_row(CHECKPOINTS, encoding.number(0) + b"\0gone"),
    "writes of no namespace": _stray_row(WRITES, encoding.number(7)),
    "entries of no transcript": _stray_row(TRANSCRIPTS, encoding.number(0) + bytes(18)),
    "fragment of no block": _stray_row(BLOCKS, b"~X\0"),
    "call of no subgraph": lambda txn, t: txn.put(CATALOG, t.catalog_prefix + b"c!", b""),
    "listing of no thread": lambda txn, t: txn.put(CATALOG, catalog.recent_key(1), t.key),
    "unlisted thread": lambda txn, t: txn.delete(CATALOG, catalog.recent_key(t.record.order)),
    "unused bytes": lambda txn, t: (t.append_to_log("unused"), t.save()),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_leaked_storage_is_found(image, leak):
    with Database(image) as db:
        db.write(lambda txn: LEAKS[leak](txn, Thread.find(txn, "small-3")))
        assert problems(db)


def test_rows_in_the_trash_are_no_leak(image):
    with Database(image) as db:
        db.write(lambda txn: trash.discard(Thread.find(txn, "paused")))
        assert problems(db) == []


def test_a_large_value_that_shrinks_within_one_commit_is_no_damage(tmp_path):
    with EdgeStore(tmp_path, flush_interval=60) as store:
        for size in (40_000, 10_000, 10):
            store.put(("a",), "k", {"text": graphs.noise(size, size)})
        assert problems(database_of(store)) == []
    assert check(tmp_path).ok


def test_what_is_cached_does_not_hide_damage(image):
    blocks = keys_in(image, BLOCKS, "plain")
    with EdgeSaver(image, readonly=True) as saver:
        state = graphs.state_of(saver, "plain")
        spoil(image, BLOCKS, blocks[0])
        assert graphs.state_of(saver, "plain") == state
        assert "plain" in [problem.thread for problem in problems(database_of(saver))]


def test_a_live_writer_causes_no_false_alarm(image):
    stop, turns = threading.Event(), []

    def churn():
        while not stop.is_set():
            name = f"small-{len(turns) % 40}"
            graphs.talk(graphs.chat(saver, versions.or_plain("delta")), 1, f"busy-{name}")
            saver.delete_thread(name)
            saver.copy_thread("paused", name)
            saver.prune([name])
            store.put(("user", name), "k", {"text": graphs.noise(name, 3000)})
            store.delete_namespace(("user", f"small-{len(turns) % 7}"))
            turns.append(name)

    def wait_for_a_commit(done, total):
        saver.put_writes(graphs.config("plain", checkpoint_id="x"), [("c", 1)], f"{done}")

    with EdgeSaver(image) as saver, EdgeStore(image) as store:
        writer = threading.Thread(target=churn)
        writer.start()
        try:
            while writer.is_alive() and len(turns) < 12:
                assert check(image, progress=wait_for_a_commit).problems == ()
            assert writer.is_alive()
        finally:
            stop.set()
            writer.join()


def test_an_encrypted_database_needs_its_key(tmp_path):
    with EdgeSaver(tmp_path, serde=encrypted()) as saver:
        graphs.talk(graphs.chat(saver), 2)
    report = check(tmp_path, serde=encrypted())
    assert report.ok and report.checkpoints == 6
    for serde in (None, encrypted(b"w" * 16)):
        with pytest.raises(EncryptionError):
            check(tmp_path, serde=serde)


def test_a_wrong_path_is_an_error_and_is_not_created(tmp_path):
    with pytest.raises(EdgeError, match="no database here"):
        check(tmp_path / "typo")
    assert os.listdir(tmp_path) == []
    disk.lmdb_file(tmp_path).write_bytes(b"foreign " * 4000)
    with pytest.raises(FormatError):
        check(tmp_path)


def test_a_program_needs_no_main_guard_and_loads_no_langchain(image, tmp_path):
    (tmp_path / "program.py").write_text(
        "import sys\n"
        "from edgeckpt.tools.check import check\n"
        "from edgeckpt.tools.salvage import salvage\n"
        "print('started')\n"
        "print(check.check(sys.argv[1]).ok, salvage.salvage(sys.argv[1], 'new').ok)\n"
        "print([name for name in sys.modules if name.startswith('lang')])\n"
    )
    command = [sys.executable, "program.py", image]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert printed.stdout == "started\nTrue True\n[]\n", printed.stderr
