"""Values at the nesting limits, on threads with a stack of 1 MB. An overflow kills the child."""

import asyncio
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Send
from ormsgpack import Ext, packb
from pydantic import BaseModel

from edgeckpt import EdgeSaver, EdgeStore, InputError, check, export_to, import_from, push
from edgeckpt.compat.private import DeltaSnapshot
from edgeckpt.limits import MAX_CONTAINER_DEPTH, MAX_OBJECT_DEPTH
from tests.serde.support import (
    ODD,
    STOCK,
    SUBCLASS,
    Box,
    assert_as_stock,
    assert_same_objects,
    dumps,
    in_lists,
    loads,
    nest,
    typical,
)
from tests.support import cli, versions
from tests.support.children import in_child
from tests.support.graphs import config

INSIDE = MAX_CONTAINER_DEPTH - 2  # an object's own wrapping takes two levels


class Model(BaseModel):
    item: Any


def on_small_stack(function):
    """Runs `function` in a child, in which every new thread has a small stack."""

    def run():
        threading.stack_size(1 << 20)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function).result()

    return in_child(run)


def in_dicts(depth, value=0):
    return nest(lambda inner: {"a": inner}, depth, value)


def deepest(within, core=None):
    """As deep as a value can be, less one container for whatever is to hold it."""
    boxed = nest(lambda inner: Box(within(INSIDE, inner)), MAX_OBJECT_DEPTH - 1, core or Box(0))
    return within(MAX_CONTAINER_DEPTH - 1, boxed)


def layers(value):
    """A chain as a flat list. Python's own `==` gives up after 1,000 levels."""
    found = []
    while isinstance(value, list | dict | Box):
        found.append(list(value) if isinstance(value, dict) else type(value))
        if isinstance(value, Box):
            value = value.item
        else:
            (value,) = value.values() if isinstance(value, dict) else value
    return [*found, value]


@pytest.mark.parametrize("serde", [STOCK, SUBCLASS], ids=["stock", "subclass"])
@pytest.mark.parametrize("within", [in_lists, in_dicts])
@pytest.mark.parametrize(
    "core",
    [None, Model(item=in_dicts(250)), ToolMessage("", tool_call_id="c", artifact=in_dicts(250))],
    ids=["dataclass", "model", "message"],
)
@pytest.mark.slow
def test_the_deepest_value_has_the_stock_bytes_and_loads_equal(serde, within, core):
    value = [deepest(within, core)]
    stored = STOCK.dumps_typed(value)

    def both_ways():
        assert dumps(serde, value) == stored
        assert layers(loads(serde, *stored)) == layers(value)

    on_small_stack(both_ways)


def test_a_value_past_the_limits_is_refused_on_a_small_stack():
    def refused():
        cycle = Box(None)
        cycle.item = in_dicts(INSIDE, cycle)
        for value in cycle, deepest(in_dicts, Box(Box(0))), deepest(in_dicts, Box(in_dicts(254))):
            with pytest.raises(InputError, match="nested over the limit"):
                dumps(STOCK, value)

    on_small_stack(refused)


def fill(path, value, serde=None, described=None):
    """`described` takes the place of `value` in the metadata and in the store."""
    with EdgeSaver(path, serde=serde) as saver, EdgeStore(path, serde=serde) as store:
        at = config()
        for step in 1, 2:
            versions = {"v": saver.get_next_version(None, None)}
            checkpoint = empty_checkpoint() | {"channel_versions": versions}
            checkpoint["channel_values"] = {"v": value}
            at = saver.put(at, checkpoint, {"step": step, "v": described or value}, versions)
        asyncio.run(saver.aput_writes(at, [("v", value)], "task"))
        store.put(("a",), "k", {"v": described or value})


def assert_holds(saver, store, value):
    found = asyncio.run(saver.aget_tuple(config()))
    copies = [
        found.checkpoint["channel_values"]["v"],
        found.metadata["v"],
        found.pending_writes[0][2],
        next(saver.list(config(), filter={"step": 1})).metadata["v"],
        store.get(("a",), "k").value["v"],
        asyncio.run(store.asearch(("a",), filter={"v": {"$ne": 1}}))[0].value["v"],
    ]
    assert all(layers(copy) == layers(value) for copy in copies)


@pytest.mark.parametrize("encrypted", [False, True])
@pytest.mark.parametrize("within", [in_lists, in_dicts])
@pytest.mark.slow
def test_the_deepest_value_is_stored_checked_and_moved(tmp_path, within, encrypted):
    db, copy, file, value = tmp_path / "db", tmp_path / "copy", tmp_path / "export", deepest(within)
    serde = cli.encrypted() if encrypted else None

    def use():
        fill(db, value, serde)
        assert check(db, serde=serde).ok
        export_to(db, file, serde=serde)
        import_from(copy, file, serde=serde)
        with EdgeSaver(copy, serde=serde) as saver, EdgeStore(copy, serde=serde) as store:
            assert store.update(("a",), "k", lambda item: item)
            assert_holds(saver, store, value)
            assert layers(saver.threads()[0].metadata["v"]) == layers(value)

    on_small_stack(use)


@pytest.mark.parametrize("within", [in_lists, in_dicts])
def test_the_deepest_value_is_pushed(tmp_path, within):
    def use():
        value, target, store = deepest(within), InMemorySaver(), InMemoryStore()
        plain = within(MAX_CONTAINER_DEPTH - 1)  # a target takes no objects in metadata or items
        fill(tmp_path, value, described=plain)
        assert push(tmp_path, target, store=store).skipped == ()
        assert layers(store.get(("a",), "k").value["v"]) == layers(plain)
        stored = [blob for key, blob in target.blobs.items() if key[2] == "v"]
        assert stored == [dumps(STOCK, value)] * 2

    on_small_stack(use)


@pytest.mark.parametrize("within", [in_lists, in_dicts])
def test_the_command_shows_the_deepest_value(tmp_path, within):
    def use():
        fill(tmp_path, deepest(within))
        for command in ("show", tmp_path, "t"), ("store", tmp_path, "get", "a", "k"):
            cli.run(*command)
            assert "nested too deeply" in cli.run(*command, "--json").stdout
        cli.run("history", tmp_path, "t")
        cli.run("search", tmp_path, "word")
        with EdgeSaver(tmp_path) as saver:
            ids = [found.checkpoint["id"] for found in saver.list(config())]
        cli.run("diff", tmp_path, "t", *ids)
        assert cli.thread_ids(tmp_path, "--metadata", "step=2") == ["t"]
        assert cli.thread_ids(tmp_path, "--metadata", "v=2") == []

    on_small_stack(use)


def test_a_search_finds_a_message_inside_many_objects(tmp_path):
    def use():
        message = {"role": "user", "content": in_lists(200, "needle")}
        fill(tmp_path, deepest(in_dicts, Box(message)))
        assert [hit["snippet"] for hit in cli.report("search", tmp_path, "needle")] == ["needle"]

    on_small_stack(use)


@pytest.mark.parametrize("within", [in_lists, in_dicts])
def test_filters_and_the_index_reach_the_deepest_container(tmp_path, within):
    def use():
        value, other = (within(MAX_CONTAINER_DEPTH - 1, leaf) for leaf in (1, True))
        fill(tmp_path, value)
        index = {"dims": 1, "embed": lambda texts: [[1.0]] * len(texts)}
        with EdgeSaver(tmp_path) as saver, EdgeStore(tmp_path, index=index) as store:
            assert store.reindex() == 1
            for wanted, count in (value, 1), (other, 0):
                assert len(list(saver.list(None, filter={"v": wanted}))) == 2 * count
                assert len(store.search(("a",), filter={"v": wanted})) == count

    on_small_stack(use)


@pytest.mark.parametrize("allowed", [True, None, [Box]], ids=["all", "strict", "some"])
def test_nested_objects_match_the_stock_serializer(allowed):
    serde, rng = versions.stock_serializer(allowed), random.Random(1)
    wrappers = [Box, DeltaSnapshot, lambda held: Send("n", held), lambda held: Box({(1,): held})]

    def tree(depth):
        if not depth:
            return rng.choice([*ODD, *typical()])
        return rng.choice(wrappers)([tree(depth - 1), tree(rng.randrange(depth))])

    for _ in range(100):
        assert_as_stock(tree(rng.randrange(3, 7)), serde)


@pytest.mark.parametrize("depth", range(6))
@pytest.mark.parametrize(
    "broken", [Ext(8, packb([1])), Ext(2, b"\x93"), Ext(2, packb(["gone", "A", {}])), Ext(99, b"")]
)
def test_an_object_that_cannot_be_loaded_has_the_stock_result(broken, depth):
    value = nest(Box, depth, Box([Box(1), broken, Box(2)]))
    assert_same_objects(STOCK, *STOCK.dumps_typed(["x" * 200, value]))


def test_an_object_that_a_deep_value_holds_twice_loads_as_two():
    shared = Box([])
    loaded = loads(STOCK, *dumps(STOCK, nest(Box, 5, [shared, shared])))
    first, second = nest(lambda box: box.item, 5, loaded)
    assert first == second == shared and first.item is not second.item


def test_a_deep_value_may_change_while_it_is_packed():
    class Meddler(Model):
        def model_dump(self):
            held[:] = [Box(2), Box(1)]
            return {}

    held = [Meddler(item=0), Box(1)]
    value = nest(Box, 5, held)
    assert loads(STOCK, *dumps(STOCK, value)) == nest(Box, 5, [Box(2), Box(1)])
