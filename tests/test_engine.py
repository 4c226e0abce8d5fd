"""The engine against a plain dictionary, and its commits."""

import random
import threading

import pytest

from edgeckpt.database import Database
from edgeckpt.engine import environment
from edgeckpt.engine.tables import BLOBS, ITEMS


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
                assert list(txn.scan(ITEMS, prefix)) == list(txn.survey(ITEMS, prefix)) == rows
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
    monkeypatch.setattr(environment, "_SPARE_MAP", 1 << 20)
    monkeypatch.setattr(environment.Environment._open, "__defaults__", (1 << 20,))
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
