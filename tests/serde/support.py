"""Values of every kind, and their comparison with the stock serializer's."""

import dataclasses
import enum
import uuid
from collections import OrderedDict, deque
from datetime import datetime, timezone

import pytest
from langchain_core.documents import Document
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Send
from pydantic import BaseModel, PrivateAttr

from edgeckpt.errors import InputError
from edgeckpt.serde.serializer import Serializer

STOCK = JsonPlusSerializer()
SUBCLASS = type("Subclass", (JsonPlusSerializer,), {})()


def serializer(serde=STOCK):
    return Serializer(serde, "db", None)


def dumps(serde, value):
    return serializer(serde).dumps(value, "value")


def loads(serde, type_, data):
    return serializer(serde).loads((type_, data))


class Note(HumanMessage):
    mood: str = "calm"
    _seen: list = PrivateAttr(default_factory=list)


class Point(BaseModel):
    x: int


@dataclasses.dataclass
class Box:
    item: object


class Colour(str, enum.Enum):
    RED = "red"


class Text(str):
    pass


def state(value):
    """Everything that tells one loaded value from another: types, order and pydantic's slots."""
    if isinstance(value, BaseModel):
        slots = [vars(value), value.__pydantic_extra__, value.__pydantic_private__]
        return type(value), state(slots), value.model_fields_set
    if isinstance(value, dict):
        return type(value), [(state(key), state(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | deque):
        return type(value), [state(item) for item in value]
    if isinstance(value, Send):
        return Send, value.node, state(value.arg)
    if dataclasses.is_dataclass(value):
        return type(value), state([getattr(value, f.name) for f in dataclasses.fields(value)])
    return type(value), repr(value)


def assert_same_objects(serde, type_, data):
    assert state(loads(serde, type_, data)) == state(serde.loads_typed((type_, data)))


def assert_as_stock(value, serde=STOCK):
    try:
        expected = serde.dumps_typed(value)
    except TypeError:
        with pytest.raises(InputError):
            dumps(serde, value)
    else:
        assert dumps(serde, value) == expected
        assert_same_objects(serde, *expected)


TOTALS = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}
RAW_CALLS = [{"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}]
ODD = [
    *(None, True, 7, 2.0, 2**64, "", "7", "\ud800", b"7", bytearray(b"7"), Text("a"), Colour.RED),
    *([], (), ("a",), [7], [b"a"], [["a"]], [{}], [None], {"a"}, deque("a"), range(2)),
    *({}, {1: 2}, {b"a": 1}, {(1, 2): 3}, {Colour.RED: 1}, {Text("a"): 1}, OrderedDict(a=1)),
    *({"tool_calls": RAW_CALLS}, [{"name": "f", "args": "{", "id": None, "error": None}]),
    *(
        uuid.UUID(int=1),
        datetime(2020, 1, 2, tzinfo=timezone.utc),
        Point(x=1),
        Box(1),
        ValueError("a"),
    ),
    HumanMessage("inner", id="i"),
]


def typical():
    usage = TOTALS | {
        "input_token_details": {"audio": 0, "cache_read": 1, "ephemeral": 2},
        "output_token_details": {"audio": 0, "reasoning": 1},
    }
    call = {"name": "f", "args": {"q": "é"}, "id": "c"}
    return [
        SystemMessage("Be brief.", id="0"),
        HumanMessage(["Look:", {"type": "image", "url": "u"}], id="1", name="ann"),
        AIMessage("", id="2", tool_calls=[call], usage_metadata=usage),
        ToolMessage("found", id="3", tool_call_id="c", artifact={"rows": [1]}),
        AIMessage("Done.", id="4", response_metadata={"model": "m"}, usage_metadata=TOTALS),
        Document("A page.", id="5", metadata={"source": "a.txt", "page": 1}),
    ]


def dicts_in(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from dicts_in(item)


def nest(wrap, depth, value=0):
    for _ in range(depth):
        value = wrap(value)
    return value


def in_lists(depth, value=0):
    return nest(lambda inner: [inner], depth, value)
