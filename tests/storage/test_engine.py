"""White-box: the engine against a plain dictionary, and its commits."""

import os
import random
import stat
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard

from edgeckpt import CorruptionError, FormatError
from edgeckpt.storage import Database
from edgeckpt.storage.lmdb import environment, header
from edgeckpt.storage.lmdb.guard import GuardedTable
from edgeckpt.storage.tables import BLOBS, ITEMS
from tests.support import disk


@pytest.mark.parametrize("flush_interval", [0, 60])
def test_gets_and_scans_agree_with_a_dictionary(tmp_path, flush_interval):
    rng = random.Random(1)
    model = {}

    def key():
        return bytes(rng.choice(b"ab\xff") for _ in range(rng.randint(1, 5)))

    with Database(tmp_path, flush_interval=flush_interval) as db:
        for _ in range(250):
            changes = {key(): rng.choice([None, rng.randbytes(300)]) for _ in range(8)}
            model.update(changes)
            model = {k: v for k, v in model.items() if v is not None}
            prefix, bound = key()[: rng.randrange(3)], key()
            rows = sorted(item for item in model.items() if item[0].startswith(prefix))

            def look(txn, prefix=prefix, bound=bound, rows=rows, model=model):
                assert txn.get(ITEMS, bound) == model.get(bound)
                assert (
                    list(txn.scan(ITEMS, prefix))
                    == list(txn.scan_unverified(ITEMS, prefix))
                    == rows
                )
                assert list(txn.scan_back(ITEMS, prefix)) == rows[::-1]
                assert list(txn.scan(ITEMS, prefix, start=bound)) == [
                    row for row in rows if row[0] >= bound
                ]
                assert list(txn.scan_back(ITEMS, prefix, below=bound)) == [
                    row for row in rows[::-1] if row[0] < bound
                ]

            def change(txn, changes=changes, look=look):
                for k, v in changes.items():
                    txn.delete(ITEMS, k) if v is None else txn.put(ITEMS, k, v)
                look(txn)

            db.write(change)
            db.read(look)
            if rng.random() < 0.2:
                db.flush()
        db.engine.compact(0)
        db.read(look)


def test_the_map_grows_beside_readers(tmp_path, monkeypatch):
    monkeypatch.setattr(environment, "_EXTRA_MAP", 1 << 20)
    blob = random.Random(2).randbytes(700_000)
    seen, stop = [], threading.Event()
    with Database(tmp_path) as db:
        db.write(lambda txn: txn.put(BLOBS, b"0", blob))

        def read():
            while not stop.is_set():
                seen.append(db.read(lambda txn: txn.get(BLOBS, b"0")) == blob)

        reader = threading.Thread(target=read)
        reader.start()
        try:
            for n in range(1, 20):
                db.write(lambda txn, n=n: txn.put(BLOBS, b"%d" % n, blob))
        finally:
            stop.set()
            reader.join()
        assert seen and all(seen)
        assert db.read(lambda txn: txn.get(BLOBS, b"19")) == blob


@pytest.mark.skipif(os.name == "nt", reason="a symbolic link needs a privilege")
def test_one_database_is_shared_by_all_paths_to_it(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "db")
    with Database(tmp_path / "db") as first:
        with Database(tmp_path / "link") as second:
            second.write(lambda txn: txn.put(ITEMS, b"key", b"value"))
        assert first.read(lambda txn: txn.get(ITEMS, b"key")) == b"value"


def test_what_was_read_outlives_the_map(tmp_path):
    blob = random.Random(3).randbytes(50_000)  # stored as it is, since it does not compress
    with Database(tmp_path) as db:
        db.write(lambda txn: [txn.put(table, b"key", blob) for table in (ITEMS, BLOBS)])
        kept = db.read(
            lambda txn: [txn.get(BLOBS, b"key"), txn.get(ITEMS, b"key"), *txn.scan(ITEMS, b"")]
        )
    assert kept == [blob, blob, (b"key", blob)] and type(kept[0]) is type(kept[1]) is bytes


def test_threads_compress_and_decompress_at_once(tmp_path):
    def round_trips(seed):
        text = random.Random(seed).randbytes(100_000).hex().encode()
        return all(codec.decode(codec.encode(text)) == text for _ in range(10))

    with Database(tmp_path) as db, ThreadPoolExecutor(4) as pool:
        codec = db.engine.codec
        assert all(pool.map(round_trips, range(4)))


def test_a_frame_that_claims_a_huge_size_is_refused_before_it_is_allocated(tmp_path):
    frame = b"\x28\xb5\x2f\xfd\xe0" + (1 << 40).to_bytes(8, "little") + b"\x01\0\0"
    assert zstandard.frame_content_size(frame) == 1 << 40
    with Database(tmp_path) as db, pytest.raises(CorruptionError):
        db.engine.codec.decode(b"\x01" + frame)


@pytest.mark.skipif(os.name == "nt", reason="files have no modes")
def test_copies_are_private_and_hold_nothing_deleted(tmp_path):
    path, backup, secret = tmp_path / "db", tmp_path / "backup", b"a secret of some length"
    with Database(path) as db:
        db.write(lambda txn: txn.put(ITEMS, secret, secret))
        db.write(lambda txn: txn.delete(ITEMS, secret))
        assert secret in disk.all_bytes(path)
        db.engine.backup(str(backup))
        db.engine.compact(0)
    for directory in (path, backup):
        assert secret not in disk.all_bytes(directory)
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700
        assert {stat.S_IMODE(file.stat().st_mode) for file in directory.iterdir()} == {0o600}


def test_a_file_of_the_other_word_size_is_named_as_such(tmp_path):
    page_head = 16 if struct.calcsize("N") == 8 else 24
    meta = bytes(page_head) + struct.pack("II", 0xBEEFC0DE, 3)
    disk.lmdb_file(tmp_path).write_bytes(2 * meta.ljust(header.PAGE_SIZE, b"\0"))
    with pytest.raises(FormatError, match="word size"):
        Database(tmp_path)
    assert os.listdir(tmp_path) == [disk.lmdb_file(tmp_path).name]


@pytest.mark.parametrize("is_verified", ["when examined", "never", "by chance"])
def test_deep_trees_read_alike_through_lmdb_and_our_own_cursor(tmp_path, monkeypatch, is_verified):
    """And no page that LMDB wrote, over many splits and merges, is taken for damage."""
    rng, model = random.Random(4), {}

    def change(txn):
        for key, value in changes.items():
            txn.delete(ITEMS, key) if value is None else txn.put(ITEMS, key, value)

    def look(txn):
        rows = sorted(model.items())
        assert list(txn.scan(ITEMS, b"")) == list(txn.scan_back(ITEMS, b""))[::-1] == rows
        for key in changes:
            assert txn.get(ITEMS, key) == model.get(key)

    def all_leaves_are_sound(txn):
        walker = GuardedTable(db.engine.env._guard, ITEMS, txn.snapshot.txn, []).walker()
        leaf = walker.leaf(b"")
        while leaf and leaf.sound:
            leaf = walker.after(leaf)
        return leaf is None

    for _ in range(6):
        changes = dict.fromkeys(rng.sample(sorted(model), len(model) // 3))
        for _ in range(150):
            key = b"k" * rng.choice([1, 300]) + rng.randbytes(rng.randint(1, 9))
            changes[key] = rng.randbytes(rng.choice([0, 7, 600, 2030, 9000]))
        model = {key: value for key, value in (model | changes).items() if value is not None}
        with Database(tmp_path) as db:
            db.write(change)
            assert db.read(all_leaves_are_sound)  # among them pages that were free on opening
        with Database(tmp_path) as db, monkeypatch.context() as patch:
            if is_verified != "when examined":
                share = 0.99 if is_verified == "by chance" else 0
                patch.setattr(GuardedTable, "is_verified", lambda *_, s=share: rng.random() < s)
            db.read(look)
            guard = db.engine.env._guard
            assert guard.free.sound
            assert (ITEMS.tag in guard.partly_verified) == (is_verified != "when examined")
