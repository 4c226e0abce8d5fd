"""Allowlists, users' serializers, the limits, and upgrades that the self-check must notice."""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Annotated

import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Send
from pydantic import Field, PrivateAttr, StringConstraints, field_validator

import edgeckpt.serde
from edgeckpt.compat import stock_serializer
from edgeckpt.compat.private import DeltaSnapshot, TranscriptWrite
from edgeckpt.errors import InputError
from edgeckpt.limits import MAX_CONTAINER_DEPTH, MAX_OBJECT_DEPTH, MAX_VALUE_BYTES
from edgeckpt.serde import selfcheck
from edgeckpt.serde.kinds import KINDS
from tests.serde.support import (
    STOCK,
    SUBCLASS,
    Box,
    Note,
    assert_as_stock,
    dumps,
    in_lists,
    loads,
    nest,
    typical,
)
from tests.support import versions

if versions.HAS["allowlist"]:
    from langgraph.checkpoint.serde import _msgpack


@versions.needs("allowlist")
def test_an_allowlist_blocks_and_admits_as_in_the_stock_savers():
    strict = InMemorySaver(serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    wider = strict.with_allowlist([(Box.__module__, "Box")])
    note, chat = Note("hi", id="n"), typical()
    stored = dumps(STOCK, Send("node", [Box(chat), note]))
    assert loads(STOCK, *stored).arg == [Box(chat), note]
    assert loads(wider.serde, *stored).arg == [Box(chat), note.model_dump()]
    assert loads(strict.serde, *stored).arg == [{"item": chat}, note.model_dump()]


@versions.needs("allowlist")
def test_the_strict_environment_variable_blocks_unknown_types():
    script = """
from collections import namedtuple
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from edgeckpt.serde.serializer import Serializer
Pair, serde = namedtuple("Pair", "a"), Serializer(JsonPlusSerializer(), "db", None)
print(type(serde.loads(serde.dumps(Pair("a" * 200), "pair"))).__name__)
"""
    env = os.environ | {"LANGGRAPH_STRICT_MSGPACK": "true"}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True) == "dict\n"


def test_only_the_serializer_may_unpickle():
    data = pickle.dumps(typical())
    with pytest.raises(NotImplementedError, match="pickle"):
        loads(STOCK, "pickle", data)
    assert loads(JsonPlusSerializer(pickle_fallback=True), "pickle", data) == typical()


def test_pickle_fallback_takes_what_msgpack_refuses():
    serde = JsonPlusSerializer(pickle_fallback=True)
    assert dumps(serde, [Box(1j)]) == serde.dumps_typed([Box(1j)])
    cycle = Box(None)
    cycle.item = in_lists(200, cycle)
    loaded = loads(serde, *dumps(serde, cycle))
    assert nest(lambda outer: outer[0], 200, loaded.item) is loaded


@versions.needs("transcript")
def test_pickle_fallback_does_not_take_a_transcript():
    with pytest.raises(InputError, match="transcripts"):
        dumps(JsonPlusSerializer(pickle_fallback=True), [TranscriptWrite("t", 0, 0)])


def test_a_custom_ext_hook_sees_every_message():
    serde = JsonPlusSerializer(__unpack_ext_hook__=lambda code, data: code)
    assert loads(serde, *dumps(serde, typical())) == [5] * 6


def test_patched_methods_are_called():
    serde = JsonPlusSerializer()
    serde.dumps_typed = lambda value: ("mine", bytearray(b"x"))
    serde.loads_typed = lambda stored: "mine"
    assert repr(dumps(serde, typical())) == "('mine', b'x')"
    assert loads(serde, *STOCK.dumps_typed(typical())) == "mine"


def test_a_patch_to_langgraphs_packer_is_followed(monkeypatch):
    dumps(STOCK, typical())
    monkeypatch.setattr(jsonplus, "_msgpack_default", lambda obj: type(obj).__name__)
    assert loads(STOCK, *dumps(STOCK, [1j, HumanMessage("a")])) == ["complex", "HumanMessage"]


@pytest.mark.parametrize("value", [b"x" * 200, bytearray(200), [b"x" * 200], typical()])
@pytest.mark.parametrize("serde", [STOCK, SUBCLASS])
def test_a_loaded_value_outlives_the_buffer_that_it_came_from(serde, value):
    type_, data = dumps(serde, value)
    buffer = bytearray(data)
    loaded = loads(serde, type_, memoryview(buffer))
    buffer.clear()  # Refused while any view of it is alive.
    assert (type(loaded), loaded) == (type(value), value)


def test_an_error_names_the_innermost_type():
    with pytest.raises(InputError, match="lock is not serializable"):
        dumps(STOCK, [Send("node", Box(threading.Lock()))])


def test_an_interrupt_is_not_taken_for_a_bad_value():
    class Slow:
        def model_dump(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dumps(JsonPlusSerializer(pickle_fallback=True), [Box(Slow())])


def test_a_value_over_the_size_limit_is_refused():
    # Zeroed pages that nobody reads take no memory.
    assert len(dumps(STOCK, bytes(MAX_VALUE_BYTES))[1]) == 2**30
    with pytest.raises(InputError, match="over the limit of 1 GiB"):
        dumps(STOCK, bytes(MAX_VALUE_BYTES + 1))


@pytest.mark.parametrize("value", ["x" * 101, ["x" * 60] * 2, typical()])
def test_the_size_limit_holds_for_every_type(monkeypatch, value):
    monkeypatch.setattr(edgeckpt.serde, "MAX_VALUE_BYTES", 100)
    with pytest.raises(InputError, match="over the limit"):
        dumps(STOCK, value)


@pytest.mark.parametrize("serde", [STOCK, SUBCLASS])
@pytest.mark.parametrize(
    ("wrap", "limit"),
    [
        (lambda inner: [inner], MAX_CONTAINER_DEPTH),
        (lambda inner: {1: inner}, MAX_CONTAINER_DEPTH),
        (Box, MAX_OBJECT_DEPTH),
        (DeltaSnapshot, MAX_OBJECT_DEPTH),
        (lambda inner: Send("node", inner), MAX_OBJECT_DEPTH),
    ],
)
def test_nesting_is_refused_just_past_the_limit(serde, wrap, limit):
    assert loads(serde, *dumps(serde, nest(wrap, limit))) == nest(wrap, limit)
    for depth in (limit + 1, 2000):
        with pytest.raises(InputError, match=f"nested over the limit of {limit} deep"):
            dumps(serde, nest(wrap, depth))


def test_a_message_may_hold_all_but_two_levels():
    def message(depth):
        return ToolMessage("", id="1", tool_call_id="c", artifact=in_lists(depth))

    deepest = message(MAX_CONTAINER_DEPTH - 2)
    assert dumps(STOCK, deepest) == STOCK.dumps_typed(deepest)
    assert loads(STOCK, *dumps(STOCK, deepest)) == deepest
    for depth in (MAX_CONTAINER_DEPTH - 1, 2000):
        with pytest.raises(InputError, match="nested over the limit"):
            dumps(STOCK, message(depth))


def test_the_deepest_value_loads_again_in_a_pool_thread():
    value = nest(lambda inner: Box(in_lists(MAX_CONTAINER_DEPTH - 2, inner)), MAX_OBJECT_DEPTH)
    with ThreadPoolExecutor(1) as pool:
        stored = pool.submit(dumps, STOCK, in_lists(MAX_CONTAINER_DEPTH, value)).result()
        loaded = pool.submit(loads, STOCK, *stored).result()
    assert stored == dumps(STOCK, loaded)


@pytest.mark.parametrize("serde", [STOCK, SUBCLASS])
def test_a_value_that_contains_itself_is_refused(serde):
    plain, message, send = [], HumanMessage("a"), Send("node", None)
    plain.append(plain)
    message.additional_kwargs["self"] = message
    send.arg = in_lists(240, send)  # The stock serializer overflows the C stack on this one.
    for value in (plain, message, send):
        with pytest.raises(InputError, match="contains itself"):
            dumps(serde, value)


@pytest.fixture
def upgraded(monkeypatch):
    """Patches made through this come before the first use of the fast path."""
    monkeypatch.setattr(edgeckpt.serde, "_checked_fast_path", cache(selfcheck.trusted))
    return monkeypatch


def trusted_classes():
    return {kind.cls.__name__ for kind in edgeckpt.serde._checked_fast_path().kinds}


class MessageWithNewField(HumanMessage):
    lang: str = "en"


class MessageWithNewPrivate(HumanMessage):
    _tokens: list = PrivateAttr(default_factory=list)


class MessageWithNewValidator(HumanMessage):
    @field_validator("content")
    @classmethod
    def rare(cls, content):
        return "plain" if content == "rare" else content


class MessageWithNewConstraint(HumanMessage):
    name: Annotated[str | None, StringConstraints(max_length=99)] = None


class MessageWithNewExclusion(HumanMessage):
    name: str | None = Field(default=None, exclude=True)


class MessageWithNewInit(HumanMessage):
    def __init__(self, content, **fields):
        super().__init__(content.strip() if isinstance(content, str) else content, **fields)


class MessageWithNoChange(HumanMessage):
    pass


@pytest.mark.parametrize(
    "cls",
    [
        MessageWithNewField,
        MessageWithNewPrivate,
        MessageWithNewValidator,
        MessageWithNewConstraint,
        MessageWithNewExclusion,
        MessageWithNewInit,
        MessageWithNoChange,
    ],
)
def test_a_changed_message_class_loses_its_shortcut_alone(upgraded, cls):
    key = (cls.__module__, cls.__name__)
    if versions.HAS["allowlist"]:
        upgraded.setattr(_msgpack, "SAFE_MSGPACK_TYPES", _msgpack.SAFE_MSGPACK_TYPES | {key})
    upgraded.setattr(selfcheck, "KINDS", (KINDS[0]._replace(cls=cls), *KINDS[1:]))
    changed = cls("rare", id="1", name="n")
    changed.content = " padded " if cls is MessageWithNewInit else "rare"
    assert_as_stock([changed, *typical()])
    unchanged = {"MessageWithNoChange"} if cls is MessageWithNoChange else set()
    assert (
        trusted_classes() == {"SystemMessage", "AIMessage", "ToolMessage", "Document"} | unchanged
    )


def test_a_change_inside_a_known_validator_is_noticed(upgraded):
    value = typical()
    upgraded.setattr(
        "langchain_core.messages.ai.create_tool_call", lambda **call: call | {"version": 2}
    )
    stored = dumps(STOCK, value)
    assert loads(STOCK, *stored) == STOCK.loads_typed(stored)
    assert trusted_classes() == {"HumanMessage", "SystemMessage", "ToolMessage", "Document"}


@versions.needs("allowlist")
def test_a_class_dropped_from_the_safe_list_is_blocked(upgraded):
    safe = _msgpack.SAFE_MSGPACK_TYPES - {(ToolMessage.__module__, "ToolMessage")}
    upgraded.setattr(_msgpack, "SAFE_MSGPACK_TYPES", safe)
    strict = JsonPlusSerializer(allowed_msgpack_modules=None)
    assert type(loads(strict, *dumps(strict, typical()))[3]) is dict


def test_a_new_wire_format_for_models_is_followed(upgraded):
    upgraded.setattr(jsonplus, "EXT_PYDANTIC_V2", 55)
    assert_as_stock(typical())
    assert trusted_classes() == set()


def test_a_private_name_that_goes_costs_only_the_fast_path(upgraded):
    upgraded.setattr(stock_serializer, "_DEFAULT", None)
    assert_as_stock(typical())
    assert edgeckpt.serde._checked_fast_path() is None
