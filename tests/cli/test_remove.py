"""`prune` and `rm`."""

import json
import time

import pytest
from langgraph.types import Command

from edgeckpt.cli.errors import Exit
from edgeckpt.storage.lmdb import pause
from tests.support import disk, graphs
from tests.support.cli import refusal, report, run, thread_ids
from tests.support.remote import ROWS
from tests.support.terminal import Terminal


@pytest.mark.parametrize(
    "choice, removed",
    [
        ("new-ben old-ana new-ben", {"new-ben", "old-ana"}),
        ("--older-than 30d", {"old-ana", "old-paused"}),
        ("--older-than 30d --status idle", {"old-ana"}),
        ("--metadata user=ana", {"old-ana", "new-ana"}),
        ("new-ana new-ben --metadata user=ana", {"new-ana"}),
        ("--status error", set()),
        ("--all", {"old-ana", "old-paused", "new-ana", "new-ben"}),
    ],
)
def test_rm_removes_what_its_dry_run_names_and_no_more(fleet, choice, removed):
    everyone = set(thread_ids(fleet.path))
    planned = report("rm", fleet.path, *choice.split(), "--dry-run", "--yes")
    assert {loss["thread_id"] for loss in planned["threads"]} == removed
    assert set(thread_ids(fleet.path)) == everyone
    assert report("rm", fleet.path, *choice.split(), "--yes") == planned | {"dry_run": False}
    assert set(thread_ids(fleet.path)) == everyone - removed


def test_a_removal_with_a_bad_choice_removes_nothing(fleet):
    for name in ("rm", "prune"):
        assert "--all" in refusal(name, fleet.path, "--yes", code=Exit.USAGE)
        refusal(name, fleet.path, "new-ben", "--all", "--yes", code=Exit.USAGE)
        refusal(name, fleet.path, "new-ben", "typo", "--yes", code=Exit.NOT_FOUND)
        refusal(name, fleet.path, "", "--yes", code=Exit.NOT_FOUND)
    refusal("prune", fleet.path, "--keep-last", "0", "--yes", code=Exit.USAGE)
    assert "--yes" in refusal("rm", fleet.path, "--all", input="y\n", code=Exit.NOT_CONFIRMED)
    assert len(thread_ids(fleet.path)) == 4


@pytest.mark.parametrize("answer, code, left", [("y", 0, []), ("", Exit.NOT_CONFIRMED, ["chat-1"])])
def test_on_a_terminal_it_previews_and_asks(saver, answer, code, left):
    graphs.put(saver, "chat-1", {})
    terminal = Terminal("rm", saver.path, "--all")
    asked = terminal.read_until("[y/N]")
    assert "chat-1" in asked and "Remove 1 thread with 1 checkpoint" in asked
    terminal.type(answer)
    terminal.finish(code)
    assert thread_ids(saver.path) == left


def test_a_thread_that_the_agent_resumes_during_the_question_is_spared(saver):
    graph = graphs.delegating(saver, pause_on="q0")
    for name in ("resumed", "forgotten"):
        graphs.talk(graph, 1, name)
    terminal = Terminal("rm", saver.path, "--status", "interrupted")
    terminal.read_until("[y/N]")
    graph.invoke(Command(resume="yes"), graphs.config("resumed"))
    terminal.type("yes")
    assert "Spared resumed" in terminal.finish()
    assert thread_ids(saver.path) == ["resumed"]


def test_a_thread_written_before_the_clock_was_set_is_not_taken_for_old(saver, clocks):
    clocks.date = 60.0
    graphs.put(saver, "booted-in-1970", {})
    clocks.date = time.time()
    result = run("rm", saver.path, "--older-than", "30d", "--yes")
    assert "Left out booted-in-1970" in result.stderr and "Nothing to remove" in result.stdout
    clocks.wait(days=31)
    run("rm", saver.path, "--older-than", "30d", "--yes")
    assert thread_ids(saver.path) == []


@pytest.mark.parametrize("kind", graphs.KINDS)
def test_prune_does_what_it_previews_and_keeps_the_state(saver, kind):
    graph = graphs.delegating(saver, kind, pause_on="q3")
    graphs.talk(graphs.talk(graph, 4), 2, "other")
    history, before = graphs.history(graph), saver.stats()["checkpoints"]
    planned = report("prune", saver.path, "--keep-last", "3", "--dry-run")
    assert graphs.history(graph) == history
    assert report("prune", saver.path, "--keep-last", "3", "--yes") == planned | {"dry_run": False}
    assert before - saver.stats()["checkpoints"] == planned["checkpoints"] > 0
    assert graphs.history(graph) == history[:3]
    run("prune", saver.path, "t", "--yes")
    assert [len(graphs.history(graph, name)) for name in ("t", "other")] == [1, 3]
    assert "Nothing to remove" in run("prune", saver.path, "t").stdout
    assert len(graph.invoke(Command(resume="yes"), graphs.config())["messages"]) == 8


def test_erase_leaves_no_trace_or_says_what_is_left_to_do(saver, remote):
    for name in ("first-secret", "second-secret", "kept"):
        graphs.put(saver, name, {"n": 1})
    reader = remote(saver.path, ROWS + "db = Database(path, readonly=True)")
    reader.stall_in("db.read(stall)")
    busy = run("rm", saver.path, "first-secret", "-y", "--erase", "--wait", "0s", "--json", code=8)
    assert "edgeckpt compact" in busy.stderr and json.loads(busy.stdout)["erased"] is False
    reader.go_on()
    if not pause.IS_POSSIBLE:
        reader.end()
    assert b"second-secret" in disk.all_bytes(saver.path)
    assert "Compacted" in run("rm", saver.path, "second-secret", "--yes", "--erase").stdout
    assert b"-secret" not in disk.all_bytes(saver.path) and thread_ids(saver.path) == ["kept"]
