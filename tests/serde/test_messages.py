"""The fast path gives the stock serializer's bytes and objects, whatever a message holds."""

import copy
from collections import deque

import ormsgpack
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from langchain_core.documents import Document
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    ChatMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command, Send

from edgeckpt.compat.private import DeltaSnapshot
from tests.serde import providers
from tests.serde.support import (
    ODD,
    STOCK,
    TOTALS,
    Box,
    Note,
    assert_as_stock,
    assert_same_objects,
    dicts_in,
    dumps,
    loads,
    typical,
)
from tests.support import versions
from tests.support.marks import slow

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
seeded = settings(
    max_examples=120,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def single_edits(fields):
    """Change `fields` in place in every small way, one at a time, yielding after each."""
    for target in list(dicts_in(fields)):
        before = dict(target)
        edits = [{**before, key: odd} for key in before for odd in ODD]
        edits += [{**before, key: 1} for key in ("extras", "content_blocks", "input_token_details")]
        for key in before:
            rest = {other: item for other, item in before.items() if other != key}
            edits += [rest, {**rest, key: before[key]}, {**rest, "other": before[key]}]
        for edited in [*edits, before]:
            target.clear()
            target.update(edited)
            if "id" in fields:  # Without one, each load makes up its own.
                yield


text = st.text(max_size=8)
plain = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | text | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=4,
)
anything = plain | st.sampled_from(ODD).map(copy.deepcopy)
mappings = st.dictionaries(text, anything, max_size=2)
blocks = st.fixed_dictionaries({"type": st.sampled_from(["text", "tool_call"]), "text": anything})
calls = st.fixed_dictionaries({"name": text, "args": mappings, "id": st.none() | text})
counts = st.dictionaries(st.sampled_from(["audio", "cache_read", "reasoning", "x"]), st.just(1))
usages = st.fixed_dictionaries(
    {key: st.integers(0, 10**6) for key in TOTALS},
    optional={"input_token_details": counts, "output_token_details": counts, "cost": plain},
)


def built(cls, required=(), **optional):
    return st.fixed_dictionaries(
        {"content": text | st.lists(text | blocks, max_size=2), "id": st.none() | text}
        | dict(required),
        optional={"name": text, "additional_kwargs": mappings, **optional},
    ).map(lambda fields: cls(**fields))


messages = st.one_of(
    built(HumanMessage, extra_field=anything),
    built(SystemMessage, response_metadata=mappings),
    built(AIMessage, tool_calls=st.lists(calls, max_size=2), usage_metadata=usages),
    built(ToolMessage, {"tool_call_id": text}, artifact=anything, status=st.just("error")),
    built(Note, mood=text) | built(AIMessageChunk) | built(ChatMessage, {"role": text}),
    text.map(RemoveMessage),
)
WRAPPERS = [
    lambda value: value,
    lambda value: {"messages": value, 1: None},
    lambda value: Send("tools", {"state": value}),
    lambda value: Command(update=[deque([value])], goto="node"),
    DeltaSnapshot,
]
allowlists = st.sampled_from(
    [STOCK]
    if not versions.HAS["allowlist"]
    else [
        STOCK,
        JsonPlusSerializer(allowed_msgpack_modules=None),
        JsonPlusSerializer(allowed_msgpack_modules=[Note]),
        JsonPlusSerializer(allowed_msgpack_modules=None).with_msgpack_allowlist([Box]),
    ]
)


@seeded
@given(st.lists(messages, max_size=3), st.sampled_from([*WRAPPERS, Box]), allowlists)
def test_messages_match_the_stock_serializer(value, wrap, serde):
    assert_as_stock(wrap(value), serde)


@seeded
@given(messages, st.data())
def test_a_message_changed_in_place_after_a_dump_matches(message, data):
    assert_as_stock(message)
    for _ in range(2):
        name = data.draw(st.sampled_from([*type(message).model_fields, "added"]))
        setattr(message, name, data.draw(anything))
        assert_as_stock(message)


@pytest.mark.parametrize("index", range(6))
def test_every_single_edit_of_a_message_matches(index):
    message = typical()[index]
    for _ in single_edits(vars(message)):
        assert_as_stock(message)


@pytest.mark.parametrize("index", range(6))
def test_messages_stored_by_other_versions_load_as_stock(index):
    message = typical()[index]
    cls, fields = type(message), message.model_dump()
    for _ in single_edits(fields):
        _, model = STOCK.dumps_typed([cls.__module__, cls.__name__, 0, "model_validate_json"])
        try:
            _, packed = STOCK.dumps_typed(fields)
        except TypeError:
            continue
        ext = ormsgpack.Ext(5, model.replace(b"\0", packed))
        assert_same_objects(STOCK, *STOCK.dumps_typed(ext))


@pytest.fixture
def pydantic_calls(monkeypatch):
    """The messages that went through `model_dump` or validation."""
    loads(STOCK, *dumps(STOCK, typical()))  # The self-check uses both.
    seen = []

    def watch(cls, name):
        original = getattr(cls, name)

        def watched(self, *args, **kwargs):
            seen.append(name)
            return original(self, *args, **kwargs)

        monkeypatch.setattr(cls, name, watched)

    for cls in BaseMessage, Document:
        watch(cls, "model_dump")
        watch(cls, "__init__")
    return seen


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize("allowed", [True, None])
def test_typical_messages_skip_pydantic_wherever_they_are(pydantic_calls, wrap, allowed):
    serde, value = versions.stock_serializer(allowed), wrap(typical())
    pydantic_calls.clear()
    loaded = loads(serde, *dumps(serde, value))
    assert pydantic_calls == []
    assert loaded == value


@pytest.mark.parametrize(
    "make",
    [
        *(providers.anthropic, providers.gemini, providers.openai, providers.ollama),
        *slow(providers.from_the_anthropic_package, providers.from_the_gemini_package),
    ],
)
def test_a_providers_reply_skips_pydantic(pydantic_calls, make):
    reply = make()
    assert_as_stock([reply])
    pydantic_calls.clear()
    loads(STOCK, *dumps(STOCK, [reply]))
    assert pydantic_calls == []


def test_a_subclass_of_the_serializer_takes_no_shortcut(pydantic_calls):
    serde, value = type("Mine", (JsonPlusSerializer,), {})(), typical()
    pydantic_calls.clear()
    assert loads(serde, *dumps(serde, value)) == value
    assert pydantic_calls == ["model_dump"] * 6 + ["__init__"] * 6


def test_loads_share_nothing_mutable():
    def mutables(loaded):
        for message in loaded:
            yield from (message, message.model_fields_set)
            if message.__pydantic_extra__ is not None:
                yield message.__pydantic_extra__
            for each in dicts_in(vars(message)):
                yield each
                yield from (item for item in each.values() if isinstance(item, list))

    stored = dumps(STOCK, typical() * 2)
    found = list(mutables(loads(STOCK, *stored) + loads(STOCK, *stored)))
    assert len({id(each) for each in found}) == len(found)
