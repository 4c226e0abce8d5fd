"""Search filters. A filter is validated before any item is read, and no item makes it raise."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from edgeckpt.compat.filters import equal, holds, lookup
from edgeckpt.errors import InputError

Predicate = Callable[[Any], bool]

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def compile_filter(conditions: object, path: str) -> Predicate:
    if not isinstance(conditions, Mapping):
        raise InputError(f"{path}: the filter is {conditions!r}. Give a dict of fields.")
    tests = []
    for name, wanted in conditions.items():
        if _is_operator(name):
            raise _unknown(name, path)
        tests.append((name, _condition(wanted, path)))
    return lambda value: (
        isinstance(value, Mapping) and all(test(lookup(value, name)) for name, test in tests)
    )


def _is_operator(name: object) -> bool:
    return isinstance(name, str) and name.startswith("$")


def _condition(wanted: Any, path: str) -> Predicate:
    if not isinstance(wanted, Mapping):
        return _comparison("$eq", wanted, path)
    if not any(map(_is_operator, wanted)):
        return compile_filter(wanted, path)
    tests = [_comparison(name, operand, path) for name, operand in wanted.items()]
    return lambda value: all(test(value) for test in tests)


def _comparison(name: str, operand: Any, path: str) -> Predicate:
    if name == "$eq":
        return lambda value: equal(value, operand)
    if name == "$ne":
        return lambda value: not equal(value, operand)
    if name not in _ORDERINGS:
        raise _unknown(name, path)
    if operand is None or isinstance(operand, Mapping | list | tuple | set):
        raise InputError(f"{path}: {name} cannot compare with {operand!r}. Give a number or text.")
    ordering = _ORDERINGS[name]
    return lambda value: holds(ordering, value, operand)


def _unknown(name: object, path: str) -> InputError:
    return InputError(
        f"{path}: unsupported operator {name!r} in a filter. "
        "Under a field's name, use $eq, $ne, $gt, $gte, $lt or $lte."
    )
