"""A damaged write-ahead log gives the right data or CorruptionError, and salvage saves the rest."""

import os
import random
import shutil
from collections import Counter
from multiprocessing import Pipe

import pytest

from edgeckpt import CorruptionError, EdgeSaver, EdgeStore, check, export_to, import_from, salvage
from edgeckpt.storage.wal import records
from edgeckpt.storage.wal.file import START
from edgeckpt.storage.wal.records import HEAD_BYTES
from tests.faults import damage, script
from tests.faults.conftest import campaign, count
from tests.support import disk
from tests.support.children import Child, in_child, wait_until
from tests.support.encryption import encrypted
from tests.support.graphs import put, state_of
from tests.support.internals import commit_count, empty_the_wal, writer_of

CALLS, STATES = script.make(5, 70, {"put": 6, "write": 2, "remember": 2}, threads=6, size=600)
FOLDED = 20  # the calls that are in LMDB


def write_and_die(path, serde=None, flush_interval=0):
    saver = EdgeSaver(path, serde=serde, flush_interval=flush_interval)
    store = EdgeStore(path, serde=serde, flush_interval=flush_interval)
    for number, call in enumerate(CALLS, 1):
        if number == FOLDED:
            empty_the_wal(saver)
        script.perform(call, saver, store)
    saver.flush()
    wait_until(lambda: heads_of(path)[-1][1].flushed == heads_of(path)[-1][0])  # it is sealed
    assert commit_count(saver) == 3


def heads_of(path):
    """The place and the head of each record, and of the seal."""
    data = disk.wal_file(path).read_bytes()
    return list(records.find_heads(data, 0, data[START : START + 8]))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("crashed")
    in_child(write_and_die, path)
    return path


@pytest.fixture
def crashed(original, tmp_path):
    return disk.copy(original, tmp_path / "db")


def seen_in(path, serde=None):
    with (
        EdgeSaver(path, serde=serde, readonly=True) as saver,
        EdgeStore(path, serde=serde, readonly=True) as store,
    ):
        return script.observe(saver, store)


def change(path, offset, data):
    with open(disk.wal_file(path), "r+b") as file:
        file.seek(offset)
        file.write(data)


def flip(path, offset, bit=0):
    change(path, offset, bytes([disk.wal_file(path).read_bytes()[offset] ^ 1 << bit]))


@pytest.mark.parametrize("serde", [None, encrypted()], ids=["plain", "encrypted"])
def test_every_tool_sees_the_log_and_leaves_it_as_it_is(tmp_path, serde):
    in_child(write_and_die, path := tmp_path / "db", serde)
    before = disk.fingerprint(path)
    report = check(path, serde=serde)
    assert report.ok and report.checkpoints == sum(map(len, STATES[-1].threads.values()))
    assert salvage(path, tmp_path / "salvaged", serde=serde).ok
    export_to(path, tmp_path / "export", serde=serde)
    import_from(tmp_path / "imported", tmp_path / "export", serde=serde)
    with EdgeSaver(path, serde=serde, readonly=True) as saver:
        saver.backup(tmp_path / "backup")
    for name in ("db", "salvaged", "imported", "backup"):
        assert seen_in(tmp_path / name, serde) == STATES[-1]
        assert disk.wal_file(tmp_path / name).exists() == (name == "db")
    assert check(tmp_path / "backup", serde=serde).ok
    assert disk.fingerprint(path) == before


def test_nothing_in_an_encrypted_log_is_readable(tmp_path):
    for name, serde in (("plain", None), ("locked", encrypted())):
        with EdgeSaver(tmp_path / name, serde=serde) as saver:
            put(saver, "first", {})
            put(saver, "a thread's id", {"text": "a secret"})
            log = disk.wal_file(tmp_path / name).read_bytes()
            assert (b"a thread's id" in log, b"a secret" in log) == (not serde, not serde)


@pytest.mark.parametrize("left", ["in use", "by a crash", "by a crash while closing"])
def test_compaction_erases_what_the_log_held(crashed, original, left):
    secret = CALLS[-1][-1]
    secret = secret["text"].encode() if "text" in secret else secret["frame"]
    assert secret in disk.wal_file(crashed).read_bytes()
    if left == "by a crash while closing":
        EdgeSaver(crashed).close()
        shutil.copy(disk.wal_file(original), crashed)
    with EdgeSaver(crashed) as saver, EdgeStore(crashed) as store:
        saver.prune(list(STATES[-1].threads), strategy="delete")
        for key in STATES[-1].items:
            store.delete(script.NAMESPACE, key)
        if left == "in use":
            put(saver, "t", {"n": 1})
        saver.compact()
        assert secret not in disk.all_bytes(crashed)


def flipped_bit(rng, path, end):
    flip(path, rng.randrange(end + HEAD_BYTES), rng.randrange(8))


def flipped_head(rng, path, end):
    flip(path, rng.choice(heads_of(path))[0] + rng.randrange(HEAD_BYTES), rng.randrange(8))


def ruined_sector(rng, path, end):
    fill = rng.choice([bytes(512), b"\xff" * 512, rng.randbytes(512)])
    change(path, rng.randrange(end // 512 + 1) * 512, fill)


def cut(rng, path, end):
    os.truncate(disk.wal_file(path), rng.randrange(end + 500))


def is_truthful(report, saved):
    """Nothing is made up, and each thread is whole unless the report says otherwise."""
    for name, history in saved.threads.items():
        known = {entry[0]: entry for entry in STATES[-1].threads[name]}
        for id, values, writes in history:
            assert values == known[id][1] and set(writes) <= set(known[id][2])
    for key, value in saved.items.items():
        assert any(state.items.get(key) == value for state in STATES)
    return saved == STATES[-1] or not report.ok


@campaign
@pytest.mark.parametrize("harm", [flipped_bit, flipped_head, ruined_sector, cut])
def test_damage_is_never_taken_for_the_end_of_the_log(original, tmp_path, harm):
    heads, outcomes = heads_of(original), Counter()
    end = heads[-1][0]
    for seed in range(count(quick=4, full=250)):
        path = disk.copy(original, tmp_path / "db")
        harm(random.Random(seed), path, end)
        sound = {offset for offset, _ in heads_of(path)}
        try:
            seen = seen_in(path)
        except CorruptionError as error:
            assert str(path) in str(error)
            seen = None
        outcomes["raises" if seen is None else "right" if seen == STATES[-1] else "short"] += 1
        if seen not in (None, STATES[-1]):  # the exception: the seal has gone with the last records
            assert harm is ruined_sector and end not in sound
            assert seen in STATES[-4:]
        report = salvage(path, tmp_path / "new")
        saved = seen_in(tmp_path / "new")
        assert saved == seen if seen else is_truthful(report, saved), seed
        assert not [problem for problem in report.problems if "fails its check" in problem.what]
        shutil.rmtree(tmp_path / "new")
    print(f"\n{harm.__name__} in the log: {dict(outcomes)}")
    assert outcomes["raises"]


@pytest.mark.parametrize("fate", ["missing", "empty", "wiped"])
def test_a_lost_log_is_damage(crashed, tmp_path, fate):
    log = disk.wal_file(crashed)
    if fate == "missing":
        log.unlink()
    else:
        log.write_bytes(bytes(log.stat().st_size if fate == "wiped" else 0))
    before = disk.fingerprint(crashed)
    with pytest.raises(CorruptionError, match=log.name):
        EdgeSaver(crashed)
    assert disk.fingerprint(crashed) == before
    assert log.name in str(check(crashed).problems[0])
    assert not salvage(crashed, tmp_path / "new").ok
    assert seen_in(tmp_path / "new") == STATES[FOLDED]


def test_salvage_saves_the_threads_beyond_a_damaged_record(crashed, tmp_path):
    number = next(n for n in range(FOLDED + 15, len(CALLS)) if CALLS[n][0] == "put")
    name = CALLS[number][1]
    flip(crashed, heads_of(crashed)[number - FOLDED][0] + HEAD_BYTES + 5)
    report = salvage(crashed, tmp_path / "new")
    before = STATES[number].threads[name]
    assert seen_in(tmp_path / "new") == STATES[-1].with_thread(name, before)
    (loss,) = report.losses
    lost = len(STATES[-1].threads[name]) - len(before)
    assert (loss.thread, loss.saved, loss.lost, loss.latest_lost) == (name, len(before), lost, True)


def test_salvage_finds_the_log_when_the_record_of_its_salt_is_lost(crashed, tmp_path):
    log = disk.wal_file(crashed).rename(tmp_path / "aside")
    layout = damage.Layout(disk.lmdb_file(crashed).read_bytes())
    disk.zero(crashed, layout.meta.main.root)
    log.rename(disk.wal_file(crashed))
    salvage(crashed, tmp_path / "new")
    assert seen_in(tmp_path / "new") == STATES[-1]


def test_unflushed_records_behind_a_torn_one_are_not_damage_and_never_return(tmp_path):
    def write(numbers):
        saver = EdgeSaver(tmp_path, flush_interval=1000)
        for n in numbers:
            put(saver, f"t{n}", {"n": n}, id="1")

    in_child(write, range(5))
    change(tmp_path, heads_of(tmp_path)[1][0], bytes(HEAD_BYTES))
    assert seen_in(tmp_path).threads.keys() == {"t0", "t1"}
    in_child(write, [7, 8])
    assert seen_in(tmp_path).threads.keys() == {"t0", "t1", "t7", "t8"}


def test_a_live_writer_does_not_write_over_a_damaged_record_of_another_process(tmp_path):
    def write():
        go.recv()
        with EdgeSaver(tmp_path) as other:
            go.send(put(other, "first", {}))
            go.recv()
            for name in "abc":
                put(other, name, {})
            go.send(None)
            go.recv()

    ours, go = Pipe()
    child = Child(write)
    with EdgeSaver(tmp_path) as saver:
        ours.send(None), ours.recv()
        put(saver, "ours", {})
        ours.send(None), ours.recv()
        flip(tmp_path, START + 2)
        for call in (lambda: put(saver, "ours", {}), lambda: state_of(saver, "c")):
            with pytest.raises(CorruptionError):
                call()
        ours.send(None)
        child.result()  # it has the records in memory, and folds them as it closes
        assert state_of(saver, "c") == {}


def test_a_log_that_is_deleted_under_its_writer_is_folded(tmp_path):
    with EdgeSaver(tmp_path) as saver:
        put(saver, "first", {})
        disk.wal_file(tmp_path).unlink()
        put(saver, "t", {"n": 1})
        wait_until(lambda: not writer_of(saver)._tail.file)
        assert in_child(lambda: state_of(saver, "t")) == {"n": 1}


def test_a_call_that_could_not_be_folded_beside_a_damaged_key_is_refused(tmp_path):
    """Or the log could never be folded, and the damage would stop all writes."""
    with EdgeStore(tmp_path) as store:
        for key in "bdfhjlnp":
            store.put(("a",), key, {})
        empty_the_wal(store)
        layout = damage.Layout(disk.lmdb_file(tmp_path).read_bytes())
    (page,) = layout.leaves["items"]
    refused = 0
    for index, node in enumerate(page.nodes[1::3]):
        path = disk.copy(tmp_path, tmp_path.with_name(f"{tmp_path.name} {index}"))
        with EdgeSaver(path) as saver, EdgeStore(path) as store:
            store.search(("a",))  # so that its page has been examined
            disk.flip(path, layout.node_at(page, node) + 8, 6)
            put(saver, "first", {})
            for key in "acegikmoq":
                try:
                    store.put(("a",), key, {})
                except CorruptionError:
                    refused += 1
            empty_the_wal(saver)
    assert refused
