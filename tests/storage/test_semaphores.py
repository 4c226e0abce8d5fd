"""White-box: an LMDB whose mutexes are POSIX semaphores, as on macOS. See `.ci/semaphores`."""

import os

import pytest

from edgeckpt.storage import Database
from edgeckpt.storage.lmdb import semaphores
from tests.support.remote import ROWS

OPEN = ROWS + "db = Database(path)\n"
TAKE = """
from edgeckpt.system.platforms import host
guard = db.engine.env._env._semaphores
def hold_readers():
    assert not host.libc.sem_trywait(host.libc.sem_open(b"/MDBr" + guard._name, 0))
    stall()
def die_before_publishing(snapshot):
    os.pwrite(guard._lock_file, (snapshot.txn.id() - 2).to_bytes(4, sys.byteorder), 8)
    stall()
"""


@pytest.fixture(autouse=True)
def _only_with_semaphores(tmp_path):
    with Database(str(tmp_path)) as db:
        has_them = isinstance(db.engine.env._env, semaphores._Guarded)
    assert has_them or not os.environ.get("EDGECKPT_REQUIRE_SEMAPHORES")
    if not has_them:
        pytest.skip("this LMDB has no POSIX semaphores")


@pytest.mark.parametrize("first", ["opens", "reads"])
def test_the_readers_semaphore_does_not_outlive_its_holder(tmp_path, remote, first):
    survivor, victim = remote(tmp_path, OPEN), remote(tmp_path, OPEN + TAKE)
    survivor.do("write(b'a')")
    victim.stall_in("guard.as_reader(hold_readers)")
    victim.kill()
    reader = remote(tmp_path, OPEN) if first == "opens" else survivor
    assert reader.ask("db.read(values)") == [b"a"]


def test_a_commit_that_was_not_published_is_not_overwritten(tmp_path, remote):
    survivor, victim = remote(tmp_path, OPEN), remote(tmp_path, OPEN + TAKE)
    victim.do("write(b'a'); write(b'b')")
    last = victim.ask("db.engine.env.own_commit")
    victim.stall_in("db.engine.env.write(die_before_publishing)")
    victim.kill()
    assert survivor.do("db.engine.env.write(lambda snapshot: reply(snapshot.txn.id()))") == last + 1


def test_a_living_holder_is_waited_for(tmp_path, remote):
    waiter, holder = remote(tmp_path, OPEN), remote(tmp_path, OPEN)
    holder.stall_in("db.engine.env.write(stall)")
    waiter.do("import threading; t = threading.Thread(target=db.engine.env.catch_up); t.start()")
    assert waiter.ask("t.join(0.3) or t.is_alive()")
    holder.go_on()
    waiter.do("t.join()")
