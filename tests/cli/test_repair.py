"""`check` and `salvage`."""

import random

import pytest

from edgeckpt import EdgeSaver
from edgeckpt.cli.errors import Exit
from tests.support import disk, graphs
from tests.support.cli import refusal, report, run, spawn, thread_ids


@pytest.fixture
def damaged(tmp_path):
    """One flipped bit, in the thread "hurt"."""
    blob = random.Random(1).randbytes(40_000)
    with EdgeSaver(tmp_path / "damaged") as saver:
        graphs.put(saver, "hurt", {"blob": blob})
        graphs.put(saver, "sound", {"n": 1})
        saver.compact()
    disk.flip(saver.path, disk.lmdb_file(saver.path).read_bytes().index(blob[1000:1016]))
    return saver.path


def test_a_sound_database_checks_and_salvages_whole(saver, tmp_path):
    graphs.talk(graphs.chat(saver), 2)
    assert "1 thread, 6 checkpoints and 0 items: no damage" in run("check", saver.path).stdout
    assert "Nothing was lost" in run("salvage", saver.path, tmp_path / "new").stdout
    assert report("show", tmp_path / "new", "t") == report("show", saver.path, "t")


@pytest.mark.slow
def test_check_names_the_damaged_thread_and_rm_removes_it(damaged):
    assert "edgeckpt check" in refusal("show", damaged, "hurt", code=Exit.DAMAGED)
    assert "'hurt'" in spawn("check", damaged, code=Exit.DAMAGED).stdout
    assert report("check", damaged, code=Exit.DAMAGED)["damaged_threads"] == ["hurt"]
    run("rm", damaged, "hurt", "--yes")
    assert report("check", damaged)["ok"] and thread_ids(damaged) == ["sound"]


def test_salvage_reports_its_losses_and_leaves_the_source(damaged, tmp_path):
    before = disk.fingerprint(damaged)
    assert "'hurt'" in run("salvage", damaged, tmp_path / "new", code=Exit.INCOMPLETE).stdout
    found = report("salvage", damaged, tmp_path / "again", code=Exit.INCOMPLETE)
    assert [loss["thread"] for loss in found["losses"]] == ["hurt"]
    assert thread_ids(tmp_path / "new") == ["sound"]
    assert disk.fingerprint(damaged) == before


def test_check_survives_a_file_that_is_cut_short(damaged):
    disk.truncate(damaged, 9000)
    assert "edgeckpt salvage" in run("check", damaged, code=Exit.DAMAGED).stdout
