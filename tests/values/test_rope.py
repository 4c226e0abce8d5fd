"""White-box: the C functions on ropes give what their Python twins do, and the right bytes."""

from random import Random

import pytest

from edgeckpt.storage import Transaction
from edgeckpt.storage.cache import Cache
from edgeckpt.storage.codec import Codec
from edgeckpt.values import rope, splicing
from edgeckpt.values.stream import Stream
from tests.support.twins import assert_no_leak, needs, twin_of

pytestmark = needs("edgeckpt.values._rope")


def new_stream():
    """With its transaction, whose changes hold all of its rows."""
    txn = Transaction(Codec("", None), Cache(), Cache(), None, None)
    return Stream(txn, b"owner", b"d", 0, 0), txn


def edited(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 3, 20])):
        at = rng.randrange(len(data) + 1)
        moved = data[rng.randrange(len(data) + 1) :][:200]
        new = rng.choice([moved, rng.randbytes(rng.choice([0, 1, 16, 32, 33, 500, 3000]))])
        data[at : at + rng.choice([0, 1, 99])] = new
    return bytes(data)


def history(module, seed, steps):
    """Stores the versions of a value. Returns all that comes of it, and the rows."""
    rng, (stream, txn), results = Random(seed), new_stream(), []
    data, stored = rng.randbytes(rng.choice([200, 9000, 90_000])), []
    for _ in range(steps):
        data = edited(rng, data)
        sources = stored[-1:] + rng.sample(stored, min(len(stored), rng.randrange(3)))
        delta, unmatched = module.compare(data, sources)
        root, pieces, leaves = module.store(data, delta, sources, stream)
        assert not sources
        flat = rope.flatten(rope.unpack(root, stream), [])
        assert b"".join(p if type(p) is bytes else stream.read(p) for p in flat) == data
        stream.rows.clear()
        stored.append((data, pieces))
        results.append((delta, unmatched, root, pieces, leaves, stream.end))
    return results, txn.changes


def test_a_value_s_history_gives_the_same_ropes_and_rows():
    twin, heights, rewritten = twin_of(splicing), set(), 0
    for seed in range(6):
        results, rows = history(splicing, seed, 60)
        assert (results, rows) == history(twin, seed, 60)
        for delta, _, _, pieces, leaves, _ in results:
            heights |= {piece.height for piece in pieces if type(piece) is rope.Node}
            rewritten += leaves == 1 < len(delta)
    assert heights >= {1, 2}
    assert rewritten


@pytest.mark.parametrize(("size", "count"), [(300_000, 1), (200, 81)])
def test_what_is_too_much_for_the_direct_call_gets_the_same_delta(size, count):
    sources = [(Random(seed).randbytes(size), []) for seed in range(count)]
    delta = (size * (count - 1), size), 400
    assert splicing.compare(sources[-1][0] + Random(-99).randbytes(400), sources) == (delta, 400)


def in_itself():
    children = []
    children.append(rope.Node(0, 1, 9, children, 1))
    return children


@pytest.mark.parametrize("root", [[(1,)], [(-1, 9)], [(1 << 70, 9)], ["text"], None, in_itself()])
def test_a_malformed_rope_is_refused(root):
    with pytest.raises((ValueError, OverflowError)):
        splicing.store(bytes(5), ((1, 5),), [(bytes(9), root)], new_stream()[0])


@pytest.mark.parametrize("delta", [(6,), (4,), ((5, 5),), ((9, 1),), (-1,), (None,)])
def test_a_delta_that_does_not_fit_its_bytes_is_refused(delta):
    with pytest.raises(ValueError):
        splicing.store(bytes(5), delta, [(bytes(9), [(0, 9)])], new_stream()[0])


def test_nothing_leaks():
    rng = Random(0)
    source = rng.randbytes(4000), [(number * 200, 100) for number in range(40)]
    data = source[0][:2010] + rng.randbytes(99) + source[0][2010:]
    delta, _ = splicing.compare(data, [source])

    def store(delta, is_sound):
        stream, _ = new_stream()
        stream.end = 0 if is_sound else 5  # its last fragment is then missing
        splicing.store(data, delta, [source], stream)

    watched = data, rope.Node, *source, *source[1]
    assert_no_leak(splicing.compare, data, [source], watched=watched)
    for arguments in (delta, True), (delta, False), ((*delta, 1 << 20), True):
        assert_no_leak(store, *arguments, watched=watched)
