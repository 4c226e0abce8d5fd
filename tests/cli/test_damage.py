"""One damaged thread or item keeps no other from being listed, moved or removed."""

import random

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from edgeckpt import EdgeSaver, EdgeStore, Inspector, export_to, push
from edgeckpt.checkpoints.catalog import Thread, recent_key
from edgeckpt.cli.errors import Exit
from edgeckpt.storage import Database
from edgeckpt.storage.tables import BLOBS, BLOCKS, CATALOG, CHECKPOINTS, ITEMS, TRANSCRIPTS
from edgeckpt.tools.check import check
from tests.support import graphs
from tests.support.cli import report, run, thread_ids
from tests.support.integrity import keys_in, spoil

OTHERS = ["new", "old"]
ROWS = {
    "log": (BLOCKS, -1),
    "head": (CHECKPOINTS, -1),
    "record": (CATALOG, 0),
    "namespace": (CATALOG, 1),
}


@pytest.fixture
def db(tmp_path):
    path = tmp_path / "db"
    with EdgeSaver(path) as saver:
        for name in ("old", "hurt", "new"):
            graphs.put(saver, graphs.put(saver, name, {"n": 1}, user="ada"), {"n": 2}, user="ada")
    return path


@pytest.fixture(params=ROWS)
def hurt(request, db):
    """The thread "hurt" has a flipped bit, and `backup` beside the database is from before."""
    run("export", db, db.with_name("backup"))
    table, number = ROWS[request.param]
    spoil(db, table, keys_in(db, table, "hurt")[number])
    return db


def problems(path):
    with Database(path, readonly=True) as opened:
        return check.problems(opened)


def skipped(found):
    return [(one["kind"], one["name"]) for one in found["skipped"]]


def test_the_others_are_exported_and_pushed(hurt, tmp_path):
    for choice in ((), ("--thread", "hurt", "--thread", "old", "--thread", "new")):
        file = tmp_path / f"file{len(choice)}"
        found = report("export", hurt, file, *choice, code=Exit.INCOMPLETE)
        assert (found["threads"], skipped(found)) == (2, [("thread", "hurt")])
    run("import", tmp_path / "copy", file)
    assert thread_ids(tmp_path / "copy") == OTHERS
    pushed = push(hurt, InMemorySaver())
    assert (pushed.threads, [one.name for one in pushed.skipped]) == (2, ["hurt"])


@pytest.mark.parametrize(
    "command",
    ["rm --metadata user=ada", "rm --status idle", "prune --all"],
)
def test_a_removal_leaves_out_a_thread_that_it_cannot_judge_and_says_so(hurt, command):
    verb, *choice = command.split()
    assert "Left out hurt" in run(verb, hurt, *choice, "-n", code=Exit.INCOMPLETE).stderr
    found = report(verb, hurt, *choice, "--yes", code=Exit.INCOMPLETE)
    assert sorted(loss["thread_id"] for loss in found["threads"]) == OTHERS
    assert found["damaged"] == ["hurt"]


def test_it_is_named_removed_and_restored_from_an_export(hurt):
    assert {problem.thread for problem in problems(hurt)} - {None} == {"hurt"}
    found = report("import", hurt, hurt.with_name("backup"), code=Exit.INCOMPLETE)
    assert (found["threads_unchanged"], skipped(found)) == (2, [("thread", "hurt")])
    assert "hurt    damaged" in run("rm", hurt, "hurt", "--yes").stdout
    assert problems(hurt) == [] and thread_ids(hurt) == OTHERS
    assert report("import", hurt, hurt.with_name("backup"))["threads"] == 1
    assert problems(hurt) == []


def test_rm_all_takes_it_too(hurt):
    assert len(report("rm", hurt, "--all", "--yes", "--erase")["threads"]) == 3
    assert problems(hurt) == [] and thread_ids(hurt) == []


def test_a_thread_that_takes_the_place_of_an_unreadable_one_is_spared(db):
    spoil(db, CATALOG, keys_in(db, CATALOG, "hurt")[0])
    with Inspector(db) as inspector:
        plan = inspector.plan_removal(["hurt"])
    plan.apply()
    with EdgeSaver(db) as saver:
        graphs.put(saver, "hurt", {"n": 3})
        assert plan.apply().spared == ("hurt",)
        assert graphs.state_of(saver, "hurt") == {"n": 3}


def test_a_damaged_transcript_is_not_blamed_on_threads_that_have_none(db, tmp_path):
    with EdgeSaver(db) as saver:
        graphs.talk(graphs.chat(saver, "transcript"), 1, "told")
        graphs.put(saver, "later", {"n": 1})
    spoil(db, TRANSCRIPTS, keys_in(db, TRANSCRIPTS, "told")[-1])
    assert {problem.thread for problem in problems(db)} - {None} == {"told"}
    found = report("export", db, tmp_path / "file", code=Exit.INCOMPLETE)
    assert (found["threads"], skipped(found)) == (4, [("thread", "told")])


@pytest.mark.parametrize("table", [ITEMS, BLOBS], ids=lambda table: table.name)
def test_a_damaged_item_costs_only_itself(db, tmp_path, table):
    values = {f"k{n:03}": {"n": n} for n in range(300)}  # more than are read at a time
    values["k280"] = {"text": random.Random(0).randbytes(2000).hex()}
    with EdgeStore(db, flush_interval=9) as store:
        for key, value in values.items():
            store.put(("notes",), key, value)
    spoil(db, table, keys_in(db, table)[280 if table is ITEMS else 0])
    found = report("export", db, tmp_path / "file", code=Exit.INCOMPLETE)
    assert (found["threads"], found["items"]) == (3, 299)
    assert ("item", "notes/k280") in skipped(found)
    run("import", tmp_path / "copy", tmp_path / "file")
    far = InMemoryStore()
    assert push(db, InMemorySaver(), store=far).items == 299
    del values["k280"]
    with EdgeStore(tmp_path / "copy") as copy:
        for store in (copy, far):
            assert {item.key: item.value for item in store.search(("notes",), limit=999)} == values


def test_a_thread_that_the_order_of_use_has_lost_is_still_moved_and_removed(db):
    """A card that loses a write can leave an older page there, with sound checksums and links."""
    with Database(db) as database:
        order = database.read(lambda txn: Thread.find(txn, "new").record.order)
        database.write(lambda txn: txn.delete(CATALOG, recent_key(order)))
    assert export_to(db, db.with_name("export")).threads == 3
    assert push(db, InMemorySaver(), store=False).threads == 3
    with Inspector(db) as inspector:
        assert len(inspector.plan_removal(everything=True).apply().removed) == 3
