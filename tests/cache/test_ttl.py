"""Entries expire by the database's own time."""

import pytest

from edgeckpt.retention import timekeeping
from tests.cache.support import answering, ask, fill, get, put, stored
from tests.support.internals import engine_of


def test_a_node_runs_again_after_its_ttl(clocks, cache):
    graph = answering(cache, calls := [], ttl=60)
    for seconds, runs in (0, 1), (59, 1), (1, 2), (59, 2):
        clocks.wait(seconds=seconds)
        assert (ask(graph, "a"), len(calls)) == ("A", runs)


def test_a_ttl_may_be_of_any_size(cache):
    for ttl, found in (10**400, 1), (float("inf"), 1), (-(10**400), None), (0, None):
        put(cache, "a", 1, ttl)
        assert get(cache, "a") == found


@pytest.mark.parametrize("clock", ["calendar", "uptime"])
def test_setting_the_date_neither_expires_nor_revives(clocks, open_cache, clock):
    put(cache := open_cache(clock=clock), "a", 1, ttl=60)
    clocks.set_date_by(days=400)
    assert get(cache, "a") == 1
    clocks.wait(seconds=61)
    clocks.set_date_by(days=-800)
    assert get(cache, "a") is None
    cache.close()
    clocks.reboot()
    assert get(open_cache(clock=clock), "a") is None


@pytest.mark.parametrize(("options", "found"), [({}, None), ({"clock": "uptime"}, 1)])
def test_time_with_the_power_off_counts_by_default(clocks, open_cache, options, found):
    with open_cache(**options) as cache:
        put(cache, "hour", 1, ttl=3600), put(cache, "week", 2, ttl=7 * 86400)
    clocks.wait(days=1), clocks.reboot()
    cache = open_cache(**options)
    put(cache, "new", 3, ttl=3600)
    assert [get(cache, key) for key in ("hour", "week", "new")] == [found, 2, 3]
    assert stored(cache) == (3 if found else 2)


def test_idle_time_is_recorded_for_a_board_without_a_date(clocks, open_cache):
    clocks.date = 0.0
    put(cache := open_cache(), "a", 1, ttl=3600)
    clocks.wait(hours=2)
    timekeeping.on_tick(engine_of(cache))
    clocks.reboot()
    clocks.date = 0.0
    assert get(cache, "a") is None


@pytest.mark.parametrize("way", ["set", "close", "compact"])
def test_expired_entries_leave_the_disk(clocks, saver, cache, way):
    put(cache, "long", 1, ttl=1000), put(cache, "forever", 1)
    fill(cache, range(30), size=10, ttl=60)
    clocks.wait(seconds=60)
    assert stored(saver) == 32
    {
        "set": lambda: [put(cache, "forever", n) for n in range(2)],
        "close": cache.close,
        "compact": saver.compact,
    }[way]()
    assert stored(saver) == 2
