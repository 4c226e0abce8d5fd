"""`EdgeStore`: LangGraph's long-term memory, in the same directory as the checkpoints."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any, Literal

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
from edgeckpt.errors import BusyError, InputError, ReadOnlyError
from edgeckpt.items import raw, reading
from edgeckpt.items.editor import Editor, dimension_mismatch
from edgeckpt.items.layout import Namespace
from edgeckpt.retention.items import delete_items, remove_in_steps
from edgeckpt.retention.timekeeping import Timekeeper
from edgeckpt.serde.serializer import Serializer, cipher_of
from edgeckpt.storage import Purpose, StrPath, Transaction, absolute
from edgeckpt.storage.timeline import ClockName, require_clock
from edgeckpt.store.batch import Batch, NamespaceError, Update, checked_prefix, checked_target
from edgeckpt.store.index import Index, pages_to_embed, replace_vectors
from edgeckpt.store.reads import Reader, Value, matches
from edgeckpt.store.ttl import ExpiryTracker, Sweeper, checked_config, checked_minutes

Fields = Literal[False] | list[str] | None

# Each failed attempt at an update is another writer's success. So this is reached only if `fn` is
# far slower than a nonstop writer, or writes the item itself. A backoff would favour that writer.
_MAX_ATTEMPTS = 1000
_PROBE = [["probe"]]  # a reindex embeds it first, so that a broken embedder changes nothing


class EdgeStore(Resource, BaseStore):
    """A `BaseStore` in the directory `path`, which a saver may share. See docs/store.md."""

    supports_ttl = True

    def __init__(
        self,
        path: StrPath,
        *,
        index: IndexConfig | None = None,
        keywords: bool = False,
        ttl: TTLConfig | None = None,
        serde: SerializerProtocol | None = None,
        flush_interval: float = 0.0,
        readonly: bool = False,
        clock: ClockName = "uptime",
    ) -> None:
        path = absolute(path)
        require_clock(clock)
        if not isinstance(keywords, bool):
            raise InputError(f"{path}: keywords is {keywords!r}. Give True or False.")
        self._keywords = keywords
        self._index = None if index is None else Index(index, path)
        self.ttl_config = checked_config(ttl, path)
        cipher = cipher_of(serde)
        self._serializer = Serializer(serde or JsonPlusSerializer(), path, cipher)
        self._db = open_database(path, cipher, flush_interval=flush_interval, readonly=readonly)
        self._timekeeper = Timekeeper(self._db)
        self._expiry = ExpiryTracker(self._db, clock, owner=self)
        self._sweeper: Sweeper | None = None
        self._sweeper_lock = threading.Lock()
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
            self._expiry.flush()
        finally:
            super().flush()

    def backup(self, destination: StrPath) -> None:
        self._expiry.flush()
        super().backup(destination)

    def _end_background_work(self) -> None:
        self.stop_ttl_sweeper()
        self._timekeeper.stop()
        if not self._db.closed:
            self._expiry.flush()

    # BaseStore. Its other methods call `batch` and `abatch`.

    def get(
        self, namespace: Namespace, key: str, *, refresh_ttl: bool | None = None
    ) -> Item | None:
        """Bypasses `batch`, because making a batch of one would cost more than the lookup."""
        labels = checked_prefix(namespace, self._db.path)
        refresh = self._ttl.get("refresh_on_read", True) if refresh_ttl is None else refresh_ttl
        return self._db.read(lambda txn: self._reader(txn).get(labels, str(key), refresh))

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        batch = self._prepare(ops)
        batch.embed()
        results: list[Result] = self._read(batch) if batch.reads else [None] * len(batch.ops)
        if batch.writes and not self._commit(batch):
            return self.batch(batch.ops)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        batch = self._prepare(ops)
        await batch.aembed()
        results: list[Result] = [None] * len(batch.ops)
        if batch.reads:
            results = await asyncio.to_thread(self._read, batch)
        if batch.writes and not await self._acommit(batch):
            return await self.abatch(batch.ops)
        return results

    def _prepare(self, ops: Iterable[Op]) -> Batch:
        batch = Batch(ops, self._db.path, self._serializer, self._index, self._keywords)
        if batch.writes:
            self._db.require_writable()
            if self._sweeper:
                self._sweeper.periodic.ensure_running()  # in a forked child
            if any(write and write.ttl is not None for write in batch.writes.values()):
                self._timekeeper.ensure_running()
        return batch

    def _reader(self, txn: Transaction) -> Reader:
        return Reader(txn, self._serializer, self._expiry, self._ttl.get("omit_expired", False))

    def _read(self, batch: Batch) -> list[Result]:
        return self._db.read(lambda txn: batch.read(self._reader(txn)))

    def _commit(self, batch: Batch, update: Update | None = None) -> bool:
        write = partial(self._write, batch, update)
        return delete_items(self._db, write) if batch.only_removes else self._db.write(write)

    async def _acommit(self, batch: Batch, update: Update | None = None) -> bool:
        if batch.only_removes:
            return await asyncio.to_thread(self._commit, batch, update)
        return await self._db.awrite(partial(self._write, batch, update))

    def _write(self, batch: Batch, update: Update | None, txn: Transaction) -> bool:
        """Writes nothing and returns False if the updated item, or the index, has been replaced."""
        reader = self._reader(txn)
        if (update and not update.is_current(reader)) or batch.index is not self._index:
            return False
        batch.write(reader)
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

        `fn` gets None for a missing item, and returns None to delete. It runs outside any lock, and
        again if another writer came first. The item keeps its `index` and `ttl` unless given.
        """
        for _ in range(_MAX_ATTEMPTS):
            update = self._begin_update(namespace, key)
            value = fn(update.value)
            batch = self._prepare([update.as_put(value, index=index, ttl=ttl)])
            batch.embed()
            if self._commit(batch, update):
                return value
        raise self._too_many_conflicts(key)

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
        for _ in range(_MAX_ATTEMPTS):
            update = await asyncio.to_thread(self._begin_update, namespace, key)
            result = fn(update.value)
            value = await result if inspect.isawaitable(result) else result
            batch = self._prepare([update.as_put(value, index=index, ttl=ttl)])
            await batch.aembed()
            if await self._acommit(batch, update):
                return value
        raise self._too_many_conflicts(key)

    def _begin_update(self, namespace: Namespace, key: str) -> Update:
        self._db.require_writable()
        labels = checked_target(namespace, self.path)
        default = PutOp(labels, str(key), None, ttl=self._ttl.get("default_ttl"))
        return self._db.read(lambda txn: Update(self._reader(txn), default))

    def _too_many_conflicts(self, key: str) -> BusyError:
        return BusyError(
            f"{self.path}: item {key!r} changed {_MAX_ATTEMPTS} times in a row while `fn` ran. "
            "Make `fn` quicker, and do not write the item from inside it."
        )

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
        new, count = self._index_to_build(index), 0
        new.embed(_PROBE)
        self._switch_index(new)
        for page in pages_to_embed(self._db, self._serializer, new):
            count += self._db.write(partial(replace_vectors, page, new.embed(page.values())))
        return count

    async def areindex(self, index: IndexConfig | None = None) -> int:
        new, count = self._index_to_build(index), 0
        await new.aembed(_PROBE)
        await asyncio.to_thread(self._switch_index, new)
        pages = pages_to_embed(self._db, self._serializer, new)
        while (page := await asyncio.to_thread(next, pages, None)) is not None:
            write = partial(replace_vectors, page, await new.aembed(page.values()))
            count += await asyncio.to_thread(self._db.write, write)
        return count

    def _index_to_build(self, config: IndexConfig | None) -> Index:
        self._db.require_writable()
        index = self._index if config is None else Index(config, self.path)
        if index is None:
            raise InputError(f"{self.path} was opened without an index. Pass one to reindex().")
        return index

    def _switch_index(self, index: Index) -> None:
        def switch(txn: Transaction) -> None:
            with Editor(txn) as editor:
                editor.set_dimensions(index.dims)
            # Inside the write, so that each put either uses the new index or is committed before
            # the reindex reads. It is safe to repeat, and is undone below if the write fails.
            self._index = index

        former = self._index
        try:
            self._db.write(switch, Purpose.UPKEEP)  # shares no commit, which another might undo
        except BaseException:
            self._index = former
            raise

    def with_readonly(self, prefix: Namespace, *more: Namespace) -> "StoreView":
        """A view that refuses writes under these prefixes, in which `*` is any one label."""
        return StoreView(self, (prefix, *more))

    # Time to live, under SqliteStore's names.

    def sweep_ttl(self) -> int:
        """Remove the items that have expired, and return how many."""
        return self._expiry.sweep()

    async def asweep_ttl(self) -> int:
        return await asyncio.to_thread(self.sweep_ttl)

    def start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> Future[None]:
        """Sweep in the background. The future ends when that stops; cancelling it stops it."""
        self._db.require_writable()
        given = checked_minutes(sweep_interval_minutes, "sweep_interval_minutes", self.path)
        seconds = 60 * (given or self._ttl.get("sweep_interval_minutes") or 5)
        with self._sweeper_lock:
            sweeper = self._sweeper
            if sweeper is None or sweeper.future.done() or sweeper.seconds != seconds:
                self.stop_ttl_sweeper()
                sweeper = self._sweeper = Sweeper(self._expiry, seconds)
            sweeper.periodic.ensure_running()
            return sweeper.future

    def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        """False if a sweep was still running after `timeout` seconds."""
        return self._sweeper is None or self._sweeper.stop(timeout)


class StoreView(BaseStore):
    """Made by `EdgeStore.with_readonly`. It lives as long as its store, and needs no closing."""

    supports_ttl = True

    def __init__(self, store: EdgeStore, prefixes: Iterable[Namespace]) -> None:
        self._store = store
        self._prefixes = tuple(checked_prefix(prefix, store.path) for prefix in prefixes)
        self.ttl_config = store.ttl_config

    def with_readonly(self, prefix: Namespace, *more: Namespace) -> "StoreView":
        return StoreView(self._store, (*self._prefixes, prefix, *more))

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return self._store.batch(self._allowed(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await self._store.abatch(self._allowed(ops))

    def update(
        self, namespace: Namespace, key: str, fn: Callable[[Value], Value], **options: Any
    ) -> Value:
        self._require_writable(namespace)
        return self._store.update(namespace, key, fn, **options)

    async def aupdate(
        self,
        namespace: Namespace,
        key: str,
        fn: Callable[[Value], Value | Awaitable[Value]],
        **options: Any,
    ) -> Value:
        self._require_writable(namespace)
        return await self._store.aupdate(namespace, key, fn, **options)

    def delete_namespace(self, prefix: Namespace) -> int:
        self._require_writable(prefix, and_below=True)
        return self._store.delete_namespace(prefix)

    async def adelete_namespace(self, prefix: Namespace) -> int:
        self._require_writable(prefix, and_below=True)
        return await self._store.adelete_namespace(prefix)

    def _allowed(self, ops: Iterable[Op]) -> list[Op]:
        ops = list(ops)
        for op in ops:
            if isinstance(op, PutOp):
                self._require_writable(op.namespace)
        return ops

    def _require_writable(self, namespace: Namespace, *, and_below: bool = False) -> None:
        labels = checked_prefix(namespace, self._store.path)
        for prefix in self._prefixes:
            if matches(prefix[: len(labels)] if and_below else prefix, labels):
                raise ReadOnlyError(
                    f"{self._store.path}: {prefix!r} is read-only in this view, so {labels!r} "
                    "cannot be changed. Write to another namespace, or through the store itself."
                )
