"""The C code: what it takes, what it hands back, and that it keeps no reference."""

import gc
import sys
import weakref
from collections import Counter, OrderedDict, defaultdict
from functools import cache
from random import Random

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Send
from ormsgpack import Ext, packb

import edgeckpt.serde
from edgeckpt.compat.private import DeltaSnapshot
from edgeckpt.errors import InputError
from edgeckpt.limits import MAX_CONTAINER_DEPTH
from edgeckpt.serde import native, selfcheck, shortcuts
from native.fuzz import values
from tests.serde import providers
from tests.serde.support import (
    STOCK,
    SUBCLASS,
    Box,
    Text,
    assert_as_stock,
    in_lists,
    serializer,
    typical,
)
from tests.support import versions
from tests.support.marks import slow
from tests.support.twins import assert_no_leak

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
needs_c = pytest.mark.skipif(not native.AVAILABLE, reason="the C module is not in use")

PLAIN = [None, 7, "a", b"a", [1.5, 2.5], {"source": "loop", "step": 1, "parents": {}}, ["é" * 999]]


def fuzzer():
    versions.require("allowlist")
    from native.fuzz import serde

    return serde


def functions_entered(call, *arguments):
    entered = []
    gc.disable()  # A collection may run finalizers.
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_name))
    try:
        call(*arguments)
    finally:
        sys.setprofile(None)
        gc.enable()
    return entered


@pytest.mark.parametrize("seeds", [range(200), *slow(range(200, 5000))], ids=["few", "many"])
def test_random_values_and_damaged_bytes_match_the_stock_serializer(seeds):
    for seed in seeds:
        fuzzer().try_value(Random(seed), Counter())


@pytest.mark.parametrize("edge", [32, 192, 256, 2048, 65536])
def test_each_side_of_a_change_of_format_matches(edge):
    empty = len(STOCK.dumps_typed(HumanMessage("", id="1"))[1])
    for size in edge - 1, edge:
        assert_as_stock(["t" * size, b"b" * size])
    # The header of a model's extension is written after its payload.
    sizes = range(max(edge - empty - 4, 0), edge - empty + 8)
    assert_as_stock(["t" * 200, *(HumanMessage("t" * size, id="1") for size in sizes)])


@pytest.mark.parametrize("count", [15, 16, 65535, 65536])
def test_each_side_of_a_change_of_count_matches(count):
    value, ours = [[0] * count, dict.fromkeys(range(count))], serializer()
    assert ours.dumps(value, "v") == STOCK.dumps_typed(value)
    assert ours.loads(STOCK.dumps_typed(value)) == value


def test_formats_that_we_never_write_load_as_stock():
    wide = "ca3fc00000 d005 d1fffe cf0000000000000001 d90161 db0000000161 dc000101 df000000010101"
    for item in [*wide.split(), "82a16101a16102", "d6ff00000000", "0102", "c1", "", "a3eda080"]:
        stored = "msgpack", bytes.fromhex(item)
        expected = fuzzer().outcome(STOCK.loads_typed, stored)
        assert fuzzer().outcome(serializer().loads, stored) == expected


@pytest.mark.parametrize("wrap", [OrderedDict, lambda items: defaultdict(int, items)])
def test_a_subclass_of_dict_counts_towards_the_limit_on_nesting(wrap):
    with pytest.raises(InputError, match="nested over the limit"):
        serializer().dumps(in_lists(9, wrap({"a": in_lists(MAX_CONTAINER_DEPTH - 9)})), "v")


def test_a_patch_after_the_first_call_is_followed_and_so_is_its_removal(monkeypatch):
    serde = JsonPlusSerializer()
    ours, stored = serializer(serde), STOCK.dumps_typed(typical())
    patches = [
        (serde, "dumps_typed", lambda value: ("mine", b"")),
        (JsonPlusSerializer, "dumps_typed", lambda self, value: ("mine", b"")),
        (jsonplus, "_msgpack_enc", lambda value: b"mine"),
        (jsonplus, "_msgpack_default", lambda value: "mine"),
        (serde, "loads_typed", lambda stored: "mine"),
        (JsonPlusSerializer, "loads_typed", lambda self, stored: "mine"),
        (serde, "_unpack_ext_hook", lambda code, data: "mine"),
    ]
    for patch in patches:
        assert (ours.dumps(typical(), "v"), ours.loads(stored)) == (stored, typical())
        with monkeypatch.context() as patched:
            patched.setattr(*patch)
            assert "mine" in repr((ours.dumps(typical(), "v"), ours.loads(stored)))
        for name in "dumps_typed", "loads_typed":  # Undoing leaves the method on the instance.
            vars(serde).pop(name, None)


@pytest.mark.parametrize("last", [0, {(1, 2): 3}, in_lists(100)], ids=["plain", "key", "deep"])
def test_a_constructor_runs_once_for_each_object(monkeypatch, last):
    stored, made = STOCK.dumps_typed([Box(1), last]), []
    monkeypatch.setattr(Box, "__init__", lambda self, item: made.append(item))
    serializer().loads(stored)
    assert made == [1]


def test_a_loaded_message_in_a_cycle_is_collected():
    (message,) = serializer().loads(STOCK.dumps_typed([AIMessage(["a"], id="1")]))
    witness = Box(message)
    message.content.append(witness)
    alive = weakref.ref(witness)
    del message, witness
    gc.collect()
    assert alive() is None


@needs_c
@pytest.mark.parametrize(
    ("serde", "samples"),
    [
        (STOCK, [*PLAIN, *typical(), {"messages": (typical(),)}, providers.anthropic()]),
        (SUBCLASS, PLAIN),
    ],
    ids=["stock", "subclass"],
)
def test_a_usual_value_enters_one_python_function(serde, samples):
    ours = serializer(serde)
    for value in samples:
        assert functions_entered(ours.dumps, value, "v") == ["dumps"]
        assert functions_entered(ours.loads, STOCK.dumps_typed(value)) == ["loads"]


@needs_c
@pytest.mark.parametrize("wrap", [list, DeltaSnapshot, lambda held: Send("node", held)])
def test_one_odd_message_leaves_the_others_in_c(wrap):
    def entered(others):
        value = wrap([*others, HumanMessage("odd", id="o", mood={1}), RemoveMessage("1"), *others])
        assert_as_stock(value)
        loading = functions_entered(ours.loads, STOCK.dumps_typed(value))
        # Inside another object, ormsgpack reaches the C code through a hook for each message.
        loading = [name for name in loading if name != "hook" or wrap is list]
        return functions_entered(ours.dumps, value, "v"), loading

    ours = serializer()
    assert entered(typical() * 5) == entered(typical())


@needs_c
def test_the_self_check_drops_c_code_that_differs(monkeypatch):
    monkeypatch.setattr(edgeckpt.serde, "_checked_fast_path", cache(selfcheck.trusted))
    monkeypatch.setattr(native, "METHOD", "another")
    assert_as_stock(typical())
    fast = edgeckpt.serde._checked_fast_path()
    assert fast.codec is None and len(fast.kinds) == 5


@needs_c
def test_no_reference_and_no_memory_is_kept():
    rng, (dumps, loads) = Random(0), shortcuts(JsonPlusSerializer())
    short, long, odd = "short text", "long text" * 50, Text("odd")
    held = [short, long, odd, {short: long}]
    models = [*typical(), providers.anthropic(), providers.gemini()]
    spoiled = HumanMessage(long, id=short, additional_kwargs={short: [long, odd]})
    cases = [
        *([held[:2] * 99, models], [held, spoiled, "\ud800", 2**64], [held, {odd: 1}]),
        *([held, in_lists(99)], odd, b"bytes", None),
    ]
    data = STOCK.dumps_typed([{short: [long, 1, 2.5]}, models])[1]
    payloads = [data, data + b"\0", *(values.damaged(rng, data) for _ in range(150))]
    payloads += [packb([long, Ext(code, b"\x91\x01")]) for code in (8, 99)]
    # Only the C code runs: its hook gives a result for some extensions, and raises for others.
    *start, _, before_hook = loads.__self__
    binding = (*start, lambda code, data: {5: held, 99: data}[code], before_hook)

    def run():
        for value in cases:
            dumps(value)
        for payload in payloads:
            loads.__func__(binding, ("msgpack", payload))

    watched = [None, True, NotImplemented, AIMessage, "content", "msgpack", *binding, *payloads]
    watched += [held, *held, *cases, *models, *map(vars, models), spoiled, vars(spoiled)]
    watched += [model.__pydantic_extra__ for model in models]
    # Short strings come from a cache, so a leak of one shows in its count alone.
    loaded = vars(loads(("msgpack", data))[1][2])
    watched += [loaded["type"], *loaded["usage_metadata"], *loaded["tool_calls"][0]]
    run()  # `assert_no_leak` would pass over an error
    assert_no_leak(run, watched=watched)
