"""White-box: the C functions on ropes give what their Python twins do, and the right bytes."""

from random import Random

import pytest

from edgeckpt.values import rope
from edgeckpt.values.stream import BLOCK_SPAN
from tests.support.twins import assert_no_leak, needs, twin_of

pytestmark = needs("edgeckpt.values._rope")

STREAM = Random(0).randbytes(6 * BLOCK_SPAN)


def pieces(rng, depth=0):
    made, address = [], 0
    for _ in range(rng.randint(1, 7)):
        kind = rng.randrange(4 if depth < 3 else 3)
        if kind == 0:
            made.append(rng.randbytes(rng.randint(1, 32)))
        elif kind < 3:  # half of the ranges continue the one before
            near_an_edge = rng.randint(1, 4) * BLOCK_SPAN - rng.randrange(3) * rng.randrange(99)
            address = address if kind == 1 else near_an_edge
            made.append((address, length := rng.randint(1, 200)))
            address += length
        else:
            children = pieces(rng, depth + 1)
            made.append(rope.Node.of((rng.randrange(1 << 21), 9), len(joined(children)), children))
    return made


def joined(root, stream=STREAM):
    leaves = rope.flatten(root, [])
    return b"".join(p if type(p) is bytes else stream[p[0] : p[0] + p[1]] for p in leaves)


def case(rng):
    """The arguments of `splice`."""
    sources = [(joined(root), root) for root in (pieces(rng) for _ in range(rng.randint(1, 3)))]
    data, delta = b"", []
    for _ in range(rng.randrange(8)):
        number = rng.randrange(len(sources))
        source, base = sources[number][0], sum(len(before) for before, _ in sources[:number])
        start = rng.randrange(len(source))
        copy = source[start : rng.randint(start + 1, len(source))]
        part = rng.choice([copy, rng.randbytes(rng.choice([1, 16, 32, 33, 500]))])
        delta.append((base + start, len(copy)) if part is copy else len(part))
        data += part
    return data, tuple(delta), sources, len(STREAM)


def test_a_delta_becomes_the_same_pieces():
    twin = twin_of(rope)
    twin.Node = rope.Node
    for seed in range(400):
        arguments = case(Random(seed))
        root, new_parts = rope.splice(*arguments)
        assert (root, new_parts) == twin.splice(*arguments)
        assert rope.extent(root) == twin.extent(root)
        data = arguments[0]
        assert joined(root, STREAM + b"".join(data[part] for part in new_parts)) == data


def in_itself():
    children = []
    children.append(rope.Node(0, 1, 9, children, 1))
    return children


@pytest.mark.parametrize("root", [[(1,)], [(-1, 9)], [(1 << 70, 9)], ["text"], None, in_itself()])
def test_a_malformed_rope_is_refused(root):
    with pytest.raises((ValueError, OverflowError)):
        rope.extent(root)
    with pytest.raises((ValueError, OverflowError)):
        rope.splice(bytes(5), ((1, 5),), [(bytes(9), root)], 0)


@pytest.mark.parametrize("delta", [(6,), ((5, 5),), ((9, 1),), (-1,), (None,)])
def test_a_delta_beyond_its_bytes_is_refused(delta):
    with pytest.raises(ValueError):
        rope.splice(bytes(5), delta, [(bytes(9), [(0, 9)])], 0)


def test_nothing_leaks():
    for seed in range(4):
        data, delta, sources, address = case(Random(seed))
        root = sources[0][1]
        assert_no_leak(rope.extent, root, watched=root)
        for steps in delta, (*delta, 1 << 20):
            assert_no_leak(rope.splice, data, steps, sources, address, watched=root)
