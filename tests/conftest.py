from datetime import timedelta

import pytest

from edgeckpt import EdgeSaver, clock
from edgeckpt.checkpoints.paging import each_thread
from edgeckpt.database import Database
from edgeckpt.integrity.threads import verify


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip(reason="slow: run with --slow"))


@pytest.fixture
def open_saver(tmp_path):
    """Opens savers, and verifies every thread of their databases as the test ends."""
    opened = []

    def open_(name="db", **options):
        opened.append(EdgeSaver(tmp_path / name, **options))
        return opened[-1]

    yield open_
    for saver in opened:
        saver.close()
    for path, cipher in {saver.path: saver._db.cipher for saver in opened}.items():
        with Database(path, cipher=cipher, readonly=True) as db:
            list(each_thread(db, verify))


@pytest.fixture
def saver(open_saver):
    return open_saver()


class Clocks:
    """Stands in for the machine's date, uptime and boot."""

    def __init__(self):
        self.date, self.uptime, self.boots = 1.8e9, 100.0, 0

    def wait(self, **period):
        seconds = timedelta(**period).total_seconds()
        self.date += seconds
        self.uptime += seconds

    def set_date_by(self, **period):
        self.date += timedelta(**period).total_seconds()

    def reboot(self):
        self.boots, self.uptime = self.boots + 1, 20.0


@pytest.fixture
def clocks(monkeypatch):
    fake = Clocks()
    monkeypatch.setattr(clock, "wall", lambda: fake.date)
    monkeypatch.setattr(clock, "uptime", lambda: (bytes([fake.boots]), fake.uptime))
    return fake
