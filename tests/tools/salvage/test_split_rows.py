"""Checking, salvaging and exporting a file whose long rows are stored in parts."""

import random

import pytest

from edgeckpt import EdgeSaver, EdgeStore, EncryptionError, check, export_to, import_from, salvage
from edgeckpt.storage.lmdb import header
from edgeckpt.storage.lmdb.marker import MARKER_KEY
from edgeckpt.storage.tables import BLOBS, BLOCKS
from tests.support import disk, graphs
from tests.support.encryption import encrypted
from tests.support.integrity import Sample, contents, fill, layout_of, splitting, spoil
from tests.support.marks import slow
from tests.tools.salvage.support import try_damage


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    path = tmp_path_factory.mktemp("split")
    with splitting():
        fill(path, turns=4)
        with EdgeStore(path) as store:
            store.put(("photos",), "large", {"data": random.Random(0).randbytes(20_000)})
    return Sample(path, None, contents(path))


def parts_in(path, table):
    with header.open_pages(path) as file:
        leaves = map(file.page, layout_of(path).leaves[table.name])
        return [key for leaf in leaves for key in leaf.keys if key[-5:-3] == b"\xff\xff"]


def test_split_rows_are_checked_salvaged_and_exported_whole(sample, tmp_path):
    assert parts_in(sample.path, BLOCKS) and parts_in(sample.path, BLOBS)
    assert check(sample.path).ok and salvage(sample.path, tmp_path / "saved").ok
    assert not export_to(sample.path, tmp_path / "file").skipped
    assert not import_from(tmp_path / "moved", tmp_path / "file").skipped
    assert contents(tmp_path / "saved") == sample.contents == contents(tmp_path / "moved")


@pytest.mark.parametrize("table", [BLOCKS, BLOBS], ids=lambda table: table.name)
@pytest.mark.parametrize("end", [None, *slow(-5)], ids=["a later part", "the first part"])
def test_a_damaged_part_costs_only_its_owner(sample, tmp_path, table, end):
    image = sample.copy(tmp_path / "image")
    spoil(image, table, parts_in(image, table)[0][:end])
    checked = check(image)
    assert len(checked.damaged_threads + checked.damaged_namespaces) == 1
    skipped = export_to(image, tmp_path / "file").skipped
    assert [one.name for one in skipped if one.kind == "thread"] == checked.damaged_threads
    assert len(skipped) == 1
    report = salvage(image, tmp_path / "saved")
    assert not report.ok
    sample.require_truthful(report)


@pytest.mark.parametrize("serde", [None, encrypted()], ids=["plain", "encrypted"])
def test_a_part_is_not_taken_for_the_proof_of_a_key(tmp_path, serde):
    state = {"frame": random.Random(1).randbytes(40_000).hex()}
    with splitting(), EdgeSaver(tmp_path / "old", serde=serde) as saver:
        graphs.put(saver, "t", state)
    with header.open_pages(tmp_path / "old") as file:
        marked = [p.number for p in file.every_leaf() if MARKER_KEY in p.keys]
    for page in marked:
        disk.zero(tmp_path / "old", page)
    with pytest.raises(EncryptionError):
        salvage(tmp_path / "old", tmp_path / "new", serde=encrypted(b"w" * 16))
    salvage(tmp_path / "old", tmp_path / "new", serde=serde)
    with EdgeSaver(tmp_path / "new", serde=serde) as saver:
        assert graphs.state_of(saver, "t") == state


@pytest.mark.slow
def test_random_damage_is_flagged_and_what_is_saved_is_exact(sample, tmp_path):
    try_damage(sample, tmp_path, range(200, 216))
