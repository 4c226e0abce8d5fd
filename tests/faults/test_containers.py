"""Containers that share a volume, in each of which the agent is process 1, and their images."""

import os
import select
import subprocess

import pytest

from edgeckpt import EdgeStore
from edgeckpt.storage import Database
from edgeckpt.storage.tables import ITEMS
from tests.support import disk
from tests.support.marks import slow
from tests.support.remote import CONTAINER, ROWS

OPEN = "db = Database(path)"
LONG_READ = "db.read(lambda txn: stall() and values(txn))"


@pytest.fixture
def container(tmp_path, remote):
    if subprocess.run([*CONTAINER, "true"], capture_output=True).returncode:
        pytest.skip("a PID namespace needs root")

    def start(code=OPEN):
        started = remote(tmp_path, ROWS + code, CONTAINER)
        assert started.ask("os.getpid()") == 1
        return started

    return start


def is_waiting(other):
    return not select.select([other.process.stdout], [], [], 0.3)[0]


def overwrite_often(other):
    other.do("for value in b'bcdefg': write(bytes([value]))")


def test_both_write_and_read(container):
    first, second = container(), container()
    for number, (writer, reader) in enumerate([(first, second), (second, first)] * 2):
        writer.do(f"write(b'{number}')")
        assert reader.ask("db.read(values)") == [b"%d" % number]
    first.do("db.close()")
    second.do("write(b'z')")
    assert container().ask("db.read(values)") == [b"z"]


@pytest.mark.slow
def test_one_pauses_while_its_namesake_compacts(container):
    first, second = container(), container()
    for number, (compactor, other) in enumerate([(first, second), (second, first)]):
        other.do(f"write(b'{number}')")
        compactor.do("db.engine.compact(30)")
        assert other.ask("db.read(values)") == [b"%d" % number]


@pytest.mark.parametrize("how", ["closes", *slow("stays", "exits", "forks", "is killed")])
def test_a_long_read_keeps_its_snapshot_whatever_its_namesake_does(
    tmp_path, container, remote, how
):
    reader, namesake, writer = container(), container(), remote(tmp_path, ROWS + OPEN)
    writer.do("write(b'a')")
    reader.stall_in(LONG_READ)
    waits = {"closes": "db.close()", "forks": "os.fork() or os._exit(0)"}.get(how)
    if waits:
        namesake.start(waits)
        assert is_waiting(namesake)
    elif how == "stays":
        overwrite_often(namesake)
    else:
        namesake.end() if how == "exits" else namesake.kill()
    overwrite_often(writer)
    assert reader.go_on() == [b"a"]
    if waits:
        namesake.reply()


@pytest.mark.slow
def test_opening_waits_for_a_namesakes_read_and_then_says_why(container):
    reader, late = container(), container("from edgeckpt.storage.lmdb import lock_file")
    reader.do("write(b'a')")
    reader.stall_in(LONG_READ)
    impatient = (
        f"lock_file._NAMESAKE_WAIT = 0\ntry: {OPEN}\nexcept Exception as e: answer = repr(e)"
    )
    message = late.do(impatient)
    assert message.startswith("BusyError") and "another container" in message
    late.start(f"lock_file._NAMESAKE_WAIT = 100; {OPEN}")
    assert is_waiting(late)
    assert reader.go_on() == [b"a"]
    late.reply()
    assert late.ask("db.read(values)") == [b"a"]


def test_a_killed_namesakes_read_does_not_make_the_file_grow(tmp_path, container):
    survivor, victim = container(), container()
    overwrite_often(survivor)
    victim.stall_in(LONG_READ)
    victim.kill()
    size = disk.size(tmp_path)
    for _ in range(10):
        overwrite_often(survivor)
    assert survivor.ask("db.engine.env.oldest_reader_lag()") == 0
    assert disk.size(tmp_path) < 2 * size


def test_a_read_that_has_ended_has_no_place_in_the_table(tmp_path):
    with Database(str(tmp_path)) as db:
        _kept = db.engine.env.read(lambda snapshot: snapshot.rows(ITEMS))
        assert db.engine.env._env.readers() == "(no active readers)\n"


@pytest.mark.parametrize("changes_inode", [False, *slow(True)])
def test_a_reader_follows_a_database_that_came_with_the_image(
    tmp_path, mount, remote, changes_inode
):
    lower, upper, work = (tmp_path / name for name in ("lower", "upper", "work"))
    with EdgeStore(lower / "db") as store:
        store.put(("a",), "k", {"v": 0})
    if changes_inode:  # which copying a file does if it has a second name
        os.link(disk.lmdb_file(lower / "db"), lower / "link")
    upper.mkdir(), work.mkdir()
    options = f"lowerdir={lower},upperdir={upper},workdir={work}"
    path = mount("-t", "overlay", "overlay", "-o", options) / "db"
    with EdgeStore(path, readonly=True) as reader:
        writer = remote(path, "from edgeckpt import EdgeStore; store = EdgeStore(path)")
        for value in range(4):
            assert reader.get(("a",), "k").value == {"v": value}
            writer.do(f"store.put(('a',), 'k', {{'v': {value + 1}}})")
        writer.end()
        assert reader.get(("a",), "k").value == {"v": 4}


@pytest.mark.slow
def test_overlapping_reads_let_a_namesake_open_and_close(container):
    busy = container()
    busy.do("""
import threading
write(b'a')
def read():
    while True:
        db.read(lambda txn: time.sleep(0.01))
for _ in range(4):
    threading.Thread(target=read, daemon=True).start()
    time.sleep(0.0025)
""")
    late = container()
    assert late.ask("db.read(values)") == [b"a"]
    late.do("db.close()")
