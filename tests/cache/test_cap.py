"""Under the size cap the cache goes first, and takes room from nothing else."""

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from edgeckpt import (
    EdgeCache,
    EdgeSaver,
    EdgeStore,
    StorageFullError,
    export_to,
    import_from,
    rekey,
    restore,
)
from edgeckpt.storage import space
from tests.cache.support import answering, ask, blob, fill, get, present, put, stored
from tests.support import disk, graphs
from tests.support.internals import engine_of

CAP = 600_000


@pytest.fixture
def capped(saver):
    saver.set_max_bytes(CAP)
    return saver


def add_history(saver, count, thread="t"):
    parent = (found := saver.get_tuple(graphs.config(thread))) and found.config
    for _ in range(count):
        parent = graphs.put(saver, parent or thread, {"v": blob(checkpoints(saver))})


def checkpoints(saver):
    return sum(info.checkpoints for info in saver.threads())


def room(saver):
    engine_of(saver).fold()
    return space.live_limit(CAP) - engine_of(saver).usage().live_bytes


def test_entries_evict_only_the_oldest_entries(capped, cache, caplog):
    add_history(capped, 10)
    for key in range(60):
        put(cache, key, blob(key))
    kept = present(cache, range(60))
    assert 15 < len(kept) < 60 and kept == list(range(60 - len(kept), 60))
    assert checkpoints(capped) == 10 and disk.footprint(capped.path) <= CAP
    assert "not cached" not in caplog.text


def test_a_saver_evicts_the_expired_then_the_oldest_and_only_then_history(
    clocks, capped, open_cache
):
    with open_cache() as cache:
        fill(cache, range(15))
        fill(cache, range(15, 25), ttl=60)
    clocks.wait(seconds=60)
    reader, count, seen = open_cache(readonly=True), 0, []
    while checkpoints(capped) == count:
        add_history(capped, 1)
        count += 1
        seen.append((stored(capped), checkpoints(capped) == count))
        kept = present(reader, range(15))
        assert kept == list(range(15 - len(kept), 15))
        assert len(kept) == 15 or stored(capped) == len(kept)
    assert (15, True) in seen and (0, True) in seen and seen[-1] == (0, False)


def test_history_stays_if_the_cache_alone_makes_room_for_a_write(capped, cache):
    while room(capped) > 60_000:
        add_history(capped, 1)
    before, size = checkpoints(capped), room(capped) - 14_000  # it fits, with little to spare
    fill(cache, range(3))
    graphs.put(capped, "other", {"v": blob("other", size)})
    assert (checkpoints(capped), stored(capped)) == (before + 1, 0)


def test_a_result_without_room_is_skipped_and_evicts_nothing(capped, cache, caplog):
    add_history(capped, 20)
    fill(cache, range(5))
    graph = answering(cache, calls := [], answer=lambda question: graphs.noise(1, 600_000))
    assert ask(graph, "a") == ask(graph, "a") and calls == ["a", "a"]
    assert "a result was not cached" in caplog.text
    put(cache, 2, blob("large", 300_000))
    assert present(cache, range(5)) == [0, 1, 3, 4]  # the value that it replaces is out of date
    assert checkpoints(capped) == 20


def test_a_lower_cap_takes_entries_and_leaves_the_rest(saver, cache):
    add_history(saver, 10)
    with EdgeStore(saver.path) as store:
        store.put(("user",), "a", {"v": blob("item", 50_000)})
        fill(cache, range(100))
        store.set_max_bytes(CAP)
        assert store.get(("user",), "a") and checkpoints(saver) == 10
    assert 5 < stored(cache) < 50 and get(cache, 99) and disk.footprint(saver.path) <= CAP


def test_a_cap_that_is_refused_takes_no_entry(cache):
    with EdgeStore(cache.path) as store:
        store.put(("user",), "a", {"v": blob("item", CAP)})
    fill(cache, range(5))
    with pytest.raises(StorageFullError):
        cache.set_max_bytes(CAP)
    assert stored(cache) == 5


@pytest.mark.parametrize("tool", ["import", pytest.param("restore", marks=pytest.mark.slow)])
def test_a_full_cache_gives_way_to_a_thread_that_is_copied_in(capped, cache, tmp_path, tool):
    with EdgeSaver(tmp_path / "source") as source:
        add_history(source, 12, "copied")
    add_history(capped, 3)
    fill(cache, range(50))
    if tool == "import":
        export_to(source.path, tmp_path / "export")
        import_from(capped.path, tmp_path / "export")
    else:
        restore(capped.path, source.path, threads=["copied"])
    assert checkpoints(capped) == 15 and get(cache, 49)


def test_a_cache_that_would_not_fit_encrypted_does_not_stop_a_rekey(tmp_path):
    class Padding:
        def encrypt(self, plaintext):
            return "padded", plaintext + bytes(1000)

        def decrypt(self, ciphername, ciphertext):
            return ciphertext[:-1000]

    serde = EncryptedSerializer(Padding())
    with EdgeSaver(tmp_path) as saver, EdgeCache(tmp_path) as cache:
        add_history(saver, 3)
        saver.set_max_bytes(CAP)
        fill(cache, range(400), size=20, at_once=100)
    rekey(tmp_path, serde)
    with EdgeSaver(tmp_path, serde=serde) as saver:
        assert (checkpoints(saver), stored(saver)) == (3, 0)
    assert disk.footprint(tmp_path) <= CAP


@pytest.mark.slow
def test_a_process_without_a_cache_evicts_entries(capped, cache, remote):
    fill(cache, range(40))
    other = remote(capped.path, "from edgeckpt import EdgeStore; store = EdgeStore(path)")
    other.do("import random; store.put(('a',), 'b', {'v': random.Random(0).randbytes(150_000)})")
    other.do("store.compact()")
    assert get(cache, 0) is None and get(cache, 39) == blob(39)
    put(cache, "after", 1)
    assert get(cache, "after") == 1
