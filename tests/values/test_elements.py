"""White-box: the new elements of a list are found without reading the rest of it."""

from itertools import accumulate
from random import Random

import msgpack
import pytest

from edgeckpt.storage import Transaction
from edgeckpt.storage.cache import Cache
from edgeckpt.storage.codec import Codec
from edgeckpt.values import elements
from edgeckpt.values.heap import Heap, in_stream
from edgeckpt.values.stream import Stream


def new_heap():
    txn = Transaction(Codec("", None), Cache(), Cache(), None, None)
    return Heap(txn, b"owner", Stream(txn, b"owner", b"d", 0, 0))


def message(rng):
    return {"what every message has in common": 1, "text": rng.randbytes(rng.randrange(40, 200))}


def edit(rng, items):
    at = rng.randrange(len(items) + 1)
    old = items[rng.randrange(len(items)) :][:3] if items else []
    new = rng.choice([[], [message(rng)], [message(rng)] * 2, [rng.randrange(300)], old, [old]])
    items[rng.choice([slice(at, at + rng.randrange(3)), slice(len(items), None), slice(1)])] = new
    items.append(message(rng))


@pytest.mark.parametrize("seed", range(6))
def test_no_element_is_missed_after_any_edit(seed):
    rng, heap, items, refs = Random(seed), new_heap(), [], []
    split, before = elements.NOTHING, set()
    for _ in range(150):
        edit(rng, items)
        data = msgpack.packb(items)
        if seed % 2:
            data = msgpack.packb(msgpack.ExtType(7, data))
        if not in_stream(ref := heap.store(("msgpack", data), refs[-2:])):
            continue
        refs.append(ref)
        read, packed = heap.stream.reader(), list(map(msgpack.packb, items))
        split, new = elements.added(read, elements.body_of(read, ref), split)
        assert list(split.bounds) == [0, *accumulate(map(len, packed))]
        assert all(packed[split.bounds.index(end) - 1] == element for end, element in new)
        assert set(packed) - before <= {element for _, element in new}
        before = set(packed)


CHANGES = {
    "appended": lambda items, rng: None,
    "trimmed": lambda items, rng: items.pop(0),
    "trimmed after the first": lambda items, rng: items.pop(1),
    "first replaced": lambda items, rng: items.__setitem__(0, message(rng)),
    "middle replaced": lambda items, rng: items.__setitem__(-50, message(rng)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_step_reads_little_more_than_what_is_new(change):
    rng, heap, split, found = Random(0), new_heap(), elements.NOTHING, []
    items, refs = [message(rng) for _ in range(200)], []
    for _ in range(200):
        CHANGES[change](items, rng)
        items.append(message(rng))
        refs.append(heap.store(("msgpack", msgpack.packb(items)), refs[-1:]))
        read = heap.stream.reader()
        split, new = elements.added(read, elements.body_of(read, refs[-1]), split)
        found += [element for _, element in new]
    assert len(found) - len(set(found)) <= 200  # the element beside a cut may be read again
