"""Replacing the data file beside other processes, which pause and go on with the new one."""

import itertools
import os
import random
import re
import shutil
import signal
from contextlib import suppress
from multiprocessing import Event, Pipe
from pathlib import Path

import pytest

from edgeckpt import (
    BusyError,
    EdgeError,
    EdgeSaver,
    EdgeStore,
    Retention,
    check,
    rekey,
    restore,
)
from edgeckpt.storage import replacement
from edgeckpt.storage.lmdb import data_file, pause
from edgeckpt.storage.locks import DirectoryLock
from edgeckpt.storage.wal import file as wal_file
from tests.faults import script
from tests.faults.conftest import campaign, count
from tests.support import disk, graphs, versions
from tests.support.children import Child, Died, in_child, wait_until
from tests.support.encryption import encrypted
from tests.support.graphs import put, state_of
from tests.support.marks import can_pause, slow
from tests.support.remote import ROWS

pytestmark = can_pause
OPEN = ROWS + "db = Database(path)"


def compact(path, serde=None, **options):
    with EdgeSaver(path, serde=serde) as saver:
        saver.compact(**options)


def removed_but_open(path):
    """The files of this database that this process keeps on the disk."""
    targets = []
    for link in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            targets.append(os.readlink(link))
    targets += Path("/proc/self/maps").read_text().splitlines()
    return [target for target in targets if str(path) in target and target.endswith("(deleted)")]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
@pytest.mark.parametrize("readonly", [False, *slow(True)])
def test_an_idle_agent_lets_go_of_the_erased_files(tmp_path, remote, readonly):
    secret = graphs.noise("secret", 400)
    other = remote(tmp_path, ROWS + "from edgeckpt.admin.maintenance import compact, removal")
    with EdgeSaver(tmp_path) as saver:
        for thread in ("kept", "erased"):
            put(saver, thread, {"text": secret if thread == "erased" else "hello"})
    with EdgeSaver(tmp_path, readonly=readonly, flush_interval=600) as saver:
        assert state_of(saver, "erased") and disk.shown(tmp_path, [secret])
        for n in range(0 if readonly else 3):
            put(saver, "erased", {"text": secret, "n": n})
        other.do("db = Database(path); removal.delete_thread(db, 'erased'); compact(db, 30)")
        wait_until(lambda: not removed_but_open(tmp_path))
        assert not disk.shown(tmp_path, [secret])
        assert state_of(saver, "kept") and state_of(saver, "erased") is None


@campaign
@pytest.mark.parametrize("serde", [None, *slow(encrypted())], ids=["plain", "encrypted"])
def test_busy_agents_lose_nothing(tmp_path, serde):
    def agent(name, flush_interval):
        options = {"serde": serde, "flush_interval": flush_interval}
        retention = Retention(keep_last=6, max_bytes=50_000_000)
        with (
            EdgeSaver(tmp_path, retention=retention, **options) as saver,
            EdgeStore(tmp_path, **options) as store,
        ):
            graph = graphs.chat(saver, versions.or_plain("delta"), size=100)
            for turn in itertools.count():
                graphs.talk(graph, [turn], name)
                store.put(("turns",), name, {"n": turn + 1})
                assert len(graphs.messages(graph, name)) == 2 * turn + 2
                if done.is_set():
                    return turn + 1

    def newcomer():
        while not done.is_set():
            with EdgeSaver(tmp_path, serde=serde) as saver:
                saver.threads()

    done = Event()
    children = Child(agent, "durable", 0), Child(agent, "deferred", 600), Child(newcomer)
    with EdgeSaver(tmp_path, serde=serde) as saver, EdgeStore(tmp_path, serde=serde) as store:

        def turns():
            return {item.key: item.value["n"] for item in store.search(("turns",))}

        try:
            for _ in range(count(quick=3, full=100)):
                before = dict.fromkeys(("durable", "deferred"), 0) | turns()
                wait_until(lambda old=before: all(turns().get(k, 0) > old[k] for k in old))
                saver.compact(timeout=60)
                saver.compact(timeout=60)  # before the others can have come back
        finally:
            done.set()
        made = {"durable": children[0].result(), "deferred": children[1].result()}
        children[2].result()
        assert turns() == made
        graph = graphs.chat(saver, versions.or_plain("delta"))
        for name, number in made.items():
            ids = [message.id for message in graphs.messages(graph, name)]
            assert ids == [f"q{turn}{mark}" for turn in range(number) for mark in ("", "!")]
        script.assert_intact(saver)


STEPS = {
    "drafted": (pause, "request"),
    "asking": (DirectoryLock, "make_exclusive"),
    "alone": (data_file, "publish_draft"),
    "renamed": (wal_file, "remove"),
}


@pytest.mark.parametrize("step", ["renamed", *slow("drafted", "asking", "alone")])
def test_an_agent_goes_on_when_the_compaction_is_killed(tmp_path, step):
    def die_in_a_compaction():
        (owner, name), publish = STEPS[step], replacement.publish

        def doomed(*arguments, **options):
            setattr(owner, name, lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))
            publish(*arguments, **options)

        replacement.publish = doomed
        compact(tmp_path)

    with EdgeSaver(tmp_path, flush_interval=600) as saver:
        graph = graphs.talk(graphs.chat(saver), 2)
        with pytest.raises(Died, match="SIGKILL"):
            in_child(die_in_a_compaction)
        assert len(graphs.messages(graphs.talk(graph, [2]))) == 6
        wait_until(lambda: not replacement.has_draft(saver.path))
    with EdgeSaver(tmp_path) as saver:
        assert len(graphs.messages(graphs.chat(saver))) == 6
    assert disk.lmdb_file(tmp_path) and check(tmp_path).ok


@pytest.mark.slow
def test_a_suspended_process_is_a_clear_refusal_and_the_others_go_on(tmp_path, remote):
    suspended, other = remote(tmp_path, OPEN), remote(tmp_path, OPEN)
    other.do("db = Database(path, flush_interval=600); write(b'a')")
    suspended.process.send_signal(signal.SIGSTOP)
    with pytest.raises(BusyError, match="did not pause"):
        compact(tmp_path, timeout=0)
    suspended.process.send_signal(signal.SIGCONT)
    other.do("write(b'b')")
    compact(tmp_path)
    assert suspended.ask("db.read(values)") == [b"b"]


def test_a_process_that_opens_meanwhile_leaves_the_draft_alone(tmp_path, remote, monkeypatch):
    def open_and_publish(*arguments, **options):
        other.do("db = Database(path)")
        publish(*arguments, **options)

    other, publish = remote(tmp_path, ROWS), replacement.publish
    monkeypatch.setattr(replacement, "publish", open_and_publish)
    compact(tmp_path)
    other.do("write(b'a')")


@pytest.mark.parametrize("what", ["a later backup", *slow("another database")])
def test_a_file_that_is_swapped_in_during_the_pause_is_still_an_error(tmp_path, what):
    def swap_when_alone():
        publish = data_file.publish_draft
        data_file.publish_draft = lambda directory: (
            shutil.copy(disk.lmdb_file(tmp_path / "other"), Path(directory, data_file.DRAFT_FILE)),
            publish(directory),
        )
        with pytest.raises(EdgeError, match="replaced while"):
            compact(tmp_path / "db")

    with EdgeSaver(tmp_path / "db") as saver:
        put(saver, "t", {"n": 1})
        if what == "a later backup":
            saver.backup(tmp_path / "other")
        with EdgeSaver(tmp_path / "other") as other:
            for n in range(20):  # so that the count of writes gives nothing away
                put(other, "t", {"n": n})
        expected = disk.fingerprint(tmp_path / "other")
        in_child(swap_when_alone)
        for call in (lambda: state_of(saver, "t"), lambda: put(saver, "t", {})):
            with pytest.raises(EdgeError, match="replaced while"):
                call()
    assert disk.fingerprint(tmp_path / "db") == expected


@pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="changing an owner needs root")
def test_the_new_file_has_the_owner_and_the_mode_of_the_old(tmp_path):
    path = tmp_path / "db"
    with EdgeSaver(path) as saver:
        saver.backup(tmp_path / "backup")
    os.chown(disk.lmdb_file(path), 1234, 4321)
    os.chmod(disk.lmdb_file(path), 0o640)
    for chore in (
        lambda: compact(path),
        lambda: restore(path, tmp_path / "backup"),
        lambda: rekey(path, encrypted()),
    ):
        before = disk.lmdb_file(path).stat()
        chore()
        after = disk.lmdb_file(path).stat()
        assert after.st_ino != before.st_ino
        assert (after.st_uid, after.st_gid, after.st_mode & 0o777) == (1234, 4321, 0o640)


@campaign
@pytest.mark.slow
@pytest.mark.parametrize("threads", [None, ["t"]], ids=["whole", "thread"])
def test_a_busy_agent_never_mixes_its_turns_with_the_restored_ones(tmp_path, threads):
    """Each answer tells what its run was given, which every stored state must agree with."""

    def graph_of(saver):
        def answer(state):
            ids = [message.id for message in state["messages"]]
            return {"messages": [graphs.AIMessage(" ".join(ids), id=ids[-1] + "!")]}

        builder = graphs.StateGraph(graphs.chat_state(versions.or_plain("delta")))
        return builder.add_node(answer).add_edge("__start__", "answer").compile(checkpointer=saver)

    def require_consistent(messages):
        ids = [message.id for message in messages]
        assert ids[:2] == ["q0", "q0!"]
        assert all(m.text.split() == ids[:n] for n, m in enumerate(messages) if m.type == "ai")

    def agent():
        with EdgeSaver(path, retention=Retention(keep_last=8)) as saver:
            graph = graph_of(saver)
            for turn in itertools.takewhile(lambda _: not done.is_set(), itertools.count(1)):
                try:
                    require_consistent(graphs.messages(graphs.talk(graph, [turn])))
                except EdgeError as error:
                    assert re.search("Read the thread again|Run again", str(error))

    path, done = tmp_path / "db", Event()
    with EdgeSaver(path) as saver:
        graphs.talk(graph_of(saver), 1)
        saver.backup(tmp_path / "backup")
        child, rng = Child(agent), random.Random(0)
        try:
            for _ in range(count(quick=4, full=100)):
                goal = rng.randrange(4, 30)
                wait_until(lambda goal=goal: len(graphs.messages(graph_of(saver))) > goal)
                restore(path, tmp_path / "backup", threads=threads, timeout=60)
        finally:
            done.set()
        child.result()
        for state in graph_of(saver).get_state_history(graphs.config()):
            if state.metadata["step"] > 0:
                require_consistent(state.values["messages"])
        script.assert_intact(saver)


def test_a_rekeying_waits_for_the_agent_to_stop(tmp_path, remote):
    other = remote(tmp_path, OPEN)
    with pytest.raises(BusyError, match="Stop that process"):
        rekey(tmp_path, encrypted(), timeout=0)
    assert disk.lmdb_file(tmp_path)
    other.start("db.close()")
    rekey(tmp_path, encrypted(), timeout=60)
    assert check(tmp_path, serde=encrypted()).ok


def test_a_forked_child_with_the_old_key_writes_nothing(tmp_path):
    def wait_and_write():
        theirs.recv()
        with pytest.raises(EdgeError, match="replaced while"):
            put(saver, "t", {"text": "in the clear"})

    ours, theirs = Pipe()
    with EdgeSaver(tmp_path) as saver:
        child = Child(wait_and_write)
    rekey(tmp_path, encrypted())
    expected = disk.fingerprint(tmp_path)
    ours.send("go")
    child.result()
    assert disk.fingerprint(tmp_path) == expected
