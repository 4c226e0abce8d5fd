"""`EdgeStore`: LangGraph's long-term memory, in the same directory as the checkpoints."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Literal

from langchain_core.embeddings import Embeddings
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import (
    NOT_PROVIDED,
    BaseStore,
    IndexConfig,
    Item,
    NotProvided,
    Op,
    PutOp,
    Result,
    TTLConfig,
)

from edgeckpt.admin.opening import open_database
from edgeckpt.admin.resource import Resource
from edgeckpt.items import raw, reading
from edgeckpt.items.editor import dimension_mismatch
from edgeckpt.items.layout import Namespace
from edgeckpt.retention.items import delete_items, remove_in_steps
from edgeckpt.retention.timekeeping import Timekeeper
from edgeckpt.serde.serializer import Serializer, cipher_of
from edgeckpt.storage import StrPath, Transaction, absolute
from edgeckpt.storage.timeline import ClockName, require_clock
from edgeckpt.store.batch import Batch, NamespaceError, checked_prefix, checked_target
from edgeckpt.store.index import Index
from edgeckpt.store.reads import Reader
from edgeckpt.store.reindex import PROBE, Reindexing
from edgeckpt.store.sweeper import Sweeper
from edgeckpt.store.ttl import Lifetimes, checked_config, minutes
from edgeckpt.store.update import ROUNDS, Round, Value, contended
from edgeckpt.store.view import StoreView

Fields = Literal[False] | list[str] | None


class EdgeStore(Resource, BaseStore):
    """A `BaseStore` in the directory `path`, which a saver may share. See docs/store.md."""

    supports_ttl = True

    def __init__(
        self,
        path: StrPath,
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        serde: SerializerProtocol | None = None,
        flush_interval: float = 0.0,
        readonly: bool = False,
        clock: ClockName = "uptime",
    ) -> None:
        path = absolute(path)
        require_clock(clock)
        self._index = None if index is None else Index(index, path)
        self.ttl_config = checked_config(ttl, path)
        cipher = cipher_of(serde)
        self._serializer = Serializer(serde or JsonPlusSerializer(), path, cipher)
        self._db = open_database(path, cipher, flush_interval=flush_interval, readonly=readonly)
        self._timekeeper = Timekeeper(self._db)
        self._lifetimes = Lifetimes(self._db, clock)
        self._sweeper = Sweeper(self._lifetimes)
        try:
            stored = self._index and self._db.read(reading.dimensions)
            if self._index and stored and stored != self._index.dims:
                raise dimension_mismatch(path, stored, self._index.dims)
            if self._db.read(reading.has_ttl):
                self._timekeeper.ensure_running()
            if self._ttl.get("sweep_interval_minutes") and not readonly:
                self.start_ttl_sweeper()
        except BaseException:
            self._timekeeper.stop()
            self._db.close()
            raise

    @property
    def index_config(self) -> IndexConfig | None:
        return self._index.config if self._index else None

    @property
    def embeddings(self) -> Embeddings | None:
        return self._index.embeddings if self._index else None

    @property
    def _ttl(self) -> TTLConfig:
        return self.ttl_config or {}

    def flush(self) -> None:
        try:
            self._lifetimes.flush()
        finally:
            super().flush()

    def backup(self, destination: StrPath) -> None:
        self._lifetimes.flush()
        super().backup(destination)

    def close(self) -> None:
        self._sweeper.stop()
        self._timekeeper.stop()
        try:
            if not self._db.closed:
                self._lifetimes.flush()
        finally:
            super().close()

    # BaseStore. Its other methods call `batch` and `abatch`.

    def get(
        self, namespace: Namespace, key: str, *, refresh_ttl: bool | None = None
    ) -> Item | None:
        """Spelled out, because making a batch of one would cost more than the lookup."""
        labels = checked_prefix(namespace, self._db.path)
        refresh = self._ttl.get("refresh_on_read", True) if refresh_ttl is None else refresh_ttl
        return self._db.read(lambda txn: self._reader(txn).get(labels, str(key), refresh))

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        batch = self._batch(ops)
        batch.embed()
        results: list[Result] = self._read(batch) if batch.has_reads else [None] * len(ops)
        write = partial(self._write, batch)
        if batch.writes and not self._commit(batch, write):
            return self.batch(ops)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        batch = self._batch(ops)
        await batch.aembed()
        results: list[Result] = [None] * len(ops)
        if batch.has_reads:
            results = await asyncio.to_thread(self._read, batch)
        write = partial(self._write, batch)
        if batch.writes and not await self._acommit(batch, write):
            return await self.abatch(ops)
        return results

    def _batch(self, ops: Iterable[Op]) -> Batch:
        batch = Batch(ops, self._db.path, self._serializer, self._index)
        if batch.writes:
            self._db.require_writable()
            self._sweeper.resume_after_fork()
            if any(write and write.ttl is not None for write in batch.writes.values()):
                self._timekeeper.ensure_running()
        return batch

    def _commit(self, batch: Batch, write: Callable[[Transaction], bool]) -> bool:
        return delete_items(self._db, write) if batch.only_removes else self._db.write(write)

    async def _acommit(self, batch: Batch, write: Callable[[Transaction], bool]) -> bool:
        if batch.only_removes:
            return await asyncio.to_thread(self._commit, batch, write)
        return await self._db.awrite(write)

    def _reader(self, txn: Transaction) -> Reader:
        return Reader(txn, self._serializer, self._lifetimes, self._ttl.get("omit_expired", False))

    def _read(self, batch: Batch) -> list[Result]:
        return self._db.read(lambda txn: batch.read(self._reader(txn)))

    def _write(self, batch: Batch, txn: Transaction) -> bool:
        """False, with nothing written, if `reindex` has replaced the index that embedded it."""
        if batch.index is not self._index:
            return False
        batch.write(txn, self._reader(txn))
        return True

    # Beyond BaseStore.

    def update(
        self,
        namespace: Namespace,
        key: str,
        fn: Callable[[Value], Value],
        *,
        index: Fields | NotProvided = NOT_PROVIDED,
        ttl: float | NotProvided | None = NOT_PROVIDED,
    ) -> Value:
        """Replace an item's value with `fn(value)` atomically, and return the new value.

        None stands for no item, both ways. `fn` runs outside any lock, and again if another writer
        came first. The item keeps its `index` and `ttl` unless they are given.
        """
        for _ in range(ROUNDS):
            seen = self._begin_round(namespace, key)
            value = fn(seen.value)
            batch = self._batch([seen.put(value, index=index, ttl=ttl)])
            batch.embed()
            if self._commit(batch, partial(self._swap, seen, batch)):
                return value
        raise contended(self.path, key)

    async def aupdate(
        self,
        namespace: Namespace,
        key: str,
        fn: Callable[[Value], Value | Awaitable[Value]],
        *,
        index: Fields | NotProvided = NOT_PROVIDED,
        ttl: float | NotProvided | None = NOT_PROVIDED,
    ) -> Value:
        """Like `update`. `fn` may be a coroutine function."""
        for _ in range(ROUNDS):
            seen = await asyncio.to_thread(self._begin_round, namespace, key)
            result = fn(seen.value)
            value = await result if inspect.isawaitable(result) else result
            batch = self._batch([seen.put(value, index=index, ttl=ttl)])
            await batch.aembed()
            if await self._acommit(batch, partial(self._swap, seen, batch)):
                return value
        raise contended(self.path, key)

    def _begin_round(self, namespace: Namespace, key: str) -> Round:
        self._db.require_writable()
        labels = checked_target(namespace, self.path)
        blank = PutOp(labels, str(key), None, ttl=self._ttl.get("default_ttl"))
        return self._db.read(lambda txn: Round(txn, self._reader(txn), self._serializer, blank))

    def _swap(self, seen: Round, batch: Batch, txn: Transaction) -> bool:
        return seen.is_current(self._reader(txn)) and self._write(batch, txn)

    def delete_namespace(self, prefix: Namespace) -> int:
        """Remove every item under `prefix`, in several commits, and return how many."""
        labels = checked_prefix(prefix, self.path)
        if not labels:
            raise NamespaceError(f"{self.path}: an empty prefix would delete every item. Name one.")
        return remove_in_steps(self._db, lambda txn, limit: raw.delete_some(txn, labels, limit))

    async def adelete_namespace(self, prefix: Namespace) -> int:
        return await asyncio.to_thread(self.delete_namespace, prefix)

    def reindex(self, index: IndexConfig | None = None) -> int:
        """Embed every item anew, and return how many have vectors.

        A given `index` becomes this store's own, and may have other dimensions.
        """
        job = Reindexing(self._db, self._serializer, self._index, index)
        job.index.embed(PROBE)
        self._begin_reindex(job)
        while (texts := job.read_page()) is not None:
            job.write_page(job.index.embed(texts))
        return job.count

    async def areindex(self, index: IndexConfig | None = None) -> int:
        job = Reindexing(self._db, self._serializer, self._index, index)
        await job.index.aembed(PROBE)
        await asyncio.to_thread(self._begin_reindex, job)
        while (texts := await asyncio.to_thread(job.read_page)) is not None:
            await asyncio.to_thread(job.write_page, await job.index.aembed(texts))
        return job.count

    def _begin_reindex(self, job: Reindexing) -> None:
        # Switched within the write, so that the job sees every put made with the former index.
        def switch(txn: Transaction) -> None:
            job.begin(txn)
            self._index = job.index

        former = self._index
        try:
            self._db.write(switch)
        except BaseException:
            self._index = former
            raise

    def with_readonly(self, prefix: Namespace, *more: Namespace) -> StoreView:
        """A view that refuses writes under these prefixes, in which `*` is any one label."""
        return StoreView(self, (prefix, *more))

    # Time to live, under SqliteStore's names.

    def sweep_ttl(self) -> int:
        """Remove the items that have expired, and return how many."""
        return self._lifetimes.sweep()

    async def asweep_ttl(self) -> int:
        return await asyncio.to_thread(self.sweep_ttl)

    def start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> Future[None]:
        """Sweep in the background. The future ends when that stops; cancelling it stops it."""
        self._db.require_writable()
        given = minutes(sweep_interval_minutes, "sweep_interval_minutes", self.path)
        return self._sweeper.start(60 * (given or self._ttl.get("sweep_interval_minutes") or 5))

    def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        """False if a sweep was still running after `timeout` seconds."""
        return self._sweeper.stop(timeout)
