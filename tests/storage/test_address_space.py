"""A database that fills the largest map there can be, as one of 1 to 2 GB does on 32 bits."""

from itertools import count
from random import Random

import pytest

from edgeckpt import EdgeSaver, Retention, StorageFullError
from edgeckpt.storage.lmdb import environment
from tests.support import disk, graphs

LARGEST_MAP = 2 << 20


@pytest.mark.parametrize("size", [3000, 100_000], ids=["logged", "committed"])
@pytest.mark.parametrize("max_bytes", [None, 50 << 20])
def test_a_full_map_refuses_writes_but_not_deletions(tmp_path, monkeypatch, size, max_bytes):
    def values(number):
        return {"x": Random(number).randbytes(size)}

    monkeypatch.setattr(environment, "_LARGEST_MAP", LARGEST_MAP)
    retention = max_bytes and Retention(max_bytes=max_bytes)
    with EdgeSaver(tmp_path, flush_interval=9, retention=retention) as saver:
        with pytest.raises(StorageFullError, match="address space"):
            for stored in count():
                graphs.put(saver, f"t{stored}", values(stored))
        assert stored * size > LARGEST_MAP // 2
        for number in range(stored // 4):
            saver.delete_thread(f"t{number}")
        graphs.put(saver, f"t{stored}", values(stored))
    assert disk.lmdb_file(tmp_path).stat().st_size < 1.1 * LARGEST_MAP
    with EdgeSaver(tmp_path) as saver:
        for number in range(stored // 4, stored + 1):
            assert graphs.state_of(saver, f"t{number}") == values(number)
