"""Items of about 200 B of prose lie in namespaces of 100, each with a seeded random vector of 384
dimensions. A prefix search returns 10 items of one namespace. A vector search ranks every item,
and must find the one whose text is the query. A put is durable and not embedded. Heap is the most
that Python and numpy allocate during one vector search. With ten times the items, the targets take
"level" as 1.5 times, "linear" as 13 times and "bounded" as 32 MB.
"""

import random
import sqlite3
import tracemalloc
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from langgraph.store.base import BaseStore, PutOp

import edgeckpt
from benchmarks import meters
from benchmarks.harness import Bench, in_child
from benchmarks.results import Figures, Section, divide
from edgeckpt.demo.text import Text

TITLE = "The store"
TABLES = [
    {
        "disk_bytes": "disk",
        "get_seconds": "get",
        "prefix_seconds": "prefix search",
        "put_seconds": "put",
        "vector_seconds": "vector search",
        "heap_bytes": "heap",
    }
]

_DIMENSIONS, _PER_NAMESPACE = 384, 100
# Times faster than SqliteStore, and times slower with ten times the items.
_FASTER = {"get_seconds": 1.5, "prefix_seconds": 1.2, "put_seconds": 1.1, "vector_seconds": 4}
_SLOWER = {"get_seconds": 1.5, "prefix_seconds": 1.5, "vector_seconds": 13}


def run(bench: Bench, section: Section) -> None:
    if not find_spec("numpy"):
        bench.skip(section, "the store: numpy is not installed")
        return
    backends = bench.chosen_backends(section, ["edgeckpt", "sqlite"])
    if "sqlite" in backends and not _sqlite_with_extensions():
        backends.remove("sqlite")
        bench.skip(section, "sqlite: this Python cannot load extensions; install pysqlite3-binary")
    few = bench.scaled(10_000, least=_PER_NAMESPACE)
    small, large = f"{few:,} items", f"{10 * few:,} items"
    plan = [(small, backend, few) for backend in backends]
    if "edgeckpt" in backends:
        plan.append((large, "edgeckpt", 10 * few))

    trials = {}
    with bench.scratch() as scratch:
        for case, backend, items in plan:
            directory = scratch / f"{backend}-{items}"
            directory.mkdir()
            bench.prepare(f"{case}, {backend}", _fill, backend, directory, items)
            trials[case, backend] = partial(in_child, _use, backend, directory, items)
        bench.measure(section, trials)

    for figure, bound in _FASTER.items():
        faster = section.gain(figure, small, "sqlite")
        section.at_least(f"{TABLES[0][figure]}: times faster than sqlite", faster, bound)
    for figure, bound in _SLOWER.items():
        slower = section.ratio(figure, (large, "edgeckpt"), (small, "edgeckpt"))
        section.at_most(f"{TABLES[0][figure]}: times the time with {large}", slower, bound)
    heap = divide(section.figure("heap_bytes", large), 1e6)
    section.at_most(f"vector search: MB of heap with {large}", heap, 32)


def _sqlite_with_extensions() -> ModuleType | None:
    if hasattr(sqlite3.Connection, "enable_load_extension"):
        return sqlite3
    return import_module("pysqlite3") if find_spec("pysqlite3") else None


@contextmanager
def _open(backend: str, directory: Path) -> Iterator[BaseStore]:
    index = {"dims": _DIMENSIONS, "embed": _embed}
    if backend == "edgeckpt":
        with edgeckpt.EdgeStore(directory, index={**index, "fields": ["text"]}) as store:
            yield store
        return
    from langgraph.store.sqlite import SqliteStore

    # The connection that SqliteStore.from_conn_string makes.
    connection = _sqlite_with_extensions().connect(
        directory / "db.sqlite", check_same_thread=False, isolation_level=None
    )
    with closing(connection):
        store = SqliteStore(connection, index={**index, "text_fields": ["text"]})
        store.setup()
        yield store


def _embed(texts: Sequence[str]) -> list[list[float]]:
    from numpy.random import default_rng

    seeds = (zlib.crc32(text.encode()) for text in texts)
    return [default_rng(seed).standard_normal(_DIMENSIONS).tolist() for seed in seeds]


def _address(number: int) -> tuple[tuple[str, ...], str]:
    return ("memories", f"user-{number // _PER_NAMESPACE:05}"), f"note-{number}"


def _fill(backend: str, directory: Path, items: int) -> None:
    prose, rng = Text().prose(1_000_000), random.Random(0)

    def item(number: int) -> PutOp:
        start = rng.randrange(len(prose) - 300)
        text = f"{number}: {prose[start : start + rng.randint(100, 300)]}"
        return PutOp(*_address(number), {"text": text, "stars": number % 5})

    with _open(backend, directory) as store:
        for first in range(0, items, 500):
            store.batch([item(number) for number in range(first, min(first + 500, items))])


def _use(backend: str, directory: Path, items: int) -> Figures:
    rng = random.Random(1)
    addresses = [_address(rng.randrange(items // 100 * 100)) for _ in range(2000)]

    def search_prefix(namespace: tuple[str, ...]) -> None:
        if len(store.search(namespace, limit=10)) != 10:
            raise RuntimeError(f"a search of {namespace} found fewer than 10 items")

    def search_vectors(text: str) -> None:
        if store.search(("memories",), query=text, limit=10)[0].value["text"] != text:
            raise RuntimeError("a vector search missed an exact match")

    def put(text: str) -> None:
        store.put(("drafts",), f"draft-{rng.random()}-{text[:6]}", {"text": text}, index=False)

    with _open(backend, directory) as store:
        texts = [store.get(*address).value["text"] for address in addresses[:200]]
        figures = {
            "disk_bytes": meters.disk_bytes(directory),
            "get_seconds": meters.median_seconds(lambda at: store.get(*at).value, addresses[200:]),
            "prefix_seconds": meters.median_seconds(search_prefix, [at[0] for at in addresses]),
            "vector_seconds": meters.median_seconds(search_vectors, texts[:11]),
            "put_seconds": meters.median_seconds(put, texts),
        }
        if backend == "edgeckpt":  # What SQLite allocates is out of tracemalloc's sight.
            tracemalloc.start()
            search_vectors(texts[0])
            figures["heap_bytes"] = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    return figures
