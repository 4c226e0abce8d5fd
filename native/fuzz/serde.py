"""Compares `Serializer` with the stock serializer. .ci/fuzz runs it on a sanitized C module."""

import argparse
import logging
import sys
import time
import warnings
from collections import Counter
from contextlib import suppress
from importlib.util import find_spec
from itertools import count
from random import Random

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from edgeckpt.errors import InputError
from edgeckpt.serde import shortcuts
from native.fuzz import values
from tests.serde.providers import gemini
from tests.serde.support import Box, Point, serializer, state, typical

# With an allowlist, a damaged name is never imported or called.
STOCK = JsonPlusSerializer(allowed_msgpack_modules=[Box, Point])


def outcome(load, stored):
    try:
        loaded = load(stored)
    except Exception as error:
        return type(error), str(error)
    return state(loaded)


def try_value(rng: Random, tally: Counter[str]) -> None:
    ours, value = serializer(STOCK), values.value(rng)
    try:
        stored = STOCK.dumps_typed(value)
    except TypeError:
        with suppress(InputError):
            ours.dumps(value, "value")
            raise AssertionError("only the stock serializer refuses the value") from None
        tally["values refused"] += 1
        return
    assert ours.dumps(value, "value") == stored, "the bytes differ"
    tally["values"] += 1
    tally["values packed wholly in C"] += type(shortcuts(STOCK)[0](value)) is tuple
    type_, data = stored[0], bytes(stored[1])
    for each in data, *(values.damaged(rng, data) for _ in range(4)):
        expected = outcome(STOCK.loads_typed, (type_, each))
        if outcome(ours.loads, (type_, each)) != expected:
            # A message that has lost its id makes up a new one at each load.
            assert outcome(STOCK.loads_typed, (type_, each)) != expected, "the objects differ"
        tally["loads"] += 1


def try_without_memory(rng: Random, tally: Counter[str]) -> None:
    """Fail one allocation. The values never reach ormsgpack, which would abort the process."""
    from _testcapi import remove_mem_hooks, set_nomemory

    dumps, loads = shortcuts(STOCK)
    value = [values.plain(rng), [values.text(rng)] * rng.randrange(99), *typical(), gemini()]
    stored = STOCK.dumps_typed(value)
    for call, argument in (dumps, value), (dumps, [value, Box(1), value]), (loads, stored):
        expected, failing = state(call(argument)), int(200 ** rng.random()) - 1
        try:
            set_nomemory(failing, failing + 1)
            try:
                result = call(argument)
            finally:
                remove_mem_hooks()
        except MemoryError:
            tally["failed allocations"] += 1
        else:
            assert state(result) == expected, "a failed allocation changed the result"


def main() -> None:
    parser = argparse.ArgumentParser(prog=".ci/fuzz")
    parser.add_argument("seconds", type=float, nargs="?", default=20)
    parser.add_argument("seed", type=int, nargs="?", default=0, help="of the first round")
    options = parser.parse_args()
    if shortcuts(STOCK)[0](1) is NotImplemented:
        raise SystemExit("fuzz: the serializer's C module is not in use")
    logging.disable()
    warnings.simplefilter("ignore")

    tally, can_fail_allocations = Counter(), find_spec("_testcapi") is not None
    deadline = time.monotonic() + options.seconds
    for seed in count(options.seed):
        rng = Random(seed)
        try:
            try_value(rng, tally)
            if can_fail_allocations and seed % 4 == 0:
                try_without_memory(rng, tally)
        except Exception:
            print(f"To repeat this round: .ci/fuzz 0 {seed}", file=sys.stderr)
            raise
        if time.monotonic() >= deadline:
            break
    counts = ", ".join(f"{number} {name}" for name, number in sorted(tally.items()))
    print(f"fuzz: no fault in the serializer: {counts}")


if __name__ == "__main__":
    main()
