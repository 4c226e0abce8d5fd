"""`EdgeCache` as LangGraph uses it."""

import asyncio
import random
import sys
import threading
from collections import deque
from dataclasses import dataclass

import pytest
from langchain_core.messages import AIMessage
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.func import entrypoint, task
from langgraph.types import CachePolicy, Command, Send, interrupt

from edgeckpt import EdgeCache, EdgeError, InputError, ReadOnlyError, StorageFullError
from edgeckpt.cached import entries
from tests.cache.support import NS, answering, ask, ask_async, get, put, stored
from tests.support import disk
from tests.support.internals import refusing_disk, write_count


@dataclass
class Forecast:
    rain: bool


def test_a_node_runs_once_for_each_input_until_its_cache_is_cleared(cache, saver):
    graph = answering(cache, calls := [], saver=saver)
    assert [ask(graph, question, f"t{n}") for n, question in enumerate("aba")] == ["A", "B", "A"]
    assert calls == ["a", "b"]
    graph.clear_cache(["no such node"])
    assert stored(cache) == 2
    graph.clear_cache()
    assert (ask(graph, "a"), calls) == ("A", ["a", "b", "a"])


def test_async_graphs_use_it_off_the_event_loop(tmp_path, monkeypatch):
    threads, calls = set(), []

    def watched(function):
        return lambda *a, **k: threads.add(threading.current_thread()) or function(*a, **k)

    for name in "has_ttl", "get", "put", "remove_namespace":
        monkeypatch.setattr(entries, name, watched(getattr(entries, name)))

    async def main():
        async with EdgeCache.from_conn_string(tmp_path) as cache:
            graph = answering(cache, calls)
            for turn in range(3):
                state = await graph.ainvoke({"messages": [("user", "a")]})
                assert state["messages"][-1].content == "A"
                if turn == 1:
                    await graph.aclear_cache()

    asyncio.run(main())
    assert calls == ["a", "a"] and threads and threading.current_thread() not in threads


def test_tasks_of_the_functional_api_are_cached(cache):
    calls = []

    @task(cache_policy=CachePolicy())
    def double(n):
        calls.append(n)
        return 2 * n

    @entrypoint(cache=cache)
    def main(n):
        return double(n).result()

    assert [main.invoke(n) for n in (1, 2, 1)] == [2, 4, 2]
    double.clear_cache(cache)
    assert (main.invoke(1), calls) == (2, [1, 2, 1])


@pytest.mark.slow
def test_results_of_sync_and_async_runs_outlive_a_killed_process(tmp_path, remote):
    other = remote(tmp_path, "from edgeckpt import EdgeCache; from tests.cache.support import *")
    other.do("graph = answering(EdgeCache(path), [], ttl=3600)")
    assert other.ask("ask(graph, 'a'), ask_async(graph, 'b')") == ("A", "B")
    other.kill()
    with EdgeCache(tmp_path) as cache:
        graph = answering(cache, calls := [])
        assert [way(graph, question) for way in (ask, ask_async) for question in "ab"] == [*"ABAB"]
    assert calls == []


def test_a_failure_is_not_cached(cache):
    graph = answering(cache, [], answer=lambda question: 1 / 0)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            ask(graph, "a")
    # As LangGraph 1.0.8 passes a failure, a first interrupt and a second.
    for writes in [("__error__", ValueError())], [], [("__resume__", ["yes"])]:
        cache.set({(("__pregel_ns_writes", "f"), "k"): (deque(writes), None)})
    assert stored(cache) == 0


def test_an_interrupted_node_is_cached_only_once_it_has_finished(cache, saver):
    graph = answering(cache, [], saver=saver, answer=lambda _: interrupt(1) + interrupt(2))
    ask(graph, "a")
    for answer in "xy":
        assert stored(cache) == 0
        graph.invoke(Command(resume=answer), {"configurable": {"thread_id": "t"}})
    assert ask(graph, "a", "other") == "xy"


@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 3))])
@pytest.mark.skipif(sys.version_info < (3, 11), reason="InMemoryCache may need datetime.UTC")
def test_it_agrees_with_the_in_memory_cache(open_cache, seed):
    rng, model, cache = random.Random(seed), InMemoryCache(), open_cache(flush_interval=60)
    spaces = [(), ("a",), ("a", "b"), ("ab",), ("a.b", ""), ("\0\ud800", "x" * 600)]
    keys = [(space, key) for space in spaces for key in ("", "b", "k" * 600)]
    usage = {"total_tokens": 3, "output_tokens": 2, "input_tokens": 1}
    values = [
        None,
        {"n": (1, 2.5), "words": {"a", "b", "c"}},
        rng.randbytes(9000),
        deque([("messages", [AIMessage("hi", usage_metadata=usage)]), ("to", Send("n", {1: 2}))]),
    ]
    for _ in range(100):
        chosen, choice = rng.sample(keys, rng.randrange(4)), rng.random()
        if choice < 0.85:
            pairs = {key: (rng.choice(values), rng.choice([None, 10**6, 0, -1])) for key in chosen}
            model.set(pairs), cache.set(pairs)
        elif choice < 0.97:
            cleared = None if choice < 0.87 else [space for space, _ in chosen]
            model.clear(cleared), cache.clear(cleared)
        else:
            cache.close()
            cache = open_cache(flush_interval=60)
        assert cache.get(keys) == model.get(keys)


def test_reads_write_nothing(open_cache, clocks):
    cache = open_cache()
    put(cache, "kept", 1), put(cache, "brief", 2, ttl=5)
    clocks.wait(seconds=6)
    before = write_count(cache)
    assert [get(cache, key) for key in ("kept", "brief", "absent")] == [1, None, None]
    assert write_count(cache) == before


def test_a_readonly_cache_reads_and_refuses_writes(open_cache):
    put(open_cache(), "a", 1)
    reader = open_cache(readonly=True)
    assert get(reader, "a") == 1
    for write in reader.clear, lambda: put(reader, "a", 2):
        with pytest.raises(ReadOnlyError):
            write()
    reader.close()
    with pytest.raises(EdgeError, match="closed"):
        get(reader, "a")


def test_a_bad_call_stores_nothing(cache, tmp_path):
    for key, pair in [
        (("ns", "k"), (1, None)),
        ((NS, b"k"), (1, None)),
        ((NS, "k"), (1, "60")),
        ((NS, "k"), (1, float("nan"))),
        ((NS, "k"), (object(), None)),
    ]:
        with pytest.raises(InputError):
            cache.set({(NS, "good"): (1, None), key: pair})
    with pytest.raises(InputError):
        cache.clear(NS)
    with pytest.raises(InputError):
        EdgeCache(tmp_path / "other", clock="wall")
    assert stored(cache) == 0


def test_a_disk_that_refuses_a_write_is_an_error(cache):
    put(cache, "a", 1)
    with refusing_disk(), pytest.raises(StorageFullError):
        put(cache, "b", 2)


def test_an_object_whose_class_has_gone_is_a_miss(cache, monkeypatch, caplog):
    put(cache, "a", deque([("weather", {"today": Forecast(True)})]))
    assert get(cache, "a")[0][1] == {"today": Forecast(True)}
    monkeypatch.delattr(sys.modules[__name__], "Forecast")
    assert cache.get([(NS, "a")]) == {}
    assert "Forecast cannot be built" in caplog.text


def test_a_value_that_the_serde_cannot_read_is_a_miss(open_cache, caplog):
    put(open_cache(serde=JsonPlusSerializer(pickle_fallback=True)), "a", range(3))
    assert open_cache().get([(NS, "a")]) == {} and "cannot be loaded" in caplog.text


def test_a_format_1_database_takes_a_cache(tmp_path, open_cache):
    open_cache().close()
    disk.set_format_1(tmp_path / "db")
    with open_cache() as cache:
        assert get(cache, "a") is None
    assert disk.format_of(tmp_path / "db") == 1
    put(cache := open_cache(), "a", 1)
    assert get(cache, "a") == 1
