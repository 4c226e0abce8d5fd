"""What the store's tests share. Every store that they open is verified as the test ends."""

import random
import zlib

import pytest

from edgeckpt import EdgeStore, clock
from edgeckpt.database import Database
from edgeckpt.engine.tables import BLOBS, ITEMS
from edgeckpt.items import raw


def vector_of(text, dims=8):
    rng = random.Random(zlib.crc32(text.encode(errors="replace")))
    return [rng.gauss(0, 1) for _ in range(dims)]


def index_of(dims=8, fields=("text",)):
    return {
        "dims": dims,
        "embed": lambda texts: [vector_of(text, dims) for text in texts],
        "fields": list(fields),
    }


def problems_in(db):
    found, position = db.read(raw.verify)
    while position is not None:
        more, position = db.read(lambda txn, position=position: raw.verify(txn, position))
        found += more
    return found


def rows_in(db):
    return db.read(lambda txn: [key for t in (ITEMS, BLOBS) for key, _ in txn.survey(t, b"")])


def keys_of(items):
    return [item.key for item in items]


@pytest.fixture
def open_store(tmp_path):
    opened = []

    def open_(name="db", **options):
        opened.append(EdgeStore(tmp_path / name, **options))
        return opened[-1]

    yield open_
    for store in opened:
        store.close()
    for path, cipher in {store.path: store._db.cipher for store in opened}.items():
        with Database(path, cipher=cipher, readonly=True) as db:
            assert problems_in(db) == []


@pytest.fixture
def store(open_store):
    return open_store()


class Machine:
    def __init__(self):
        self.boot, self.up, self.date = b"0", 100.0, 1.8e9

    def wait(self, minutes):
        self.up += minutes * 60
        self.date += minutes * 60

    def reboot(self, date_shift):
        self.boot, self.up = self.boot + b"+", 5.0
        self.date += date_shift


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    monkeypatch.setattr(clock, "wall", lambda: machine.date)
    monkeypatch.setattr(clock, "uptime", lambda: (machine.boot, machine.up))
    return machine
