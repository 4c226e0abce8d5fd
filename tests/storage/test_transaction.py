"""White-box: a transaction function's only effect is on its transaction, caches included."""

from contextlib import suppress
from functools import partial

import pytest

from edgeckpt import EdgeError
from edgeckpt.storage import Database
from edgeckpt.storage.tables import WRITES
from tests.support.internals import empty_the_wal, refusing_disk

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


def test_what_a_write_keeps_is_there_for_the_next_write_alone(db):
    db.write(lambda txn: (txn.put(WRITES, b"key", b""), txn.kept.update(name=1)))
    assert db.read(lambda txn: dict(txn.kept)) == {}
    assert db.write(lambda txn: dict(txn.kept)) == {"name": 1}


@pytest.mark.parametrize("how", ["raises", "is refused", "rolls back"])
def test_nothing_is_kept_of_a_write_that_is_not_stored(db, how):
    def write(txn):
        txn.put(WRITES, b"key", b"value")
        txn.kept["name"] = 1
        if how == "raises":
            raise EdgeError
        if how == "rolls back":
            txn.rollback()

    with suppress(EdgeError), refusing_disk():
        db.write(write)
    assert db.write(lambda txn: (dict(txn.kept), txn.get(WRITES, b"key"))) == ({}, None)


def test_a_write_sees_a_row_that_has_changed_in_lmdb_since_a_write_read_it(db):
    for number in range(3):
        for value in (b"%d" % number, None):
            db.write(lambda txn, value=value: txn.changes.update({WRITES.tag + b"key": value}))
            empty_the_wal(db)
            assert db.write(lambda txn: txn.get(WRITES, b"key")) == value
