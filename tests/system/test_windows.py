"""What only Windows does: other programs' open files cannot be replaced or removed."""

import os

import pytest

from edgeckpt import BusyError, EdgeError, EdgeStore
from tests.support import disk

pytestmark = pytest.mark.skipif(os.name != "nt", reason="for Windows")


def fill(store, count):
    for n in range(count):
        store.put(("a",), str(n), {"n": n})


def test_writes_go_on_while_another_program_holds_an_old_log(tmp_path):
    store = EdgeStore(tmp_path)
    fill(store, 3)
    with disk.wal_file(tmp_path).open("rb"):
        store.close()
        with EdgeStore(tmp_path) as store:
            fill(store, 6)
    with EdgeStore(tmp_path) as store:
        assert len(store.search(("a",))) == 6


def test_a_compaction_that_another_program_prevents_leaves_nothing_behind(tmp_path):
    EdgeStore(tmp_path).close()
    with disk.lmdb_file(tmp_path).open("rb"), EdgeStore(tmp_path) as store:
        fill(store, 3)
        with pytest.raises(BusyError, match="another program"):
            store.compact()
        assert not list(tmp_path.glob("*draft"))
        fill(store, 6)
        assert len(store.search(("a",))) == 6


def test_a_drive_that_is_not_there_is_an_error_of_ours():
    drive = next(f"{letter}:\\" for letter in "QRSTUV" if not os.path.exists(f"{letter}:\\"))
    with pytest.raises(EdgeError, match="cannot be used"):
        EdgeStore(drive + "data\\agent.db")
