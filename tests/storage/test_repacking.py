"""White-box: repacking frees pages, and changes nothing that a reader can see."""

import random

import pytest

from edgeckpt import CorruptionError
from edgeckpt.storage import Database
from edgeckpt.storage.tables import BLOBS, ITEMS
from tests.support import disk
from tests.support.encryption import encrypted
from tests.support.marks import slow
from tests.support.page_faults import page_faults


def change(db, model, rng, sizes):
    changes = {}
    for _ in range(300):
        table, key = rng.choice([BLOBS, ITEMS]), b"row %03d" % rng.randrange(400)
        size = rng.choice(sizes) if table is BLOBS else 150
        changes[table, key] = None if rng.random() < 0.3 else rng.randbytes(rng.randint(0, size))

    def write(txn):
        for (table, key), value in changes.items():
            txn.delete(table, key) if value is None else txn.put(table, key, value)

    db.write(write)
    model.update(changes)


def held(db, model):
    return db.read(lambda txn: {place: txn.get(*place) for place in model})


@pytest.mark.parametrize("sizes", [[300], [2500], [5000, 300], [9000] * 40 + [70_000]])
@pytest.mark.parametrize("cipher", [None, *slow(encrypted().cipher)], ids=["plain", "encrypted"])
def test_rows_read_the_same_from_fewer_pages(tmp_path, sizes, cipher):
    rng, model = random.Random(sizes[0]), {}
    with Database(tmp_path, cipher=cipher) as db:
        for _ in range(4):
            change(db, model, rng, sizes)
            change(db, model, rng, sizes)
            before = db.engine.usage().live_bytes
            assert db.engine.repack(0, thorough=True)
            assert db.engine.usage().live_bytes < before
            assert held(db, model) == model
            listed = db.read(lambda txn: [(ITEMS, key) for key, _ in txn.scan(ITEMS, b"row")])
            listed += db.read(
                lambda txn: [(BLOBS, key) for key, _ in txn.scan_unverified(BLOBS, b"row")]
            )
            assert set(listed) == {place for place, value in model.items() if value is not None}
        db.engine.backup(str(tmp_path / "backup"))  # which follows every link
    assert not page_faults(tmp_path)


def test_a_damaged_row_stays_damaged(tmp_path):
    rows = {(BLOBS, b"row %02d" % n): random.Random(n).randbytes(2100) for n in range(60)}
    with Database(tmp_path) as db:
        db.write(lambda txn: [txn.put(*place, value) for place, value in rows.items()])
    hurt = rows.pop((BLOBS, b"row 30"))
    disk.flip(tmp_path, disk.lmdb_file(tmp_path).read_bytes().index(hurt) + 1000)
    with Database(tmp_path) as db:
        assert db.engine.repack(0)
        assert held(db, rows) == rows
        with pytest.raises(CorruptionError):
            held(db, [(BLOBS, b"row 30")])
