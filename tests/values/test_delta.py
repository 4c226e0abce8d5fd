"""White-box: the Python delta encoder, and the C one on each vector path of this processor."""

import os
import subprocess
import sys
import threading
from random import Random

import msgpack
import pytest

from edgeckpt.values.delta import MIN_COPY, pure
from edgeckpt.values.delta.search import Match
from native.fuzz import cases
from tests.values.support import BUILT, DECODERS, ENCODERS, needs_c

if BUILT:
    from edgeckpt.values.delta import native


@pytest.fixture(params=ENCODERS)
def pieces_of(request):
    """Encodes, holds the delta to the format and to both decoders, and gives its pieces."""

    def pieces_of(target, *sources):
        delta = ENCODERS[request.param](target, sources)
        cases.check_delta(delta, target, sources)
        for decode in DECODERS.values():
            assert decode(delta, cases.end_to_end(sources), len(target)) == target
        return msgpack.unpackb(delta)

    return pieces_of


@pytest.fixture
def noise():
    """Random bytes under 128, so that a marker above that never extends a match by chance."""
    rng, low = Random(1), bytes(byte & 127 for byte in range(256))
    return lambda size: rng.randbytes(size).translate(low)


def literal_bytes(pieces):
    return sum(len(piece) for piece in pieces if isinstance(piece, bytes))


def test_random_edits_come_back_through_either_decoder(pieces_of):
    for seed in range(300):
        target, sources = cases.encoder_case(Random(seed), 60_000 if seed % 30 == 0 else 3000)
        pieces_of(target, *sources)


@needs_c
def test_every_vector_path_writes_the_same_delta():
    for seed in range(300):
        case = cases.encoder_case(Random(seed), 3000)
        assert len({native.encode_on(path, *case) for path in native.PATHS.values()}) == 1


@pytest.mark.parametrize("size", [0, 1, 95, 96, 255, 256, 65_535, 65_536])
def test_new_bytes_are_one_literal(pieces_of, noise, size):
    target = noise(size)
    assert pieces_of(target) == pieces_of(target, b"", noise(500)) == ([target] if size else [])


def test_the_shortest_copy_is_min_copy(pieces_of, noise):
    value = noise(MIN_COPY)
    assert pieces_of(value, value) == [[0, MIN_COPY]]
    assert pieces_of(value[1:], value[1:]) == [value[1:]]


def test_a_match_ends_at_the_exact_byte_in_every_lane(pieces_of, noise):
    old = noise(1000)
    for at in range(400, 470):
        new = old[:at] + b"\xff" + old[at + 1 :]
        assert pieces_of(new, old) == [[0, at], b"\xff", [at + 1, 999 - at]]


@pytest.mark.parametrize("count", [3, 15, 2000])
def test_an_append_copies_all_that_is_behind_the_changed_header(pieces_of, noise, count):
    items = [noise(300) for _ in range(count + 1)]
    old, new = msgpack.packb(items[:-1]), msgpack.packb(items)
    header, (address, length), added = pieces_of(new, old)
    assert len(header) <= 3 and address + length == len(old)
    assert added == msgpack.packb(items[-1])


def test_an_append_is_copied_from_the_source_that_brought_it(pieces_of, noise):
    old, item = noise(300_000), noise(400)
    pieces = pieces_of(old + item, old, noise(50), b"\xff" + item + b"\xff")
    assert pieces == [[0, 300_000], [300_051, 400]]


@pytest.mark.parametrize("size", [5000, 300_000])
def test_a_long_repeat_of_the_unchanged_part_is_copied(pieces_of, noise, size):
    old = noise(300_000)
    assert pieces_of(old + b"\xff" + old[-size:-9] + b"\xff", old)[2] == [300_000 - size, size - 9]
    assert pieces_of(b"\xff" + old[-size:-9] + b"\xff" + old, old)[1] == [300_000 - size, size - 9]


def test_a_list_trimmed_at_its_front_is_one_copy(pieces_of, noise):
    old, added = noise(100_000), b"\xff" + noise(700)
    assert pieces_of(old[30_000:] + added, old) == [[30_000, 70_000], added]


def test_a_removal_is_two_copies(pieces_of, noise):
    front, back = noise(50_000), noise(50_000)
    assert pieces_of(front + back, front + b"\xff" * 999 + back) == [[0, 50_000], [50_999, 50_000]]


def test_scattered_edits_cost_only_the_new_bytes(pieces_of, noise):
    parts = [noise(200 + 7 * number) for number in range(200)]
    pieces = pieces_of(b"\xfe\xfe\xfe".join(parts), b"\xff".join(parts))
    assert pieces[1::2] == [b"\xfe\xfe\xfe"] * 199 and len(pieces) == 399


def test_shuffled_parts_are_found_in_any_source(pieces_of, noise):
    parts = [noise(200 + number) for number in range(120)]
    sources = [b"\xff".join(parts[first::6]) for first in range(6)]
    Random(2).shuffle(parts)
    assert literal_bytes(pieces_of(b"\xfe".join(parts), *sources)) == 119


def test_old_bytes_are_found_whole_after_many_new_ones(pieces_of, noise):
    old, added = noise(10_000), noise(400_000) + b"\xff"
    assert pieces_of(added + old[9:-9] + added[::-1], old) == [added, [9, 9982], added[::-1]]


def test_a_source_that_equals_the_target_beats_patching_the_first(pieces_of, noise):
    old = noise(50_000)
    for at in range(20_000, 20_128, 9):
        new = old[:at] + b"\xff" + old[at + 1 :]
        assert pieces_of(new, old, new) == [[50_000, 50_000]]


def test_a_copy_stops_at_the_end_of_its_source(pieces_of, noise):
    value = noise(1000)
    assert pieces_of(value, value[:500], b"", value[500:]) == [[0, 500], [500, 500]]


@pytest.mark.parametrize("period", [1, 2, 7, 128, 129])
def test_periodic_data_takes_a_few_pieces_for_each_edit(pieces_of, noise, period):
    old = noise(period) * (200_000 // period)
    new = b"\xff".join(old[at : at + 10_000] for at in range(0, len(old), 10_007))
    pieces = pieces_of(new, old)
    assert len(pieces) <= 3 * 20 and literal_bytes(pieces) < 1000
    assert literal_bytes(pieces_of(old * 3, old)) == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in ("Python", "C") if name in ENCODERS])
def test_repetitive_megabytes_are_encoded(name):
    """Each is some 10**11 steps for a quadratic search, which would meet the suite's timeout."""
    size = 4 << 20
    zeros, almost = bytes(size), (bytes(MIN_COPY - 6) + b"x") * (size // MIN_COPY)
    dented = (bytes(300) + b"x") * (size // 300)
    for target, source in (zeros, almost), (almost, zeros), (dented, zeros), (zeros, dented):
        cases.check_delta(ENCODERS[name](target, [source]), target, [source])


@needs_c
def test_more_pieces_than_a_16_bit_count_are_written(noise):
    source = noise(MIN_COPY)
    target = (source + b"\xff") * 33_000
    assert native.encode(target, [source]) == msgpack.packb([[0, MIN_COPY], 1] * 33_000)


def test_a_wrong_copy_is_caught_before_it_is_written(monkeypatch, noise):
    value = noise(500)
    monkeypatch.setattr(pure, "find_copies", lambda *_: [Match(0, 200, 0, 1)])
    with pytest.raises(RuntimeError, match="does not reconstruct"):
        pure.encode(value, [value])


@needs_c
def test_other_threads_run_while_c_encodes(noise):
    source = noise(1 << 20)
    target, go, ran = source[5:] * 8, threading.Event(), []
    other = threading.Thread(target=lambda: (go.wait(), ran.append(True)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # From here on a thread runs only if the GIL is given up.
    try:
        other.start()
        go.set()
        for _ in range(500):
            if not ran:
                native.encode(target, [source])
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.parametrize("forced", ["1", ""])
def test_the_c_module_is_used_unless_the_environment_says_otherwise(forced):
    command = [sys.executable, "-c", "from edgeckpt.values.delta import ENCODER; print(ENCODER)"]
    chosen = subprocess.check_output(
        command, env={**os.environ, "EDGECKPT_PURE": forced}, text=True
    )
    assert chosen.strip() == (native.ENCODER if BUILT and not forced else "Python")
