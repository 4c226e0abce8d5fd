"""The saver's and the store's filters agree on equality, and differ only as documented."""

from decimal import Decimal

import numpy as np
import pytest
from langgraph.checkpoint.base import empty_checkpoint

from edgeckpt import EdgeSaver, EdgeStore
from tests.support.cli import thread_ids
from tests.support.graphs import config

STORED = {
    "true": {"v": True},
    "false": {"v": False},
    "one": {"v": 1},
    "zero": {"v": 0},
    "float": {"v": 1.0},
    "text": {"v": "1"},
    "none": {"v": None},
    "missing": {},
    "array": {"v": np.array([1, 2])},
    "flags": {"v": [True, {"x": False}]},
    "numbers": {"v": [1, {"x": 0}]},
    "part": {"v": {"x": 1}},
    "whole": {"v": {"x": 1, "y": 2}},
    "dotted": {"v.x": True, "v": {"x": 3}},
    "dollar": {"v": {"$gt": 0}},
}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    path = tmp_path_factory.mktemp("filters")
    with EdgeSaver(path) as saver, EdgeStore(path) as store:
        for name, value in STORED.items():
            saver.put(config(name), empty_checkpoint(), value, {})
            store.put(("f",), name, value)
        yield saver, store


def in_saver(saver, wanted):
    listed = {
        found.config["configurable"]["thread_id"] for found in saver.list(None, filter=wanted)
    }
    assert {info.thread_id for info in saver.threads(metadata=wanted)} == listed
    return listed


def in_store(store, wanted):
    return {item.key for item in store.search(("f",), filter=wanted, limit=100)}


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({"v": True}, "true"),
        ({"v": False}, "false"),
        ({"v": 1}, "one float"),
        ({"v": Decimal(1)}, "one float"),
        ({"v": 0.0}, "zero"),
        ({"v": "1"}, "text"),
        ({"v": None}, "none missing"),
        ({"v": (True, {"x": False})}, "flags"),
        ({"v": [1, {"x": 0}]}, "numbers"),
        ({"v": [1, {"x": False}]}, ""),
        ({"v": [1]}, ""),
        ({"v": [1, {}]}, ""),
        ({"v": {"y": 2, "x": 1}}, "whole"),
        ({"v.x": 1}, "part whole"),
        ({"v.x": True}, "dotted"),
        ({"v.x": 3}, ""),
        ({"v.x": 1, "v.y": None}, "part"),
    ],
    ids=str,
)
def test_the_saver_and_the_store_match_the_same_values(both, wanted, expected):
    saver, store = both
    assert in_saver(saver, wanted) == in_store(store, wanted) == set(expected.split())


def test_only_the_store_matches_part_of_a_nested_dict(both):
    saver, store = both
    assert in_saver(saver, {"v": {"x": 1}}) == {"part"}
    assert in_store(store, {"v": {"x": 1}}) == {"part", "whole"}


def test_only_the_store_has_operators(both):
    saver, store = both
    assert in_saver(saver, {"v": {"$gt": 0}}) == {"dollar"}
    assert in_store(store, {"v": {"$gt": 0}}) == {"one", "float"}


def test_the_command_still_finds_a_boolean_by_its_spelling(both):
    assert thread_ids(both[0].path, "--metadata", "v=true") == ["true"]
    assert thread_ids(both[0].path, "--metadata", "v=1") == ["one", "text"]
