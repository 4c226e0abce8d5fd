"""Disk use follows new information, and reading follows a value's size, whatever the state."""

import random
import tracemalloc

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from edgeckpt.storage import Codec
from edgeckpt.storage.cache import BUDGET
from edgeckpt.values.delta import search
from edgeckpt.values.stream import BLOCK_CLOSE_SIZE
from tests.support.graphs import (
    KINDS,
    chat,
    chat_state,
    config,
    history,
    noise,
    put,
    state_of,
    talk,
)
from tests.support.internals import engine_of


def stored_bytes(saver):
    return sum(info.bytes for info in saver.threads())


def appended(value, step, rng):
    return [*value, rng.randbytes(200)]


def trimmed(value, step, rng):
    return [*value[1:], rng.randbytes(200)]


def prepended(value, step, rng):
    return [rng.randbytes(200), *value]


def edited(value, step, rng):
    index, at = rng.randrange(len(value)), rng.randrange(4000)
    changed = value[index][:at] + rng.randbytes(200) + value[index][at + 100 :]
    return [*value[:index], changed, *value[index + 1 :]]


def moved(value, step, rng):
    value = list(value)
    value.append(value.pop(rng.randrange(len(value))))
    return value


@pytest.mark.parametrize("change", [appended, trimmed, prepended, edited, moved])
def test_a_step_costs_about_what_it_changed(open_saver, change):
    rng = random.Random(0)
    values = [[rng.randbytes(5000) for _ in range(40)]]
    with open_saver(flush_interval=60) as saver:
        configs = [put(saver, "t", {"value": values[0]})]
        start = stored_bytes(saver)
        for step in range(150):
            values.append(change(values[-1], step, rng))
            configs.append(put(saver, configs[-1], {"value": values[-1]}))
        assert stored_bytes(saver) - start < 150 * 500
    reopened = open_saver()
    assert [state_of(reopened, each)["value"] for each in configs] == values


def test_a_fork_of_an_old_checkpoint_is_a_delta_even_with_a_cold_cache(open_saver):
    old = noise("old", 200_000)
    with open_saver() as saver:
        first = put(saver, "t", {"text": old})
        put(saver, first, {"text": noise("new", 200_000)})
        before = stored_bytes(saver)
    saver = open_saver()
    assert state_of(saver, put(saver, first, {"text": old + "!"})) == {"text": old + "!"}
    assert stored_bytes(saver) - before < 1000


@pytest.mark.parametrize("order", ["input write next", "write input next", "input next write"])
def test_a_payload_is_stored_once_in_whatever_order_its_calls_come(saver, order):
    payload = random.Random(0).randbytes(300_000)
    first = config(checkpoint_ns="", checkpoint_id="1")
    calls = {
        "input": lambda: put(saver, "t", {"__start__": {"frame": payload}}, id="1"),
        "write": lambda: saver.put_writes(first, [("frame", payload)], "task"),
        "next": lambda: put(saver, first, {"frame": payload}, id="2"),
    }
    for name in order.split():
        calls[name]()
    assert stored_bytes(saver) < 1.01 * len(payload)
    assert state_of(saver, "t") == {"frame": payload}


@pytest.mark.parametrize("kind", KINDS)
def test_state_handed_to_a_subgraph_is_not_stored_again(saver, kind):
    def outer(saver):
        builder = StateGraph(chat_state(kind)).add_node("inner", chat(None, kind, size=4000))
        return builder.add_edge(START, "inner").compile(checkpointer=saver)

    graph = talk(outer(saver), 20)
    assert stored_bytes(saver) < 20 * 5000  # stored whole on each turn, it would be 450 KB
    assert history(graph) == history(talk(outer(InMemorySaver()), 20))


def test_a_file_written_again_to_a_delta_channel_is_a_delta(saver):
    files = {name: noise(name, 20_000) for name in "abcde"}
    parent = put(saver, "t", {})
    for step, name in enumerate("abcde" * 6):
        files[name] = files[name][:5000] + str(step) + files[name][5000:]
        saver.put_writes(parent, [("files", {name: files[name]})], "task")
        parent = put(saver, parent, {})
    assert stored_bytes(saver) < 75_000


@pytest.mark.parametrize("kind", KINDS)
def test_a_chat_grows_linearly(open_saver, kind):
    saver = open_saver(flush_interval=60)
    graph = talk(chat(saver, kind), 10)
    short = stored_bytes(saver)
    talk(graph, range(10, 60))
    assert stored_bytes(saver) < 6 * 1.1 * short


def test_reading_a_value_does_not_pay_for_the_history_around_it(open_saver, monkeypatch):
    rng = random.Random(0)
    log, parent = [], "t"
    with open_saver(flush_interval=60) as saver:
        for _ in range(120):
            log = [*log, rng.randbytes(150)]
            parent = put(saver, parent, {"frame": rng.randbytes(BLOCK_CLOSE_SIZE), "log": log})
        put(saver, parent, {"log": log})
    saver, decoded, decode = open_saver(), [], Codec.decode
    monkeypatch.setattr(Codec, "decode", lambda *args: decoded.append(1) or decode(*args))
    assert state_of(saver, "t") == {"log": log}
    assert 0 < len(decoded) < 16


def test_with_more_live_threads_than_fit_in_the_cache_puts_stay_deltas(open_saver):
    saver = open_saver(flush_interval=60)
    size, threads = 1_000_000, BUDGET // 1_000_000 + 4
    texts = [noise(thread, size) for thread in range(threads)]
    parents = [put(saver, thread, {"text": text}) for thread, text in enumerate(texts)]
    before = stored_bytes(saver)
    for parent, text in zip(parents, texts, strict=True):
        put(saver, parent, {"text": text + "more"})
    assert stored_bytes(saver) - before < threads * 500
    assert BUDGET / 2 < engine_of(saver).cache.size <= BUDGET


@pytest.mark.parametrize("change", ["replaced", "edited"])
def test_a_large_value_takes_little_more_memory_than_its_own_size(saver, monkeypatch, change):
    monkeypatch.setattr(search, "MAX_GAP_SAMPLES", 1 << 13)  # the Python encoder's fixed share
    size, rng = 12_000_000, random.Random(0)
    old = rng.randbytes(size)
    new = rng.randbytes(size) if change == "replaced" else old[size // 2 :] + b"!" + old[:999_999]
    engine_of(saver).cache.budget = 0
    first = put(saver, "t", {"v": old})
    tracemalloc.start()
    try:
        second = put(saver, first, {"v": new})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.3 * size + 7_000_000  # the rest is a stream's decompressed blocks
    assert state_of(saver, first) == {"v": old} and state_of(saver, second) == {"v": new}
