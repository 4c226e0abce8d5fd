"""`restore` and `rekey`."""

import pytest

from edgeckpt import EdgeSaver
from edgeckpt.cli.errors import Exit
from tests.support import disk, graphs
from tests.support.cli import KEY, refusal, report, run, thread_ids
from tests.support.marks import can_pause
from tests.support.terminal import Terminal

NEW_KEY = "a new key of 24 letters."


@pytest.fixture
def backup(saver, tmp_path):
    """Since it was made, one thread has grown, one has gone and one has come."""
    for name in ("grown", "gone", "same"):
        graphs.put(saver, name, {"n": 1})
    saver.backup(tmp_path / "backup")
    for name in ("grown", "new"):
        graphs.put(saver, name, {"n": 2})
    saver.delete_thread("gone")
    return tmp_path / "backup"


@can_pause
def test_restore_previews_and_changes_nothing_unless_it_may(saver, backup):
    preview = run("restore", saver.path, backup, code=Exit.NOT_CONFIRMED).stdout
    rows = [line.split()[:2] for line in preview.splitlines()[1:]]
    assert rows == [["gone", "added"], ["grown", "replaced"], ["new", "removed"]]
    found = report("restore", saver.path, backup, "--dry-run", "--yes")
    assert (found["dry_run"], found["threads"], len(found["changes"])) == (True, 3, 3)
    assert thread_ids(saver.path) == ["grown", "new", "same"]

    assert (
        "Restored 1 thread" in run("restore", saver.path, backup, "--thread", "gone", "-y").stdout
    )
    assert thread_ids(saver.path) == ["gone", "grown", "new", "same"]
    assert "Restored 3 threads" in run("restore", saver.path, backup, "--yes").stdout
    assert graphs.state_of(saver, "grown") == {"n": 1} and graphs.state_of(saver, "new") is None


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "code"), [("n", Exit.NOT_CONFIRMED), ("y", Exit.OK)])
def test_both_ask_on_a_terminal(saver, backup, answer, code):
    for command in (("restore", saver.path, backup), ("rekey", backup)):
        before = disk.fingerprint(command[1])
        terminal = Terminal(*command, EDGECKPT_NEW_KEY=NEW_KEY)
        assert "3 threads" in terminal.read_until("[y/N]")
        terminal.type(answer)
        assert NEW_KEY not in terminal.finish(code)
        assert (disk.fingerprint(command[1]) == before) == (answer == "n")


def test_rekey_takes_both_keys_from_the_environment(tmp_path):
    with EdgeSaver(tmp_path) as saver:
        graphs.put(saver, "t", {"n": 1})
    rekey = "rekey", saver.path, "--yes"
    for bad in (None, "", "too short", KEY + "\n"):
        assert "EDGECKPT_NEW_KEY" in refusal(*rekey, new_key=bad, code=Exit.KEY)
    refusal("rekey", saver.path, new_key=KEY, code=Exit.NOT_CONFIRMED)
    assert report(*rekey, new_key=KEY)["was_encrypted"] is False
    refusal(*rekey, new_key=NEW_KEY, code=Exit.KEY)
    assert report(*rekey, key=KEY, new_key=NEW_KEY)["threads"] == 1
    assert "already" in refusal(*rekey, key=KEY, new_key=NEW_KEY, code=Exit.KEY)
    refusal("threads", saver.path, key=KEY, code=Exit.KEY)
    assert thread_ids(saver.path, key=NEW_KEY) == ["t"]
