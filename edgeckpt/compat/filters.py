"""The saver's filter on checkpoint metadata: how it finds a field, and how it compares values.

`items/filters.py` builds the store's operators on the same functions.
"""

import operator
from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any


def matches(metadata: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """There are no operators, and a nested dict must be equal as a whole."""
    return all(equal(lookup(metadata, name), value) for name, value in wanted.items())


def lookup(value: Any, name: Any) -> Any:
    """The field with exactly that name, or else at that dotted path. A missing field is None."""
    while isinstance(value, Mapping):
        if name in value or not isinstance(name, str) or "." not in name:
            return value.get(name)
        outer, name = name.split(".", 1)
        value = value.get(outer)
    return None


def equal(stored: Any, wanted: Any) -> bool:
    """Deep equality. Tuples and lists compare alike, since a tuple is stored as a list."""
    pairs = [(stored, wanted)]
    while pairs:
        a, b = pairs.pop()
        if isinstance(a, list | tuple) and isinstance(b, list | tuple):
            if len(a) != len(b):
                return False
            pairs += zip(a, b, strict=True)
        elif isinstance(a, Mapping) and isinstance(b, Mapping):
            if a.keys() != b.keys():
                return False
            pairs += ((a[name], b[name]) for name in a)
        elif not holds(operator.eq, a, b):
            return False
    return True


def holds(relation: Callable[[Any, Any], Any], a: Any, b: Any) -> bool:
    """False if `a` and `b` cannot be compared. As in JSON, 1 equals 1.0, and True is no number."""
    if (type(a) is bool) != (type(b) is bool) and isinstance(a, Number) and isinstance(b, Number):
        return False
    try:
        return bool(relation(a, b))
    except (TypeError, ValueError, ArithmeticError):  # unlike kinds; an array; a decimal NaN
        return False
