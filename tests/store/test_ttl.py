import gc
import multiprocessing
import os
import subprocess
import sys
import threading
import time

import pytest
from langgraph.store.base import PutOp

from edgeckpt import EdgeStore
from edgeckpt.items import raw
from tests.support.internals import database_of, engine_of
from tests.support.stores import index_of, keys_of

AT = ("a",), "k"


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def remaining(store):
    return database_of(store).read(lambda txn: raw.get(txn, *AT)).remaining


def test_a_sweep_removes_what_has_expired_and_nothing_else(open_store, machine):
    store = open_store(ttl={"default_ttl": 10}, index=index_of())
    store.batch([PutOp(("many",), str(n), {"text": str(n)}, ttl=1) for n in range(600)])
    store.put(("a",), "default", {})
    store.put(("a",), "made lasting", {}, ttl=1)
    store.put(("a",), "made lasting", {}, ttl=None)
    machine.wait(0.99)
    assert store.sweep_ttl() == 0
    machine.wait(9)
    assert store.get(("many",), "0", refresh_ttl=False) is not None
    assert store.sweep_ttl() == 600
    machine.wait(0.02)
    assert store.sweep_ttl() == 1
    assert keys_of(store.search(())) == ["made lasting"]


@pytest.mark.parametrize(
    ("config", "asked", "refreshed"),
    [
        ({}, None, True),
        ({"refresh_on_read": True}, False, False),
        ({"refresh_on_read": False}, None, False),
        ({"refresh_on_read": False}, True, True),
    ],
)
@pytest.mark.parametrize("how", ["get", "search", "query"])
def test_a_read_refreshes_as_configured(open_store, machine, config, asked, refreshed, how):
    store = open_store(ttl={"default_ttl": 10, **config}, index=index_of())
    store.put(*AT, {"text": "wanted"})
    store.put(("a",), "passed over", {"text": "other"})
    machine.wait(6)
    if how == "get":
        store.get(*AT, refresh_ttl=asked)
    elif how == "search":
        store.search(("a",), filter={"text": "wanted"}, refresh_ttl=asked)
    else:
        store.search(("a",), query="wanted", limit=1, refresh_ttl=asked)
    machine.wait(6)
    store.sweep_ttl()
    assert keys_of(store.search((), refresh_ttl=False)) == ["k"] * refreshed
    machine.wait(5)
    assert store.sweep_ttl() == refreshed


def test_no_read_shows_or_revives_an_omitted_item(open_store, machine):
    store = open_store(ttl={"omit_expired": True}, index=index_of())
    store.put(("b",), "lasting", {"text": "y"})
    store.put(*AT, {"text": "x"}, ttl=1)
    machine.wait(2)
    assert store.get(*AT, refresh_ttl=True) is None
    assert keys_of(store.search((), limit=1)) == ["lasting"]
    assert keys_of(store.search((), query="x", limit=1)) == ["lasting"]
    assert store.list_namespaces() == [("b",)]
    store.flush()
    assert store.sweep_ttl() == 1


def test_a_reboot_does_not_bring_back_an_item_that_a_read_found_expired(open_store, machine):
    with open_store(ttl={"omit_expired": True}) as store:
        store.put(*AT, {}, ttl=10)
        machine.wait(11)
        env = engine_of(store).env
        before = env.known_writes
        for _ in range(2):
            assert store.get(*AT) is None and store.search(()) == []
            store.flush()
    assert env.known_writes == before + 1
    machine.reboot(60)
    assert open_store(ttl={"omit_expired": True}).get(*AT) is None


def test_an_omitted_item_is_replaced_as_if_it_were_gone(open_store, machine):
    store = open_store(ttl={"omit_expired": True})
    store.put(*AT, {"n": 1}, ttl=1)
    machine.wait(2)
    assert store.update(*AT, lambda value: {"was": value}) == {"was": None}
    assert store.get(*AT).created_at.timestamp() == machine.date


def test_many_refreshes_share_one_commit(open_store, machine):
    with open_store(ttl={"omit_expired": True}) as store:
        store.batch([PutOp(("a",), str(n), {}, ttl=10) for n in range(200)])
        machine.wait(6)
        env = engine_of(store).env
        before = env.known_writes
        assert all(store.get(("a",), str(n)) for n in range(200))
        machine.wait(6)
        assert store.get(("a",), "0", refresh_ttl=False)
        assert env.known_writes == before
    assert env.known_writes == before + 1
    assert open_store().sweep_ttl() == 0


def test_a_refresh_is_stored_unasked_as_the_old_expiry_nears(store, machine):
    store.put(*AT, {}, ttl=1)
    machine.wait(0.999)
    store.get(*AT)
    assert eventually(lambda: remaining(store) > 59)


def test_a_pending_refresh_does_not_touch_a_later_put(store, machine):
    store.put(*AT, {}, ttl=100)
    store.get(*AT)
    store.put(*AT, {}, ttl=1)
    store.flush()
    machine.wait(2)
    assert store.sweep_ttl() == 1


def test_a_backup_holds_the_refreshes_so_far(open_store, machine, tmp_path):
    store = open_store()
    store.put(*AT, {}, ttl=10)
    machine.wait(6)
    store.get(*AT)
    store.backup(tmp_path / "copy")
    machine.wait(6)
    assert open_store("copy").sweep_ttl() == 0


def put_short_lived(store):
    item = raw.RawItem(*AT, ("msgpack", b"\x80"), 0, 0, ttl=600, remaining=1000)
    database_of(store).write(lambda txn: raw.put(txn, [item]))


def test_a_script_that_never_closes_keeps_its_refreshes(store):
    put_short_lived(store)
    script = "import sys, edgeckpt; edgeckpt.EdgeStore(sys.argv[1]).get(('a',), 'k')"
    subprocess.run([sys.executable, "-c", script, store.path], check=True, timeout=50)
    assert remaining(store) > 1000


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_forked_worker_keeps_its_refreshes(store):
    put_short_lived(store)
    worker = multiprocessing.get_context("fork").Process(target=store.get, args=AT)
    worker.start()
    worker.join()
    assert remaining(store) > 1000


@pytest.mark.parametrize("shift", [-1e9, 1e9])
def test_a_wrong_date_neither_shortens_nor_stops_a_life(store, machine, shift):
    store.put(*AT, {}, ttl=60)
    machine.date += shift
    machine.wait(40)
    assert store.sweep_ttl() == 0
    machine.reboot(shift)
    assert store.sweep_ttl() == 0
    store.put(("other",), "k", {}, ttl=600)
    machine.wait(21)
    assert store.sweep_ttl() == 1


def test_the_sweeper_starts_with_an_interval_and_stops_when_told(open_store):
    store = open_store(ttl={"sweep_interval_minutes": 0.0002})
    store.put(*AT, {}, ttl=0)
    assert eventually(lambda: store.list_namespaces() == [])
    future = store.start_ttl_sweeper()
    assert not future.done()
    assert store.stop_ttl_sweeper() and future.result(0) is None
    store.put(*AT, {}, ttl=0)
    time.sleep(0.05)
    assert store.sweep_ttl() == 1


def test_a_program_that_runs_for_less_than_the_interval_still_sweeps(open_store):
    open_store().put(*AT, {}, ttl=0)
    store = open_store(ttl={"sweep_interval_minutes": 60})
    assert eventually(lambda: store.list_namespaces() == [])


@pytest.mark.parametrize("end", ["cancel", "close", "drop"])
def test_the_sweepers_thread_ends_with_its_future_or_its_store(tmp_path, end):
    before = set(threading.enumerate())
    store = EdgeStore(tmp_path)
    future = store.start_ttl_sweeper(0.0002)
    (thread,) = [t for t in set(threading.enumerate()) - before if t.name == "edgeckpt-ttl"]
    if end == "drop":
        del store
        gc.collect()
    else:
        (future.cancel if end == "cancel" else store.close)()
    assert eventually(lambda: not thread.is_alive())
