"""Going back to a backup, whole or by thread, beside savers that have the database open."""

import asyncio
import shutil
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from edgeckpt import (
    CorruptionError,
    EdgeError,
    EdgeSaver,
    EdgeStore,
    EncryptionError,
    FormatError,
    InputError,
    NotFoundError,
    Retention,
    StorageFullError,
    check,
    rekey,
    restore,
)
from edgeckpt.checkpoints.catalog import Thread, thread_key
from edgeckpt.retention import tombstones
from edgeckpt.retention.incremental import Collector
from edgeckpt.storage.tables import BLOCKS, CATALOG
from edgeckpt.tools.check import check as checking
from edgeckpt.tools.restore import restore as restoring
from edgeckpt.tools.restore import threads as restoring_threads
from tests.support import disk, graphs, integrity, versions
from tests.support.encryption import encrypted
from tests.support.graphs import put, state_of
from tests.support.internals import database_of, empty_the_wal, engine_of
from tests.support.marks import slow

WAYS = pytest.mark.parametrize("threads", [None, ["t"]], ids=["whole", "thread"])


@pytest.fixture
def backup(tmp_path):
    return tmp_path / "backup"


@pytest.fixture(autouse=True)
def check_in_this_process(monkeypatch, request):
    """Starting its child process would be most of each test's time."""

    def in_process(path, serde, progress):
        with checking.Database(path, cipher=checking.cipher_in(serde), readonly=True) as db:
            return checking.CheckReport(path, 0, 0, 0, tuple(checking.problems(db)))

    if "damaged_backup" not in request.node.name:
        monkeypatch.setattr(restoring, "check", in_process)


def in_memory(turns):
    return graphs.messages(graphs.talk(graphs.chat(InMemorySaver()), turns))


@pytest.mark.parametrize("serde", [None, *slow(encrypted())], ids=["plain", "encrypted"])
def test_everything_comes_back_and_all_else_goes(tmp_path_factory, open_saver, backup, serde):
    sample = integrity.sample_of(tmp_path_factory, serde)
    before, saver = disk.fingerprint(sample.copy(backup)), open_saver(serde=serde)
    for n in range(300):  # so that the threads' new numbers take another byte
        put(saver, "plain" if n == 0 else f"other-{n}", {"n": n})
    with EdgeStore(saver.path, serde=serde) as store:
        store.put(("later",), "k", {})
        report = restore(saver.path, backup, serde=serde)
        assert store.get(("later",), "k") is None
    assert integrity.contents(saver.path, serde) == sample.contents
    assert checking.problems(database_of(saver)) == [] and disk.fingerprint(backup) == before
    assert (report.checkpoints, report.items) == tuple(map(len, sample.contents[::2]))
    assert (
        report.is_foreign and not restore(saver.path, backup, serde=serde, dry_run=True).is_foreign
    )
    changes = {each.thread_id: each.change for each in report.changes}
    assert [changes[name] for name in ("plain", "other-1", "delta")] == [
        *("replaced", "removed", "added")
    ]


@pytest.mark.slow
def test_every_kind_of_thread_comes_back_by_its_id(tmp_path_factory, saver):
    sample = integrity.sample_of(tmp_path_factory)
    graphs.talk(graphs.chat(saver), 2, "delta")
    restore(saver.path, sample.path, threads=sample.contents.latest)
    assert integrity.contents(saver.path) == sample.contents._replace(items={})


@WAYS
@pytest.mark.parametrize("kind", ["delta", *slow("plain", "transcript")])
def test_an_open_saver_goes_on_from_the_backup(open_saver, backup, kind, threads):
    saver = open_saver(flush_interval=600)
    graph = graphs.talk(graphs.chat(saver, versions.or_plain(kind)), 2)
    saver.backup(backup)
    for turns in ([2, 3], [4, 5]):  # each time over the same addresses
        graphs.talk(graph, turns)
        assert graphs.messages(graph) == in_memory([0, 1, *turns])
        put(saver, "other", {"n": 1})
        restore(saver.path, backup, threads=threads)
        assert graphs.messages(graph) == in_memory(2)
        assert bool(state_of(saver, "other")) == bool(threads)


@WAYS
@pytest.mark.parametrize("kind", ["plain", "delta"])
@pytest.mark.parametrize("is_read_meanwhile", [False, True])
def test_a_run_that_is_under_way_fails_and_brings_nothing_back(
    saver, backup, kind, threads, is_read_meanwhile
):
    def first(state):
        restore(saver.path, backup, threads=threads)
        assert not is_read_meanwhile or graphs.messages(chat) == in_memory(1)
        return {"messages": [AIMessage("undone")]}

    kind = versions.or_plain(kind)
    chat = graphs.talk(graphs.chat(saver, kind), 1)
    saver.backup(backup)
    graphs.talk(chat, [1])
    builder = StateGraph(graphs.chat_state(kind)).add_sequence([first, ("second", lambda _: {})])
    graph = builder.add_edge(START, "first").compile(checkpointer=saver)
    with pytest.raises(EdgeError, match="restored from a backup while a run"):
        graphs.talk(graph, [2], durability="sync")
    assert graphs.messages(graphs.talk(chat, [3])) == in_memory([0, 3])


def test_a_run_on_a_thread_that_the_restore_removes_leaves_nothing(saver, backup):
    saver.backup(backup)
    head = put(saver, "t", {"n": 1})
    assert state_of(saver, "t")
    restore(saver.path, backup)
    for call in (lambda: saver.put_writes(head, [("n", 2)], "task"), lambda: put(saver, head, {})):
        with pytest.raises(EdgeError, match="restored from a backup"):
            call()
    assert saver.threads() == [] and state_of(saver, "t") is None
    assert state_of(saver, put(saver, put(saver, "t", {}), {"n": 3})) == {"n": 3}


@WAYS
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_subgraph_that_starts_after_the_restore_remembers_nothing(saver, backup, threads, mode):
    def delegate(state):
        if state["task"] == "undone":
            restore(saver.path, backup, threads=threads)
        return inner.invoke({"task": state["task"]})

    def ask(task):
        arguments = {"task": task}, graphs.config()
        return (
            graph.invoke(*arguments) if mode == "sync" else asyncio.run(graph.ainvoke(*arguments))
        )

    inner = StateGraph(graphs.Errand).add_node("note", lambda state: {"steps": [state["task"]]})
    inner = inner.add_edge(START, "note").compile(checkpointer=True)
    graph = StateGraph(graphs.Errand).add_node(delegate).add_edge(START, "delegate").compile(saver)
    ask("kept")
    saver.backup(backup)
    with pytest.raises(EdgeError, match="restored from a backup"):
        ask("undone")
    assert set(ask("next")["steps"]) == {"kept", "next"}


@WAYS
def test_a_run_that_was_resumed_from_the_backups_own_state_fails_too(saver, backup, threads):
    def ask(state):
        interrupt("may I?")
        restore(saver.path, backup, threads=threads)
        return {"messages": [AIMessage("done")]}

    builder = StateGraph(graphs.chat_state(versions.or_plain("delta"))).add_node(ask)
    graph = graphs.talk(builder.add_edge(START, "ask").compile(saver), 1)
    saver.backup(backup)
    with pytest.raises(EdgeError, match="restored from a backup"):
        graph.invoke(Command(resume="yes", update=graphs.question(1)), graphs.config())
    assert [message.id for message in graphs.messages(graph)] == ["q0"]


@WAYS
def test_a_history_that_is_read_across_the_restore_has_no_emptied_states(saver, backup, threads):
    graph = graphs.talk(graphs.chat(saver, "delta"), 1)
    saver.backup(backup)
    states = graphs.talk(graph, [1, 2]).get_state_history(graphs.config())
    next(states)
    restore(saver.path, backup, threads=threads)
    with pytest.raises(EdgeError, match="has been removed"):
        next(states)


def test_runs_on_other_threads_go_on_through_the_restore_of_one(saver, backup):
    put(saver, "t", {"n": 1})
    saver.backup(backup)
    head = put(saver, "other", {"n": 1})
    assert state_of(saver, "other")
    restore(saver.path, backup, threads=["t"])
    saver.put_writes(head, [("n", 2)], "task")
    assert state_of(saver, put(saver, head, {"n": 2})) == {"n": 2}


@pytest.mark.slow
def test_a_database_that_is_at_its_cap_takes_its_own_backup_and_a_new_key(tmp_path, backup):
    def fill(serde, names):
        with EdgeSaver(path, serde=serde, retention=Retention(max_bytes=1_500_000)) as saver:
            for n in names:
                put(saver, f"t{n % 200}", {"text": graphs.noise(n, 4400)})
            return saver.stats()["checkpoints"]

    path, old, new = tmp_path / "db", encrypted(), encrypted(b"n" * 16)
    assert (kept := fill(old, range(900))) < 900
    with EdgeSaver(path, serde=old) as saver:
        saver.backup(backup)
    assert restore(path, backup, serde=old).checkpoints == kept
    assert rekey(path, new, serde=old).checkpoints == kept == fill(new, ())
    assert fill(new, range(900, 950)) > 200 and check(path, serde=new).ok


def test_a_thread_whose_record_is_damaged_comes_back(tmp_path, backup):
    with EdgeSaver(path := tmp_path / "db") as saver:
        for name in ("t", "other"):
            put(saver, name, {"n": 1})
        saver.backup(backup)
    integrity.spoil(path, CATALOG, thread_key("t"))
    assert restore(path, backup, threads=["t"]).found == "damage"
    with EdgeSaver(path) as saver:
        assert state_of(saver, "t") == state_of(saver, "other") == {"n": 1}


def test_pruning_that_was_planned_before_leaves_the_restored_thread_alone(saver, backup):
    def plan(txn):
        thread = Thread.find(txn, "t")
        return Collector(database_of(saver), thread), list(tombstones.all_but_last(thread, 1))

    graph = graphs.talk(graphs.chat(saver), 1)
    saver.backup(backup)
    graphs.talk(graph, [1])
    collector, chosen = database_of(saver).read(plan)
    restore(saver.path, backup)
    collector.tombstone(chosen)
    assert len(graphs.history(graph)) == 3


@WAYS
def test_a_damaged_backup_changes_nothing(saver, backup, threads):
    for name in ("t", "other"):
        put(saver, name, {"n": 1})
    saver.backup(backup)
    put(saver, "t", {"n": 2})
    integrity.spoil(backup, BLOCKS, integrity.keys_in(backup, BLOCKS, "t")[0])
    with pytest.raises(CorruptionError, match=r"backup is damaged, so nothing.*thread 't'"):
        restore(saver.path, backup, threads=threads)
    assert state_of(saver, "t") == {"n": 2}


RUINS = {
    "missing": shutil.rmtree,
    "emptied": lambda path: disk.truncate(path, 0),
    "without its head": lambda path: [disk.zero(path, page) for page in (0, 1)],
    "a damaged thread": lambda path: integrity.spoil(
        path, BLOCKS, integrity.keys_in(path, BLOCKS, "t")[0]
    ),
}


@pytest.mark.parametrize("ruin", RUINS)
def test_a_database_that_is_lost_or_damaged_comes_back(tmp_path, backup, ruin):
    with EdgeSaver(path := tmp_path / "db") as saver:
        put(saver, "t", {"n": 1})
        saver.backup(backup)
        identity = engine_of(saver).database_id()
    RUINS[ruin](path)
    report = restore(path, backup, dry_run=True)
    assert report.found == {"missing": "nothing", "a damaged thread": "database"}.get(
        ruin, "damage"
    )
    assert path.exists() == (ruin != "missing")
    restore(path, backup, threads=["t"] if ruin == "a damaged thread" else None)
    with EdgeSaver(path) as saver:
        assert state_of(saver, "t") == {"n": 1} and engine_of(saver).database_id() == identity
        assert checking.problems(database_of(saver)) == []


def test_an_open_saver_is_told_when_its_ruined_file_is_replaced(tmp_path, backup):
    with EdgeSaver(path := tmp_path / "db") as saver:
        put(saver, "t", {"n": 1})
        saver.backup(backup)
        empty_the_wal(saver)
        disk.zero(path, 0)
        restore(path, backup)
        with pytest.raises(EdgeError, match="open it again"):
            state_of(saver, "t")
    assert check(path).ok


@pytest.mark.parametrize("which", ["backup", "database"])
def test_format_1_is_restored_and_restored_over(tmp_path, backup, which):
    path = tmp_path / "db"
    for each in (path, backup):
        with EdgeSaver(each) as saver:
            put(saver, "t", {"from": each.name})
    disk.set_format_1(backup if which == "backup" else path)
    with EdgeSaver(path) as saver:
        restore(path, backup)
        assert state_of(saver, "t") == {"from": "backup"} and engine_of(saver).database_id()


@WAYS
def test_the_cap_stays_and_nothing_is_evicted_for_the_backup(open_saver, backup, threads):
    put(open_saver(backup.name), "t", {"text": graphs.noise(1, 3_000_000)})
    saver = open_saver(retention=Retention(max_bytes=1_000_000))
    graph = graphs.talk(graphs.chat(saver), 2)
    with pytest.raises(StorageFullError, match="size cap"):
        restore(saver.path, backup, threads=threads)
    assert len(graphs.history(graph)) == 6 and not list(Path(saver.path).glob("*draft"))
    saver.set_max_bytes(4_000_000)
    restore(saver.path, backup, threads=threads)
    assert "text" in state_of(saver, "t") and saver.stats()["max_bytes"] == 4_000_000


@pytest.mark.slow
def test_a_large_thread_that_was_cut_short_is_unseen_and_comes_again(open_saver, backup):
    source, saver = open_saver(backup.name), open_saver()
    put(source, "t", values := {"text": graphs.noise(1, 20_000_000)})
    put(saver, "t", {"n": 1})
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(restoring_threads, "_publish", lambda *_: 1 / 0)
        restore(saver.path, backup, threads=["t"])
    assert state_of(saver, "t") == {"n": 1}
    restore(saver.path, backup, threads=["t"])
    assert state_of(saver, "t") == values
    assert saver.stats()["live_bytes"] < 1.2 * source.stats()["live_bytes"]


@pytest.mark.parametrize("old", [None, encrypted(b"o" * 16)], ids=["plain", "old key"])
def test_a_backup_from_before_a_new_key_is_rekeyed_first(tmp_path, backup, old):
    with EdgeSaver(path := tmp_path / "db", serde=old) as saver:
        put(saver, "t", {"n": 1})
        saver.backup(backup)
    rekey(path, new := encrypted(), serde=old)
    for serde in (old, new):
        with pytest.raises(EncryptionError, match="need the same key"):
            restore(path, backup, serde=serde)
    rekey(backup, new, serde=old)
    assert restore(path, backup, serde=new).threads == 1


def test_what_is_no_backup_or_no_database_is_refused(saver, backup, tmp_path):
    put(saver, "t", {"n": 1})
    saver.backup(backup)
    (tmp_path / "export").write_bytes(b"edgeckpt export\n")
    (foreign := tmp_path / "foreign").mkdir()
    disk.lmdb_file(foreign).write_bytes(b"precious" * 2000)
    for path, source, threads, error in (
        (saver.path, saver.path, None, InputError),
        (saver.path, tmp_path / "absent", None, NotFoundError),
        (saver.path, tmp_path / "export", None, FormatError),
        (saver.path, backup, ["t", "absent"], NotFoundError),
        (saver.path, backup, "t", InputError),
        (tmp_path / "absent", backup, ["t"], NotFoundError),
        (foreign, backup, None, FormatError),
    ):
        with pytest.raises(error):
            restore(path, source, threads=threads)
    assert restore(saver.path, backup, threads=[]).changes == ()
    assert disk.all_bytes(foreign) == b"precious" * 2000 and not (tmp_path / "absent").exists()
