"""A bit that flips while the database is open is never hidden by the writes that follow.

White-box: it aims at the bytes of chosen rows and pages.
"""

import random
import shutil
from collections import Counter
from contextlib import suppress

import pytest

from edgeckpt import CorruptionError, EdgeSaver, EdgeStore, Retention, check
from edgeckpt.storage import Database
from edgeckpt.storage.tables import ITEMS
from tests.faults import damage, script
from tests.faults.conftest import campaign, count
from tests.support import disk
from tests.support.children import in_child
from tests.support.graphs import config, put
from tests.support.internals import empty_the_wal

KEYS = [b"a1", b"a3", b"a5", b"ab1", b"ab5", b"b1", b"b5"]
WRITES = {
    "overwrite": {b"a5": b"new"},
    "insert before": {b"a4": b"new"},
    "insert after": {b"a6": b"new", b"a7": b"new"},
    "delete": {b"a5": None},
    "delete before": {b"a3": None},
    "delete after": {b"ab1": None},
    "all around": {b"a3": None, b"a4": b"new", b"a5": b"new", b"a6": b"new", b"ab1": None},
}


def layout_of(path):
    return damage.Layout(disk.lmdb_file(path).read_bytes())


def row_bytes(layout, page, node):
    """Where a row's key and value lie."""
    start = layout.node_at(page, node) + 8
    value = layout.value_at(page, node)
    size = 0 if node in page.extents else len(page.inline_value(node))
    return [*range(start, start + len(page.key(node))), *range(value, value + size)]


def write(db, changes):
    """And fold them, since it is LMDB's rows and links that are at stake."""

    def apply(txn):
        for key, value in changes.items():
            txn.delete(ITEMS, key) if value is None else txn.put(ITEMS, key, value)

    db.write(apply)
    empty_the_wal(db)


def assert_right_or_raises(db, model):
    def attempt(read, expected):
        with suppress(CorruptionError):
            assert db.read(read) == expected

    for key, value in model.items():
        attempt(lambda txn, key=key: txn.get(ITEMS, key), value)
    for prefix in (b"", b"a", b"ab", b"b"):
        rows = sorted((k, v) for k, v in model.items() if v and k.startswith(prefix))
        attempt(lambda txn, prefix=prefix: list(txn.scan(ITEMS, prefix)), rows)
        attempt(lambda txn, prefix=prefix: list(txn.scan_back(ITEMS, prefix)), rows[::-1])


@pytest.mark.parametrize("name", WRITES)
def test_no_flip_in_a_row_is_sealed_by_a_write_at_it_or_beside_it(tmp_path, name):
    rows = dict.fromkeys(KEYS, b"v")
    with Database(tmp_path / "clean") as db:
        write(db, rows)
    layout = layout_of(tmp_path / "clean")
    (page,) = layout.leaves["items"]
    for place in row_bytes(layout, page, page.nodes[page.keys.index(b"a5")]):
        for bit in (0, 1, 2, 6) if count(quick=True, full=False) else range(8):
            path, model = disk.copy(tmp_path / "clean", tmp_path / "db"), dict(rows)
            with Database(path) as db:
                assert_right_or_raises(db, model)  # so that its pages have been examined
                disk.flip(path, place, bit)
                with suppress(CorruptionError):
                    write(db, WRITES[name])
                    model |= WRITES[name]
                assert_right_or_raises(db, model)
            shutil.rmtree(path)


@pytest.mark.parametrize("place", [-9, -7, -1], ids=["payload", "link", "checksum"])
def test_a_damaged_row_can_still_be_deleted_after_writes_beside_it(tmp_path, place):
    with Database(tmp_path / "db") as db:
        write(db, dict.fromkeys(KEYS, b"v"))
        layout = layout_of(tmp_path / "db")
        (page,) = layout.leaves["items"]
        disk.flip(
            tmp_path / "db", row_bytes(layout, page, page.nodes[page.keys.index(b"a5")])[place]
        )
        write(db, {b"a6": b"new"})
        write(db, {b"a6": None, b"ab1": None})
        write(db, {b"a5": None})
        found = db.read(lambda txn: [key for key, _ in txn.scan(ITEMS, b"")])
    assert found == [b"a1", b"a3", b"ab5", b"b1", b"b5"]


def test_new_threads_work_after_the_last_key_of_a_table_is_damaged(tmp_path):
    with EdgeSaver(tmp_path) as saver:
        put(saver, "old", {"n": 1})
        empty_the_wal(saver)
        layout = layout_of(tmp_path)
        page = layout.leaves["writes"][-1]
        disk.flip(tmp_path, row_bytes(layout, page, page.nodes[-1])[1], 1)
        for name in ("new", "newer", "newest"):
            saver.put_writes(put(saver, name, {"n": 2}), [("n", 3)], "task")
        assert saver.get_tuple(config("newest")).pending_writes == [("task", "n", 3)]
    assert not check(tmp_path).ok


def run_with_a_flip(path, seed):
    """Whether a call met the damage. Every read must be right, or raise."""
    weights = {"put": 10, "write": 5, "remember": 3, "forget": 1, "prune": 1, "delete": 0.5}
    calls, states = script.make(seed, 60, weights, size=400, keep_last=(keep := seed % 2 * 4))
    rng, retention, done = random.Random(seed), Retention(keep_last=keep or None), 0
    with (
        EdgeSaver(path, retention=retention) as saver,
        EdgeStore(path) as store,
        suppress(CorruptionError),
    ):
        for call in calls:
            if done == 35:
                empty_the_wal(saver)
                layout = layout_of(path)
                page = rng.choice(rng.choice(list(layout.leaves.values())))
                place = rng.choice(row_bytes(layout, page, rng.choice(page.nodes)))
                disk.flip(path, place, rng.randrange(8))
            script.perform(call, saver, store)
            done += 1
        saver.sweep()
    possible = states[done : done + 2]  # a removal that raised may have begun
    with EdgeSaver(path) as saver, EdgeStore(path) as store:
        for name in states[done].threads:
            with suppress(CorruptionError):
                found = script.history_of(saver, name)
                assert found in [state.threads.get(name, ()) for state in possible], (seed, name)
        with suppress(CorruptionError):
            assert script.items_of(store) == states[done].items, seed
    return "a call raised" if done < len(calls) else "all calls worked"


@campaign
def test_random_calls_after_a_flip_never_lead_to_wrong_data(tmp_path):
    seeds = range(count(quick=10, full=1000))
    outcomes = Counter(in_child(run_with_a_flip, tmp_path / str(seed), seed) for seed in seeds)
    print(f"\nflips while open: {dict(outcomes)}")
    assert outcomes["all calls worked"]
