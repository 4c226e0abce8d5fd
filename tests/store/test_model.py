"""Random operations on a store and on a plain dict, which must agree at every step."""

import math
import tempfile
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from langgraph.store.base import PutOp

from edgeckpt import EdgeStore
from edgeckpt.items import layout, raw
from tests.support.internals import database_of
from tests.support.stores import index_of, problems_in, rows_in, vector_of

DIMS = 700  # so that a few items fill a page
labels = st.sampled_from(["a", "ab", "é", "x" * 199, "x" * 300 + "1", "x" * 300 + "2"])
prefixes = st.lists(labels, max_size=2).map(tuple)
namespaces = st.lists(labels, min_size=1, max_size=2).map(tuple) | st.just(("a",))
patterns = st.lists(labels | st.just("*"), max_size=2).map(tuple)
addresses = st.tuples(namespaces, st.sampled_from(["", "k", "k\0", "y" * 600, "y" * 601]))
values = st.fixed_dictionaries(
    {"n": st.integers(0, 3), "text": st.lists(st.sampled_from("pqrstu"), max_size=4)},
    optional={"pad": st.integers(0, 200).map(lambda n: vector_of("pad", n))},
)
puts = st.tuples(addresses, values | st.none(), st.booleans(), st.sampled_from([None, 2.5, 6.5]))
paging = st.tuples(st.integers(0, 2), st.integers(0, 6))
steps = st.one_of(
    st.tuples(st.just("batch"), st.lists(puts, min_size=1, max_size=8)),
    st.tuples(st.just("get"), addresses),
    st.tuples(st.just("update"), addresses),
    st.tuples(st.just("search"), prefixes, st.integers(0, 3), paging),
    st.tuples(st.just("query"), prefixes, st.sampled_from("pqz"), paging),
    st.tuples(st.just("list"), patterns, patterns, st.none() | st.integers(1, 2), paging),
    st.tuples(st.just("forget"), namespaces),
    st.tuples(st.just("wait"), st.integers(1, 3)),
    st.tuples(st.sampled_from(["sweep", "reopen", "reindex"])),
)


def cosine(a, b):
    a, b = vector_of(a, DIMS), vector_of(b, DIMS)
    return sum(x * y for x, y in zip(a, b, strict=True)) / math.hypot(*a) / math.hypot(*b)


def fits(pattern, namespace):
    return len(pattern) <= len(namespace) and all(
        label in ("*", namespace[place]) for place, label in enumerate(pattern)
    )


class Pair:
    def __init__(self, open_, machine, omits):
        self.open, self.store, self.machine, self.omits = open_, open_(), machine, omits
        self.items, self.minute = {}, 0  # in the order of writing

    def visible(self, prefix=()):
        return {
            at: item
            for at, item in reversed(self.items.items())
            if fits(prefix, at[0]) and not (self.omits and item.expires <= self.minute)
        }

    def set(self, at, value, indexed, ttl):
        self.items.pop(at, None)
        if value is not None:
            expires = self.minute + (ttl or math.inf)
            self.items[at] = SimpleNamespace(value=value, indexed=indexed, ttl=ttl, expires=expires)

    def expect(self, found, addresses):
        assert [((item.namespace, item.key), item.value) for item in found] == [
            (at, self.items[at].value) for at in addresses
        ]
        for at in addresses:
            self.items[at].expires = self.minute + (self.items[at].ttl or math.inf)

    def batch(self, puts):
        self.store.batch([PutOp(*at, v, None if on else False, ttl) for at, v, on, ttl in puts])
        for put in puts:
            self.set(*put)

    def get(self, at):
        self.expect(filter(None, [self.store.get(*at)]), [at] * (at in self.visible()))

    def update(self, at):
        old = self.visible().get(at)
        self.store.update(*at, lambda value: value and {**value, "text": ["z"]})
        if old:
            self.set(at, {**old.value, "text": ["z"]}, old.indexed, old.ttl)
        else:
            self.set(at, None, None, None)

    def search(self, prefix, least, paging):
        offset, limit = paging
        found = self.store.search(prefix, filter={"n": {"$gte": least}}, offset=offset, limit=limit)
        matching = [at for at, item in self.visible(prefix).items() if item.value["n"] >= least]
        self.expect(found, matching[offset:][:limit])

    def query(self, prefix, query, paging):
        offset, limit = paging
        scores = {
            at: max(cosine(query, text) for text in item.value["text"])
            for at, item in self.visible(prefix).items()
            if item.indexed and item.value["text"]
        }
        found = self.store.search(prefix, query=query, offset=offset, limit=limit)
        self.expect(found, sorted(scores, key=lambda at: -scores[at])[offset:][:limit])

    def list(self, prefix, suffix, depth, paging):
        offset, limit = paging
        names = {name[:depth] for name, _ in self.visible(prefix) if fits(suffix[::-1], name[::-1])}
        assert sorted(names)[offset:][:limit] == self.store.list_namespaces(
            prefix=prefix, suffix=suffix, max_depth=depth, offset=offset, limit=limit
        )

    def remove(self, count, addresses):
        assert count == len(addresses)
        for at in addresses:
            del self.items[at]

    def forget(self, prefix):
        addresses = [at for at in self.items if fits(prefix, at[0])]
        self.remove(self.store.delete_namespace(prefix), addresses)

    def sweep(self):
        addresses = [at for at, item in self.items.items() if item.expires <= self.minute]
        self.remove(self.store.sweep_ttl(), addresses)

    def wait(self, minutes):
        self.minute += minutes
        self.machine.wait(minutes)

    def reopen(self):
        self.store.close()
        self.store = self.open()

    def reindex(self):
        embedded = [item for item in self.items.values() if item.indexed and item.value["text"]]
        assert self.store.reindex() == len(embedded)


@pytest.mark.parametrize("examples", [25, pytest.param(250, marks=pytest.mark.slow)])
def test_random_operations_agree_with_a_plain_model(machine, examples):
    @settings(
        max_examples=examples,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(puts, min_size=8), st.lists(steps, min_size=15), st.booleans(), st.booleans())
    def run(first, steps, omits, defers):
        options = {
            "index": index_of(DIMS, ["text[*]"]),
            "ttl": {"omit_expired": omits},
            "flush_interval": 60 * defers,
        }
        with tempfile.TemporaryDirectory() as path:
            pair = Pair(lambda: EdgeStore(path, **options), machine, omits)
            try:
                for name, *arguments in [("batch", first), *steps, ("search", (), 0, (0, 999))]:
                    getattr(pair, name)(*arguments)
                assert problems_in(database_of(pair.store)) == []
                assert database_of(pair.store).read(raw.totals).items == len(pair.items)
                for label in {name[0] for name, _ in pair.items}:
                    pair.forget((label,))
                assert set(rows_in(database_of(pair.store))) <= {layout.STATE}
            finally:
                pair.store.close()

    run()
