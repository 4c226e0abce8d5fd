"""`stats`, `compact`, `backup`, `check` and `salvage`."""

import random

import pytest

from edgeckpt import EdgeSaver
from edgeckpt.cli.failures import Exit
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


def test_stats_are_those_of_the_library(saver):
    graphs.talk(graphs.chat(saver), 12, "chat")
    expected, found = saver.stats(), report("stats", saver.path)
    for varying in ("latency", "growth"):
        expected.pop(varying), found.pop(varying, None)
    assert found == expected
    text = run("stats", saver.path).stdout
    assert "checkpoints   36" in text and "times what is in use" in text and "chat" in text


def test_stats_check_is_silent_until_a_threshold_is_passed(saver, clocks):
    graphs.put(saver, "t", {"text": graphs.noise(1, 500_000)})
    check = "stats", saver.path, "--check"
    assert run(*check).output == ""
    assert "'t'" in run(*check, "--warn-checkpoint", "100kB", code=Exit.WARNINGS).stdout
    assert "threads" in run(*check, "--warn-threads", "0", code=Exit.WARNINGS).stdout
    assert "warning" in run("stats", saver.path, "--warn-threads", "0").stdout
    clocks.wait(days=1)
    assert [w["kind"] for w in report(*check, code=Exit.WARNINGS)["warnings"]] == ["daily_growth"]
    assert "% a day" in run("stats", saver.path, "--warn-growth", "off").stdout
    run(*check, "--warn-growth", "off")
    run(*check, "--warn-growth", "900%")
    refusal(*check, "--warn-growth", "5", code=Exit.USAGE)


def test_compact_shrinks_the_file_once_the_agent_has_stopped(saver):
    graphs.put(saver, "big", {"text": graphs.noise(1, 2_000_000)})
    graphs.put(saver, "kept", {"n": 1})
    saver.delete_thread("big")
    assert "another process" in spawn("compact", saver.path, "--wait", "0s", code=Exit.BUSY).stderr
    saver.close()
    sizes = report("compact", saver.path)
    assert sizes["bytes_after"] < 200_000 < 1_000_000 < sizes["bytes_before"]
    assert thread_ids(saver.path) == ["kept"]


def test_backup_works_beside_the_agent_and_overwrites_nothing(open_saver, tmp_path):
    saver = open_saver()
    graph = graphs.talk(graphs.chat(saver), 2)
    spawn("backup", saver.path, tmp_path / "copy")
    history = graphs.history(graph)
    graphs.talk(graph, [2])
    for taken in (tmp_path / "copy", saver.path, tmp_path):
        assert "not empty" in refusal("backup", saver.path, taken, code=Exit.FAILED)
    assert graphs.history(graphs.chat(open_saver("copy"))) == history
    size = report("backup", saver.path, tmp_path / "second")["bytes"]
    assert size == disk.size(tmp_path / "second")


def test_a_sound_database_checks_and_salvages_whole(saver, tmp_path):
    graphs.talk(graphs.chat(saver), 2)
    assert "1 thread, 6 checkpoints and 0 items: no damage" in run("check", saver.path).stdout
    assert "Nothing was lost" in run("salvage", saver.path, tmp_path / "new").stdout
    assert report("show", tmp_path / "new", "t") == report("show", saver.path, "t")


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
