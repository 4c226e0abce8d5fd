"""Several processes, crashes and compaction, by means that every platform has."""

import json
import random
import subprocess
import sys

import pytest
from langgraph.checkpoint.memory import InMemorySaver

import edgeckpt
from edgeckpt import BusyError, EdgeSaver, EdgeStore
from edgeckpt.system import clock, worker
from tests.support import disk, graphs
from tests.support.children import wait_until
from tests.support.remote import ROWS

AGENT = """
from edgeckpt import EdgeSaver, EdgeStore
from tests.support.graphs import *
saver, store = EdgeSaver(path), EdgeStore(path)
"""
OPEN = ROWS + "db = Database(path)"


def in_memory(turns):
    return graphs.messages(graphs.talk(graphs.chat(InMemorySaver()), turns))


@pytest.mark.slow
def test_processes_write_at_once_and_a_killed_one_loses_nothing(tmp_path, remote):
    other = remote(tmp_path, AGENT)
    with EdgeSaver(tmp_path) as saver, EdgeStore(tmp_path) as store:
        other.start("talk(chat(saver), 10, 'theirs'); store.put(('a',), 'k', {'v': 1})")
        graph = graphs.talk(graphs.chat(saver), 10, "ours")
        other.reply()
        other.kill()
        graphs.talk(graph, [10], "theirs")
        assert graphs.messages(graph, "ours") == in_memory(10)
        assert graphs.messages(graph, "theirs") == in_memory(11)
        assert store.get(("a",), "k").value == {"v": 1}
    assert sorted(file.name for file in disk.files(tmp_path)) == [disk.lmdb_file(tmp_path).name]


@pytest.mark.slow
def test_the_log_of_a_killed_process_is_recovered(tmp_path, remote):
    other = remote(tmp_path, AGENT)
    other.do("talk(chat(saver), 3)")
    other.kill()
    assert disk.wal_file(tmp_path).exists()
    with EdgeSaver(tmp_path) as saver:
        assert graphs.messages(graphs.talk(graphs.chat(saver), [3])) == in_memory(4)
    assert edgeckpt.check(tmp_path).ok


@pytest.mark.parametrize("holding", ["db.engine.env.write(stall)", "db.read(stall)"])
def test_a_process_that_is_killed_in_a_transaction_stops_nobody(tmp_path, remote, holding):
    survivor, victim = remote(tmp_path, OPEN), remote(tmp_path, OPEN)
    survivor.do("write(b'a')")
    victim.stall_in(holding)
    victim.kill()
    restarted = remote(tmp_path, OPEN)
    restarted.do("write(b'b')")
    assert survivor.ask("db.read(values)") == [b"b"]
    survivor.do("write(b'c')")
    assert survivor.ask("db.engine.env.oldest_reader_lag()") == 0


@pytest.mark.slow
def test_kills_at_any_moment_beside_a_survivor(tmp_path, remote):
    rng, survivor = random.Random(0), remote(tmp_path, OPEN)
    for number in range(20):
        victim = remote(tmp_path, OPEN)
        work = "db.read(values)" if number % 2 else "write(bytes([n % 256]))"
        survivor.do("write(b'a')")
        victim.start(f"for n in range(10**9):\n {work}\n if n == {rng.randrange(20)}: reply(0)")
        victim.reply()
        victim.kill()
        assert len(survivor.ask("db.read(values)")) == 1
        survivor.do("write(b'b')")
        assert survivor.ask("db.read(values)") == [b"b"]


def test_a_reader_follows_a_file_that_grows(tmp_path, remote):
    writer = remote(tmp_path, OPEN)
    reader = remote(tmp_path, ROWS + "db = Database(path, readonly=True)")
    for size in range(1, 200, 40):
        writer.do(f"write(b'{size % 10}' + os.urandom({size}))")
        assert reader.ask("db.read(values)") == [b"1"]
        writer.do("write(b'z')")
        assert reader.ask("db.read(values)") == [b"z"]


@pytest.mark.slow
def test_compaction_waits_for_a_process_that_cannot_pause_and_then_erases(tmp_path, remote):
    secret = graphs.noise("secret", 400)
    with EdgeSaver(tmp_path) as saver:
        for thread in ("kept", "erased"):
            graphs.put(saver, thread, {"text": secret if thread == "erased" else "hello"})
        other = remote(tmp_path, OPEN)
        assert disk.shown(tmp_path, [secret])
        saver.delete_thread("erased")
        other.stall_in("db.read(stall)")
        with pytest.raises(BusyError, match="another process"):
            saver.compact(timeout=0)
        assert not list(tmp_path.glob("*draft"))
        other.go_on()
        other.end()
        saver.compact()
        assert not disk.shown(tmp_path, [secret])
        graphs.put(saver, "later", {})
        assert remote(tmp_path, AGENT).ask("len(saver.threads())") == 2


@pytest.mark.slow
def test_the_command_beside_an_agent_in_a_directory_with_an_accent(tmp_path):
    def command(*arguments):
        line = [sys.executable, "-m", "edgeckpt", *map(str, arguments), "--json"]
        done = subprocess.run(line, capture_output=True, stdin=subprocess.DEVNULL)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    path = tmp_path / "données 記録"
    with EdgeSaver(path) as saver:
        graphs.talk(graphs.chat(saver), 2)
        assert [each["thread_id"] for each in command("threads", path)] == ["t"]
        command("backup", path, tmp_path / "backup")
    command("compact", path)
    edgeckpt.export_to(tmp_path / "backup", tmp_path / "export")
    edgeckpt.import_from(tmp_path / "imported", tmp_path / "export")
    edgeckpt.salvage(path, tmp_path / "salvaged")
    copies = ["backup", "imported", "salvaged", path.name]
    assert sorted(each.name for each in tmp_path.iterdir()) == sorted([*copies, "export"])
    for copy in copies:
        with EdgeSaver(tmp_path / copy, readonly=True) as saver:
            assert graphs.messages(graphs.chat(saver)) == in_memory(2)


def test_processes_agree_on_the_boot_and_on_the_order_of_uptimes(tmp_path, remote):
    boot, before = clock.uptime()
    other = remote(tmp_path, "from edgeckpt.system import clock")
    their_boot, theirs = other.ask("clock.uptime()")
    assert clock.can_tell_boots() and their_boot == boot and len(boot) == 16
    assert before <= theirs
    wait_until(lambda: clock.uptime()[1] > theirs)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("repr(ctypes.cast(8, ctypes.py_object).value)", worker.Crashed),
        ("os.abort()", worker.Crashed),
        ("1 / 0", worker.Stopped),
        pytest.param("time.sleep(100)", worker.Hung, marks=pytest.mark.slow),
    ],
)
def test_a_worker_tells_how_its_process_ended(call, error):
    program = "import ctypes, os, time\nfrom edgeckpt.system.worker import Parent\n"
    child = worker.Worker(program + "Parent().serve(lambda c: eval(c))", None, print, 2)
    try:
        with pytest.raises(error):
            child.call(call)
    finally:
        child.close()
