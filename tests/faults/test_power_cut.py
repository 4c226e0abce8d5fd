"""Power cuts, simulated from a log of every write and flush."""

import operator
import os
import random
import shutil
from typing import NamedTuple

import lmdb
import pytest

from edgeckpt import EdgeSaver, EdgeStore, Retention
from tests.faults import script, shim
from tests.faults.conftest import both_modes, campaign, count, shrink_the_map
from tests.faults.crash_images import Disk
from tests.support import disk
from tests.support.children import Died, in_child
from tests.support.graphs import put, state_of
from tests.support.internals import engine_of

DATABASE = "device/agent.db"
USUAL = {"put": 10, "write": 4, "remember": 4, "forget": 1, "flush": 1}


class Scenario(NamedTuple):
    length: int
    weights: dict
    size: int = 3000
    keep_last: int | None = None
    max_bytes: int | None = None

    def script(self):
        return script.make(1, self.length, self.weights, size=self.size, keep_last=self.keep_last)


SCENARIOS = {
    "creation": Scenario(3, USUAL),
    "growth": Scenario(50, USUAL, size=40_000),
    "pruning": Scenario(90, USUAL | {"delete": 1, "prune": 1}, size=20_000, keep_last=3),
    "size cap": Scenario(80, USUAL | {"remember": 1}, size=30_000, max_bytes=800_000),
    "copying": Scenario(30, USUAL | {"delete": 1, "compact": 3, "backup": 3}),
}


def record(root, scenario, flush_interval, unsafe=False):
    """Make the calls, and put in the log how many had started, and how many had to be on disk."""
    patch = pytest.MonkeyPatch()
    shrink_the_map(patch)
    if unsafe:
        patch.setattr(
            lmdb,
            "open",
            lambda *args, real=lmdb.open, **options: real(*args, **options | {"sync": False}),
        )
    root.mkdir()
    shim.watch(root, root.with_name("log"))
    progress = os.open(root / "progress", os.O_WRONLY | os.O_CREAT)
    retention = Retention(keep_last=scenario.keep_last, max_bytes=scenario.max_bytes)
    with (
        EdgeSaver(root / DATABASE, flush_interval=flush_interval, retention=retention) as saver,
        EdgeStore(root / DATABASE, flush_interval=flush_interval) as store,
    ):
        os.write(progress, b"stored 0")
        for number, call in enumerate(scenario.script()[0], 1):
            os.write(progress, b"started %d" % number)
            script.perform(call, saver, store)
            if not flush_interval or call[0] in ("flush", "compact", "backup"):
                os.write(progress, b"stored %d" % number)
    os.write(progress, b"stored %d" % scenario.length)
    os.write(progress, b"started %d" % scenario.length)


def images(root, number):
    """Each is a directory, with the number of calls that were stored (or -1) and started."""
    rng, card, target = random.Random(2), Disk(root), root.with_name("image")
    log = shim.events(root.with_name("log"))
    progress = {b"stored": -1, b"started": 0}
    # A cut is as likely around a flush or a rename as anywhere among the many page writes.
    kinds = [event.kind for event in log]
    weights = [1 / kinds.count(kind) ** 0.5 for kind in kinds]
    cuts = rng.choices(range(len(log)), weights, k=number)
    for position, event in enumerate(log):
        if event.path.endswith("progress"):
            word, calls = event.data.split()
            progress[word] = int(calls)
        else:
            card.apply(event)
        for _ in range(cuts.count(position)):
            share = rng.choice([0, 0.1, 0.5, 0.9, 1])
            card.save_image(target, lambda share=share: rng.random() < share)
            if (target / DATABASE).exists():  # written through a map, so it may hold anything
                (target / DATABASE / "lock.mdb").write_bytes(rng.randbytes(rng.choice([0, 8192])))
            yield target, progress[b"stored"], progress[b"started"]
            shutil.rmtree(target)


def require_one_of(path, states, matches):
    with EdgeSaver(path) as saver, EdgeStore(path) as store:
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
@pytest.mark.parametrize("name", SCENARIOS)
def test_a_power_cut_leaves_a_prefix_with_all_that_was_stored(
    shimmed, tmp_path, name, flush_interval
):
    root, scenario = tmp_path / "disk", SCENARIOS[name]
    shimmed(record, root, scenario, flush_interval)
    calls, states = scenario.script()
    for image in images(root, count(quick=5, full=200)):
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


@campaign
def test_the_harness_catches_lmdb_without_sync(shimmed, tmp_path):
    root, scenario = tmp_path / "disk", SCENARIOS["growth"]
    shimmed(record, root, scenario, 0, True)
    total, caught, expected = count(quick=6, full=200), 0, scenario.script()
    for image in images(root, total):
        try:
            in_child(examine, *image, scenario, *expected)
        except (AssertionError, Died):
            caught += 1
    print(f"\nwith sync=False, {caught} of {total} images fail")
    assert caught >= total / 3


def create_on_a_kernel_with_large_pages(path):
    shim.configure(page_size=16384)
    with lmdb.open(f"{path} plain", lib_version=1) as plain, EdgeSaver(path) as saver:
        put(saver, "t", {"n": 1})
        return plain.stat()["psize"], engine_of(saver).env._env.stat()["psize"]


def test_a_new_file_has_small_pages_on_any_kernel(shimmed, tmp_path):
    assert shimmed(create_on_a_kernel_with_large_pages, tmp_path / "db") == (16384, 4096)
