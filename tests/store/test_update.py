import asyncio
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest

from edgeckpt import BusyError, EdgeStore, InputError
from edgeckpt import store as store_module
from tests.support.stores import index_of, keys_of

AT = ("counters",), "visits"


def increment(value):
    return {"n": (value or {"n": 0})["n"] + 1}


def count(path, flush_interval):
    with EdgeStore(path, flush_interval=flush_interval) as store:
        for _ in range(250):
            store.update(*AT, increment)


@pytest.mark.slow
@pytest.mark.parametrize("flush_interval", [0, 0.01])
def test_four_processes_lose_no_update(store, flush_interval):
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=count, args=(store.path, flush_interval)) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 4
    assert store.get(*AT).value == {"n": 1000}


def test_threads_and_tasks_each_see_a_value_of_their_own(store):
    async def slowly(value):
        await asyncio.sleep(0)
        return increment(value)

    async def tasks():
        return await asyncio.gather(*(store.aupdate(*AT, slowly) for _ in range(10)))

    with ThreadPoolExecutor(4) as pool:
        threads = pool.map(lambda _: store.update(*AT, increment), range(40))
        results = asyncio.run(tasks()) + list(threads)
    assert sorted(value["n"] for value in results) == list(range(1, 51))


def test_fn_runs_outside_the_lock_and_again_if_the_item_was_replaced(store, machine):
    store.put(*AT, {"n": 1})
    seen = []

    def interrupted(value):
        seen.append(value)
        if len(seen) == 1:  # the same key, size and date, so that only its version differs
            store.delete(*AT)
            store.put(*AT, {"n": 5})
        return increment(value)

    assert store.update(*AT, interrupted) == {"n": 6}
    assert seen == [{"n": 1}, {"n": 5}]


def test_an_update_that_can_never_win_gives_up(store, monkeypatch):
    monkeypatch.setattr(store_module, "_MAX_ATTEMPTS", 3)
    with pytest.raises(BusyError):
        store.update(*AT, lambda value: store.put(*AT, {"n": 0}) or {"n": 1})
    assert store.get(*AT).value == {"n": 0}


def test_none_deletes_but_a_forgotten_return_or_an_error_does_not(store):
    store.put(*AT, {"n": 1})
    with pytest.raises(InputError, match="Return the value"):
        store.update(*AT, lambda value: value.update(n=2))
    with pytest.raises(KeyError):
        store.update(*AT, lambda value: value["missing"])
    assert store.get(*AT).value == {"n": 1}
    assert store.update(*AT, lambda value: None) is None
    assert store.get(*AT) is None


def test_an_update_keeps_the_items_ttl_and_index_unless_told(open_store, machine):
    store = open_store(index=index_of(), ttl={"default_ttl": 5})
    store.put(("a",), "own", {}, index=["title"], ttl=None)
    store.put(("a",), "told", {}, ttl=None)
    store.put(("a",), "no fields", {}, index=[], ttl=None)
    for key in "own", "new", "no fields":
        store.update(("a",), key, lambda value: {"title": "t", "text": "x"})
    store.update(("a",), "told", lambda value: {"text": "x"}, index=False, ttl=1)
    assert keys_of(store.search(("a",), query="t")) == ["own", "new"]
    machine.wait(6)
    assert store.sweep_ttl() == 2
    assert keys_of(store.search(("a",))) == ["no fields", "own"]
