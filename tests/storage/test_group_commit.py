"""White-box: calls that wait for the lock share a commit that bypasses the log."""

import errno
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random

import pytest

from edgeckpt import EdgeError, Retention, StorageFullError
from edgeckpt.storage import group_commit
from edgeckpt.storage.lmdb import commit
from edgeckpt.storage.tables import BLOBS
from tests.support.children import wait_until
from tests.support.encryption import encrypted
from tests.support.graphs import put, state_of
from tests.support.internals import database_of, refusing_disk, writer_of
from tests.support.stepping import verify_all


def setting(key, size=600_000):
    def function(txn):
        txn.put(BLOBS, key, Random(key).randbytes(size))
        return key

    return function


def behind_a_large_call(saver, calls):
    """The futures of that call, and of `calls`, which queue up while it holds the lock."""

    def lead(txn):
        if not futures[1:]:
            for call in calls:
                futures.append(pool.submit(call))
                wait_until(lambda: len(writer_of(saver)._queue._calls) == len(futures) - 1)
        return setting(b"leader")(txn)

    futures = [None]
    with ThreadPoolExecutor(len(calls) + 1) as pool:
        futures[0] = pool.submit(database_of(saver).write, lead)
        futures[0].exception()
    return futures


def writing(saver, *functions):
    return [partial(database_of(saver).write, function) for function in functions]


def keys_of(saver):
    return database_of(saver).read(lambda txn: {key for key, _ in txn.scan_unverified(BLOBS, b"")})


def test_they_take_one_commit_and_each_has_its_own_result(saver):
    futures = behind_a_large_call(saver, writing(saver, setting(b"a"), setting(b"b", 1)))
    assert [future.result() for future in futures] == [b"leader", b"a", b"b"]
    assert writer_of(saver).commits == 1 and keys_of(saver) == {b"leader", b"a", b"b"}


def test_a_group_s_memory_is_bounded(saver, monkeypatch):
    monkeypatch.setattr(group_commit, "_ENOUGH_BYTES", 1_000_000)
    behind_a_large_call(saver, writing(saver, *map(setting, (b"a", b"b", b"c"))))
    assert writer_of(saver).commits == 2 and len(keys_of(saver)) == 4


def test_one_that_raises_stores_nothing_and_fails_no_other(saver):
    def fail(txn):
        txn.put(BLOBS, b"half", b"done")
        raise ZeroDivisionError

    futures = behind_a_large_call(saver, writing(saver, setting(b"a"), fail, setting(b"b")))
    assert [bool(future.exception()) for future in futures] == [False, False, True, False]
    assert keys_of(saver) == {b"leader", b"a", b"b"}


def test_one_that_is_over_the_cap_fails_no_other(open_saver):
    saver = open_saver(retention=Retention(max_bytes=3_000_000))
    futures = behind_a_large_call(saver, writing(saver, setting(b"a", 9), setting(b"b", 4 << 20)))
    assert [type(future.exception()) for future in futures] == [*2 * [type(None)], StorageFullError]
    assert keys_of(saver) == {b"leader", b"a"}


def test_none_returns_if_the_commit_fails(saver):
    with refusing_disk():
        futures = behind_a_large_call(saver, writing(saver, setting(b"a"), setting(b"b", 1)))
    assert all(isinstance(future.exception(), StorageFullError) for future in futures)
    assert keys_of(saver) == set()


def test_none_runs_again_if_a_commit_fails_after_it_has_landed(saver, monkeypatch):
    def write_and_fail(*arguments):
        real(*arguments)
        raise OSError(errno.EIO, "too late")

    real, runs = commit.commit, []
    monkeypatch.setattr(commit, "commit", write_and_fail)
    futures = behind_a_large_call(saver, writing(saver, lambda txn: runs.append(1)))
    assert all(isinstance(future.exception(), EdgeError) for future in futures) and runs == [1]


@pytest.mark.parametrize("serde", [lambda: None, encrypted], ids=["plain", "encrypted"])
def test_a_thread_s_steps_build_on_each_other_within_a_group(open_saver, serde):
    saver, frame = open_saver(serde=serde()), Random(0).randbytes(200_000)
    at = put(saver, "t", {})
    commits = writer_of(saver).commits
    calls = (
        partial(saver.put_writes, at, [("v", frame)], "task"),
        lambda: put(saver, at, {"v": frame}),
    )
    assert not any(future.exception() for future in behind_a_large_call(saver, calls))
    assert writer_of(saver).commits == commits + 1
    saver.close()
    saver = open_saver(serde=serde())
    assert state_of(saver, "t") == {"v": frame} and saver.threads()[0].bytes < 1.1 * len(frame)
    assert saver.get_tuple(at).pending_writes == [("task", "v", frame)]
    verify_all(saver)
