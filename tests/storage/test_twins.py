"""White-box: the C functions that pack and measure rows give what their Python twins do."""

import enum
from collections import OrderedDict, defaultdict
from random import Random

import msgpack
import pytest

from edgeckpt.checkpoints.records import IndexRow
from edgeckpt.storage import Encoded, encoding
from edgeckpt.storage.wal import records, room
from tests.support.twins import assert_no_leak, needs, twin_of

pytestmark = needs("edgeckpt.storage._rows")

SIZES = [0, 1, 15, 16, 31, 32, 255, 256, 2040, 2050, 4056, 4057, 65_535, 65_536]
NUMBERS = [sign * (1 << bits) + off for sign in (1, -1) for bits in range(64) for off in (0, 1)]
NUMBERS += [number - 1 for number in NUMBERS if number > -(1 << 63)]


class Reversed(tuple):
    def __iter__(self):
        return reversed(self[:])


ODD = [
    "lone \ud800",
    (1 << 64) - 1,
    bytearray(b"a"),
    Encoded(b"a"),
    enum.IntEnum("Level", "LOW").LOW,
    OrderedDict(a=1),
    defaultdict(dict, a={}),
    msgpack.ExtType(1, b"a"),
    Reversed((1, 2)),
]


def record(rng, depth=0):
    count = rng.choice([0, 1, 2, 3, 15, 16]) if depth < 2 else 1
    match rng.randrange(10 if depth < 30 else 7):
        case 0:
            return rng.choice([None, True, False, 0.0, -1.5, float("inf"), rng.random()])
        case 1 | 2:
            return rng.choice(NUMBERS)
        case 3:
            return rng.choice("aé€😀") * rng.choice(SIZES[:-2])
        case 4:
            return rng.randbytes(rng.choice(SIZES[:-2]))
        case 5:
            return IndexRow((1, 2), 3, 4)
        case 6:
            return rng.choice(ODD) if rng.random() < 0.1 else ""
        case 7 | 8:
            return rng.choice([list, tuple])(record(rng, depth + 1) for _ in range(count))
    return {rng.choice([str, int])(number): record(rng, depth + 1) for number in range(count)}


def test_a_record_is_packed_to_the_same_bytes():
    twin, deep = twin_of(encoding), []
    for _ in range(100):
        deep = [deep]
    long = [make(size) for size in SIZES for make in (bytes, "a".__mul__, [0].__mul__)]
    long += [dict.fromkeys(range(size)) for size in SIZES]
    for value in (*NUMBERS, *ODD, *long, deep, *(record(Random(seed)) for seed in range(300))):
        assert encoding.pack(value) == twin.pack(value)


@pytest.mark.parametrize("value", [object(), 1 << 64, [{"a": {1}}]])
def test_what_msgpack_refuses_is_refused(value):
    with pytest.raises((TypeError, OverflowError)):
        encoding.pack(value)


def rows(rng):
    """Changes, and an overlay's recent and settled rows, that share keys and beginnings."""
    content = rng.randbytes(9000)

    def value():
        start = content[: rng.choice(SIZES)]
        return rng.choice([None, start, start, start[::-1], Encoded(start)])

    keys = [tag + rng.randbytes(rng.randrange(30)) for tag in (b"a", b"b", b"c") for _ in range(7)]
    return [{key: value() for key in rng.sample(keys, rng.randrange(20))} for _ in range(3)]


def test_changes_make_the_same_record_and_the_same_claim():
    twin_records, twin_room = twin_of(records), twin_of(room)
    for seed in range(300):
        case, claim = rows(Random(seed)), seed**3
        assert records.pack_record(*case, claim) == twin_records.pack_record(*case, claim)
        assert room.growth(*case, b"ac") == twin_room.growth(*case, b"ac")


@pytest.mark.parametrize("changes", [{"key": b""}, {b"key": "value"}, [], None])
def test_changes_that_are_not_rows_are_refused(changes):
    for function, last in (records.pack_record, 0), (room.growth, b"a"):
        with pytest.raises(TypeError):
            function(changes, {}, {}, last)


def test_nothing_leaks():
    for value in [b"a" * 3000, 1.5, {"a": None}], [b"a" * 3000, "\ud800"], [b"a" * 3000, object()]:
        assert_no_leak(encoding.pack, value, watched=value)
    changes, *overlay = rows(Random(5))
    for case in changes, changes | {b"a": 1}:
        assert_no_leak(records.pack_record, case, *overlay, 5, watched=case)
        assert_no_leak(room.growth, case, *overlay, b"a", watched=case)
