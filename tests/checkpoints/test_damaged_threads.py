"""One damaged thread is shown as such, and stops no listing, sweep or eviction."""

import random
from contextlib import suppress
from datetime import timedelta

import pytest

from edgeckpt import CorruptionError, EdgeSaver, EdgeStore, Inspector, Retention, StorageFullError
from edgeckpt.checkpoints import catalog, index
from edgeckpt.storage import encoding
from edgeckpt.storage.lmdb.pages import PAGE_SIZE
from edgeckpt.storage.tables import BLOCKS, CATALOG
from tests.support import disk
from tests.support.graphs import config, put, state_of
from tests.support.internals import database_of

DAY = timedelta(days=1)


def frame(seed, size=2000):
    return {"frame": random.Random(seed).randbytes(size)}


def page_with(path, mark):
    return disk.lmdb_file(path).read_bytes().index(mark) // PAGE_SIZE


def row_of(txn, part):
    thread = catalog.Thread.find(txn, "hurt")
    if part == "record":
        return txn.get(CATALOG, thread.key)
    if part == "index":
        root = thread.namespace("")
        return encoding.pack(index.at(thread, root, root.oldest).row)
    stream = {"state": b"~D", "log": b"~L"}[part]
    return bytes(next(txn.scan_unverified(BLOCKS, thread.prefix + stream))[1])


@pytest.fixture(params=["state", "log", "index", "record"])
def part(request):
    return request.param


@pytest.fixture
def path(tmp_path, clocks, part):
    """Three threads of two checkpoints. One row of the middle one has a flipped bit."""
    with EdgeSaver(tmp_path) as saver:
        for name in ("old", "hurt", "new"):
            put(saver, put(saver, name, frame(name), user="ada"), frame(name + "!"), user="ada")
            clocks.wait(minutes=1)
        saver.compact()
        row = database_of(saver).read(lambda txn: row_of(txn, part))
    data = disk.lmdb_file(tmp_path).read_bytes()
    assert data.count(row) == 1
    disk.flip(tmp_path, data.index(row) + len(row) - 1)
    return tmp_path


def statuses(saver, **criteria):
    return [(info.thread_id, info.status) for info in saver.threads(**criteria)]


@pytest.mark.parametrize("part", ["state", "log", "record"])
def test_it_is_listed_as_damaged(path, part, caplog):
    hurt = ("" if part == "record" else "hurt", "damaged")
    sound = [("new", "idle"), ("old", "idle")]
    with EdgeSaver(path, readonly=True) as saver:
        assert statuses(saver) == [sound[0], hurt, sound[1]]
        assert statuses(saver, cursor=saver.threads(limit=2)[-1].cursor) == sound[1:]
        assert statuses(saver, status="damaged", metadata={"user": "ada"}) == [hurt]
        for criteria in (
            {"status": "idle"},
            {"metadata": {"user": "ada"}},
            {"metadata": {"x": None}},
        ):
            caplog.clear()
            assert statuses(saver, **criteria) == sound
            assert "damaged" in caplog.text and hurt[0] in caplog.text
        stats = saver.stats()
    assert (stats["threads"], stats["damaged_threads"]) == (3, [hurt[0]])
    assert [warning["kind"] for warning in stats["warnings"]] == ["damage"]
    assert {entry["thread_id"] for entry in stats["largest_channels"]} == {"new", "old"}


def test_it_expires_like_any_other(path, part, clocks):
    with EdgeSaver(path, retention=Retention(ttl=DAY)) as saver:
        clocks.wait(days=2)
        if part == "record":
            with pytest.raises(CorruptionError):
                saver.sweep()
            assert statuses(saver) == [("", "damaged")]
        else:
            assert saver.sweep().threads_deleted == ("old", "hurt", "new")


def test_the_others_are_pruned_before_a_sweep_reports_it(path):
    with EdgeSaver(path, retention=Retention(keep_last=1)) as saver:
        with pytest.raises(CorruptionError):
            saver.sweep()
        assert [info.checkpoints for info in saver.threads()][::2] == [1, 1]


def test_the_cap_still_makes_room_and_says_what_is_full(path):
    with EdgeSaver(path, retention=Retention(max_bytes=1_000_000)) as saver:
        parent = "new"
        for number in range(30):
            parent = put(saver, parent, frame(number, 50_000))
        assert state_of(saver, "new") == frame(29, 50_000)
        with pytest.raises(StorageFullError, match="latest states"):
            for name in ("new", "old"):
                put(saver, name, frame(name, 450_000))


@pytest.mark.parametrize("part", ["log", "record"])
def test_it_can_be_removed_by_its_status(path):
    with Inspector(path) as inspector:
        report = inspector.plan_removal(status="damaged").apply()
    assert [loss.thread_id for loss in report.removed] == ["hurt"]
    with EdgeSaver(path) as saver:
        assert statuses(saver) == [("new", "idle"), ("old", "idle")]


@pytest.mark.parametrize("part", ["log", "record"])
def test_a_run_is_deleted_from_the_others_before_it_is_reported(path):
    with EdgeSaver(path) as saver:
        put(saver, "later", frame(1), run_id="run")
        with pytest.raises(CorruptionError):
            saver.delete_for_runs(["run"])
        assert state_of(saver, "later") is None


def damage_catalog_row(path, choose):
    """Three threads of two checkpoints, and a flipped bit in the row that `choose` picks."""
    with EdgeSaver(path) as saver:
        for name in ("old", "hurt", "new"):
            put(saver, put(saver, name, frame(name)), frame(name + "!"))
        saver.compact()
        key, row = choose(database_of(saver).read(lambda txn: list(txn.scan(CATALOG, b""))))
    data = disk.lmdb_file(path).read_bytes()
    disk.flip(path, data.index(row, data.index(key)) + len(row) - 1)


@pytest.mark.parametrize("place", range(3))
def test_a_damaged_place_in_the_list_of_threads_stops_no_sweep_or_eviction(tmp_path, place):
    damage_catalog_row(tmp_path, lambda rows: [r for r in rows if r[0][:1] == b"r"][place])
    sound = [name for index, name in enumerate(("old", "hurt", "new")) if index != place]
    with EdgeSaver(tmp_path, retention=Retention(keep_last=1)) as saver:
        with pytest.raises(CorruptionError):
            saver.sweep()
        assert [len(list(saver.list(config(name)))) for name in sound] == [1, 1]
    with EdgeSaver(tmp_path, retention=Retention(max_bytes=1_000_000)) as saver:
        parent = sound[0]
        for number in range(30):
            parent = put(saver, parent, frame(number, 50_000))
        assert state_of(saver, sound[0]) == frame(29, 50_000)
        for every_thread in (saver.threads, lambda: list(saver.list(None))):
            with pytest.raises(CorruptionError):
                every_thread()


def test_damage_to_the_last_row_of_the_catalog_stops_no_deletion(tmp_path):
    damage_catalog_row(tmp_path, lambda rows: rows[-1])
    with EdgeSaver(tmp_path) as saver:
        for name in ("old", "hurt", "new"):
            saver.delete_thread(name)
        assert saver.threads() == []


@pytest.mark.parametrize("lost", [100, 450])
def test_a_deleted_thread_with_a_damaged_page_stops_no_other_removal(tmp_path, clocks, lost):
    with EdgeSaver(tmp_path, flush_interval=60) as saver:
        for name, length in (("hurt", 700), ("long", 200), ("other", 1)):
            parent = name
            for n in range(length):
                parent = put(saver, parent, {"n": n}, id=f"{name} {n:04}")
        saver.compact()
    disk.zero(tmp_path, page_with(tmp_path, b"hurt %04d" % lost))
    with EdgeSaver(tmp_path, retention=Retention(keep_last=1)) as saver:
        saver.delete_thread("hurt")
        saver.delete_thread("other")
        clocks.wait(days=1)
        saver.sweep()
        assert [(info.thread_id, info.checkpoints) for info in saver.threads()] == [("long", 1)]
        with pytest.raises(CorruptionError):  # so nobody takes the thread for erased
            saver.compact()


def test_a_sweep_ends_when_a_pending_thread_follows_a_damaged_place(tmp_path):
    damage_catalog_row(tmp_path, lambda rows: [r for r in rows if r[0][:1] == b"r"][-1])
    with EdgeSaver(tmp_path, retention=Retention(keep_last=1), flush_interval=60) as saver:
        put(saver, "old", frame(1))
        with pytest.raises(CorruptionError):
            saver.sweep()
        assert len(list(saver.list(config("hurt")))) == 1


def lose_a_long_row(path, fill):
    """The first page of the second block of "hurt" is overwritten with `fill`."""
    with EdgeSaver(path) as saver:
        parent = "hurt"
        for n in range(4):
            parent = put(saver, parent, frame(n, 33_000))
        put(saver, "other", frame("other"))
        saver.compact()
    page = page_with(path, frame(1, 33_000)["frame"][:100])
    disk.overwrite(path, page * PAGE_SIZE, fill * PAGE_SIZE)


@pytest.mark.parametrize("fill", [b"\0", b"\xff"])
@pytest.mark.parametrize("flush_interval", [0, 60])
@pytest.mark.parametrize("how", ["delete", "expire", "prune"])
def test_a_row_that_cannot_be_freed_costs_no_other_call(
    tmp_path, clocks, fill, flush_interval, how
):
    lose_a_long_row(tmp_path, fill)
    with EdgeSaver(tmp_path, flush_interval=flush_interval, retention=Retention(ttl=DAY)) as saver:
        clocks.wait(days=2)
        put(saver, "before", frame(1))
        if how == "delete":
            saver.delete_thread("hurt")
        elif how == "expire":
            assert saver.sweep().threads_deleted == ("hurt", "other")
        else:
            with pytest.raises(CorruptionError):
                saver.prune(["hurt"])
        clocks.wait(hours=1)
        saver.delete_thread("other")
        put(saver, "after", frame(2))
    with EdgeSaver(tmp_path, readonly=True) as saver:
        assert [state_of(saver, name) for name in ("before", "after")] == [frame(1), frame(2)]
        assert state_of(saver, "other") is None
        assert (state_of(saver, "hurt") is None) == (how != "prune")


@pytest.mark.parametrize("value", [None, {"n": 1}, frame(2, 33_000)], ids=["none", "small", "long"])
def test_nor_does_an_item_that_cannot_be_replaced(tmp_path, value):
    with EdgeStore(tmp_path) as store:
        store.put(("frames",), "hurt", frame(1, 33_000))
    disk.zero(tmp_path, page_with(tmp_path, frame(1, 33_000)["frame"][:100]))
    with EdgeStore(tmp_path, flush_interval=60) as store:
        store.put(("notes",), "before", {"n": 1})
        with suppress(CorruptionError):
            store.put(("frames",), "hurt", value)
    with EdgeStore(tmp_path, readonly=True) as store:
        assert store.get(("notes",), "before").value == {"n": 1}
