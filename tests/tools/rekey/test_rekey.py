"""Changing a database's key, and encrypting a plain one."""

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from edgeckpt import (
    BusyError,
    CorruptionError,
    EdgeSaver,
    EdgeStore,
    EncryptionError,
    InputError,
    Retention,
    StorageFullError,
    rekey,
)
from edgeckpt.storage.tables import BLOCKS
from edgeckpt.storage.wal import file as wal_file
from edgeckpt.tools.check.check import problems
from tests.support import disk, graphs, integrity
from tests.support.children import in_child
from tests.support.encryption import encrypted
from tests.support.graphs import put, state_of
from tests.support.internals import database_of, engine_of
from tests.support.marks import slow
from tests.support.stores import index_of, keys_of

OLD, NEW = encrypted(), encrypted(b"n" * 32)


def all_else(path, serde):
    with EdgeSaver(path, serde=serde) as saver, EdgeStore(path, serde=serde, index=index_of()) as s:
        assert problems(database_of(saver)) == []
        threads = [(t.thread_id, t.created_at, t.updated_at, t.status) for t in saver.threads()]
        nearest = keys_of(s.search(("user",), query="boiler", refresh_ttl=False))
        return threads, nearest, saver.stats()["max_bytes"], engine_of(saver).database_id()


@pytest.mark.parametrize("old", [None, *slow(OLD)], ids=["plain", "encrypted"])
def test_everything_is_kept_and_only_the_new_key_opens_it(tmp_path_factory, tmp_path, old):
    sample = integrity.sample_of(tmp_path_factory, old)
    with EdgeSaver(path := sample.copy(tmp_path / "db"), serde=old) as saver:
        saver.set_max_bytes(9_000_000)
    before, secrets = all_else(path, old), [graphs.noise(1, 300), graphs.noise(25, 6000)[:60]]
    assert old or disk.shown(path, secrets) == secrets
    report = rekey(path, NEW, serde=old)
    assert (report.checkpoints, report.items) == tuple(map(len, sample.contents[::2]))
    assert not disk.shown(path, [*secrets, graphs.noise(29, 60)])
    assert integrity.contents(path, NEW) == sample.contents and all_else(path, NEW) == before
    with pytest.raises(EncryptionError):
        EdgeSaver(path, serde=old)


def test_split_rows_and_format_1_are_taken(tmp_path):
    values = {"text": graphs.noise(1, 200_000)}
    with integrity.splitting(), EdgeSaver(tmp_path, serde=OLD) as saver:
        put(saver, "t", values)
    disk.set_format_1(tmp_path)
    rekey(tmp_path, NEW, serde=OLD)
    with EdgeSaver(tmp_path, serde=NEW) as saver:
        assert state_of(saver, "t") == values and problems(database_of(saver)) == []


def test_running_it_again_after_a_crash_removes_the_plain_log(tmp_path, monkeypatch):
    def crash():
        saver = EdgeSaver(tmp_path)
        for n in range(3):
            put(saver, "t", {"text": f"secret {n}"})

    in_child(crash)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(wal_file, "remove", lambda *_, **__: 1 / 0)
        rekey(tmp_path, NEW)
    assert disk.shown(tmp_path, ["secret 2"])
    with pytest.raises(EncryptionError, match="already"):
        rekey(tmp_path, NEW)
    assert not disk.shown(tmp_path, ["secret 2"])
    with EdgeSaver(tmp_path, serde=NEW) as saver:
        assert state_of(saver, "t") == {"text": "secret 2"}


class Forgetful:
    def encrypt(self, plaintext):
        return "forgetful", b""

    def decrypt(self, name, ciphertext):
        return b""


def test_a_bad_key_or_damage_changes_nothing(tmp_path):
    with EdgeSaver(tmp_path, serde=OLD) as saver:
        put(saver, "t", {"n": 1})
        put(saver, "t", {"text": graphs.noise(1, 200_000)})
        with pytest.raises(BusyError, match="is open"):
            rekey(tmp_path, NEW, serde=OLD, timeout=0)
    integrity.spoil(tmp_path, BLOCKS, integrity.keys_in(tmp_path, BLOCKS, "t", OLD.cipher)[0])
    before = disk.fingerprint(tmp_path)
    for new, old, error, message in (
        (NEW, None, EncryptionError, "is encrypted"),
        (NEW, encrypted(b"w" * 16), EncryptionError, "key is wrong"),
        (OLD, NEW, EncryptionError, "has the new key already"),
        (EncryptedSerializer(Forgetful()), OLD, EncryptionError, "cannot decrypt"),
        (encrypted(b"short"), OLD, EncryptionError, "could not encrypt"),
        (None, OLD, InputError, "Give an EncryptedSerializer"),
        (NEW, OLD, CorruptionError, "checksum"),
    ):
        with pytest.raises(error, match=message):
            rekey(tmp_path, new, serde=old)
    assert disk.fingerprint(tmp_path) == before


@pytest.mark.parametrize("part", ["thread", "item"])
def test_values_that_would_keep_the_old_key_are_refused(tmp_path, part):
    class Whole(EncryptedSerializer):
        def dumps_typed(self, obj):
            return super().dumps_typed(obj)

    serde = Whole(OLD.cipher)
    with EdgeSaver(tmp_path, serde=serde) as saver, EdgeStore(tmp_path, serde=serde) as store:
        put(saver, "t", {"n": 1}) if part == "thread" else store.put(("a",), "k", {})
    with pytest.raises(EncryptionError, match="would keep the old key"):
        rekey(tmp_path, NEW, serde=OLD)


@pytest.mark.slow
def test_a_database_that_would_outgrow_its_cap_is_left_plain(tmp_path):
    class Padding:
        def encrypt(self, plaintext):
            return "padded", bytes(300) + plaintext

        def decrypt(self, name, ciphertext):
            return ciphertext[300:]

    with EdgeSaver(tmp_path, retention=Retention(max_bytes=600_000)), EdgeStore(tmp_path) as store:
        for n in range(1500):
            store.put(("a",), str(n), {})
    with pytest.raises(StorageFullError, match="Raise the cap"):
        rekey(tmp_path, EncryptedSerializer(Padding()))
    with EdgeStore(disk.lmdb_file(tmp_path).parent) as store:
        assert len(store.search(("a",), limit=2000)) == 1500
