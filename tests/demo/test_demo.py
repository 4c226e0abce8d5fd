import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from rich.console import Console

from edgeckpt import EdgeError, EdgeSaver, demo
from edgeckpt.demo import agent, comparison, wear
from edgeckpt.demo.agent import Script
from edgeckpt.demo.killed_process import THREAD
from edgeckpt.demo.tour import Scenarios
from edgeckpt.values import delta
from tests.support import disk


def change_a_message_on_reading(monkeypatch):
    """Make reads wrong in this process, as a faulty saver's would be."""
    get_tuple = EdgeSaver.get_tuple

    def faulty(self, config):
        found = get_tuple(self, config)
        if found:
            found.checkpoint["channel_values"]["messages"][1].content = "something else"
        return found

    monkeypatch.setattr(EdgeSaver, "get_tuple", faulty)


@pytest.mark.slow
def test_the_demo_runs_on_its_extra_alone_and_leaves_nothing_behind(tmp_path):
    program = (
        "import sys; sys.modules.update(langchain=None, benchmarks=None, numpy=None)\n"
        "import edgeckpt.demo; edgeckpt.demo.run(None)"
    )
    env = {**os.environ, "TMPDIR": str(tmp_path), "HOME": str(tmp_path)}
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("checked:") == 7
    assert f"Delta encoder: {delta.ENCODER}" in done.stdout
    sizes = {name: float(size) for name, size in re.findall(r"(\w+) .* ([\d.]+) MB", done.stdout)}
    assert 0 < sizes["EdgeSaver"] < sizes["SqliteSaver"]
    with pytest.raises(ProcessLookupError):
        os.kill(int(re.search(r"kill -9 (\d+)", done.stdout)[1]), 0)
    assert not any(tmp_path.iterdir())
    assert done.stdout.endswith("edgeckpt demo tour.db && edgeckpt view tour.db\n")


def test_a_path_keeps_the_threads_and_a_slow_machine_gets_a_shorter_chat(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(comparison, "_TIME_LIMIT", 0)
    path = tmp_path / "new" / "[demo].db"
    demo.run(str(path))
    output = capsys.readouterr().out
    assert f"kept in {path}" in output
    assert shlex.split(output.splitlines()[-1]) == ["edgeckpt", "view", str(path)]
    assert " 5 turns" in output
    assert not [entry for entry in path.iterdir() if entry.is_dir()]
    with EdgeSaver(path, readonly=True) as saver:
        threads = {found.config["configurable"]["thread_id"] for found in saver.list(None)}
    assert threads == {"survey", "release"}


def test_an_existing_database_is_refused_and_left_as_it_was(tmp_path):
    script = Script()
    with EdgeSaver(tmp_path) as saver:
        agent.build(script, saver).invoke(script.opening.input, THREAD)
    before = disk.snapshot(tmp_path)
    with pytest.raises(EdgeError, match=re.escape(f"{tmp_path} already holds data")):
        demo.run(str(tmp_path))
    assert disk.snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["notes.txt", "notes.txt/demo.db"])
def test_a_path_at_or_under_a_file_is_refused(tmp_path, name):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(EdgeError, match=r"notes\.txt"):
        demo.run(str(tmp_path / name))
    assert os.listdir(tmp_path) == ["notes.txt"] and disk.all_bytes(tmp_path) == b"mine"


@pytest.mark.parametrize("module", ["langgraph.graph", "langgraph.checkpoint.sqlite"])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(EdgeError, match=r"pip install 'edgeckpt\[demo\]'"):
        demo.run(str(tmp_path / "demo.db"))
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_a_wrong_resumed_state_stops_the_demo(tmp_path, monkeypatch):
    change_a_message_on_reading(monkeypatch)
    with pytest.raises(EdgeError, match="equal those of an undisturbed run"):
        demo.run(str(tmp_path))


def test_a_wrong_fork_stops_the_demo(tmp_path, monkeypatch):
    script = Script()
    with EdgeSaver(tmp_path) as saver:
        for turn in (script.opening, script.summary):
            agent.build(script, saver).invoke(turn.input, THREAD)
    get_tuple = EdgeSaver.get_tuple
    monkeypatch.setattr(EdgeSaver, "get_tuple", lambda self, _: get_tuple(self, THREAD))
    with pytest.raises(EdgeError, match="the new branch"):
        Scenarios(tmp_path, script, Console(quiet=True)).fork()


def test_wear_counts_flushed_pages_and_can_leave_out_a_background_thread(tmp_path):
    def write(name, megabytes):
        with (tmp_path / name).open("wb") as file:
            file.write(bytes(megabytes << 20))
            file.flush()
            os.fsync(file.fileno())

    everything, foreground = wear.Meter(), wear.Meter()
    with ThreadPoolExecutor(1) as background:
        background.submit(write, "before", 1).result()
        with everything.counting(older_threads=True), foreground.counting(older_threads=False):
            background.submit(write, "older", 2).result()
            with ThreadPoolExecutor(1) as newer:
                newer.submit(write, "newer", 1).result()
    if everything.total in (None, 0):
        pytest.skip("the kernel does not count writes to this directory")
    assert (round(everything.total / 2**20), round(foreground.total / 2**20)) == (3, 1)


@pytest.mark.parametrize("counts", [None, "write_bytes: 0\ncancelled_write_bytes: 0\n"])
def test_wear_is_left_out_where_the_kernel_does_not_count_it(tmp_path, monkeypatch, counts):
    if counts:
        (tmp_path / "io").write_text(counts)
    monkeypatch.setattr(wear, "_PROC", tmp_path)
    monkeypatch.setattr(comparison, "_TIME_LIMIT", 0)
    monkeypatch.setattr(comparison, "_MIN_TURNS", 1)
    console = Console(record=True)
    comparison.run(tmp_path, Script(), console)
    output = console.export_text()
    assert re.search("time +space", output) and "wear" not in output


def test_a_wrong_long_chat_stops_the_demo(tmp_path, monkeypatch):
    monkeypatch.setattr(comparison, "_TIME_LIMIT", 0)
    change_a_message_on_reading(monkeypatch)
    with pytest.raises(EdgeError, match="both savers hold the whole chat"):
        comparison.run(tmp_path, Script(), Console(quiet=True))
