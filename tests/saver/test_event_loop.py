"""The saver and the store in an event loop: opening, every async method, and closing."""

import asyncio
import copy
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from datetime import timedelta

import pytest
from blockbuster import BlockBusterFunction, BlockingError, blockbuster_ctx
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.store.base import GetOp, PutOp

from edgeckpt import (
    EdgeError,
    EdgeSaver,
    EdgeStore,
    InputError,
    NotFoundError,
    Retention,
    StorageFullError,
)
from edgeckpt.storage import Engine, registry
from tests.support import graphs
from tests.support.children import PATIENCE, wait_until
from tests.support.encryption import encrypted
from tests.support.graphs import config, put, state_of
from tests.support.internals import refusing_disk
from tests.support.marks import slow
from tests.support.stores import index_of, keys_of
from tests.support.versions import HAS

both = pytest.mark.parametrize("kind", [EdgeSaver, EdgeStore])


def run_without_blocking(main):
    """As under `langgraph dev`, a blocking call on the loop raises."""
    with blockbuster_ctx() as guard:
        for name in "read", "write":  # blockbuster cannot see the system calls of C code
            guard.functions[name] = BlockBusterFunction(Engine, name).activate()
        return asyncio.run(main)


def in_loop(function, *arguments, **options):
    async def call():
        return function(*arguments, **options)

    return asyncio.run(call())


def is_open(path):
    return any(engine.path == str(path) for engine in registry.engines())


def recording(kind):
    """A subclass, and the set of its public async methods that have not been called yet."""

    def wrap(name):
        def method(self, *arguments, **options):
            uncalled.discard(name)
            return getattr(kind, name)(self, *arguments, **options)

        return method

    uncalled = {
        name
        for name, member in inspect.getmembers(kind)
        if not name.startswith("_")
        and (inspect.iscoroutinefunction(member) or inspect.isasyncgenfunction(member))
    }
    return type(kind.__name__, (kind,), {name: wrap(name) for name in uncalled}), uncalled


def held_up(kind):
    """A subclass whose constructor opens the database, and then waits for `go`."""

    class HeldUp(kind):
        opened, go, runs = threading.Event(), threading.Event(), 0

        def __init__(self, path):
            HeldUp.runs += 1
            super().__init__(path)
            self.opened.set()
            assert self.go.wait(PATIENCE)
            self.is_whole = True

    return HeldUp


SAVER_OPTIONS = {
    "plain": {},
    "deferred flushes": {"flush_interval": 0.01},
    "encrypted": {"serde": encrypted()},
    "retention": {"retention": Retention(keep_last=2, ttl=timedelta(days=1), max_bytes=50_000_000)},
}


@pytest.mark.parametrize("options", SAVER_OPTIONS.values(), ids=SAVER_OPTIONS)
def test_no_async_method_of_the_saver_blocks(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    kind, uncalled = recording(EdgeSaver)

    async def main():
        async with kind.from_conn_string("db", **options) as saver:
            await saver.setup()
            for channel in filter(HAS.get, graphs.KINDS):
                for turn in range(2):
                    graph = graphs.chat(saver, channel)
                    state = await graph.ainvoke(graphs.question(turn), config(channel))
                assert len(state["messages"]) == 4
            assert await saver.aget(config("plain"))
            assert [item async for item in saver.alist(None, filter={"source": "loop"})]
            await saver.acopy_thread("plain", "copy")
            await saver.aprune(["copy"])
            await saver.adelete_thread("plain")
            await saver.aput(
                config("run", checkpoint_ns=""), empty_checkpoint(), {"run_id": "r"}, {}
            )
            await saver.adelete_for_runs(["r"])
            assert await saver.aget(config("run")) is None
            assert "copy" in [thread.thread_id for thread in await saver.athreads()]
            assert await saver.asearch("unsaid") == []
            await saver.asweep()
            await saver.astats()
            await saver.aflush()
        return saver

    saver = run_without_blocking(main())
    features = {"aget_delta_channel_history": "delta", "aget_transcript": "transcript"}
    assert uncalled <= {name for name, feature in features.items() if not HAS[feature]}
    assert not is_open(saver.path)


STORE_OPTIONS = {
    "plain": {},
    "deferred flushes": {"flush_interval": 0.01},
    "encrypted": {"serde": encrypted()},
    "ttl": {"ttl": {"default_ttl": 60, "sweep_interval_minutes": 1}},
}


@pytest.mark.parametrize("options", STORE_OPTIONS.values(), ids=STORE_OPTIONS)
def test_no_async_method_of_the_store_blocks(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    kind, uncalled = recording(EdgeStore)

    async def main():
        async with kind.from_conn_string("db", index=index_of(), **options) as store:
            await store.aput(("a",), "pear", {"text": "pear"})
            await store.aput(("a",), "fig", {"text": "fig"}, ttl=5)
            assert (await store.aget(("a",), "fig")).value == {"text": "fig"}
            assert keys_of(await store.asearch(("a",), query="fig")) == ["fig", "pear"]
            await store.abatch([GetOp(("a",), "fig"), PutOp(("b",), "k", {"n": 1})])
            view = store.with_readonly(("a",))
            assert await view.aupdate(("b",), "k", lambda old: {"n": old["n"] + 1}) == {"n": 2}
            assert await store.areindex(index_of(4)) == 2
            await store.aflush()
            assert await store.adelete_namespace(("b",)) == 1
            await store.adelete(("a",), "pear")
            assert await store.alist_namespaces() == [("a",)]
            assert await store.asweep_ttl() == 0
            await store.aget(("a",), "fig")  # leaves a refresh for closing to store
        return store

    store = run_without_blocking(main())
    assert not uncalled
    assert not is_open(store.path)


@pytest.mark.parametrize("flush_interval", slow(0, 0.01))
def test_runs_that_collect_garbage_and_reach_the_cap_do_not_block(tmp_path, flush_interval):
    async def talk(saver, thread):
        graph = graphs.chat(saver, window=4, size=100_000)
        for turn in range(40):
            await graph.ainvoke(graphs.question(f"{thread}{turn}"), config(thread))

    async def main():
        for name, policy in [("a", Retention(keep_last=2)), ("b", Retention(max_bytes=4_000_000))]:
            options = {"retention": policy, "flush_interval": flush_interval}
            async with EdgeSaver.from_conn_string(tmp_path / name, **options) as saver:
                await asyncio.gather(*(talk(saver, thread) for thread in "xyz"))
                assert len([item async for item in saver.alist(None)]) < 3 * 40 * 3

    run_without_blocking(main())


def test_a_first_use_that_cannot_store_the_cap_raises(tmp_path):
    EdgeSaver(tmp_path).close()
    saver = in_loop(EdgeSaver.from_conn_string, tmp_path, retention=Retention(max_bytes=10**8))
    with refusing_disk(), pytest.raises(StorageFullError):
        saver.threads()
    with saver:
        assert saver.threads() == []


def test_a_refused_put_does_not_block(tmp_path):
    async def main():
        async with EdgeSaver.from_conn_string(tmp_path, readonly=True) as saver:
            with pytest.raises(EdgeError, match="readonly"):
                await saver.aput(parent, empty_checkpoint(), {}, {})

    with EdgeSaver(tmp_path) as writer:
        parent = put(writer, "t", {"n": 1})
    run_without_blocking(main())


@both
def test_the_constructor_blocks_and_an_exit_stack_does_not(tmp_path, kind):
    async def main():
        with pytest.raises(BlockingError):
            kind(tmp_path)
        async with AsyncExitStack() as stack:
            made = kind.from_conn_string(tmp_path)
            assert isinstance(made, kind) and not isinstance(made, dict)
            assert hasattr(made, "__aenter__") and kind.__name__ in repr(made)
            assert await stack.enter_async_context(made) is made
            assert type(made) is kind

    run_without_blocking(main())


@both
def test_outside_a_loop_it_opens_at_once(tmp_path, kind):
    made = kind.from_conn_string(tmp_path)
    assert type(made) is kind and is_open(tmp_path)
    made.close()


def test_a_plain_with_and_direct_use_work_in_a_loop(tmp_path):
    async def main():
        with EdgeSaver.from_conn_string(tmp_path) as saver:
            put(saver, "t", {"n": 1})
        assert not is_open(tmp_path)
        direct = EdgeSaver.from_conn_string(tmp_path)
        await graphs.chat(direct).ainvoke(graphs.question(0), config("chat"))
        async with direct:
            assert state_of(direct, "t") == {"n": 1}
        await EdgeStore.from_conn_string(tmp_path).aclose()
        assert not is_open(tmp_path)

    asyncio.run(main())


@pytest.mark.parametrize("through", [lambda same: same, copy.copy, copy.deepcopy])
def test_the_first_use_sees_the_options_and_not_langgraphs_defaults(tmp_path, through):
    serde, ttl = encrypted(), {"default_ttl": 5}
    saver = through(in_loop(EdgeSaver.from_conn_string, tmp_path, serde=serde))
    store = through(in_loop(EdgeStore.from_conn_string, tmp_path, serde=serde, ttl=ttl))
    assert saver.serde is serde and store.ttl_config == ttl
    saver.close(), store.close()


def test_an_attribute_that_is_set_before_the_first_use_stays(tmp_path):
    store = in_loop(EdgeStore.from_conn_string, tmp_path)
    store.ttl_config = {"default_ttl": 5}
    with store:
        assert store.ttl_config == {"default_ttl": 5}


@both
@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"flush_interval": -1}, InputError),
        ({"readonly": True}, NotFoundError),
        ({"x": 1}, TypeError),
    ],
)
def test_a_failed_opening_raises_at_every_use(tmp_path, kind, options, error):
    async def main():
        made = kind.from_conn_string(tmp_path, **options)
        with pytest.raises(error):
            async with made:
                pass
        with pytest.raises(error):
            made.flush()

    asyncio.run(main())
    assert not is_open(tmp_path)


@both
def test_a_subclass_keeps_its_constructor_its_slots_and_its_aenter(tmp_path, kind):
    class Named(kind):
        __slots__ = ("name",)

        def __init__(self, path, *, name):
            super().__init__(path / name)
            self.name = name

        async def __aenter__(self):
            return await super().__aenter__(), self.name

    async def main():
        async with Named.from_conn_string(tmp_path, name="n") as (made, name):
            assert (type(made), made.path, name) == (Named, str(tmp_path / "n"), "n")

    run_without_blocking(main())


@both
def test_two_threads_open_it_once_and_neither_sees_it_half_made(tmp_path, kind):
    kind = held_up(kind)
    made = in_loop(kind.from_conn_string, tmp_path)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(getattr, made, "is_whole")
        assert kind.opened.wait(PATIENCE)
        second = pool.submit(getattr, made, "is_whole")
        wait_until(lambda: second.running() or second.done())
        kind.go.set()
        assert first.result() and second.result()
    made.close()
    assert kind.runs == 1


@both
def test_an_opening_that_is_cancelled_is_closed_when_it_ends(tmp_path, kind):
    kind = held_up(kind)

    async def main():
        made = kind.from_conn_string(tmp_path)
        entering = asyncio.ensure_future(made.__aenter__())
        assert await asyncio.to_thread(kind.opened.wait, PATIENCE)
        entering.cancel()
        with pytest.raises(asyncio.CancelledError):
            await entering
        assert is_open(tmp_path)
        kind.go.set()
        return made

    made = asyncio.run(main())  # still referred to, so the collector is not what closes it
    wait_until(lambda: not is_open(tmp_path))
    with pytest.raises(EdgeError, match="closed"):
        made.flush()


@both
def test_closing_that_is_cancelled_while_every_thread_is_busy_still_happens(tmp_path, kind):
    made, go = kind(tmp_path), threading.Event()

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1))
        loop.run_in_executor(None, go.wait, PATIENCE)
        leaving = asyncio.ensure_future(made.__aexit__(None, None, None))
        await asyncio.sleep(0)
        leaving.cancel()
        await asyncio.wait([leaving])
        go.set()

    asyncio.run(main())
    assert not is_open(tmp_path)
