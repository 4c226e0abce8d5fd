"""Power cuts, simulated from a log of every write and flush."""

import operator
import os
import random
import shutil
from collections import Counter
from typing import NamedTuple

import lmdb
import pytest

from edgeckpt import (
    CorruptionError,
    EdgeSaver,
    EdgeStore,
    EncryptionError,
    Retention,
    rekey,
    restore,
)
from edgeckpt.storage import space
from edgeckpt.storage.group_flush import GroupFlush
from edgeckpt.storage.lmdb.marker import Marker
from edgeckpt.storage.wal import file as wal_file
from edgeckpt.storage.writer import Writer
from tests.faults import script, shim
from tests.faults.conftest import FULL, both_modes, campaign, count, shrink_the_map
from tests.faults.crash_images import Disk
from tests.support import disk
from tests.support.children import Died, in_child
from tests.support.encryption import encrypted
from tests.support.graphs import put, state_of
from tests.support.internals import engine_of

DATABASE = "device/agent.db"
NEW_KEY = b"n" * 32
slow_unless_full = () if FULL else pytest.mark.slow
USUAL = {"put": 10, "write": 4, "remember": 4, "forget": 1, "flush": 1}
BY_ANOTHER_PROCESS = "compact elsewhere", "restore", "restore thread"


class Scenario(NamedTuple):
    length: int
    weights: dict
    size: int = 3000
    keep_last: int | None = None
    max_bytes: int | None = None
    threads: int = 3

    def script(self):
        options = {"size": self.size, "keep_last": self.keep_last, "threads": self.threads}
        return script.make(1, self.length, self.weights, **options)


SCENARIOS = {
    "creation": Scenario(3, USUAL),
    "growth": Scenario(50, USUAL, size=40_000),
    "pruning": Scenario(90, USUAL | {"delete": 1, "prune": 1}, size=20_000, keep_last=3),
    "size cap": Scenario(80, USUAL | {"remember": 1}, size=30_000, max_bytes=800_000),
    "log under a cap": Scenario(150, USUAL | {"remember": 1}, size=30_000, max_bytes=1_600_000),
    "copying": Scenario(30, USUAL | {"delete": 1, "compact": 3, "backup": 3}),
    "replacing": Scenario(36, USUAL | dict.fromkeys(("backup", *BY_ANOTHER_PROCESS), 3)),
    "folding": Scenario(120, USUAL, size=4000, threads=8),
}
FOLDING = SCENARIOS["folding"]


def no_lmdb_sync(patch):
    real = lmdb.open
    patch.setattr(lmdb, "open", lambda *args, **options: real(*args, **options | {"sync": False}))


def no_log_flush(patch):
    patch.setattr(GroupFlush, "wait", lambda *_, **__: None)


def no_flush_before_a_step_of_a_fold(patch):
    real = Writer._fold_all_but_the_last_step

    def fold(writer):
        writer._tail = writer._tail._replace(flushed=writer._tail.end)
        return real(writer)

    patch.setattr(Writer, "_fold_all_but_the_last_step", fold)


def no_new_salt(patch):
    real = Marker.restarted
    patch.setattr(Marker, "restarted", lambda *args: real(*args)._replace(salt=b"constant"))


def record(root, scenario, flush_interval, fault=None, numbers=None):
    """Make the calls, and put in the log how many had started, and how many had to be on disk.

    With `numbers` it makes only those, on the database that is at `root`.
    """
    patch = pytest.MonkeyPatch()
    shrink_the_map(patch)
    patch.setattr(wal_file, "LARGEST", 48 << 10)  # so that it is folded and reused often
    patch.setattr(space, "fold_step", lambda live: 4 * 4096)
    if fault:
        fault(patch)
    root.mkdir(exist_ok=True)
    root.with_name("log").unlink(missing_ok=True)
    shim.watch(root, root.with_name("log"))
    progress = os.open(root / "progress", os.O_WRONLY | os.O_CREAT)
    retention = Retention(keep_last=scenario.keep_last, max_bytes=scenario.max_bytes)
    calls, numbers = scenario.script()[0], numbers or range(scenario.length)
    with (
        EdgeSaver(root / DATABASE, flush_interval=flush_interval, retention=retention) as saver,
        EdgeStore(root / DATABASE, flush_interval=flush_interval) as store,
    ):
        os.write(progress, b"stored %d" % numbers.start)
        for number in numbers:
            os.write(progress, b"started %d" % (number + 1))
            script.perform(call := calls[number], saver, store)
            if not flush_interval or call[0] in ("flush", "compact", "backup", *BY_ANOTHER_PROCESS):
                os.write(progress, b"stored %d" % (number + 1))
    os.write(progress, b"stored %d" % numbers.stop)


def images(root, number, start=None, done=0):
    """Each is a directory, with the number of calls that were stored (or -1) and started.

    `start` is a copy of what `root` held before, which was `done` calls.
    """
    rng, card, target = random.Random(2 + done), Disk(root, start), root.with_name("image")
    log = shim.events(root.with_name("log"))
    progress = {b"stored": done if start else -1, b"started": done}
    # A cut is as likely around a rare event, such as a meta page, as among the many page writes.
    kinds = [(event.kind, os.path.basename(event.path)) for event in log]
    counts = Counter(kinds)
    cuts = Counter(rng.choices(range(len(log)), [counts[kind] ** -0.5 for kind in kinds], k=number))
    for position, event in enumerate(log):
        if event.path.endswith("progress"):
            word, calls = event.data.split()
            progress[word] = int(calls)
        else:
            card.apply(event)
        for _ in range(cuts[position]):
            share = rng.choice([0, 0.1, 0.5, 0.9, 1])
            card.save_image(target, lambda share=share: rng.random() < share)
            if (target / DATABASE).exists():  # written through a map, so it may hold anything
                (target / DATABASE / "lock.mdb").write_bytes(rng.randbytes(rng.choice([0, 8192])))
            yield target, progress[b"stored"], progress[b"started"]
            shutil.rmtree(target)


def require_one_of(path, states, matches, serde=None):
    with EdgeSaver(path, serde=serde) as saver, EdgeStore(path, serde=serde) as store:
        seen = script.observe(saver, store)
        assert any(matches(seen, state) for state in states), "not a prefix of the calls"
        put(saver, "after", {"power": "back"})
        assert state_of(saver, "after") == {"power": "back"}
        script.assert_intact(saver)


def examine(image, stored, started, scenario, calls, states):
    matches = script.is_trimmed_from if scenario.max_bytes else operator.eq
    assert stored < 0 or disk.exists(image / DATABASE)
    require_one_of(image / DATABASE, states[max(stored, 0) : started + 1], matches)
    # An earlier backup had its turn in the images that were cut soon after it.
    for number in [call[1] for call in calls[:started] if call[0] == "backup"][-2:]:
        backup = image / f"{DATABASE} backup {number}"
        if disk.exists(backup):
            require_one_of(backup, [states[number]], matches)
        else:
            assert number >= stored, "a backup that had returned is gone"


@campaign
@both_modes
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=slow_unless_full if name == "replacing" else ())
        for name in SCENARIOS
    ],
)
def test_a_power_cut_leaves_a_prefix_with_all_that_was_stored(
    shimmed, tmp_path, name, flush_interval
):
    root, scenario = tmp_path / "disk", SCENARIOS[name]
    shimmed(record, root, scenario, flush_interval)
    calls, states = scenario.script()
    for image in images(root, count(quick=24 if name == "replacing" else 4, full=200)):
        in_child(examine, *image, scenario, calls, states)

    with EdgeSaver(root / DATABASE) as saver, EdgeStore(root / DATABASE) as store:
        evicted = script.observe(saver, store) != states[-1]
    assert evicted == bool(scenario.max_bytes)
    assert (
        name == "creation" or {call[0] for call in calls} >= scenario.weights.keys() - USUAL.keys()
    )


def test_replaying_the_whole_log_gives_the_real_files(shimmed, tmp_path):
    root, image = tmp_path / "disk", tmp_path / "image"
    shimmed(record, root, SCENARIOS["copying"], 0)
    card = Disk(root)
    for event in shim.events(tmp_path / "log"):
        card.apply(event)
    card.save_image(image)

    def data_files(directory):
        return disk.fingerprint((directory / DATABASE).parent)

    assert len(data_files(root)) > 1
    assert data_files(image) == data_files(root)


def calls_in(path, states):
    with EdgeSaver(path, readonly=True) as saver, EdgeStore(path, readonly=True) as store:
        return states.index(script.observe(saver, store))


def cut_again(shimmed, start, done, flush_interval, number):
    """Go on for a few calls from the directory `start`, and cut the power there."""
    root, (calls, states) = start.with_name("again") / "disk", FOLDING.script()
    disk.copy(start, root)
    shimmed(record, root, FOLDING, flush_interval, None, range(done, min(done + 4, len(calls))))
    for image in images(root, number, start, done):
        yield image[0] / DATABASE
        in_child(examine, *image, FOLDING, calls, states)
    shutil.rmtree(root.parent)


@pytest.mark.slow
@campaign
@both_modes
def test_a_second_power_cut_just_after_a_recovery_loses_no_more(shimmed, tmp_path, flush_interval):
    root, states, unfolded = tmp_path / "disk", FOLDING.script()[1], 0
    shimmed(record, root, FOLDING, flush_interval, None, range(100))
    for first, stored, _ in images(root, count(quick=2, full=40)):
        if stored >= 0:
            unfolded += disk.wal_file(first / DATABASE).exists()
            done = in_child(calls_in, first / DATABASE, states)
            list(cut_again(shimmed, first, done, flush_interval, count(quick=2, full=10)))
    assert unfolded


@campaign
@both_modes
def test_a_power_cut_during_an_upgrade_leaves_either_format_whole(
    shimmed, tmp_path, flush_interval
):
    shimmed(record, start := tmp_path / "old", FOLDING, 0, None, range(20))
    disk.set_format_1(start / DATABASE)
    cuts = cut_again(shimmed, start, 20, flush_interval, count(quick=6, full=200))
    assert {disk.format_of(path) for path in cuts} == {1, 2}


@campaign
@pytest.mark.parametrize(
    ("fault", "scenario", "flush_interval"),
    [
        pytest.param(no_lmdb_sync, "growth", 0, marks=slow_unless_full),
        (no_log_flush, "folding", 0),
        pytest.param(no_flush_before_a_step_of_a_fold, "folding", 1000, marks=slow_unless_full),
        pytest.param(no_new_salt, "folding", 0, marks=slow_unless_full),
    ],
)
def test_the_harness_catches(shimmed, tmp_path, fault, scenario, flush_interval):
    root, scenario = tmp_path / "disk", SCENARIOS[scenario]
    shimmed(record, root, scenario, flush_interval, fault)
    caught, expected = 0, scenario.script()
    for image in images(root, 200):
        try:
            in_child(examine, *image, scenario, *expected)
        except (AssertionError, Died):
            caught += 1
            if not FULL:
                break
    print(f"\nwith {fault.__name__}, {caught} of 200 images fail")
    assert caught


def left_by_a_crash(path, serde, calls):
    saver, store = EdgeSaver(path, serde=serde), EdgeStore(path, serde=serde)
    for call in calls:
        script.perform(call, saver, store)


def record_chore(root, chore, *arguments):
    shim.watch(root, root.with_name("log"))
    chore(root / DATABASE, *arguments)
    os.write(os.open(root / "progress", os.O_WRONLY | os.O_CREAT), b"stored 1")
    os.fsync(os.open(root, os.O_RDONLY))  # somewhere to cut after the end


def change_key(path, old):
    rekey(path, encrypted(NEW_KEY), serde=old and encrypted(old))


def key_that_opens(path, old, state):
    try:
        require_one_of(path, [state], operator.eq, encrypted(NEW_KEY))
    except EncryptionError:
        require_one_of(path, [state], operator.eq, old and encrypted(old))
        return old
    return NEW_KEY


@campaign
@pytest.mark.parametrize(
    "old", [pytest.param(None, marks=slow_unless_full), b"an old key of 24 letters"]
)
def test_a_power_cut_during_a_rekeying_leaves_either_key_with_everything(shimmed, tmp_path, old):
    start, root, (calls, states) = tmp_path / "start", tmp_path / "disk", FOLDING.script()
    in_child(left_by_a_crash, start / DATABASE, old and encrypted(old), calls[:30])
    assert disk.wal_file(start / DATABASE).exists()
    shimmed(record_chore, disk.copy(start, root), change_key, old)
    keys = set()
    for image, stored, _ in images(root, count(quick=12, full=200), start):
        keys.add(key := in_child(key_that_opens, image / DATABASE, old, states[30]))
        assert key == NEW_KEY or not stored
    assert keys == {old, NEW_KEY}

    plain = [call[4]["log"][-32:] for call in calls[:30] if call[0] == "put"]
    plain = [piece for piece in plain if len(piece) == 32]
    assert old or any(piece in disk.all_bytes(start) for piece in plain)
    written = root.with_name("log").read_bytes()
    assert plain and not any(piece in written for piece in plain)


def is_restored(path, state):
    try:
        require_one_of(path, [state], operator.eq)
    except CorruptionError as error:
        assert "meta pages" in str(error)
        return False
    return True


@campaign
@pytest.mark.slow
def test_a_power_cut_during_a_restore_over_a_ruin_leaves_that_or_the_backup(shimmed, tmp_path):
    start, root, (calls, states) = tmp_path / "start", tmp_path / "disk", FOLDING.script()
    in_child(left_by_a_crash, tmp_path / "backup", None, calls[:20])
    with EdgeSaver(start / DATABASE) as saver:
        put(saver, "lost", {})
    disk.zero(start / DATABASE, 0)
    shimmed(record_chore, disk.copy(start, root), restore, tmp_path / "backup")
    outcomes = set()
    for image, stored, _ in images(root, count(quick=12, full=200), start):
        outcomes.add(outcome := in_child(is_restored, image / DATABASE, states[20]))
        assert outcome or not stored
    assert outcomes == {False, True}


def create_on_a_kernel_with_large_pages(path):
    shim.configure(page_size=16384)
    with lmdb.open(f"{path} plain", lib_version=1) as plain, EdgeSaver(path) as saver:
        put(saver, "t", {"n": 1})
        return plain.stat()["psize"], engine_of(saver).env._env.stat()["psize"]


def test_a_new_file_has_small_pages_on_any_kernel(shimmed, tmp_path):
    assert shimmed(create_on_a_kernel_with_large_pages, tmp_path / "db") == (16384, 4096)
