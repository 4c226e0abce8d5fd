"""Both clocks on a device that is mostly off, for threads and for store items alike."""

import random
import subprocess
import sys
from datetime import timedelta

import pytest

from edgeckpt import EdgeSaver, EdgeStore, InputError, Retention, export_to, import_from
from edgeckpt.retention import timekeeping
from edgeckpt.storage import timeline
from tests.support.children import in_child, wait_until
from tests.support.graphs import put
from tests.support.internals import database_of

DAY = 86_400
NEVER = timedelta(days=9999)


class Threads:
    def __init__(self, path, clock, **ttl):
        policy = Retention(ttl=timedelta(**ttl), clock=clock, sweep_interval=NEVER)
        self.opened = EdgeSaver(path, retention=policy)

    def write(self, name):
        put(self.opened, name, {})

    def survivors(self):
        self.opened.sweep()
        return sorted(thread.thread_id for thread in self.opened.threads())


class Items:
    def __init__(self, path, clock, **ttl):
        config = {"default_ttl": timedelta(**ttl).total_seconds() / 60, "omit_expired": True}
        self.opened = EdgeStore(path, ttl=config, clock=clock)

    def write(self, name):
        self.opened.put(("notes",), name, {})

    def survivors(self):
        shown = sorted(item.key for item in self.opened.search((), limit=999, refresh_ttl=False))
        self.opened.sweep_ttl()
        with EdgeStore(self.opened.path, readonly=True) as everything:
            assert sorted(item.key for item in everything.search((), limit=999)) == shown
        return shown


class Device:
    """Each `boot` closes the database, leaves the power off for a while, and opens it again."""

    def __init__(self, kind, path, clocks):
        self.kind, self.path, self.clocks, self.db = kind, path, clocks, None
        self.true_date = clocks.date

    def start(self, clock="calendar", **ttl):
        self.settings = {"clock": clock, **(ttl or {"days": 30})}
        self.db = self.kind(self.path, **self.settings)
        return self.db

    def wait(self, **period):
        self.clocks.wait(**period)
        self.true_date += timedelta(**period).total_seconds()

    def boot(self, *, days_off, date=None):
        self.db.opened.close()
        self.clocks.reboot()
        self.true_date += days_off * DAY + self.clocks.uptime
        self.clocks.date = self.true_date if date is None else date
        return self.start(**self.settings)


@pytest.fixture(params=[Threads, Items])
def device(request, tmp_path, clocks):
    device = Device(request.param, tmp_path, clocks)
    yield device
    device.db.opened.close()


@pytest.mark.parametrize("date", [None, 1000], ids=["right date", "no date"])
def test_ten_minutes_a_day_add_up(device, date):
    device.start("uptime", minutes=60).write("a")
    for _ in range(5):
        device.wait(minutes=10)
        device.boot(days_off=1, date=date)
    assert device.db.survivors() == ["a"]
    device.wait(minutes=10)
    assert device.boot(days_off=1, date=date).survivors() == []


@pytest.mark.parametrize("kind", [Threads, Items])
def test_the_age_is_recorded_before_a_power_cut(tmp_path, clocks, monkeypatch, kind):
    def until_the_cut():
        db = kind(tmp_path, "uptime", minutes=9)
        db.write("a")
        clocks.wait(minutes=10)
        wait_until(lambda: database_of(db.opened).read(timeline.recorded).age >= 600)

    monkeypatch.setattr(timekeeping, "TICK", 0.01)
    in_child(until_the_cut)
    clocks.reboot()
    db = kind(tmp_path, "uptime", minutes=9)
    with db.opened:
        assert db.survivors() == []


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["pass", "del saver; time.sleep(1)"])
def test_the_age_is_recorded_without_close(tmp_path, clocks, ending):
    program = f"""
import sys, time
from edgeckpt import EdgeSaver
from edgeckpt.system import clock
from tests.support.graphs import put
clock.uptime, clock.wall = lambda: (b"other", 10.0), lambda: 1e3
saver = EdgeSaver(sys.argv[1])
put(saver, "a", {{}})
clock.uptime, clock.wall = lambda: (b"other", 610.0), lambda: 1.6e3
{ending}
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
    db = Threads(tmp_path, "uptime", minutes=9)
    with db.opened:
        assert db.survivors() == []


@pytest.mark.parametrize(("clock", "left"), [("uptime", ["a", "b"]), ("calendar", ["b"])])
def test_only_the_calendar_counts_the_time_with_the_power_off(device, clock, left):
    device.start(clock).write("a")
    device.boot(days_off=20).write("b")
    assert device.boot(days_off=9.9).survivors() == ["a", "b"]
    assert device.boot(days_off=0.2).survivors() == left


def test_the_calendar_covers_what_was_written_under_the_default_clock(device):
    device.start("uptime").write("a")
    assert device.boot(days_off=31).survivors() == ["a"]
    device.settings["clock"] = "calendar"
    assert device.boot(days_off=0).survivors() == []


@pytest.mark.parametrize("wrong", [0, 9.5e8, 1.75e9], ids=["1970", "2000", "behind"])
def test_what_was_written_under_an_unset_clock_does_not_expire_when_it_is_set(device, wrong):
    device.start().write("dated")
    device.boot(days_off=40, date=wrong).write("undated")
    assert device.db.survivors() == ["dated", "undated"]
    assert device.boot(days_off=1).survivors() == ["undated"]
    assert device.boot(days_off=31).survivors() == []


def test_a_date_that_is_restored_at_each_boot_costs_nothing_recent_when_it_is_set(device):
    device.start().write("first")
    for _ in range(40):
        device.wait(minutes=10)
        device.boot(days_off=1, date=device.clocks.date + 20)
    device.db.write("yesterday")
    assert device.boot(days_off=1).survivors() == ["yesterday"]


def test_a_database_made_under_an_unset_clock_loses_nothing_when_it_is_set(device):
    device.clocks.date = 100.0
    device.start().write("a")
    assert device.boot(days_off=1).survivors() == ["a"]


@pytest.mark.parametrize("days", [400, -400])
@pytest.mark.parametrize("rebooted", [False, True])
def test_a_jump_that_is_seen_expires_nothing_then_or_later(device, days, rebooted):
    db = device.start()
    db.write("before")
    db = device.boot(days_off=1) if rebooted else db
    device.clocks.set_date_by(days=days)
    assert db.survivors() == ["before"]
    device.wait(seconds=5)
    db.write("after")
    assert device.boot(days_off=1, date=device.clocks.date + DAY).survivors() == ["after", "before"]
    assert device.boot(days_off=1).survivors() == ["after", "before"]


def test_a_jump_just_before_closing_is_no_downtime(device):
    device.start().write("a")
    device.clocks.set_date_by(days=400)
    assert device.boot(days_off=0, date=device.clocks.date + 30).survivors() == ["a"]


@pytest.mark.slow
def test_over_many_boots_nothing_expires_early_or_much_too_late(device):
    rng, written = random.Random(0), {}
    device.start(days=40)
    for boot in range(120):
        device.db.write(name := f"{boot:03}")
        written[name] = device.true_date
        device.wait(minutes=10)
        device.boot(days_off=rng.uniform(0, 2))
    days = {name: (device.true_date - date) / DAY for name, date in written.items()}
    left = set(device.db.survivors())
    assert {n for n in days if days[n] < 40} <= left <= {n for n in days if days[n] < 46}


def test_a_read_gives_an_item_its_whole_ttl_again(tmp_path, clocks):
    device = Device(Items, tmp_path, clocks)
    device.start().write("read")
    device.db.write("unread")
    assert device.boot(days_off=20).opened.get(("notes",), "read")
    with device.boot(days_off=20).opened:
        assert device.db.survivors() == ["read"]


def test_an_imported_item_is_not_aged_by_the_downtime_before_it_came(tmp_path, clocks):
    device = Device(Items, tmp_path / "device", clocks)
    device.start().write("own")
    with EdgeStore(tmp_path / "other") as other:
        other.put(("notes",), "imported", {}, ttl=30 * 24 * 60)
        device.wait(days=20)
        export_to(other.path, tmp_path / "file")
    device.boot(days_off=100)
    import_from(device.path, tmp_path / "file")
    assert device.db.survivors() == ["imported"]
    with device.boot(days_off=31).opened:
        assert device.db.survivors() == []


def test_another_clock_is_refused(tmp_path):
    for make in (Retention, lambda clock: EdgeStore(tmp_path / "db", clock=clock)):
        with pytest.raises(InputError, match="calendar"):
            make(clock="wall")
    assert not (tmp_path / "db").exists()
