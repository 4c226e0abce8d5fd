"""A full disk, a limit on the file's size, a card that fails, and the size cap under a reader."""

import itertools
import os
import random
import resource
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe

import pytest

from edgeckpt import EdgeSaver, EdgeStore, Retention, StorageFullError
from edgeckpt.storage.lmdb import commit
from edgeckpt.storage.tables import BLOCKS
from tests.faults import script, shim
from tests.faults.conftest import both_modes, count
from tests.support import disk
from tests.support.children import Child, in_child
from tests.support.graphs import put, state_of
from tests.support.internals import commit_count, database_of, empty_the_wal

ROOM = 2 << 20


class Volume:
    """A directory with little room. Use it in a child, where a size limit harms nothing else."""

    def __init__(self, directory, is_mounted):
        self.path, self._filler = directory / "db", directory / "filler" if is_mounted else None

    def start(self):
        if not self._filler:
            self._limit(ROOM)

    def fill(self):
        """As another program would."""
        if not self._filler:
            return self._limit(disk.limit_that_stops_growth(self.path))
        with open(self._filler, "ab", buffering=0) as file:
            for size in (65536, 1024):
                with suppress(OSError):
                    while True:
                        file.write(bytes(size))
                os.fsync(file.fileno())

    def free(self):
        self._filler.unlink() if self._filler else self._limit(ROOM)

    def _limit(self, size):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


@pytest.fixture(params=["size limit", "tmpfs", "ext4"])
def volume(request, tmp_path, mount):
    if request.param == "size limit":
        return Volume(tmp_path, False)
    if request.param == "tmpfs":
        return Volume(mount("-t", "tmpfs", "-o", f"size={ROOM}", "tmpfs"), True)
    if not shutil.which("mkfs.ext4"):
        pytest.skip("mkfs.ext4 is missing")
    image = tmp_path / "card.img"
    image.write_bytes(bytes(ROOM + (1 << 20)))
    subprocess.run(["mkfs.ext4", "-q", "-b4096", "-O^has_journal", "-m0", image], check=True)
    return Volume(mount("-o", "loop", image), True)


def frame(seed, size=20_000):
    return {"frame": random.Random(seed).randbytes(size)}


def write_until_full(saver, stored, size=20_000):
    """`stored` has each thread's states, oldest first."""
    with pytest.raises(StorageFullError, match=saver.path):
        for n in itertools.count(sum(map(len, stored.values()))):
            put(saver, name := f"t{n % 5}", values := frame(n, size))
            stored.setdefault(name, []).append(values)


def assert_holds(saver, stored):
    names = [thread.thread_id for thread in saver.threads()]
    assert {n: [entry[1] for entry in script.history_of(saver, n)] for n in names} == stored


@both_modes
def test_a_full_disk_refuses_writes_until_a_thread_is_deleted(volume, flush_interval):
    def run():
        volume.start()
        stored = {}
        with EdgeSaver(volume.path, flush_interval=flush_interval) as saver:
            for name in ("t0", "t3"):
                write_until_full(saver, stored)
                volume.fill()
                write_until_full(saver, stored, size=500)
                assert_holds(saver, stored)
                with EdgeStore(volume.path) as store, pytest.raises(StorageFullError):
                    store.put(("notes",), "big", {"text": frame(0, 200_000)["frame"].hex()})
                saver.delete_thread(name)
                stored[name] = [frame(name)]
                put(saver, name, frame(name))
            script.assert_intact(saver)
        with EdgeSaver(volume.path) as saver:
            assert_holds(saver, stored)

    in_child(run)


@both_modes
@pytest.mark.parametrize("then", ["close", "delete", "die"])
@pytest.mark.slow
def test_calls_in_the_log_can_be_folded_after_the_disk_has_filled(volume, flush_interval, then):
    def run():
        volume.start()
        saver = EdgeSaver(volume.path, flush_interval=flush_interval)
        for name, (values,) in stored.items():
            put(saver, name, values)
        assert commit_count(saver) == 1
        volume.fill()
        if then == "die":
            return
        if then == "delete":
            saver.delete_thread("t0")
        saver.close()
        assert not disk.wal_file(volume.path).exists()

    def recover():
        volume.fill()
        with EdgeSaver(volume.path) as saver:
            saver.delete_thread("t0")

    # Rows of these sizes leave the most of their pages empty.
    stored = {f"t{n}": [frame(n, (1350, 2050, 4100)[n % 3])] for n in range(70)}
    in_child(run)
    if then == "die":
        in_child(recover)
    if then != "close":
        del stored["t0"]
    with EdgeSaver(volume.path, readonly=True) as saver:
        assert_holds(saver, stored)


def test_a_full_disk_spoils_no_creation_compaction_backup_or_first_read(mount):
    volume = Volume(mount("-t", "tmpfs", "-o", f"size={ROOM}", "tmpfs"), True)

    def run():
        with EdgeSaver(volume.path) as saver:
            put(saver, "t", frame(0))
            saver.backup(copy := volume.path.with_name("copy"))
            empty_the_wal(saver)  # or compaction would have the log's room
            volume.fill()
            other = volume.path.with_name("other")
            for attempt in (saver.compact, lambda: saver.backup(other), lambda: EdgeSaver(other)):
                with pytest.raises(StorageFullError):
                    attempt()
            assert os.listdir(other) == []
            assert state_of(saver, "t") == frame(0)
        with pytest.raises(StorageFullError):
            EdgeSaver(copy)  # it has no lock.mdb yet
        with EdgeSaver(copy, readonly=True) as reader:
            assert state_of(reader, "t") == frame(0)
        volume.free()
        with EdgeSaver(copy) as saver, EdgeSaver(other):
            put(saver, "t", frame(1))

    in_child(run)


def write_to_a_failing_card(path, setting):
    shim.watch(path)
    large = {n: frame(n, 50_000) for n in (1, 2)}  # so that each is an LMDB commit
    with EdgeSaver(path) as saver:
        put(saver, "first", frame(0))
        put(saver, "logged", frame(0))
        shim.configure(**{setting: 1000})
        with pytest.raises(StorageFullError):
            put(saver, "failed", large[1])
        assert_holds(saver, before := {"first": [frame(0)], "logged": [frame(0)]})
        shim.configure(**{setting: 1})
        put(saver, "retried", large[2])
        script.assert_intact(saver)
    with EdgeSaver(path) as saver:
        assert_holds(saver, before | {"retried": [large[2]]})


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["failing_flushes", "failing_metas"])
def test_an_io_error_in_a_commit_stores_nothing_and_writes_resume(shimmed, tmp_path, setting):
    shimmed(write_to_a_failing_card, tmp_path, setting)


def write_to_a_failing_card_beside_readers(path):
    def read():
        while not stop.is_set():
            assert state_of(saver, "before") == frame(0)

    shim.watch(path)
    stop = threading.Event()
    with EdgeSaver(path) as saver, ThreadPoolExecutor() as pool:
        put(saver, "before", frame(0))
        readers = [pool.submit(read) for _ in range(3)]
        try:
            for n in range(count(quick=25, full=300)):
                shim.configure(failing_metas=1)
                put(saver, "t", frame(n, 40_000))
        finally:
            stop.set()
        for reader in readers:
            reader.result()
    with EdgeSaver(path) as saver:
        assert len(script.history_of(saver, "t")) == n + 1


def test_a_meta_page_that_fails_beside_readers_leaves_the_file_sound(shimmed, tmp_path):
    shimmed(write_to_a_failing_card_beside_readers, tmp_path)


def read_for_long(saver, pipe):
    def hold(txn):
        before = list(txn.scan_unverified(BLOCKS, b""))
        pipe.send("reading")
        pipe.recv()
        pipe.send(bool(before) and list(txn.scan_unverified(BLOCKS, b"")) == before)

    database_of(saver).read(hold)


@pytest.mark.slow
@both_modes
@pytest.mark.parametrize("reader", ["thread", "process"])
def test_a_long_reader_never_breaks_the_size_cap(tmp_path, monkeypatch, reader, flush_interval):
    monkeypatch.setattr(commit, "_READER_WAIT", 0.05)
    cap, (ours, theirs) = 700_000, Pipe()

    def size():
        return disk.size(tmp_path, locks=True)

    retention = Retention(max_bytes=cap)
    with EdgeSaver(tmp_path, retention=retention, flush_interval=flush_interval) as saver:
        put(saver, "t", frame("first", 5000))
        saver.flush()
        if reader == "thread":
            threading.Thread(target=read_for_long, args=(saver, theirs), daemon=True).start()
        else:
            child = Child(read_for_long, saver, theirs)
        ours.recv()
        try:
            with pytest.raises(StorageFullError, match="long read"):
                for n in range(1000):
                    put(saver, "t", frame(n, 5000))
                    assert size() <= cap
            assert state_of(saver, "t") == frame(n - 1, 5000)
        finally:
            ours.send("stop")
        assert ours.recv(), "the reader's snapshot changed"
        if reader == "process":
            child.result()
        for n in range(40):
            put(saver, "t", frame(-n))
            assert size() <= cap
        script.assert_intact(saver)
