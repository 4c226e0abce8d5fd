"""The savers under test. Each opens in a directory and is closed by leaving a `with` block."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    closing,
    contextmanager,
    nullcontext,
)
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

import edgeckpt
from benchmarks.nothing import NothingSaver


@dataclass(frozen=True)
class Backend:
    name: str
    durable: bool
    """Whether a call that has returned survives a power cut."""
    open: Callable[[Path], AbstractContextManager[BaseCheckpointSaver]]
    needs: str = "edgeckpt"
    """A module without which this backend is skipped."""
    async_twin: Callable[[Path], AbstractAsyncContextManager[BaseCheckpointSaver]] | None = None
    """For a peer whose async methods are in a second class."""
    on_disk: bool = True

    def installed(self) -> bool:
        try:
            return find_spec(self.needs) is not None
        except ModuleNotFoundError:
            return False

    @asynccontextmanager
    async def open_async(self, directory: Path) -> AsyncIterator[BaseCheckpointSaver]:
        if self.async_twin:
            async with self.async_twin(directory) as saver:
                yield saver
        else:
            with self.open(directory) as saver:
                yield saver


def _edge(directory: Path, **options: Any) -> AbstractContextManager[BaseCheckpointSaver]:
    return edgeckpt.EdgeSaver(directory, **options)


def _edge_encrypted(directory: Path) -> AbstractContextManager[BaseCheckpointSaver]:
    from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

    return _edge(directory, serde=EncryptedSerializer.from_pycryptodome_aes(key=bytes(range(32))))


def _edge_keep_last(directory: Path) -> AbstractContextManager[BaseCheckpointSaver]:
    return _edge(directory, retention=edgeckpt.Retention(keep_last=5))


@contextmanager
def _sqlite(directory: Path, normal: bool = False) -> Iterator[BaseCheckpointSaver]:
    from langgraph.checkpoint.sqlite import SqliteSaver

    with SqliteSaver.from_conn_string(str(directory / "db.sqlite")) as saver:
        if normal:
            saver.conn.execute("PRAGMA synchronous=NORMAL")
        yield saver


@asynccontextmanager
async def _async_sqlite(
    directory: Path, normal: bool = False
) -> AsyncIterator[BaseCheckpointSaver]:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async with AsyncSqliteSaver.from_conn_string(str(directory / "db.sqlite")) as saver:
        if normal:
            await saver.conn.execute("PRAGMA synchronous=NORMAL")
        yield saver


@contextmanager
def _lmdb(
    directory: Path, class_name: str = "LMDBSaver", sync: bool = True
) -> Iterator[BaseCheckpointSaver]:
    import langgraph_checkpoint_lmdb
    import lmdb

    # This saver never grows its map. 1.5 GB is about the most that a 32-bit system can give.
    with lmdb.open(str(directory), max_dbs=10, map_size=1536 << 20, sync=sync) as env:
        yield getattr(langgraph_checkpoint_lmdb, class_name)(env)


@asynccontextmanager
async def _async_lmdb(directory: Path) -> AsyncIterator[BaseCheckpointSaver]:
    with _lmdb(directory, "AsyncLMDBSaver") as saver:
        yield saver
        await asyncio.to_thread(saver.executor.shutdown)


@contextmanager
def _swarmstate(directory: Path) -> Iterator[BaseCheckpointSaver]:
    from swarmstate.backends.disk import DiskStore
    from swarmstate.integrations.langgraph import SwarmStateSaver

    with closing(DiskStore(str(directory / "db.sqlite"))) as store:
        yield SwarmStateSaver(store, incremental=True)


_SQLITE = "langgraph.checkpoint.sqlite"
_LMDB = "langgraph_checkpoint_lmdb"

# After a colon comes a setting, which is selected along with the name before it.
BACKENDS = {
    backend.name: backend
    for backend in [
        Backend("edgeckpt", True, _edge),
        Backend("edgeckpt:flush_interval=1", False, partial(_edge, flush_interval=1)),
        Backend("edgeckpt:flush_interval=3600", False, partial(_edge, flush_interval=3600)),
        Backend("edgeckpt:encrypted", True, _edge_encrypted, "Crypto"),
        Backend("edgeckpt:keep_last=5", True, _edge_keep_last),
        Backend("sqlite", True, _sqlite, _SQLITE, _async_sqlite),
        Backend(
            "sqlite-normal",
            False,
            partial(_sqlite, normal=True),
            _SQLITE,
            partial(_async_sqlite, normal=True),
        ),
        Backend("sqlite:synchronous=NORMAL", False, partial(_sqlite, normal=True), _SQLITE),
        Backend("memory", False, lambda _: nullcontext(InMemorySaver()), on_disk=False),
        Backend("lmdb", True, _lmdb, _LMDB, _async_lmdb),
        Backend("lmdb:sync=False", False, partial(_lmdb, sync=False), _LMDB),
        Backend("swarmstate", False, _swarmstate, "swarmstate"),
        Backend("nothing", False, lambda _: nullcontext(NothingSaver()), on_disk=False),
    ]
}
PRODUCTS = [name for name in BACKENDS if ":" not in name]
