"""Seeded values for the serializer, and damage for their bytes."""

import struct
from collections import OrderedDict
from copy import deepcopy
from random import Random

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.types import Send

from edgeckpt.compat.private import DeltaSnapshot
from tests.serde.support import ODD, TOTALS, Box, dicts_in, in_lists

# Each side of the widths of msgpack's lengths, and of the C code's first buffer and its splices.
_SIZES = [1, 8, 16, 24, 32, 48, 192, 256, 2048]
_KEYS = ["type", "id", "name", "args", "tool_calls", "audio", "input_tokens", "", "é"]
_COUNTS = ["audio", "cache_creation", "cache_read", "reasoning", "other"]
_TAGS = bytes([0x00, 0x05, 0x7F, 0x80, 0x81, 0x90, 0x91, 0xA0, 0xA1, *range(0xC0, 0xE1), 0xFF])


def size(rng: Random) -> int:
    if rng.random() < 0.004:
        return 65536 - rng.choice([0, 1, rng.randrange(300)])
    return rng.choice(_SIZES) - rng.randrange(2) if rng.random() < 0.4 else rng.randrange(12)


def text(rng: Random) -> str:
    length = size(rng)
    letters = rng.choices("ab" if rng.random() < 0.8 else "a\0é漢😀", k=min(length, 50))
    return "".join(letters).ljust(length, "x")


def plain(rng: Random, depth: int = 2) -> object:
    match rng.randrange(9 if depth else 6):
        case 0:
            return rng.choice([None, True, False])
        case 1:
            number = rng.choice([1, -1]) * 2 ** rng.randrange(65) + rng.randint(-1, 1)
            return min(max(number, -(2**63)), 2**64 - 1)
        case 2:
            return struct.unpack("d", rng.randbytes(8))[0]
        case 3:
            return rng.randbytes(size(rng))
        case 4 | 5:
            return text(rng)
        case 6:
            return mapping(rng, depth - 1)
        case 7:
            return [plain(rng, 0)] * min(size(rng), 60)
    return rng.choice([list, tuple])(plain(rng, depth - 1) for _ in range(rng.randrange(4)))


def mapping(rng: Random, depth: int = 1) -> dict:
    count = rng.choice([0, 0, 1, 2, 3, 20 if not depth else 1])
    return {rng.choice([*_KEYS, text(rng)]): plain(rng, depth) for _ in range(count)}


def usage(rng: Random) -> dict:
    items = list(TOTALS.items())
    for key in rng.sample(
        ["input_token_details", "output_token_details", "cost"], rng.randrange(4)
    ):
        items.append((key, {name: size(rng) for name in rng.sample(_COUNTS, rng.randrange(5))}))
    if rng.random() < 0.3:
        rng.shuffle(items)
    return dict(items)


def model(rng: Random) -> object:
    """A message or a document. One in three is changed into a shape that validation may refuse."""
    cls = rng.choice([HumanMessage, SystemMessage, AIMessage, AIMessage, ToolMessage, Document])
    if cls is Document:
        made = Document(text(rng), id=rng.choice([None, text(rng)]), metadata=mapping(rng))
    else:
        own = {"tool_call_id": text(rng), "artifact": plain(rng)} if cls is ToolMessage else {}
        made = cls(rng.choice([text(rng), [text(rng), mapping(rng)]]), id=text(rng), **own)
        made.additional_kwargs, made.response_metadata = mapping(rng), mapping(rng)
    if cls is AIMessage:
        made.usage_metadata = rng.choice([None, usage(rng), usage(rng)])
        made.tool_calls = [
            {"name": text(rng), "args": mapping(rng), "id": text(rng), "type": "tool_call"}
            for _ in range(rng.randrange(3))
        ]
    if rng.randrange(3) == 0:
        target = rng.choice([vars(made), *dicts_in(vars(made))])
        key = rng.choice([*target, rng.choice(_KEYS)])
        if rng.random() < 0.2 and key != "id":  # Without an id, each load makes up its own.
            target.pop(key, None)
        else:
            target[key] = deepcopy(rng.choice(ODD)) if rng.random() < 0.6 else plain(rng)
    return made


def value(rng: Random, depth: int = 3) -> object:
    match rng.randrange(12 if depth else 6):
        case 0:
            return plain(rng)
        case 1:
            return rng.choice(ODD)
        case 2 | 3 | 4 | 5:
            return model(rng)
        case 6 | 7:
            return rng.choice([list, tuple])(value(rng, depth - 1) for _ in range(rng.randrange(5)))
        case 8 | 9:
            keys = rng.sample(["messages", text(rng), 1, -200, "a", "b", None, (1, 2)], 2)
            return {key: value(rng, depth - 1) for key in keys}
        case 10:
            return in_lists(rng.choice([1, rng.randrange(58, 68)]), value(rng, 0))
    wrap = rng.choice([Box, DeltaSnapshot, lambda v: Send("n", v), lambda v: OrderedDict(a=v)])
    return wrap(value(rng, depth - 1))


def damaged(rng: Random, data: bytes) -> bytes:
    result = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        tags = [at for at, byte in enumerate(result[:2000]) if byte >= 0x80]
        at = rng.choice(tags) if tags and rng.random() < 0.6 else rng.randrange(len(result) + 1)
        match rng.randrange(8):
            case 0:
                del result[at:]
            case 1:
                del result[at : at + rng.randint(1, 9)]
            case 2:
                result[at:at] = rng.choices(_TAGS, k=rng.randint(1, 4))
            case 3:
                result[at : at + 1] = rng.randbytes(1)
            case _:
                result[at : at + 1] = [rng.choice(_TAGS)]
    return bytes(result)
