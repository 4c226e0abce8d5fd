"""What can be read from the files: after an erasure, and without the key."""

import re
import stat
from contextlib import suppress
from pathlib import Path

import pytest
import zstandard
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from benchmarks import workloads
from edgeckpt import EdgeStore, EncryptionError, Retention
from tests.graphs import KINDS, chat, config, history, noise, put, question, state_of, talk


def encrypted(key=b"k" * 32):
    return EncryptedSerializer.from_pycryptodome_aes(key=key)


def recoverable(saver):
    """Every byte of every file, and whatever decompresses from any offset."""
    raw = b"".join(file.read_bytes() for file in Path(saver.path).iterdir())
    found = [raw]
    for frame in re.finditer(re.escape(zstandard.FRAME_HEADER), raw):
        with suppress(zstandard.ZstdError):
            stream = zstandard.ZstdDecompressor().decompressobj()
            found.append(stream.decompress(raw[frame.start() : frame.start() + 200_000]))
    return b"".join(found)


def shown(saver, secrets):
    data = recoverable(saver)
    return [secret for secret in secrets if secret.encode() in data]


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_of_a_deleted_thread_survives_compaction(saver, kind):
    graph = chat(saver, kind, size=30_000)
    for turn in range(6):
        talk(graph, [turn], "neighbour")
        graph.invoke(question(f"private {turn}"), config("erase-me", user="Grace Example"))
    latest = saver.get_tuple(config("erase-me")).checkpoint["id"]
    secrets = ["erase-me", "Grace Example", latest, noise("private 3", 200)[:40]]
    expected, size = history(graph, "neighbour"), saver.stats()["file_bytes"]
    saver.delete_thread("erase-me")
    assert shown(saver, secrets) == secrets
    saver.compact()
    assert shown(saver, secrets) == []
    assert history(graph, "neighbour") == expected
    assert saver.stats()["file_bytes"] < 0.7 * size


def test_nothing_of_pruned_history_survives_compaction(open_saver):
    saver = open_saver(retention=Retention(keep_last=1))
    kept, secret = noise("kept", 9000), noise("secret", 60)
    put(saver, put(saver, "t", {"text": kept + secret + kept}), {"text": kept + kept})
    assert shown(saver, [secret]) == [secret]
    saver.compact()
    assert shown(saver, [secret]) == []
    assert state_of(saver, "t") == {"text": kept + kept}


def test_files_are_private_to_their_owner(saver, tmp_path):
    put(saver, "t", {})
    saver.compact()
    saver.backup(tmp_path / "backup")
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o600, 0o700}


@pytest.mark.parametrize("kind", KINDS)
def test_neither_state_nor_metadata_is_readable_without_the_key(open_saver, kind):
    secrets = ["Grace Example", "messages", "answer", noise(1, 200)[:40], "tiny secret"]
    for name, serde, expected in (("plain", None, secrets), ("locked", encrypted(), [])):
        saver = open_saver(name, serde=serde)
        graph = chat(saver, kind)
        for turn in range(3):
            graph.invoke(question(turn), config(user="Grace Example"))
        put(saver, "small", {"value": "tiny secret"})
        assert shown(saver, secrets) == expected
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
    before = (Path(saver.path) / "data.mdb").read_bytes()
    for open_ in (open_saver, lambda serde: EdgeStore(saver.path, serde=serde)):
        with pytest.raises(EncryptionError, match=cause):
            open_(serde=opened and encrypted(opened * 32))
    assert (Path(saver.path) / "data.mdb").read_bytes() == before


def test_encryption_keeps_the_savings(open_saver):
    sizes = []
    for name, serde in (("plain", None), ("locked", encrypted())):
        saver = open_saver(name, serde=serde, flush_interval=60)
        workloads.build("chat", turns=30).run(saver)
        sizes.append(saver.threads()[0].bytes)
    assert sizes[1] < 1.1 * sizes[0]
