"""A damaged file gives the right data or CorruptionError."""

import os
import random
from collections import Counter
from contextlib import suppress
from functools import partial

import pytest

from edgeckpt import CorruptionError, EdgeSaver, EdgeStore
from edgeckpt.storage import Database, encoding
from edgeckpt.storage.lmdb.pages import HEAD, PAGE_SIZE, TREE, WORD
from edgeckpt.storage.tables import ITEMS
from tests.faults import damage, script
from tests.faults.conftest import campaign, count
from tests.support import disk
from tests.support.children import Died, in_child
from tests.support.graphs import config, put, state_of

WEIGHTS = {"put": 20, "write": 8, "remember": 5, "forget": 1, "prune": 1}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """The layout of a well-used file, and what it holds."""
    path = tmp_path_factory.mktemp("sound")
    calls, states = script.make(3, 260, WEIGHTS, threads=24, size=2500)
    with EdgeSaver(path) as saver, EdgeStore(path) as store:
        for call in calls:
            script.perform(call, saver, store)
    return damage.Layout(disk.lmdb_file(path).read_bytes()), states[-1]


def saved(directory, data):
    disk.lmdb_file(directory).write_bytes(data)
    return directory


def unreadable(saver, store, state):
    """The parts that raise. All others must be exactly right."""

    def latest(name):
        return script.entry(saver.get_tuple(config(name)))

    def names():
        listed = {(thread.thread_id, thread.status) for thread in saver.threads()}
        if ("", "damaged") in listed:
            raise CorruptionError(f"{saver.path}: the listing says that an id is lost")
        return {name for name, _ in listed} - {"new"}

    def item(key):
        return store.get(script.NAMESPACE, key).value

    reads = [("threads", names, state.threads.keys())]
    reads.append(("store", partial(script.items_of, store), state.items))
    reads += [("store", partial(item, key), value) for key, value in state.items.items()]
    for name, history in state.threads.items():
        reads.append((name, partial(latest, name), history[-1]))
        reads.append((name, partial(script.history_of, saver, name), history))
    lost = set()
    for part, read, expected in reads:
        try:
            assert read() == expected, f"wrong data in {part}"
        except CorruptionError as error:
            assert saver.path in str(error)
            assert part not in state.threads or repr(part) in str(error)
            lost.add(part)
    return lost


def read_write_and_read(path, state):
    try:
        saver, store = EdgeSaver(path), EdgeStore(path)
    except CorruptionError:
        return "refused"
    with saver, store:
        lost = unreadable(saver, store, state)
        with suppress(CorruptionError):
            saver.delete_thread(name := min(lost & state.threads.keys() or state.threads))
            state = state.with_thread(name, ())
            assert state_of(saver, name) is None
        for n in range(3):
            with suppress(CorruptionError):
                put(saver, "new", {"n": n, "frame": random.Random(n).randbytes(9000)})
    # Writing must not turn the damage into wrong data either.
    with suppress(CorruptionError), EdgeSaver(path) as saver, EdgeStore(path) as store:
        unreadable(saver, store, state)
    return "partly read" if lost else "all read"


@campaign
@pytest.mark.parametrize("kind", damage.KINDS, ids=lambda kind: kind.__name__)
def test_damage_never_gives_wrong_data_or_a_crash(tmp_path, sound, kind):
    layout, state = sound
    outcomes = Counter()
    for seed in range(count(quick=3, full=125)):
        data = bytearray(layout.data)
        kind(random.Random(seed), layout, data)
        try:
            outcomes[in_child(read_write_and_read, saved(tmp_path, data), state)] += 1
        except Died as death:
            outcomes[f"failed: {death} with seed {seed}"] += 1
        except AssertionError as error:
            outcomes[f"failed: seed {seed}: {str(error)[-700:]}"] += 1
    print(f"\n{kind.__name__}: {dict(outcomes)}")
    assert not [outcome for outcome in outcomes if outcome.startswith("failed")]


@pytest.mark.parametrize("size", [0, 100, PAGE_SIZE, 2 * PAGE_SIZE, 3 * PAGE_SIZE + 1])
@pytest.mark.parametrize("readonly", [False, True])
def test_an_empty_or_cut_file_is_not_taken_for_a_new_database(tmp_path, sound, size, readonly):
    data = sound[0].data[:size]
    with pytest.raises(CorruptionError, match="cut short"):
        EdgeSaver(saved(tmp_path, data), readonly=readonly)
    assert os.listdir(tmp_path) == [disk.lmdb_file(tmp_path).name]
    assert disk.lmdb_file(tmp_path).read_bytes() == data


@pytest.mark.parametrize("slot", [0, 1])
def test_no_flip_in_a_commit_number_serves_the_commit_before(tmp_path, sound, slot):
    for bit in range(8 * WORD.size):
        data = bytearray(sound[0].data)
        data[slot * PAGE_SIZE + damage.META_BYTES - WORD.size + bit // 8] ^= 1 << bit % 8
        with pytest.raises(CorruptionError):
            EdgeSaver(saved(tmp_path, data))


@pytest.mark.parametrize(
    "from_the_end",
    [2 * WORD.size, 3 * WORD.size, 3 * WORD.size + TREE.size],
    ids=["last page", "root", "root of the free list"],
)
def test_a_flip_in_the_newest_meta_page_cannot_make_a_write_spread_it(
    tmp_path, sound, from_the_end
):
    layout, state = sound
    position = layout.meta.transaction % 2 * PAGE_SIZE + damage.META_BYTES - from_the_end
    name = min(state.threads)
    for bit in (*range(10), 20, 30):
        data = bytearray(layout.data)
        data[position + bit // 8] ^= 1 << bit % 8
        with suppress(CorruptionError), EdgeSaver(saved(tmp_path, data)) as saver:
            put(saver, "new", {"frame": random.Random(bit).randbytes(30_000)})
            with EdgeStore(tmp_path) as store:
                assert not unreadable(saver, store, state), bit
            assert script.history_of(saver, name) == state.threads[name]


def test_a_damaged_record_leaves_other_threads_readable_and_can_be_deleted(tmp_path, sound):
    layout, state = sound
    name, history = max(state.threads.items(), key=lambda item: len(item[1][-1][1]["frame"]))
    mark = history[-1][1]["frame"][500:520]
    assert mark in layout.data
    saved(tmp_path, layout.data.replace(mark, bytes(20)))
    with EdgeSaver(tmp_path) as saver, EdgeStore(tmp_path) as store:
        assert unreadable(saver, store, state) == {name}
        with pytest.raises(CorruptionError):
            saver.backup(tmp_path / "backup")
        saver.delete_thread(name)
        assert not unreadable(saver, store, state.with_thread(name, ()))
        script.assert_intact(saver)


def test_a_zeroed_leaf_costs_only_the_threads_in_it_and_is_not_copied_over(tmp_path, sound):
    layout, state = sound
    leaf = layout.leaves["checkpoints"][1]
    disk.zero(saved(tmp_path, layout.data), leaf.number)
    owners = {leaf.key(node)[: len(encoding.number(1))] for node in leaf.nodes}
    with EdgeSaver(tmp_path) as saver, EdgeStore(tmp_path) as store:
        lost = unreadable(saver, store, state)
        assert 0 < len(lost) <= len(owners) < len(state.threads)
        with pytest.raises(CorruptionError):
            saver.compact()


def test_a_write_beside_a_key_out_of_order_hides_no_rows(tmp_path):
    rows = {b"row %c" % letter: b"value" for letter in b"abcdefg"}
    with Database(tmp_path) as db:
        db.write(lambda txn: [txn.put(ITEMS, *row) for row in rows.items()])
    saved(tmp_path, disk.lmdb_file(tmp_path).read_bytes().replace(b"row c", b"row C"))
    for key in rows:
        with Database(tmp_path) as db:
            with suppress(CorruptionError):
                db.write(lambda txn, key=key: txn.put(ITEMS, key + b" and a half", b""))
            for old in rows:
                with suppress(CorruptionError):
                    assert db.read(lambda txn, old=old: txn.get(ITEMS, old)) == b"value"
            assert db.read(lambda txn: txn.get(ITEMS, b"row g")) == b"value"


def test_a_damaged_count_of_rows_brings_no_deleted_row_back(tmp_path):
    with Database(tmp_path) as db:
        db.write(lambda txn: [txn.put(ITEMS, key, b"value") for key in (b"a", b"b", b"c", b"d")])
        db.write(lambda txn: txn.delete(ITEMS, b"d"))
    (leaf,) = damage.Layout(disk.lmdb_file(tmp_path).read_bytes()).leaves["items"]
    # The row and its offset linger in the page's gap. This flip in `lower` counts them again.
    disk.flip(tmp_path, leaf.number * PAGE_SIZE + HEAD.size - 4, 1)
    with Database(tmp_path) as db:
        assert db.read(lambda txn: txn.get(ITEMS, b"d")) is None


def read_all_over(path, rows, lost, seed):
    """Scattered reads verify whole runs of leaves. No run may reach the zeroed one."""
    with Database(path) as db:
        for key in random.Random(seed).sample(sorted(rows), 150):
            try:
                assert db.read(lambda txn, key=key: txn.get(ITEMS, key)) == rows[key]
            except CorruptionError:
                assert key in lost
        for scan in ("scan", "scan_back"):
            with pytest.raises(CorruptionError):
                db.read(lambda txn, scan=scan: list(getattr(txn, scan)(ITEMS, b"row")))
        with pytest.raises(CorruptionError):
            db.write(lambda txn: txn.put(ITEMS, min(lost), b""))


@pytest.mark.parametrize("seed", range(3))
def test_reads_all_over_a_large_table_keep_lmdb_from_a_zeroed_leaf(tmp_path, seed):
    rows = {b"row %04d" % number: b"%300d" % number for number in range(2000)}
    with Database(tmp_path) as db:
        db.write(lambda txn: [txn.put(ITEMS, *row) for row in rows.items()])
    layout = damage.Layout(disk.lmdb_file(tmp_path).read_bytes())
    leaf = random.Random(seed).choice(layout.leaves["items"][2:-2])
    disk.zero(tmp_path, leaf.number)
    in_child(read_all_over, tmp_path, rows, set(leaf.keys), seed)
