"""Databases and exports of every released format stay readable. Never remake a released sample."""

import json
import re
import struct
from itertools import product

import pytest

from edgeckpt import EdgeSaver, EdgeStore, EncryptionError, FormatError, export_to, salvage
from edgeckpt.checkpoints import index, transcripts
from edgeckpt.checkpoints.thread_scan import each_thread
from edgeckpt.serde.serializer import cipher_of
from edgeckpt.storage import Codec, Database
from edgeckpt.storage.lmdb import extraction
from edgeckpt.storage.lmdb.marker import FORMAT_VERSION
from edgeckpt.storage.tables import TABLES
from edgeckpt.storage.wal.rescue import rescue
from edgeckpt.tools.check import check
from edgeckpt.tools.export import archive
from edgeckpt.tools.importers.import_from import import_from
from edgeckpt.values import rope
from tests.fixtures import samples, scenes
from tests.support import disk, graphs, versions

SAMPLES = [f"v{n + 1}/{name}" for n in range(FORMAT_VERSION) for name in samples.SERDES]
UNFOLDED = [f"{sample}-unfolded" for sample in SAMPLES if not sample.startswith("v1")]


def restore(sample, form, path):
    """Make a database at `path` from one form of a sample, and return its serializer."""
    home, serde = samples.HOME / sample, samples.SERDES[re.split("[/-]", sample)[1]]
    if form == "export":
        assert import_from(path, home / "export", serde=serde).skipped == ()
    elif struct.calcsize("P") != 8:
        pytest.skip("the sample databases have 64-bit words")
    else:
        disk.copy(home, path, without=["expected.json", "export"])
    return serde


@pytest.mark.parametrize(
    ("sample", "form"),
    [*product(SAMPLES, ["database", "export"]), *product(UNFOLDED, ["database"])],
)
@versions.needs("transcript")
def test_all_of_a_sample_reads_as_it_was_written_and_can_be_built_on(tmp_path, sample, form):
    serde = restore(sample, form, tmp_path)
    expected = json.loads((samples.HOME / sample / "expected.json").read_text())
    assert samples.summary(tmp_path, serde) == expected
    with Database(tmp_path, cipher=cipher_of(serde), readonly=True) as db:
        assert check.problems(db) == []

    with EdgeSaver(tmp_path, serde=serde, flush_interval=9) as saver:
        scenes.resume(saver)
        pruned = graphs.talk(graphs.chat(saver, "delta"), [14], "pruned")
        assert [m.id for m in graphs.messages(pruned, "pruned")[::2]] == [
            f"q{n}" for n in range(15)
        ]
        assert graphs.state_of(saver, "by hand") == {"x": 2}
        early = graphs.put(saver, "by hand", {}, id="z")
        assert saver.get_tuple(early).pending_writes == [("early", "x", 3)]
    if serde:
        with pytest.raises(EncryptionError):
            EdgeSaver(tmp_path)


@pytest.mark.skipif(struct.calcsize("P") == 8, reason="the sample databases have 64-bit words")
@pytest.mark.parametrize("sample", SAMPLES + UNFOLDED)
def test_a_sample_of_another_word_size_is_refused_and_left_alone(tmp_path, sample):
    path, serde = tmp_path / "db", samples.SERDES[re.split("[/-]", sample)[1]]
    before = disk.snapshot(disk.copy(samples.HOME / sample, path))
    for use in (
        lambda: EdgeSaver(path, serde=serde),
        lambda: EdgeStore(path, serde=serde, readonly=True),
        lambda: export_to(path, tmp_path / "export", serde=serde),
        lambda: salvage(path, tmp_path / "saved", serde=serde),
    ):
        with pytest.raises(FormatError, match="another word size"):
            use()
    assert disk.snapshot(path) == before


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_sample_has_every_kind_of_record(tmp_path, sample):
    def kinds(thread):
        for namespace in thread.namespaces():
            yield "subgraph", namespace.caller
            yield "transcript fork", any(t.parent for t in transcripts.every(thread, namespace))
            for entry in index.oldest_first(thread, namespace):
                header = index.header(thread, entry)
                roots = [rope.unpack(r[2], thread.heap.stream) for r in header.refs() if len(r) > 2]
                yield "node", any(isinstance(p, rope.Node) for root in roots for p in root)
                yield from zip(
                    ("epoch", "tombstone", "base"), (entry.epoch, *entry.row[3:5]), strict=True
                )
                yield from (("snapshot", header.snapshots), ("extras", header.extras))
                yield "large metadata", len(header.metadata) > 2
        yield "closed block", thread.heap.stream.closed_bytes
        yield "open fragment", thread.log.disk_bytes() > thread.log.closed_bytes

    serde = restore(sample, "database", tmp_path)
    with Database(tmp_path, cipher=cipher_of(serde), readonly=True) as db:
        found = [pair for pairs in each_thread(db, lambda t: list(kinds(t))) for pair in pairs]
        assert db.read(lambda txn: all(any(txn.scan_unverified(table, b"")) for table in TABLES))
    assert {kind for kind, present in found if present} == {kind for kind, _ in found}


@pytest.mark.parametrize("sample", UNFOLDED)
def test_an_unfolded_sample_has_every_kind_of_operation(tmp_path, sample):
    codec = Codec(str(tmp_path), cipher_of(restore(sample, "database", tmp_path)))
    logged = rescue(codec, extraction.find_marker(codec.path)[0], is_last=True).before
    operations = [operation for record in logged for operation in record.values()]
    kinds = {len(one) if isinstance(one, tuple) else type(one) for one in operations}
    assert kinds == {type(None), bytes, 1, 2}


def test_a_new_export_has_the_field_names_that_the_first_release_reads(tmp_path):
    def field_names(path):
        with open(path, "rb") as file:
            records = archive.Reader(str(path), file, None).records()
            return {kind: set(content) for kind, content in records if isinstance(content, dict)}

    restore("v1/plain", "export", tmp_path / "db")
    export_to(tmp_path / "db", tmp_path / "export")
    released = field_names(samples.HOME / "v1/plain/export")
    assert released.keys() == {"thread", "item"}
    assert field_names(tmp_path / "export") == released
