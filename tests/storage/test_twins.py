"""White-box: the C functions that pack rows and log them give what their Python twins do."""

import enum
from collections import OrderedDict, defaultdict
from random import Random
from types import SimpleNamespace

import msgpack
import pytest

from edgeckpt.checkpoints.records import IndexRow
from edgeckpt.storage import Encoded, encoding
from edgeckpt.storage.codec import Codec
from edgeckpt.storage.overlay import Overlay
from edgeckpt.storage.tables import TABLES
from edgeckpt.storage.wal import records
from edgeckpt.storage.wal.records import HEAD_BYTES, LARGEST_RECORD
from edgeckpt.storage.wal.room import Room
from edgeckpt.storage.wal.tail import Tail
from edgeckpt.storage.wal.usual_record import usual_record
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


class Reversing:
    """A cipher that always gives the same bytes."""

    def encrypt(self, plaintext):
        return "reversed", plaintext[::-1]


def call(rng):
    """The arguments of `usual_record`. Changes and overlay share keys, and beginnings of rows."""
    content = rng.choice([rng.randbytes(70_000), rng.randbytes(50) * 1400])
    keys = [table.tag + rng.randbytes(rng.randint(1, 30)) for table in TABLES for _ in range(9)]

    def rows(most):
        starts = [content[: rng.choice(SIZES[:8] * 9 + SIZES)] for _ in range(rng.randint(1, most))]
        return {rng.choice(keys): rng.choice([None, s, s, s[::-1], Encoded(s)]) for s in starts}

    def usually(usual, rare):
        return rare if rng.random() < 0.04 else usual

    room, salt, end = Room.__new__(Room), rng.randbytes(8), rng.randrange(24, 99_999)
    room.places = [usually((key[:2], key + b"\1"), (key[:2], key)) for key in sorted(keys)]
    room.places = list({place[0]: place for place in room.places}.values())
    room.wal_bytes, room._cap, room._used_bytes = usually(1 << 20, end + 99), None, 0
    room.allocated, room.most = usually(1 << 22, 0), usually(1 << 22, 0)
    file = SimpleNamespace(
        failed=usually(False, True),
        flushed_size=usually(1 << 20, end + 99),
        last_flush=(rng.choice([salt, b"another"]), rng.randrange(end)),
    )
    settled = rows(20)
    overlay = Overlay(rows(45), settled, sorted(settled))
    tail = Tail(salt, 7, file, overlay, end, rng.randrange(end), 1 << 20, usually(b"seal", b""))
    codec = Codec("", rng.choice([None, Reversing()]))
    return tail, rows(9), room, codec, rng.random() < 0.5


def general_record(tail, changes, room, codec, deferred):
    """What the writer logs, if it needs neither to read LMDB nor to grow a file."""
    unreadable = SimpleNamespace(rows=lambda _: SimpleNamespace(place_of=lambda _: None))
    claim = room.add_claim(unreadable, tail, changes)
    if claim is None or claim > room.allocated or tail.file.failed or not tail.seal:
        return None
    body = records.encode(codec, tail.overlay, changes, claim, deferred)
    space = min(room.wal_bytes, tail.file.flushed_size) - tail.end - 2 * HEAD_BYTES
    fits = len(body) <= min(LARGEST_RECORD, space)
    return tail.next_record(body, changes, claim) if fits else None


def test_the_usual_record_is_that_of_the_general_way():
    taken = 0
    for seed in range(1000):
        arguments = call(Random(seed))
        usual = usual_record(*arguments)
        assert usual == general_record(*arguments)
        taken += usual is not None
    assert 300 < taken < 800


@pytest.mark.parametrize("changes", [{"key": b""}, {b"key": "value"}])
def test_changes_that_are_not_rows_are_declined(changes):
    for seed in range(9):
        tail, _, *rest = call(Random(seed))
        assert usual_record(tail, changes, *rest) is None


def test_nothing_leaks():
    for value in [b"a" * 3000, 1.5, {"a": None}], [b"a" * 3000, "\ud800"], [b"a" * 3000, object()]:
        assert_no_leak(encoding.pack, value, watched=value)
    for seed in range(6):
        tail, changes, room, codec, deferred = call(Random(seed))
        watched = *tail[2:4], *changes, *tail.overlay
        for one in codec, Codec("", object()):  # the second fails to encrypt
            assert_no_leak(usual_record, tail, changes, room, one, deferred, watched=watched)
