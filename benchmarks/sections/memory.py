"""Threads of 16 KB of code each are put with `flush_interval=1`. Held is what Python has allocated
and not freed after that and a flush; the target is the 32 MB budget and a tenth. Each thread then
appends 200 B in turn, so that the cache never has it, and one thread does so many times over.
Sizes are of the pages in use. An append counts as a delta if it takes under a quarter of the space
of a first put.
"""

import gc
import pickle
import random
import tracemalloc
from pathlib import Path

import lmdb

from benchmarks import meters
from benchmarks.backends import BACKENDS
from benchmarks.fill import Thread
from benchmarks.harness import Bench, in_child
from benchmarks.results import Figures, Section, divide
from edgeckpt.demo.text import Text
from edgeckpt.storage import tables

TITLE = "More threads than the cache holds"
TABLES = [
    {
        "held_bytes": "held",
        "first_bytes": "a first put",
        "append_bytes": "an append",
        "uncached_seconds": "append, not cached",
        "cached_seconds": "append, cached",
    }
]

_BACKEND = "edgeckpt:flush_interval=1"
_STATE, _APPEND = 16_000, 200


def run(bench: Bench, section: Section) -> None:
    def trial() -> Figures:
        with bench.scratch() as directory:
            return in_child(_take_turns, directory, count)

    count = bench.scaled(10_000)
    row = (f"{count:,} threads", _BACKEND)
    if bench.chosen_backends(section, [_BACKEND]):
        bench.measure(
            section, {row: trial}, once=[_BACKEND]
        )  # The targets are sizes, which repeat.
    held = divide(section.figure("held_bytes", *row), 1e6)
    share = divide(section.figure("append_bytes", *row), section.figure("first_bytes", *row))
    section.at_most("MB held", held, 35.2)
    section.at_most("an uncached append, as a share of a first put", share, 0.25)


def _take_turns(directory: Path, count: int) -> Figures:
    # No library holds 160 MB of text, so the threads get overlapping windows on what there is.
    code, rng = Text().code(4_000_000), random.Random(0)
    starts = [rng.randrange(len(code) - 2 * _STATE) for _ in range(count)]
    threads = [Thread(f"thread-{number}") for number in range(count)]

    def put(number: int, appends: int) -> None:
        start = starts[number]
        threads[number].put(saver, code[start : start + _STATE + appends * _APPEND])

    tracemalloc.start()
    with BACKENDS[_BACKEND].open(directory) as saver:
        for number in range(count):
            put(number, 0)
        saver.flush()
        # Pickled, the benchmark's own record of each thread is one object of a known size.
        parked = pickle.dumps(threads)
        threads.clear()
        gc.collect()
        held = tracemalloc.get_traced_memory()[0] - len(parked)
    tracemalloc.stop()
    threads += pickle.loads(parked)
    first = _used_bytes(directory)

    with BACKENDS[_BACKEND].open(directory) as saver:
        uncached = meters.median_seconds(lambda number: put(number, 1), range(count))
    appended = _used_bytes(directory) - first
    with BACKENDS[_BACKEND].open(directory) as saver:
        cached = meters.median_seconds(lambda appends: put(0, appends), range(2, 23))
    return {
        "held_bytes": held,
        "first_bytes": first / count,
        "append_bytes": appended / count,
        "uncached_seconds": uncached,
        "cached_seconds": cached,
    }


def _used_bytes(directory: Path) -> int:
    """The file's size would hide whatever went into pages that were free."""
    options = {"readonly": True, "max_dbs": len(tables.TABLES), "lib_version": 1}
    with lmdb.open(str(directory), **options) as env, env.begin() as txn:
        names = (table.name.encode() for table in tables.TABLES)
        stats = [txn.stat(env.open_db(name, txn, create=False)) for name in names]
    return sum(
        stat["psize"] * (stat["branch_pages"] + stat["leaf_pages"] + stat["overflow_pages"])
        for stat in stats
    )
