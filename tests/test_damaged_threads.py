"""One damaged thread is shown as such, and stops no listing, sweep or eviction."""

import random
from datetime import timedelta

import pytest

from edgeckpt import CorruptionError, EdgeSaver, Inspector, Retention, StorageFullError, keys
from edgeckpt.checkpoints import catalog, index
from edgeckpt.engine.tables import BLOCKS, CATALOG
from tests.graphs import put, state_of

DAY = timedelta(days=1)


def frame(seed, size=2000):
    return {"frame": random.Random(seed).randbytes(size)}


def row_of(txn, part):
    thread = catalog.Thread.find(txn, "hurt")
    if part == "record":
        return txn.get(CATALOG, thread.key)
    if part == "index":
        root = thread.namespace("")
        return keys.pack(index.at(thread, root, root.oldest).row)
    stream = {"state": b"~D", "log": b"~L"}[part]
    return bytes(next(txn.survey(BLOCKS, thread.prefix + stream))[1])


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
        row = saver._db.read(lambda txn: row_of(txn, part))
    data = bytearray((tmp_path / "data.mdb").read_bytes())
    assert data.count(row) == 1
    data[data.index(row) + len(row) - 1] ^= 1
    (tmp_path / "data.mdb").write_bytes(data)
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
