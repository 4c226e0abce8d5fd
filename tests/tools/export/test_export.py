"""Exports, and importing them."""

import os
import random
import subprocess
import sys
import threading
from datetime import timedelta

import pytest
from langgraph.types import Command

from edgeckpt import (
    BusyError,
    CorruptionError,
    EdgeSaver,
    EdgeStore,
    EncryptionError,
    FormatError,
    InputError,
    NotFoundError,
    Retention,
    StorageFullError,
)
from edgeckpt.checkpoints import trash
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.items import raw
from edgeckpt.storage import Database
from edgeckpt.storage.tables import BLOCKS, CATALOG
from edgeckpt.system import clock
from edgeckpt.tools.common import thread_dump
from edgeckpt.tools.export import archive
from edgeckpt.tools.export.export_to import export_to
from edgeckpt.tools.importers.import_from import import_from
from tests.fixtures import scenes
from tests.support import disk, graphs
from tests.support.graphs import config
from tests.support.internals import database_of

INDEX = {"dims": 2, "embed": lambda texts: [[len(text), 9.0] for text in texts], "fields": ["text"]}


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """A database of every kind of thread and item, and its export. Tests only read them."""
    path = tmp_path_factory.mktemp("full") / "db"
    with EdgeSaver(path, flush_interval=9) as saver, EdgeStore(path, index=INDEX) as store:
        scenes.play(saver)
        store.put(("a", "b"), "long", {"text": "x" * 40, "reading": scenes.Reading(1.0)})
        store.put(("a", "b"), "brief", {"text": "x"}, ttl=60)
        store.put(("c",), "unindexed", {"text": "y"}, index=False)
    export_to(path, path.with_name("export"))
    return path, path.with_name("export")


@pytest.fixture
def old(tmp_path):
    with EdgeSaver(tmp_path / "old", flush_interval=9) as saver:
        yield saver


@pytest.fixture
def new(tmp_path):
    with EdgeSaver(tmp_path / "new") as saver:
        yield saver


def move(old, new, **options):
    export_to(old.path, old.path + ".export", overwrite=True)
    return import_from(new.path, old.path + ".export", **options)


def frames(saver, thread, count, size=100_000):
    where = thread
    for number in range(count):
        where = graphs.put(saver, where, {"frame": random.Random(number).randbytes(size)})


def everything_in(file):
    with open(file, "rb") as opened:
        found = archive.Reader(str(file), opened, None).records()
        return b"".join(content[2] for kind, content in found if kind == archive.ROW)


def test_every_kind_of_thread_arrives_whole_and_resumes(full, new):
    report = import_from(new.path, full[1])
    with EdgeSaver(full[0], readonly=True) as old:
        assert scenes.story(new) == scenes.story(old)
        before = old.threads()
    described = [
        [(t.thread_id, t.created_at, t.updated_at, t.status, t.metadata) for t in threads]
        for threads in (before, new.threads())
    ]
    assert described[0] == described[1]
    assert (report.source, report.threads, report.items, report.skipped) == ("export", 6, 3, ())
    assert report.checkpoints == sum(thread.checkpoints for thread in before)
    scenes.resume(new)
    graph = graphs.talk(scenes.GRAPHS["transcript"](new), [8], "transcript")
    assert [m.id for m in graphs.messages(graph, "transcript")][::2] == ["q0", "q7", "q8"]
    scenes.assert_sound(new.path)
    assert "import.tmp" not in os.listdir(new.path)


def test_items_keep_their_dates_ttls_and_vectors(full, new):
    import_from(new.path, full[1])
    found = []
    for path in (full[0], new.path):
        with Database(path, readonly=True) as db:
            items = db.read(raw.page)[0]
        assert 3000 < items[0].remaining <= 3600
        found.append([item._replace(remaining=None) for item in items])
    assert found[0] == found[1]
    with EdgeStore(new.path, index=INDEX) as store:
        assert [item.key for item in store.search(("a",), query="z")] == ["brief", "long"]


def test_a_second_import_changes_nothing(full, new):
    import_from(new.path, full[1])
    before = new.threads()
    report = import_from(new.path, full[1])
    assert (report.threads, report.items, report.skipped) == (0, 0, ())
    assert (report.threads_unchanged, report.items_unchanged) == (6, 3)
    assert new.threads() == before


def test_chosen_threads_alone(full, tmp_path, new):
    report = export_to(full[0], tmp_path / "some", threads=["odd", "fan"], store=False)
    assert (report.threads, report.items) == (2, 0)
    assert report.bytes == (tmp_path / "some").stat().st_size
    import_from(new.path, tmp_path / "some", prefix="pi/")
    assert [thread.thread_id for thread in new.threads()] == ["pi/odd", "pi/fan"]
    scenes.assert_sound(new.path)
    for threads, error in ((["fan", "typo"], NotFoundError), ("fan", InputError)):
        with pytest.raises(error, match=r"typo|list of ids"):
            export_to(full[0], tmp_path / "none", threads=threads)


def test_a_later_state_replaces_an_earlier_but_not_the_reverse(old, new, tmp_path):
    scenes.play(old, ["form"])
    move(old, new)
    export_to(old.path, tmp_path / "earlier")
    scenes.form(old).invoke(Command(resume="two"), config("form"))  # adds no checkpoint
    assert move(old, new).threads == 1
    assert import_from(new.path, tmp_path / "earlier").threads_unchanged == 1
    assert scenes.story(new, ["form"]) == scenes.story(old, ["form"])


@pytest.mark.parametrize("how", ["unrelated", "diverged", "answered otherwise", "same id"])
def test_a_different_thread_is_never_overwritten(old, new, how):
    if how == "answered otherwise":
        scenes.play(old, ["form"])
        move(old, new)
        for saver, answer in ((new, "no"), (old, "two"), (old, "three")):
            scenes.form(saver).invoke(Command(resume=answer), config("form"))
    elif how == "same id":
        for saver, value in ((old, 1), (new, 2)):
            graphs.put(saver, "form", {"x": value}, id="1")
    else:
        graphs.talk(graphs.chat(old), 1, "form")
        if how == "diverged":
            move(old, new)
        graphs.talk(graphs.chat(old), [1, 2], "form")
        graphs.talk(graphs.chat(new), [3], "form")
    before = list(new.list(None))
    (skipped,) = move(old, new).skipped
    assert (skipped.kind, skipped.name, "prefix" in skipped.reason) == ("thread", "form", True)
    assert list(new.list(None)) == before


def test_a_thread_begun_during_the_import_is_kept(old, new):
    graphs.put(old, "t", {"from": "export"})
    report = move(old, new, progress=lambda *_: graphs.put(new, "t", {"from": "agent"}))
    assert (report.threads, [skipped.name for skipped in report.skipped]) == (0, ["t"])
    assert graphs.state_of(new, "t") == {"from": "agent"}


def test_an_item_is_replaced_only_by_a_later_state_of_itself(old, new):
    with EdgeStore(old.path) as source, EdgeStore(new.path) as store:
        source.put(("n",), "edited", {"v": 1})
        store.put(("n",), "other", {"v": "mine"})
        move(old, new)
        source.put(("n",), "edited", {"v": 2})
        source.put(("n",), "other", {"v": "theirs"})
        assert [skipped.name for skipped in move(old, new).skipped] == ["n/other"]
        assert [store.get(("n",), key).value["v"] for key in ("edited", "other")] == [2, "mine"]


def test_vectors_of_another_length_cost_only_their_items(full, new):
    with EdgeStore(new.path, index={"dims": 3, "embed": lambda t: [[1, 2, 3]] * len(t)}) as store:
        store.put(("mine",), "k", {"text": "x"})
    report = import_from(new.path, full[1])
    assert (report.items, [s.name for s in report.skipped]) == (1, ["a/b/brief", "a/b/long"])


@pytest.mark.parametrize("kind", graphs.KINDS)
def test_removed_history_stays_behind_and_what_remains_is_equal(tmp_path, new, kind):
    with EdgeSaver(tmp_path / "old", flush_interval=9, retention=Retention(keep_last=2)) as old:
        graphs.put(old, graphs.put(old, graphs.put(old, "s", {"x": "SECRET" * 50}), {}), {})
        graph = graphs.talk(graphs.chat(old, kind), 16)
        assert database_of(old).read(lambda txn: Thread.find(txn, "s").record.tombstones) == 1
        assert move(old, new).checkpoints == 4
        assert b"SECRET" not in everything_in(old.path + ".export")
        assert list(new.list(None)) == list(old.list(None))
        assert graphs.history(graphs.chat(new, kind)) == graphs.history(graph)
    assert len(graphs.messages(graphs.talk(graphs.chat(new, kind), [16]))) == 34
    scenes.assert_sound(new.path)


def test_the_latest_stays_the_latest_after_the_clock_stepped_back(old, new):
    graphs.put(old, graphs.put(old, "t", {"x": 1}, id="9"), {"x": 2}, id="1")
    move(old, new)
    assert graphs.state_of(new, "t") == {"x": 2}
    scenes.assert_sound(new.path)


def test_time_to_live_starts_at_the_import(old, tmp_path, monkeypatch):
    boot, uptime = clock.uptime()

    def at(hours):
        monkeypatch.setattr(clock, "uptime", lambda: (boot, uptime + hours * 3600))

    graphs.put(old, "early", {})
    at(100)
    graphs.put(old, "late", {})
    with EdgeSaver(tmp_path / "new", retention=Retention(ttl=timedelta(hours=5))) as new:
        move(old, new)
        at(104)
        assert new.sweep().threads_deleted == ()
        at(106)
        assert new.sweep().threads_deleted == ("early", "late")


def test_an_export_is_no_larger_than_what_the_database_holds(old, tmp_path):
    graphs.talk(graphs.chat(old), 25)
    assert export_to(old.path, tmp_path / "file").bytes < old.threads()[0].bytes


def test_each_thread_is_consistent_beside_a_writer(tmp_path):
    stop = threading.Event()
    with EdgeSaver(tmp_path / "old", retention=Retention(keep_last=3)) as old:

        def write():
            where, count = "t", 0
            while not stop.is_set():
                count += 1
                values = {"count": count, "text": graphs.noise(count, 20_000)}
                where = graphs.put(old, where, values)

        graphs.put(old, "t", {"count": 0, "text": graphs.noise(0, 20_000)})
        writer = threading.Thread(target=write)
        writer.start()
        try:
            for number in range(4):
                with EdgeSaver(tmp_path / str(number)) as new:
                    assert move(old, new).threads == 1
                    for item in new.list(None):
                        values = item.checkpoint["channel_values"]
                        assert values["text"] == graphs.noise(values["count"], 20_000)
        finally:
            stop.set()
            writer.join()


def test_a_damaged_thread_is_reported_and_the_rest_exported(old, new, tmp_path):
    frames(old, "damaged", 2)
    graphs.put(old, "sound", {"x": 1})

    def lose_a_block(txn):
        txn.delete(BLOCKS, next(txn.scan_unverified(BLOCKS, Thread.find(txn, "damaged").prefix))[0])

    database_of(old).write(lose_a_block)
    report = export_to(old.path, tmp_path / "file")
    assert [skipped.name for skipped in report.skipped] == ["damaged"]
    assert import_from(new.path, tmp_path / "file").threads == 1


def test_a_rollback_of_the_writer_leaves_no_trace(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_FRAME_BYTES", 50)
    with open(tmp_path / "file", "wb") as file:
        writer = archive.Writer(file, archive.Codec("file", None))
        writer.add(archive.ROW, (b"", b"", b"kept "))
        rollback = writer.savepoint()
        for _ in range(20):
            writer.add(archive.ROW, (b"", b"", b"taken back"))
        rollback()
        writer.add(archive.ROW, (b"", b"", b"too"))
        writer.finish()
    assert everything_in(tmp_path / "file") == b"kept too"


def test_a_file_is_replaced_only_on_request_and_only_by_a_whole_export(full, tmp_path):
    file = tmp_path / "file"
    file.write_text("precious")

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(InputError, match="exists"):
        export_to(full[0], file)
    with pytest.raises(KeyboardInterrupt):
        export_to(full[0], file, overwrite=True, progress=interrupt)
    assert (os.listdir(tmp_path), file.read_text()) == (["file"], "precious")
    for bad in (disk.lmdb_file(full[0]), tmp_path, tmp_path / "no" / "file"):
        with pytest.raises(InputError):
            export_to(full[0], bad, overwrite=True)
    with pytest.raises(NotFoundError, match="no database"):
        export_to(tmp_path / "typo", file, overwrite=True)
    calls = []
    export_to(full[0], file, overwrite=True, progress=lambda *call: calls.append(call))
    assert (os.listdir(tmp_path), file.stat().st_mode & 0o777) == (
        ["file"],
        0o666 if os.name == "nt" else 0o600,
    )
    assert calls == sorted(calls) and calls[-1] == (9, 9)


def test_a_cut_or_flipped_file_is_refused_before_anything_is_made(full, tmp_path):
    whole, file, rng = full[1].read_bytes(), tmp_path / "file", random.Random(0)
    places = [*range(18, 60), *rng.sample(range(60, len(whole)), 20), *range(-30, 0)]
    for place in (5, *places):
        file.write_bytes(whole[:place])
        with pytest.raises(FormatError, match="truncated"):
            import_from(tmp_path / "new", file)
    for place in places:
        flipped = bytearray(whole)
        flipped[place] ^= 1 << rng.randrange(8)
        file.write_bytes(flipped)
        with pytest.raises(CorruptionError, match="checksum"):
            import_from(tmp_path / "new", file)
    file.write_bytes(whole[:17] + b"\x02" + whole[18:])
    with pytest.raises(FormatError, match="version 2"):
        import_from(tmp_path / "new", file)
    assert not (tmp_path / "new").exists()


def test_a_foreign_source_is_named_as_such(full, tmp_path):
    (tmp_path / "text").write_text("hello")
    (tmp_path / "empty").touch()
    for source in ("text", "empty", "."):
        with pytest.raises(FormatError, match="not an edgeckpt export"):
            import_from(tmp_path / "new", tmp_path / source)
    with pytest.raises(FormatError, match="is an edgeckpt database"):
        import_from(tmp_path / "new", full[0])
    with pytest.raises(NotFoundError, match="does not exist"):
        import_from(tmp_path / "new", tmp_path / "typo")
    assert not (tmp_path / "new").exists()


def test_an_encrypted_database_stays_so_unless_asked(tmp_path):
    serde, file = scenes.encrypted(), tmp_path / "file"
    with EdgeSaver(tmp_path / "old", serde=serde) as old:
        frames(old, "t", 1)
        state = graphs.state_of(old, "t")
    EdgeSaver(tmp_path / "plain").close()
    with pytest.raises(EncryptionError):
        export_to(old.path, file, plaintext=True)
    assert export_to(old.path, file, serde=serde).encrypted
    assert state["frame"][:20] not in file.read_bytes()
    for path, key in (("new", None), ("new", scenes.encrypted(b"x" * 16)), ("plain", serde)):
        with pytest.raises(EncryptionError):
            import_from(tmp_path / path, file, serde=key)
    import_from(tmp_path / "new", file, serde=serde)
    import_from(tmp_path / "plain", file, serde=serde, plaintext=True)

    assert not export_to(old.path, file, serde=serde, plaintext=True, overwrite=True).encrypted
    assert state["frame"][:20] in file.read_bytes()
    other = scenes.encrypted(b"y" * 16)
    import_from(tmp_path / "rekeyed", file, serde=other)
    for path, key in (("new", serde), ("plain", None), ("rekeyed", other)):
        with EdgeSaver(tmp_path / path, serde=key) as saver:
            assert graphs.state_of(saver, "t") == state
        scenes.assert_sound(tmp_path / path, key)


def test_a_size_cap_stops_an_import_and_costs_no_history(old, new):
    frames(old, "big", 8)
    frames(new, "mine", 5)
    new.set_max_bytes(1_300_000)
    with pytest.raises(StorageFullError, match="size cap"):
        move(old, new)
    assert [(t.thread_id, t.checkpoints) for t in new.threads()] == [("mine", 5)]
    new.set_max_bytes(None)
    assert move(old, new).checkpoints == 8


def in_the_trash(saver):
    return database_of(saver).read(lambda txn: list(txn.scan(CATALOG, trash.TRASH)))


def between_commits(monkeypatch, new, action):
    """Call `action` after each commit that stores a part of a large thread."""
    stage = thread_dump.stage

    def watched(write, *arguments):
        def then_act(function):
            number = write(function)
            if in_the_trash(new):
                action()
            return number

        return stage(then_act, *arguments)

    monkeypatch.setattr(thread_dump, "COMMIT_BYTES", 200_000)
    monkeypatch.setattr(thread_dump, "stage", watched)


def test_a_thread_of_many_commits_is_unseen_until_the_last(old, new, monkeypatch):
    frames(old, "big", 8)
    seen = []

    def observe():
        new.delete_thread("another")  # which empties the trash
        seen.append((new.threads(), list(new.list(None))))

    between_commits(monkeypatch, new, observe)
    move(old, new)
    assert len(seen) > 2 and all(view == ([], []) for view in seen)
    assert list(new.list(None)) == list(old.list(None))
    scenes.assert_sound(new.path)


def test_a_thread_whose_first_parts_were_cleared_away_is_not_published(old, new, monkeypatch):
    frames(old, "big", 8)
    between_commits(monkeypatch, new, new.compact)
    with pytest.raises(BusyError, match="Import or restore again"):
        move(old, new)
    assert new.threads() == []


def test_two_imports_do_not_run_at_once(full, new):
    with pytest.raises(BusyError, match="another export or import"):
        import_from(new.path, full[1], progress=lambda *_: import_from(new.path, full[1]))


KILLED = """
import os, sys
from edgeckpt.tools.importers import import_from
from edgeckpt.tools.importers import sink
from edgeckpt.tools.common import thread_dump

thread_dump.COMMIT_BYTES = 200_000
write, commits = sink.ImportSink._write, iter(range(3))

def dying(self, function):
    if next(commits, None) is None:
        os._exit(9)
    return write(self, function)

sink.ImportSink._write = dying
import_from.import_from(*sys.argv[1:])
"""


def test_an_import_that_was_killed_is_finished_by_the_next(old, new, tmp_path):
    frames(old, "small", 2)
    frames(old, "big", 8)
    export_to(old.path, tmp_path / "file")
    killed = subprocess.run([sys.executable, "-c", KILLED, new.path, tmp_path / "file"], timeout=99)
    assert killed.returncode == 9 and in_the_trash(new)
    assert [thread.thread_id for thread in new.threads()] == ["small"]
    scenes.assert_sound(new.path)
    report = import_from(new.path, tmp_path / "file")
    assert (report.threads, report.threads_unchanged) == (1, 1)
    assert list(new.list(None)) == list(old.list(None))
    assert not in_the_trash(new) and "import.tmp" not in os.listdir(new.path)
