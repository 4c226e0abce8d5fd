"""However a database fills its cap or its disk, history goes first and deleting always works."""

import itertools
import random
import resource

import pytest

from edgeckpt import EdgeSaver, EdgeStore, Retention, StorageFullError, check
from edgeckpt.storage import Purpose
from edgeckpt.storage.lmdb import commit
from tests.faults import script
from tests.faults.conftest import campaign, count
from tests.support import disk
from tests.support.children import in_child
from tests.support.graphs import chat, config, noise, put, question, state_of, talk
from tests.support.marks import slow
from tests.support.stores import index_of

SIZES = [100, 700, 1500, 1800, 2100, 3000, 4200, 9000, 30_000]


class Filler:
    """Short threads of one seeded shape, and perhaps store items with vectors."""

    def __init__(self, seed, saver, store):
        self.rng, self.saver, self.store = random.Random(seed), saver, store
        self.size, self.steps = SIZES[seed % len(SIZES)], self.rng.choice([2, 3, 8])
        self.item_share = self.rng.choice([0, 0, 1])
        self.states, self.items, self.numbers = {}, [], itertools.count()

    def fill(self):
        with pytest.raises(StorageFullError) as refusal:
            while True:
                self.add()
        return str(refusal.value)

    def add(self):
        name = where = f"t{next(self.numbers)}"
        for step in range(self.steps):
            if step < 2 or self.rng.random() < 0.3:
                text = self.rng.randbytes(self.rng.randint(self.size * 9 // 10, self.size))
            if step:
                self.saver.put_writes(where, [("text", text)], "task")
            where = put(self.saver, where, values := {"text": text, "step": step})
            self.states[name] = values
        if self.rng.random() < self.item_share:
            self.store.put(("notes",), name, {"text": noise(name, self.size)}, ttl=600)
            self.items.append(name)

    def delete(self, share):
        for name in self.rng.sample(self.items, int(share * len(self.items))):
            self.store.delete(("notes",), name)
            self.items.remove(name)
        for name in self.rng.sample(sorted(self.states), max(1, int(share * len(self.states)))):
            self.saver.delete_thread(name)
            del self.states[name]

    def assert_whole(self):
        assert {name: state_of(self.saver, name) for name in self.states} == self.states
        assert sorted(script.items_of(self.store)) == sorted(self.items)
        script.assert_intact(self.saver)


@campaign
@pytest.mark.parametrize("seed", count(quick=[3, 4, 5, 6], full=range(3, 93)))
@pytest.mark.slow
def test_a_cap_refuses_a_write_only_when_no_history_is_left(tmp_path, seed):
    rng = random.Random(seed)
    cap = rng.randrange(500_000, count(quick=560_000, full=1_500_000))
    options = {"flush_interval": rng.choice([0, 0.02])}
    with (
        EdgeSaver(tmp_path, retention=Retention(max_bytes=cap), **options) as saver,
        EdgeStore(tmp_path, index=index_of(384), **options) as store,
    ):
        filler = Filler(seed, saver, store)
        for share in (0.1, 1):
            assert "no history is left" in filler.fill()
            assert {thread.checkpoints for thread in saver.threads()} == {1}
            filler.assert_whole()
            filler.delete(share)
            assert disk.size(tmp_path, locks=True) <= cap
        filler.add()
        filler.assert_whole()


@campaign
@pytest.mark.parametrize("seed", count(quick=[4, *slow(3)], full=range(3, 93)))
def test_on_a_full_disk_pruning_leaves_the_room_to_delete(tmp_path, seed):
    def limit(size):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def run():
        limit(random.Random(seed).randrange(500_000, 3_000_000))
        with EdgeSaver(tmp_path) as saver, EdgeStore(tmp_path, index=index_of(384)) as store:
            filler = Filler(seed, saver, store)
            filler.fill()
            limit(disk.limit_that_stops_growth(tmp_path))
            saver.prune(list(filler.states))
            filler.assert_whole()
            filler.fill()
            filler.delete(1)
            filler.add()
            filler.assert_whole()

    in_child(run)


@campaign
@pytest.mark.parametrize("seed", range(count(quick=1, full=20)))
@pytest.mark.slow
def test_a_log_of_vectors_can_be_folded_into_scattered_free_pages(tmp_path, seed):
    """A page of sketches needs consecutive pages, also when only its link changes."""
    cap, rng = 1_500_000 + seed * 150_000, random.Random(seed)
    options = {"flush_interval": 60, "index": index_of(768)}
    with (
        EdgeSaver(tmp_path, retention=Retention(max_bytes=cap), flush_interval=60) as saver,
        EdgeStore(tmp_path, **options) as store,
    ):
        with pytest.raises(StorageFullError):
            for threads in itertools.count():
                put(saver, threads, {"frame": rng.randbytes(2600)})
        saver.prune(list(map(str, range(0, threads, 2))), strategy="delete")
        with pytest.raises(StorageFullError):
            for n in itertools.count():
                store.put((f"user {n % (1 + seed % 4)}",), f"{n}", {"text": f"{n}"})
        saver.delete_thread("1")
        store.delete(("user 0",), "0")
        assert disk.size(tmp_path, locks=True) <= cap
    assert not disk.wal_file(tmp_path).exists()


def test_a_log_that_cannot_be_folded_still_lets_the_cap_be_raised_and_the_file_compacted(
    open_saver, monkeypatch
):
    def refuse_folds(env, codec, changes, purpose, marker):
        if purpose is Purpose.FOLD:
            raise StorageFullError("no room")
        real(env, codec, changes, purpose, marker)

    saver, real = open_saver(retention=Retention(max_bytes=9_000_000)), commit.commit
    for way_out in (saver.compact, lambda: saver.set_max_bytes(None)):
        states = {f"t{n}": {"text": noise((n, way_out.__name__), 300)} for n in range(20)}
        for name, values in states.items():
            put(saver, name, values)
        with monkeypatch.context() as patch:
            patch.setattr(commit, "commit", refuse_folds)
            way_out()
        assert not disk.wal_file(saver.path).exists()
        assert {name: state_of(saver, name) for name in states} == states


def test_a_log_that_a_crash_left_while_closing_goes_with_the_next_commit(open_saver):
    saver = open_saver()
    disk.wal_file(saver.path).write_bytes(bytes(500_000))
    saver.set_max_bytes(500_000)
    assert disk.size(saver.path, locks=True) <= 500_000


def test_a_failed_large_write_leaves_no_hole_that_passes_for_the_reserve(mount):
    path = mount("-t", "tmpfs", "-o", "size=1500k", "tmpfs") / "db"
    with EdgeSaver(path) as saver, EdgeStore(path) as store:
        with pytest.raises(StorageFullError):
            put(saver, "large", {"frame": random.Random(0).randbytes(3_000_000)})
        assert not disk.has_holes(path)
        filler = Filler(5, saver, store)
        filler.fill()
        filler.delete(1)
        filler.add()


def test_deleting_works_when_the_disk_fills_just_after_a_compaction(tmp_path):
    def run():
        with EdgeSaver(tmp_path, flush_interval=60) as saver:
            for thread in range(200):
                put(saver, thread, {"text": noise(thread, 2000)})
            saver.compact()
            size = disk.limit_that_stops_growth(tmp_path)
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
            saver.prune(list(map(str, range(0, 200, 7))), strategy="delete")
            return len(saver.threads())

    assert in_child(run) == 171


@pytest.mark.parametrize("size", [2100, *slow(1500, 4200)])
def test_small_threads_fill_the_pages_under_a_cap(open_saver, size):
    saver, rng = open_saver(retention=Retention(max_bytes=800_000)), random.Random(size)
    with pytest.raises(StorageFullError):
        for thread in itertools.count():
            put(saver, thread, {"frame": rng.randbytes(size)})
    held = sum(thread.bytes for thread in saver.threads())
    assert held > 0.8 * saver.stats()["live_bytes"]
    assert check(saver.path).ok


def test_a_full_cap_can_be_compacted_and_raised(open_saver):
    saver, rng = open_saver(retention=Retention(max_bytes=500_000)), random.Random(0)
    with pytest.raises(StorageFullError):
        for thread in itertools.count():
            put(saver, put(saver, thread, {"gone": noise(thread, 900)}), {"x": rng.randbytes(2100)})
    saver.compact()
    saver.set_max_bytes(600_000)
    assert state_of(saver, put(saver, "more", {"x": noise(0, 9000)})) == {"x": noise(0, 9000)}


@pytest.mark.parametrize("flush_interval", [0, 60])
@pytest.mark.parametrize(("kind", "reply"), [("plain", 3000), ("plain", 3400), ("delta", 600)])
@pytest.mark.slow
def test_pruning_short_chats_takes_no_more_room(open_saver, kind, reply, flush_interval):
    threads = [f"t{n}" for n in range(40)]
    with open_saver(flush_interval=60) as saver:
        graph = chat(saver, kind, size=reply)
        for thread in threads:
            graph.invoke(question(thread), config(thread), durability="sync")
    saver = open_saver(flush_interval=flush_interval)
    before = saver.stats()["live_bytes"]
    saver.prune(threads)
    saver.flush()
    assert saver.stats()["live_bytes"] <= before
    assert len(talk(chat(saver, kind), [1], "t0").get_state(config("t0")).values["messages"]) == 4
