"""Every store that these tests open is verified as the test ends."""

import pytest

from edgeckpt import EdgeStore
from edgeckpt.system import clock
from tests.support.opener import opener
from tests.support.stores import problems_in


@pytest.fixture
def open_store(tmp_path):
    def verify(db):
        assert problems_in(db) == []

    yield from opener(EdgeStore, tmp_path, verify)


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
