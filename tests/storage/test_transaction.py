"""White-box: a transaction function's only effect is on its transaction, caches included."""

import random
from functools import partial

import pytest

from edgeckpt.storage import Database
from edgeckpt.storage.tables import WRITES

CACHES = ["cache", "run_positions"]


@pytest.fixture(params=[0, 1000], ids=["durable", "deferred"])
def db(request, tmp_path):
    with Database(tmp_path, flush_interval=request.param) as db:
        yield db


def change_and_cache(txn, cache):
    getattr(txn, cache).put("before", 1, 1)
    txn.put(WRITES, b"key", b"value")
    getattr(txn, cache).put("after", 2, 1)
    assert cached(txn, cache) == (1, 2)


def cached(txn, cache):
    return getattr(txn, cache).get("before"), getattr(txn, cache).get("after")


@pytest.mark.parametrize("cache", CACHES)
def test_a_write_publishes_what_it_cached(db, cache):
    db.write(partial(change_and_cache, cache=cache))
    assert db.read(partial(cached, cache=cache)) == (1, 2)


@pytest.mark.parametrize("cache", CACHES)
def test_a_failed_write_publishes_nothing_about_its_changes(db, cache):
    def fail(txn):
        change_and_cache(txn, cache)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        db.write(fail)
    assert db.read(partial(cached, cache=cache)) == (1, None)


@pytest.mark.parametrize("cache", CACHES)
def test_a_dry_run_publishes_nothing_about_its_changes(db, cache):
    db.read(partial(change_and_cache, cache=cache))
    assert db.read(partial(cached, cache=cache)) == (1, None)
    assert db.read(lambda txn: txn.get(WRITES, b"key")) is None


@pytest.mark.parametrize("cache", CACHES)
def test_a_rollback_drops_what_was_cached_about_the_changes(db, cache):
    def start_again(txn):
        change_and_cache(txn, cache)
        txn.rollback()
        txn.put(WRITES, b"other", b"value")

    db.write(start_again)
    assert db.read(partial(cached, cache=cache)) == (1, None)
    assert db.read(lambda txn: [key for key, _ in txn.scan(WRITES, b"")]) == [b"other"]


def test_a_key_is_past_the_end_only_if_no_row_is_as_high(db):
    rng, shortcuts = random.Random(0), []

    def step(txn, fails):
        for _ in range(3):
            prefix = rng.choice([b"a", b"ab", b"b"])
            key = prefix + rng.randbytes(1)
            if txn.is_past_the_end(WRITES, prefix, key):
                shortcuts.append(key)
                assert list(txn.scan(WRITES, prefix, start=key)) == []
            if rng.random() < 0.5:
                txn.put(WRITES, key, b"")
            else:
                for found, _ in list(txn.scan(WRITES, prefix))[-2:]:
                    txn.delete(WRITES, found)
        if fails:
            raise ZeroDivisionError

    for _ in range(200):
        with pytest.raises(ZeroDivisionError):
            db.write(partial(step, fails=True))
        db.write(partial(step, fails=False))
    assert len(shortcuts) >= 5
