"""What others can read from the files: as another user, and without the key."""

import os
import stat
from operator import attrgetter

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from edgeckpt import EdgeStore, EncryptionError
from tests.support import disk, versions
from tests.support.graphs import KINDS, chat, config, history, noise, put, question, talk


def encrypted(key=b"k" * 32):
    return EncryptedSerializer.from_pycryptodome_aes(key=key)


def test_files_are_private_to_their_owner(saver, tmp_path):
    put(saver, "t", {})
    saver.compact()
    saver.backup(tmp_path / "backup")
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o600, 0o700}


def test_the_log_takes_the_owner_and_mode_of_the_data_file(saver):
    """Or one write by root would lock the agent's own user out."""
    data = disk.lmdb_file(saver.path)
    data.chmod(0o640)
    if not os.geteuid():
        os.chown(data, 1234, 5678)
    put(saver, "t", {})
    access = attrgetter("st_mode", "st_uid", "st_gid")
    assert access(disk.wal_file(saver.path).stat()) == access(data.stat())


@pytest.mark.parametrize("kind", KINDS)
def test_neither_state_nor_metadata_is_readable_without_the_key(open_saver, kind):
    secrets = ["Grace Example", "messages", "answer", noise(1, 200)[:40], "tiny secret"]
    for name, serde, expected in (("plain", None, secrets), ("locked", encrypted(), [])):
        saver = open_saver(name, serde=serde)
        graph = chat(saver, kind)
        for turn in range(3):
            graph.invoke(question(turn), config(user="Grace Example"))
        put(saver, "small", {"value": "tiny secret"})
        assert disk.shown(saver.path, secrets) == expected
    saver.close()
    saver = open_saver("locked", serde=encrypted())
    assert history(chat(saver, kind)) == history(talk(chat(InMemorySaver(), kind), 3))
    assert len(list(saver.list(None, filter={"user": "Grace Example"}))) == 9
    assert len(saver.threads(metadata={"user": "Grace Example"})) == 1


@pytest.mark.parametrize("still_open", [False, True])
@pytest.mark.parametrize(
    ("created", "opened", "cause"),
    [(b"k", b"x", "wrong"), (b"k", None, "is encrypted"), (None, b"k", "not encrypted")],
)
def test_a_wrong_or_missing_key_is_refused(open_saver, created, opened, cause, still_open):
    saver = open_saver(serde=created and encrypted(created * 32))
    put(saver, "t", {})
    if not still_open:
        saver.close()
    before = disk.fingerprint(saver.path)
    for open_ in (open_saver, lambda serde: EdgeStore(saver.path, serde=serde)):
        with pytest.raises(EncryptionError, match=cause):
            open_(serde=opened and encrypted(opened * 32))
    assert disk.fingerprint(saver.path) == before


def test_encryption_keeps_the_savings(open_saver):
    sizes = []
    for name, serde in (("plain", None), ("locked", encrypted())):
        saver = open_saver(name, serde=serde, flush_interval=60)
        versions.workloads().build("chat", turns=30).run(saver)
        sizes.append(saver.threads()[0].bytes)
    assert sizes[1] < 1.1 * sizes[0]
