"""Testing the fast path against the installed LangChain and LangGraph, before its first use.

An upgrade that changes a message class or the stock serializer costs speed, never data.
"""

import logging
from collections import deque
from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any

from pydantic import BaseModel

from edgeckpt.compat.stock_serializer import snapshot_of, stock_ext_hook, strictest
from edgeckpt.limits import MAX_VALUE_BYTES
from edgeckpt.serde import native
from edgeckpt.serde.kinds import KINDS, Fields, Kind
from edgeckpt.serde.stock import FastPath

logger = logging.getLogger("edgeckpt")

_BLOCKS = [" a ", {"type": "text", "text": "é\n", "extras": {"z": None, "a": [1.0, b"\0", True]}}]
_TOTALS = {"input_tokens": 1, "output_tokens": 0, "total_tokens": 7}
# Every key is out of its declared order, which loading restores.
_USAGE = {
    "cost": 0.5,
    "output_token_details": {"reasoning": 6, "audio": 5},
    "input_token_details": {"other": 4, "cache_read": 3, "cache_creation": 2, "audio": 0},
    **dict(reversed(_TOTALS.items())),
}
_CALL = {"name": " f ", "args": {"b": [1], "a": None}, "id": None, "type": "tool_call"}

# For each class, a bare message and one with every field in use.
_BARE: Fields = {"content": " Text\r\n", "id": None}
_FULL: Fields = {
    "content": _BLOCKS,
    "additional_kwargs": {"z": 1, "a": None},
    "response_metadata": {"model_name": "m"},
    "name": " A b ",
    "id": "lc_1",
}
_SAMPLES: dict[str, tuple[Fields, Fields]] = {
    "human": (_BARE, _FULL),
    "system": (_BARE, _FULL),
    "ai": (
        _BARE | {"usage_metadata": _TOTALS},
        _FULL | {"tool_calls": [_CALL], "usage_metadata": _USAGE},
    ),
    "tool": (
        _BARE | {"tool_call_id": ""},
        _FULL | {"tool_call_id": " 1", "artifact": _BLOCKS, "status": "error"},
    ),
    "Document": (
        {"page_content": " Text\r\n"},
        {"page_content": "", "id": " 1", "metadata": {"z": _BLOCKS, "a": None}},
    ),
}

# The C code writes msgpack itself, so these have it choose between the formats of each type.
_PLAIN: list[object] = [
    [
        sign * 2**bits + step
        for bits in (5, 7, 8, 15, 16, 31, 32)
        for sign in (1, -1)
        for step in (-1, 0)
    ],
    (2**64 - 1, -(2**63), 0.0, -1.5, float("inf"), True, False, None, {1: {}, "": ()}),
    [(b"b" * size, "t" * size) for size in (0, 31, 32, 255, 256)],
    [([0] * size, dict.fromkeys(range(size))) for size in (15, 16)],
]


def trusted() -> FastPath | None:
    """A fast path for the message classes that pass, or None if the rest of it fails."""
    kinds = [kind for kind in KINDS if _passes(_is_declared_as_known, kind)]
    try:
        fast = FastPath(kinds)
        if not _passes(_agrees, fast):
            fast = FastPath([kind for kind in kinds if _passes(_agrees, FastPath([kind]))])
            if not _agrees(fast):
                raise ValueError("its bytes or its objects differ from ours")
    except Exception as error:
        logger.info("no fast path: the stock serializer is not as expected: %r", error)
        return None
    for kind in KINDS:
        if kind not in fast.kinds:
            logger.info("no fast path for %s: it is not as expected", kind.cls.__name__)
    if native.AVAILABLE:
        try:
            in_c = FastPath(fast.kinds, in_c=True)
            if not _agrees(in_c) or not _shortcuts_agree(in_c):
                raise ValueError("its bytes or its objects differ from the stock serializer's")
            return in_c
        except Exception as error:
            logger.info("the fast path runs in Python: the C code is not as expected: %r", error)
    return fast


def _passes(check: Callable[[Any], bool], subject: object) -> bool:
    try:
        return check(subject)
    except Exception:
        return False


def _is_declared_as_known(kind: Kind) -> bool:
    """Samples cannot show a rule that acts only on other values, but the declarations do."""
    cls = kind.cls
    decorators = cls.__pydantic_decorators__
    return (
        tuple(cls.model_fields) == kind.fields
        and cls.model_config == {"extra": "allow" if kind.has_extras else "ignore"}
        and tuple(decorators.model_validators) == kind.validators
        and cls.model_dump is BaseModel.model_dump
        and not (
            decorators.validators
            or decorators.root_validators
            or decorators.field_validators
            or decorators.field_serializers
            or decorators.model_serializers
            or decorators.computed_fields
            or cls.__private_attributes__
            or cls.__pydantic_post_init__
        )
        and not any(
            field.validation_alias
            or field.serialization_alias
            or field.exclude
            or getattr(field, "exclude_if", None)
            # The id turns numbers into strings, and we decline an id that is a number.
            or len(field.metadata) > (name == "id")
            for name, field in cls.model_fields.items()
        )
    )


def _agrees(fast: FastPath) -> bool:
    # The strictest allowlist: a class that it lets through is let through by every other.
    serde = strictest()
    hook = stock_ext_hook(serde)
    samples = _samples(fast)
    others = {
        1: "\ud800",
        (2, "a"): {frozenset([3])},
        "when": datetime(2000, 1, 2, tzinfo=timezone.utc),
    }
    for depth in range(4):  # deep enough to be done from the inside out
        others = {"held": deque([others, {depth}])}
    value = [samples, snapshot_of(samples), others]
    type_, data = serde.dumps_typed(value)
    if hook is None or type_ != "msgpack" or fast.dumps(serde, value) != (type_, data):
        return False
    ours, stock = (
        (_state([listed, rest]), type(snapshot), _state(snapshot))
        for listed, snapshot, rest in (fast.loads(hook, data), serde.loads_typed((type_, data)))
    )
    return ours == stock


def _shortcuts_agree(fast: FastPath) -> bool:
    serde = strictest()
    dumps, loads = fast.shortcuts(serde, MAX_VALUE_BYTES)
    for scalar in None, b"b", "t", 1:
        stored = serde.dumps_typed(scalar)
        if dumps(scalar) != stored or loads(stored) != serde.loads_typed(stored):
            return False
    value = [_samples(fast), _PLAIN]
    stored = serde.dumps_typed(value)
    return dumps(value) == stored and _state(loads(stored)) == _state(serde.loads_typed(stored))


def _samples(fast: FastPath) -> list[BaseModel]:
    return [_sample(kind, fields) for kind in fast.kinds for fields in _SAMPLES[kind.type]]


def _sample(kind: Kind, fields: Fields) -> BaseModel:
    message = kind.cls(**fields)
    # Undo what the constructor may have changed, so that loading shows the change again.
    vars(message).update(fields)
    return message


def _state(loaded: Any) -> object:
    """All that can be observed of a loaded sample. Unlike `==`, `repr` sees order and types."""
    samples, *others = loaded
    return repr(others), [
        (
            type(message),
            repr((vars(message), message.__pydantic_extra__, message.__pydantic_private__)),
            message.model_fields_set,
        )
        for message in samples
    ]
