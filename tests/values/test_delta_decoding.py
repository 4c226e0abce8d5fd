"""White-box: both delta decoders, on sparse segments and on deltas that cannot be trusted."""

from random import Random

import pytest
from msgpack import packb

from edgeckpt.values.delta import pieces
from native.fuzz import cases
from tests.values.support import DECODERS, needs_c

SEGMENTS = [(10, b"abcde"), (15, b""), (15, b"fgh"), (20, b"ijk"), (2**40, b"far")]


@pytest.fixture(params=DECODERS)
def decode(request):
    return DECODERS[request.param]


def outcome(decode, *arguments):
    try:
        return decode(*arguments)
    except ValueError as error:
        return error.args[0]


def test_copies_come_from_sparse_segments_and_may_cross_adjacent_ones(decode):
    delta = packb([[13, 4], b"-", [2**40, 3], b"", [20, 0], [22, 1]])
    assert decode(delta, SEGMENTS, 9) == b"defg-fark"


def test_views_are_read_and_bytes_are_returned(decode):
    value = decode(memoryview(packb([[1, 2]])), [(0, memoryview(b"abc"))], 2)
    assert type(value) is bytes and value == b"bc"


def test_the_shortest_values_do_not_disturb_the_interpreters_shared_bytes(decode):
    assert decode(packb([]), [], 0) == b""
    assert decode(packb([b"x"]), [], 1) == b"x"
    assert bytes(1)[0] == b"\0"[0] == 0


def test_wide_and_signed_forms_of_msgpack_are_read(decode):
    delta = bytes.fromhex("dd00000002 dc0002 d3000000000000000a cd0002 c600000001 21")
    assert decode(delta, SEGMENTS, 3) == b"ab!"


@pytest.mark.parametrize(
    "copy", [[9, 2], [17, 2], [18, 1], [16, 5], [23, 1], [2**40 + 1, 3], [2**64 - 1, 2]], ids=str
)
def test_a_copy_outside_the_segments_is_refused(decode, copy):
    assert outcome(decode, packb([copy]), SEGMENTS, copy[1]) == pieces.OUT_OF_BOUNDS
    assert outcome(decode, packb([copy]), [], copy[1]) == pieces.OUT_OF_BOUNDS


@pytest.mark.parametrize(
    "delta",
    [
        *map(packb, [b"x", {}, None, ["x"], [1], [[10]], [[10, 1, 1]], [[-1, 1]], [[10, -1]]]),
        *map(packb, [[[10, True]], [[10.0, 1]], [[[10], 1]], [[b"x", 1]], [{10: 1}]]),
        pytest.param(packb([b"x"]) + b"\0", id="trailing byte"),
        pytest.param(b"\xdd\xff\xff\xff\xff", id="huge array"),
        pytest.param(b"\x91\xc6\xff\xff\xff\xffx", id="huge literal"),
        pytest.param(b"\x91" * 100_000, id="deep nesting"),
    ],
    ids=bytes.hex,
)
def test_anything_but_literals_and_copies_is_refused(decode, delta):
    assert outcome(decode, delta, SEGMENTS, 1) == pieces.MALFORMED


def test_a_truncated_delta_is_refused(decode):
    delta = packb([b"x" * 300, [2**40, 3]])
    for length in range(len(delta)):
        assert outcome(decode, delta[:length], SEGMENTS, 303) == pieces.MALFORMED


@pytest.mark.parametrize("size", [-1, 0, 3, 5, 2**50, 2**64 + 4])
def test_a_wrong_size_is_refused_without_allocating_it(decode, size):
    assert outcome(decode, packb([b"x", [10, 3]]), SEGMENTS, size) == pieces.WRONG_SIZE


def test_lengths_that_wrap_around_are_refused(decode):
    assert outcome(decode, packb([b"xy", [10, 2**64 - 1]]), SEGMENTS, 1) == pieces.WRONG_SIZE
    assert outcome(decode, packb([[10, 2**50]]), SEGMENTS, 2**50) == pieces.OUT_OF_BOUNDS


@pytest.mark.parametrize("addresses", [[5, 0], [0, 2], [-1], [2**64 - 2], [2**64]], ids=str)
def test_segments_out_of_order_or_range_are_refused(decode, addresses):
    segments = [(address, b"abc") for address in addresses]
    assert outcome(decode, packb([]), segments, 0) == pieces.BAD_SEGMENTS


@needs_c
def test_the_twins_accept_the_same_damaged_deltas_and_read_them_alike():
    rng, read = Random(3), 0
    for _ in range(4000):
        case = cases.decoder_case(rng)
        ours, theirs = (outcome(decode, *case) for decode in DECODERS.values())
        # A delta with two faults may be refused for either.
        assert ours == theirs or type(ours) is type(theirs) is str
        read += type(ours) is bytes
    assert 1000 < read < 3000
