"""White-box: `salvage`, on damage that is planted in chosen rows and pages."""

import os
import subprocess
import sys
import threading

import pytest
from langgraph.types import Command

from edgeckpt import CorruptionError, EdgeError, EdgeSaver, EncryptionError, FormatError, Retention
from edgeckpt.checkpoints import catalog, trash
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.storage import Database
from edgeckpt.storage.lmdb import header
from edgeckpt.storage.lmdb.pages import HEAD, PAGE_SIZE, WORD
from edgeckpt.storage.tables import BLOBS, BLOCKS, CATALOG, CHECKPOINTS, TRANSCRIPTS, WRITES
from edgeckpt.system import locks
from edgeckpt.tools.check.check import check
from edgeckpt.tools.check.reports import ThreadLoss
from edgeckpt.tools.salvage.salvage import salvage
from tests.support import disk, graphs, versions
from tests.support.encryption import encrypted
from tests.support.integrity import (
    contents,
    keys_in,
    layout_of,
    place_of,
    sample_of,
    spoil,
)
from tests.support.internals import empty_the_wal
from tests.tools.salvage.support import try_damage


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new"


@pytest.fixture
def salvaged(sample, image, new):
    def run():
        report = salvage(image, new)
        return report, sample.require_truthful(report)

    return run


def compacted(path):
    """With no free pages, and so no earlier copy of any row."""
    with EdgeSaver(path) as saver:
        saver.compact()


def test_a_sound_database_comes_back_whole_and_the_source_is_untouched(sample, image, new):
    disk.remove_locks(image)
    before, calls = disk.fingerprint(image), []
    report = salvage(image, new, progress=lambda *call: calls.append(call))
    assert set(os.listdir(image)) == locks.entries(new) == {disk.lmdb_file(new).name}
    assert disk.fingerprint(image) == before
    assert {file.stat().st_mode & 0o077 for file in disk.files(new)} == {0}
    assert report.ok and sample.require_truthful(report) == sample.contents
    assert calls == [(done + 1, len(calls)) for done in range(len(calls))] != []
    with EdgeSaver(new) as saver:
        graph = graphs.delegating(saver, pause_on="q2")
        resumed = graph.invoke(Command(resume="yes"), graphs.config("paused"))
        assert resumed["messages"][-1].content == "1: yes"


def test_a_lost_checkpoint_costs_only_itself(sample, image, salvaged):
    spoil(image, CHECKPOINTS, keys_in(image, CHECKPOINTS, "plain")[5])
    report, saved = salvaged()
    assert report.losses == (ThreadLoss("plain", "plain", 32, 1, latest_lost=False),)
    assert saved.items == sample.contents.items


def test_it_says_when_the_latest_checkpoint_is_lost(image, salvaged):
    spoil(image, CHECKPOINTS, keys_in(image, CHECKPOINTS, "plain")[-1])
    assert salvaged()[0].losses == (ThreadLoss("plain", "plain", 32, 1, latest_lost=True),)


def test_it_says_when_a_paused_subgraph_has_lost_its_latest(image, salvaged):
    spoil(image, CHECKPOINTS, keys_in(image, CHECKPOINTS, "paused")[-1])
    assert salvaged()[0].losses[0].latest_lost


def test_a_delta_channel_is_lost_up_to_its_next_snapshot_and_never_shorter(sample, image, new):
    with EdgeSaver(image, readonly=True) as saver:
        before = graphs.history(graphs.chat(saver, "delta"), "delta")
    spoil(image, WRITES, keys_in(image, WRITES, "delta")[8])
    report = salvage(image, new)
    sample.require_truthful(report)
    (loss,) = report.losses
    assert 10 < loss.lost < 40 and not loss.latest_lost
    with EdgeSaver(new) as saver:
        after = graphs.history(graphs.chat(saver, "delta"), "delta")
    assert after[0] == before[0] and all(state in before for state in after)


def test_a_checkpoint_inherits_the_history_of_a_parent_that_lost_something_else(tmp_path, new):
    with EdgeSaver(tmp_path / "old") as saver:
        graph = graphs.talk(graphs.chat(saver, "delta"), 2)
        parent = graph.get_state(graphs.config()).config
        saver.put_writes(parent, [("other", graphs.noise(0, 200_000))], "task")
        expected = graphs.messages(graphs.talk(graph, [2]))
    spoil(tmp_path / "old", BLOCKS, keys_in(tmp_path / "old", BLOCKS, "t")[1])
    assert salvage(tmp_path / "old", new).losses == (ThreadLoss("t", "t", 8, 1, False),)
    with EdgeSaver(new) as saver:
        assert graphs.messages(graphs.chat(saver, "delta")) == expected


@pytest.mark.parametrize(
    ("thread", "table", "row"),
    [
        pytest.param("plain", BLOCKS, -4, marks=pytest.mark.slow),
        ("delta", BLOCKS, -1),
        pytest.param("transcript", TRANSCRIPTS, 12, marks=versions.needs("transcript")),
    ],
)
def test_a_thread_that_lost_its_end_goes_on_from_what_is_left(
    image, new, salvaged, thread, table, row
):
    spoil(image, table, keys_in(image, table, thread)[row])
    (loss,) = salvaged()[0].losses
    assert loss.saved and loss.lost
    with EdgeSaver(new) as saver:
        graph = graphs.chat(saver, thread, size=4000)
        before = graphs.messages(graph, thread)[:-1]  # a new input drops a pending write
        after = graphs.messages(graphs.talk(graph, ["x", "y"], thread), thread)
        assert after[: len(before)] == before != [] and after[-1].id == "qy!"
        saver.compact()
        assert graphs.messages(graph, thread) == after
    assert check(new).ok


def test_a_thread_whose_record_is_damaged_keeps_its_name(sample, image, salvaged):
    spoil(image, CATALOG, catalog.thread_key("paused"))
    report, saved = salvaged()
    assert saved == sample.contents
    assert [(loss.saved_as, loss.latest_lost) for loss in report.losses] == [("paused", False)]


def test_a_thread_whose_name_is_lost_is_given_one(image, salvaged):
    compacted(image)
    key = catalog.thread_key("transcript")
    disk.flip(image, place_of(image, CATALOG, key)[0] + 8 + 18 + 6)
    assert salvaged()[0].losses == (ThreadLoss(None, "salvaged-3", 33, None, False),)


def test_the_root_namespace_survives_the_loss_of_its_record(sample, image, salvaged):
    compacted(image)
    spoil(image, CATALOG, keys_in(image, CATALOG, "delta")[1])
    assert salvaged()[1] == sample.contents


def test_a_thread_that_was_being_deleted_does_not_come_back(image, new):
    with Database(image) as db:
        db.write(lambda txn: trash.discard(Thread.find(txn, "plain")))
    spoil(image, CATALOG, keys_in(image, CATALOG)[-1])
    assert salvage(image, new).losses == ()
    assert "plain" not in contents(new).latest


def test_the_store_loses_only_the_damaged_item(sample, image, salvaged):
    spoil(image, BLOBS, keys_in(image, BLOBS)[0])
    report, saved = salvaged()
    (lost,) = sample.contents.items.keys() - saved.items
    assert [(p.namespace, p.key) for p in report.problems] == [lost, (lost[0], None)]


@pytest.mark.parametrize("table", ["catalog", pytest.param("blocks", marks=pytest.mark.slow)])
def test_a_lost_branch_costs_nothing(sample, image, salvaged, table):
    disk.zero(image, layout_of(image).trees[table].root)
    report, saved = salvaged()
    assert report.ok and saved == sample.contents


@pytest.mark.slow
@pytest.mark.parametrize("bit", [3, 8 * WORD.size + 30, -18, -10])
def test_a_flipped_bit_in_the_head_of_a_page_costs_nothing(sample, image, salvaged, bit):
    byte, bit = divmod(bit % (8 * HEAD.size), 8)
    disk.flip(image, layout_of(image).leaves["writes"][0] * PAGE_SIZE + byte, bit)
    assert salvaged()[1] == sample.contents


def test_a_pointer_to_an_old_copy_of_a_page_brings_back_no_old_data(tmp_path, new):
    with EdgeSaver(tmp_path / "old") as saver:
        first = graphs.put(saver, "t", {"n": 1})
        empty_the_wal(saver)
        stale = layout_of(tmp_path / "old").trees["catalog"]
        graphs.put(saver, first, {"n": 2})
    tree = layout_of(tmp_path / "old").trees["catalog"]
    with header.open_pages(tmp_path / "old") as file:
        main = file.page(header.read_metas(file)[0].main.root)
    record = main.inline_value(main.nodes[main.keys.index(CATALOG.record_key)])
    at = disk.lmdb_file(tmp_path / "old").read_bytes().index(record, main.number * PAGE_SIZE)
    assert stale.root != tree.root
    disk.overwrite(tmp_path / "old", at + len(record) - WORD.size, WORD.pack(stale.root))
    assert not check(tmp_path / "old").ok
    assert salvage(tmp_path / "old", new).ok
    with EdgeSaver(new) as saver:
        assert graphs.state_of(saver, "t") == {"n": 2}


@pytest.mark.parametrize("lost", [[0], [1], pytest.param([0, 1], marks=pytest.mark.slow)])
def test_a_damaged_meta_page_costs_at_most_the_last_commit(sample, image, salvaged, lost):
    for page in lost:
        disk.zero(image, page)
    report, saved = salvaged()
    assert report.last_commit_may_be_missing and not report.ok
    assert saved.checkpoints == sample.contents.checkpoints
    assert saved.items.keys() - sample.contents.items <= {(("user", "u1"), "item-07")}


@pytest.mark.slow
@pytest.mark.parametrize("lost", [0, 1])
def test_a_backup_survives_the_loss_of_either_meta_page(sample, image, salvaged, lost):
    compacted(image)
    disk.zero(image, lost)
    assert salvaged()[1] == sample.contents


@pytest.mark.slow
def test_a_lost_list_of_tables_costs_nothing(sample, image, salvaged):
    with header.open_pages(image) as file:
        disk.zero(image, header.read_metas(file)[0].main.root)
    report, saved = salvaged()
    assert report.ok and saved == sample.contents


def test_a_file_that_has_lost_its_end_and_its_roots_gives_the_threads_before(image, salvaged):
    compacted(image)
    disk.truncate(image, max(layout_of(image).leaves["blocks"]) * PAGE_SIZE)
    report, saved = salvaged()
    assert not report.ok and len(saved.checkpoints) > 100


def test_an_old_page_that_passes_for_current_never_shortens_a_history(tmp_path, new):
    old = tmp_path / "old"
    with EdgeSaver(old) as saver:
        graph = graphs.talk(graphs.chat(saver, "delta"), 1)
        empty_the_wal(saver)
        (leaf,) = layout_of(old).leaves["writes"]
        earlier = disk.lmdb_file(old).read_bytes()[leaf * PAGE_SIZE :][:PAGE_SIZE]
        graphs.talk(graph, [1, 2])
    layout = layout_of(old)
    (leaf,) = layout.leaves["writes"]
    disk.overwrite(old, leaf * PAGE_SIZE, WORD.pack(leaf) + earlier[WORD.size :])
    for page in (*layout.free, *layout.leaves["the list of free pages"]):
        disk.zero(old, page)
    disk.zero(old, *layout.leaves["the list of tables"])
    report = salvage(old, new)
    assert report.losses == (ThreadLoss("t", None, 0, 9, latest_lost=True),)
    assert report.last_commit_may_be_missing


def test_an_encrypted_database_stays_encrypted(tmp_path, new):
    with EdgeSaver(tmp_path / "old", serde=encrypted()) as saver:
        graphs.put(saver, graphs.put(saver, "t", {"n": "secret"}), {"n": "later"})
        row = keys_in(tmp_path / "old", CHECKPOINTS, cipher=encrypted().cipher)[-1]
    spoil(tmp_path / "old", CHECKPOINTS, row)
    for serde in (None, encrypted(b"w" * 16)):
        with pytest.raises(EncryptionError):
            salvage(tmp_path / "old", new, serde=serde)
    assert not new.exists()
    assert salvage(tmp_path / "old", new, serde=encrypted()).checkpoints == 1
    assert b"secret" not in disk.all_bytes(new)
    with EdgeSaver(new, serde=encrypted()) as saver:
        assert graphs.state_of(saver, "t") == {"n": "secret"}


def test_the_size_cap_is_kept(tmp_path, new):
    EdgeSaver(tmp_path / "old", retention=Retention(max_bytes=2_000_000)).close()
    assert salvage(tmp_path / "old", new).ok
    with Database(new) as db:
        assert db.engine.usage().cap == 2_000_000


def test_it_overwrites_nothing(sample, image, new):
    before = disk.fingerprint(sample.copy(new))
    for destination in (new, disk.lmdb_file(new), image, image / "inside"):
        with pytest.raises(EdgeError):
            salvage(image, destination)
    assert disk.fingerprint(new) == before
    assert os.listdir(image) == os.listdir(sample.path)


def test_what_is_no_database_is_refused_before_anything_is_made(image, tmp_path, new):
    with pytest.raises(EdgeError, match="no database here"):
        salvage(tmp_path / "typo", new)
    (foreign := tmp_path / "foreign").mkdir()
    disk.lmdb_file(foreign).write_bytes(b"foreign " * 4000)
    with pytest.raises(FormatError):
        salvage(foreign, new)
    disk.truncate(image, 0)
    with pytest.raises(CorruptionError, match="nothing left"):
        salvage(image, new)
    assert not new.exists()


@pytest.mark.slow
def test_a_salvage_that_is_killed_leaves_no_database_and_can_be_run_again(sample, image, new):
    program = (
        "import os, sys; from edgeckpt import salvage\n"
        "salvage(*sys.argv[1:], progress=lambda done, total: done == total and os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", program, image, new], timeout=60).returncode == 9
    with pytest.raises(EdgeError, match="no database here"):
        EdgeSaver(new, readonly=True)
    assert salvage(image, new).ok and contents(new) == sample.contents


def test_a_live_writer_causes_no_loss(image, new):
    stop = threading.Event()

    def churn():
        while not stop.is_set():
            saver.delete_thread("copy")
            saver.copy_thread("delta", "copy")

    with EdgeSaver(image) as saver:
        writer = threading.Thread(target=churn)
        writer.start()
        try:
            reports = [salvage(image, new / str(n)) for n in range(3)]
        finally:
            stop.set()
            writer.join()
    assert all(report.ok for report in reports)


def test_random_damage_is_flagged_and_what_is_saved_is_exact(sample, tmp_path):
    try_damage(sample, tmp_path, [2])


@pytest.mark.slow
@pytest.mark.parametrize("secret", [False, True])
def test_much_random_damage_is_flagged_and_what_is_saved_is_exact(
    tmp_path_factory, tmp_path, secret
):
    sample = sample_of(tmp_path_factory, encrypted() if secret else None)
    try_damage(sample, tmp_path, range(100, 112) if secret else range(3, 39))
