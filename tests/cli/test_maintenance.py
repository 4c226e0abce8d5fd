"""`stats`, `cap`, `compact` and `backup`."""

import json
import os

import pytest

from edgeckpt.cli.errors import Exit
from tests.support import disk, graphs
from tests.support.cli import refusal, report, run, spawn, thread_ids
from tests.support.marks import can_pause


def test_stats_are_those_of_the_library(saver):
    graphs.talk(graphs.chat(saver), 12, "chat")
    expected, found = saver.stats(), report("stats", saver.path)
    for varying in ("latency", "growth"):
        expected.pop(varying), found.pop(varying, None)
    assert found == expected
    text = run("stats", saver.path).stdout
    assert "checkpoints   36" in text and "times what is in use" in text and "chat" in text


def metrics(*arguments, **options):
    """By name and by the labels after the path, which is checked too."""
    parser = pytest.importorskip("prometheus_client.parser")
    text, found = run("stats", *arguments, "--prometheus", **options).stdout_bytes.decode(), {}
    for family in parser.text_string_to_metric_families(text):
        assert family.type == "gauge" and family.documentation
        for sample in family.samples:
            assert sample.labels.pop("path") == str(arguments[0])
            name = family.name.removeprefix("edgeckpt_")
            found[(name, *sample.labels.values())] = sample.value
    assert text.endswith("\n") and "\r" not in text and "private" not in text
    return found


def test_prometheus_gets_the_figures_of_stats(open_saver):
    saver = open_saver("café" if os.name == "nt" else 'a "café"\\n\n')
    graphs.talk(graphs.chat(saver), 3, "private")
    found, expected = metrics(saver.path), saver.stats()
    for name in ("file_bytes", "live_bytes", "logical_bytes", "threads", "checkpoints"):
        assert found[name,] == expected[name] > 0
    assert ("max_bytes",) not in found and found["warnings", "threads"] == 0

    saver.set_max_bytes(5_000_000)
    found = metrics(saver.path, "--warn-threads", "0", "--check", code=Exit.WARNINGS)
    assert (found["max_bytes",], found["warnings", "threads"]) == (5_000_000, 1)
    refusal("stats", saver.path, "--prometheus", "--json", code=Exit.USAGE)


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


@can_pause
def test_compact_shrinks_the_file_beside_the_agent(saver):
    graphs.put(saver, "big", {"text": graphs.noise(1, 2_000_000)})
    graphs.put(saver, "kept", {"n": 1})
    saver.delete_thread("big")
    sizes = json.loads(spawn("compact", saver.path, "--json").stdout)
    assert sizes["bytes_after"] < 200_000 < 1_000_000 < sizes["bytes_before"]
    graphs.put(saver, "later", {"n": 2})
    assert thread_ids(saver.path) == ["kept", "later"]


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


def test_the_cap_is_shown_changed_and_lifted(saver):
    assert "none" in run("cap", saver.path).stdout
    assert (
        report("cap", saver.path, "1.5 GiB")["max_bytes"] == saver.stats()["max_bytes"] == 3 << 29
    )
    for bad in ("lots", "1kB"):
        refusal("cap", saver.path, bad, code=Exit.USAGE)
    assert report("cap", saver.path)["max_bytes"] == 3 << 29
    run("cap", saver.path, "none")
    assert saver.stats()["max_bytes"] is None


def test_a_cap_below_the_data_asks_first_and_keeps_the_latest_state(saver):
    where = "t"
    for frame in range(12):
        where = graphs.put(saver, where, {"frame": graphs.noise(frame, 400_000)})
    graphs.put(saver, "large", {"frame": graphs.noise("large", 1_200_000)})
    saver.close()
    refusal("cap", saver.path, "2MB", code=Exit.NOT_CONFIRMED)
    refusal("cap", saver.path, "500kB", "--yes", code=Exit.FULL)
    assert len(report("history", saver.path, "t")) == 12
    assert report("cap", saver.path, "2MB", "--yes")["file_bytes"] <= 2_000_000
    latest = report("show", saver.path, "t")["channels"]["frame"]["value"]
    assert latest == graphs.noise(11, 400_000)
