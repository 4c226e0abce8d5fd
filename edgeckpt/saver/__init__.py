"""LangGraph's checkpointer interface. Objects are serialized here, and stored a layer below."""

from __future__ import annotations

import asyncio
import builtins
import random
import time
import weakref
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from edgeckpt.admin import maintenance, stats
from edgeckpt.admin.opening import open_database
from edgeckpt.admin.resource import Resource
from edgeckpt.checkpoints import (
    copying,
    get,
    history,
    listing,
    next_step,
    removed_parent,
    transcripts,
)
from edgeckpt.checkpoints.catalog import add_name, name_in_errors
from edgeckpt.checkpoints.listing import ThreadInfo
from edgeckpt.checkpoints.records import (
    Address,
    NewCheckpoint,
    NewWrites,
    StandIn,
    StoredCheckpoint,
)
from edgeckpt.checkpoints.status import Status
from edgeckpt.compat import features, filters
from edgeckpt.compat.private import (
    DeltaChannelHistory,
    Transcript,
    TranscriptConflictError,
    TranscriptEntry,
    TranscriptRef,
)
from edgeckpt.errors import CorruptionError, EdgeError, InputError
from edgeckpt.retention import removal
from edgeckpt.retention.on_put import put_and_prune
from edgeckpt.retention.policy import Retention
from edgeckpt.retention.sweep import Sweeper, SweepReport
from edgeckpt.saver import ancestor_walk, run_start, too_new, translate
from edgeckpt.search.memo import Memo
from edgeckpt.search.threads import Scope, SearchHit, search_threads
from edgeckpt.serde.serializer import Serializer, cipher_of
from edgeckpt.storage import StrPath, Transaction
from edgeckpt.system import process

T = TypeVar("T")

_random = random.Random()  # for channel versions; unaffected by the program's `random.seed`
process.at_fork(in_child=_random.seed)
# By engine, so that `stats` covers all the savers of a database in this process.
_latencies: weakref.WeakKeyDictionary[object, dict[str, stats.Latency]] = (
    weakref.WeakKeyDictionary()
)


class _TranscriptConflict(TranscriptConflictError, EdgeError):
    pass


class EdgeSaver(Resource, BaseCheckpointSaver[str]):
    """A durable, compact checkpointer in the directory `path`, for sync and async use alike.

    `flush_interval` is how many seconds of calls a power cut may lose; with 0, a call that has
    returned is on disk. Without `retention`, only a size cap that is already stored in the
    database removes anything.
    """

    def __init__(
        self,
        path: StrPath,
        *,
        serde: SerializerProtocol | None = None,
        flush_interval: float = 0.0,
        retention: Retention | None = None,
        readonly: bool = False,
    ) -> None:
        super().__init__(serde=serde)
        if not isinstance(retention, Retention | None):
            raise InputError(f"retention is {retention!r}. Give a Retention(...), or None.")
        policy = retention or Retention()
        # `with_allowlist` makes shallow copies, so all state lives in these shared objects.
        self._db = open_database(
            path, cipher_of(self.serde), flush_interval=flush_interval, readonly=readonly
        )
        self._last_serializer = self.serde, Serializer(self.serde, self._db.path, self._db.cipher)
        self._sweeper = Sweeper(self._db, policy)
        self._memo = Memo()
        self._latency = _latencies.setdefault(
            self._db.engine, {call: stats.Latency() for call in ("put", "put_writes", "get")}
        )
        try:
            if not readonly:
                self._sweeper.start()
                if policy.max_bytes is not None:
                    maintenance.set_cap(self._db, policy.max_bytes)
        except BaseException:
            # Not `close`, whose thread would wait for a deferred opening, which waits for it.
            self._db.close(self._sweeper.stop)
            raise

    def _end_background_work(self) -> None:
        self._sweeper.stop()

    # Writing.

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        started = time.perf_counter()
        new = translate.new_checkpoint(self._serializer, config, checkpoint, metadata, new_versions)
        try:
            rest = self._db.write(self._putting(new))
        except Exception as error:
            self._after_failed_put(new, error)
            raise
        if rest:
            rest(self._db)
        return self._after_put(new, started)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        started = time.perf_counter()
        new = translate.new_checkpoint(self._serializer, config, checkpoint, metadata, new_versions)
        try:
            rest = await self._db.awrite(self._putting(new))
        except Exception as error:
            await asyncio.to_thread(self._after_failed_put, new, error)
            raise
        if rest:
            await asyncio.to_thread(rest, self._db)
        return self._after_put(new, started)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        started = time.perf_counter()
        new = translate.new_writes(self._serializer, config, writes, task_id, task_path)
        try:
            self._db.write(self._putting_writes(new), share_flush=True)
        except CorruptionError as error:
            add_name(error, new.thread)
            raise
        self._latency["put_writes"].since(started)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        started = time.perf_counter()
        new = translate.new_writes(self._serializer, config, writes, task_id, task_path)
        try:
            await self._db.awrite(self._putting_writes(new), share_flush=True)
        except CorruptionError as error:
            add_name(error, new.thread)
            raise
        self._latency["put_writes"].since(started)

    def get_next_version(self, current: Any, channel: None) -> Any:
        if isinstance(current, int | float):  # an imported thread's versions must stay comparable
            return current + 1
        count = 0 if current is None else int(current.partition(".")[0])
        return f"{count + 1:032}.{_random.random():016}"

    def _putting(self, new: NewCheckpoint) -> Callable[[Transaction], Any]:
        """Storage runs this in a transaction, and then stores the rows that it changed."""
        write = partial(put_and_prune, new=new, policy=self._sweeper.policy)
        return run_start.guard(self._db.path, new.thread, write)

    def _putting_writes(self, new: NewWrites) -> Callable[[Transaction], bool]:
        return run_start.guard(self._db.path, new.thread, partial(next_step.put_writes, new=new))

    def _after_failed_put(self, new: NewCheckpoint, error: Exception) -> None:
        if isinstance(error, transcripts.Conflict):  # LangGraph catches its own class
            raise _TranscriptConflict(*error.args) from None
        add_name(error, new.thread)
        with suppress(EdgeError):  # a database that cannot be read takes no next put either
            self._db.read(partial(removed_parent.remember_failed_put, new=new))

    def _after_put(self, new: NewCheckpoint, started: float) -> RunnableConfig:
        ancestor_walk.forget_last_read()
        self._sweeper.keep_running()
        self._latency["put"].since(started)
        return translate.config_of(new.thread, new.namespace, new.id)

    # Reading.

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        started, address = time.perf_counter(), translate.address(config)
        stored = self._read_checkpoint(
            self._get_for_run, address, ancestor_walk.previous(self.path, address, config)
        )
        found = None
        if isinstance(stored, StandIn):
            found = translate.stand_in_tuple(self._serializer, stored)
        elif stored is not None:
            found = translate.checkpoint_tuple(self._serializer, stored)
        found = ancestor_walk.record_read(self.path, address, config, found)
        self._latency["get"].since(started)
        return found

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Newest first. The iterator holds no lock or transaction between items."""
        addresses = history.addresses(self._db, translate.query(config, before))
        if filter:
            loads = self._serializer.loads
            addresses = history.matching(
                self._db, addresses, lambda metadata: filters.matches(loads(metadata), filter)
            )
        found = (self._read_checkpoint(get.get_for_list, address) for address in addresses)
        tuples = (translate.checkpoint_tuple(self._serializer, item) for item in found if item)
        yield from islice(tuples, None if limit is None else max(limit, 0))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        ancestor_walk.forget_last_read()
        if not channels:
            return {}
        address, serializer = translate.address(config), self._serializer
        pasts = self._read(get.get_pasts, address, channels)
        too_new.check_values(self.path, address.thread, {c: p.seed for c, p in pasts.items()})
        return {
            channel: translate.channel_history(serializer, address.thread, channel, past)
            for channel, past in pasts.items()
        }

    def get_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> Transcript:
        address = translate.address(config)
        too_new.require(features.TRANSCRIPT, self.path, address.thread)
        entries, has_later = self._read(get.get_transcript, address, *ref)
        loads = self._serializer.loads
        decoded = [TranscriptEntry(seq, id_, loads(value)) for seq, id_, value in entries]
        return Transcript(ref.transcript_id, decoded, has_later)

    def threads(
        self,
        *,
        metadata: Mapping[str, Any] | None = None,
        status: Status | Collection[Status] | None = None,
        updated_after: datetime | None = None,
        updated_before: datetime | None = None,
        limit: int | None = None,
        offset: int = 0,
        cursor: str | None = None,
    ) -> builtins.list[ThreadInfo]:
        """The threads that match, the most recently written first. No state is decoded.

        For the next page, pass the `cursor` of the last one returned.
        """
        selection = listing.Selection.checked(status, updated_after, updated_before, cursor)
        return listing.search(self._db, selection, self._serializer.loads, metadata, limit, offset)

    def search(
        self,
        query: str,
        *,
        metadata: Mapping[str, Any] | None = None,
        updated_after: datetime | None = None,
        updated_before: datetime | None = None,
        limit: int = 10,
        exclude_threads: Collection[str] = (),
    ) -> builtins.list[SearchHit]:
        """The messages that have any word of `query`, best first. See docs/search.md.

        The filters choose whole threads. No message of any other is read.
        """
        scope = Scope.checked(metadata, updated_after, updated_before, exclude_threads)
        return search_threads(self._db, self._memo, self._serializer.loads, query, scope, limit)

    def stats(
        self,
        *,
        warn_checkpoint_bytes: int | None = 1_000_000,
        warn_daily_growth: float | None = 0.05,
        warn_threads: int | None = 10_000,
        warn_call_seconds: float | None = 2.0,
    ) -> dict[str, Any]:
        """Sizes, counts, growth, latency and warnings, as plain data. None turns a warning off."""
        thresholds = stats.Thresholds(
            warn_checkpoint_bytes, warn_daily_growth, warn_threads, warn_call_seconds
        )
        return stats.gather(self._db, self._latency, thresholds)

    def _get_for_run(
        self, txn: Transaction, address: Address, previous: get.LastRead | None
    ) -> StoredCheckpoint | StandIn | None:
        run_start.note(txn, self._db.path, address)
        return get.get_for_run(txn, address, previous)

    def _read(self, function: Callable[..., T], address: Address, *arguments: Any) -> T:
        try:
            return self._db.read(lambda txn: function(txn, address, *arguments))
        except CorruptionError as error:
            add_name(error, address.thread)
            raise

    def _read_checkpoint(
        self, function: Callable[..., too_new.Found], address: Address, *arguments: Any
    ) -> too_new.Found:
        loads = self._serializer.loads
        return self._read(
            lambda txn, at: too_new.checked(txn, function(txn, at, *arguments), loads), address
        )

    @property
    def _serializer(self) -> Serializer:
        """`with_allowlist` gives a copy of the saver another `serde`."""
        serde, serializer = self._last_serializer
        if serde is not self.serde:
            serializer = Serializer(serde := self.serde, self._db.path, self._db.cipher)
            self._last_serializer = serde, serializer
        return serializer

    # Copying and removing.

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Refuses a target that exists. A source that does not is no error."""
        source, target = map(translate.thread_name, (source_thread_id, target_thread_id))
        with name_in_errors(source):
            self._db.require_writable()
            empty_trash = partial(removal.empty_trash, self._db)
            if copying.copy_thread(self._db, source, target, empty_trash):
                with suppress(*removal.DAMAGED_OR_FULL):  # the copy stands, and a sweep goes on
                    removal.remove(self._db, target)

    def delete_thread(self, thread_id: str) -> None:
        ancestor_walk.forget_last_read()
        removal.delete_thread(self._db, translate.thread_name(thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        self._db.require_writable()
        ancestor_walk.forget_last_read()
        if ids := set(_id_list("run_ids", run_ids)):
            removal.delete_runs(self._db, ids)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        if strategy not in ("keep_latest", "delete"):
            raise InputError(f'strategy is {strategy!r}. Give "keep_latest" or "delete".')
        self._db.require_writable()
        ancestor_walk.forget_last_read()
        for name in _id_list("thread_ids", thread_ids):
            if strategy == "delete":
                removal.delete_thread(self._db, name)
            else:
                removal.keep_last(self._db, name, 1)

    def sweep(self, *, dry_run: bool = False) -> SweepReport:
        """Apply the retention policy now, or with `dry_run` only tell what that would remove."""
        ancestor_walk.forget_last_read()
        return self._sweeper.sweep(dry_run=dry_run)

    # The rest of the async interface: the same calls, off the event loop.

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        # `to_thread` alone would lose what the read notes in its context.
        context = copy_context()
        found = await asyncio.to_thread(context.run, self.get_tuple, config)
        ancestor_walk.last_read.set(context.get(ancestor_walk.last_read))
        run_start.last.set(context.get(run_start.last))
        return found

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, filter=filter, before=before, limit=limit)
        while item := await asyncio.to_thread(next, found, None):
            yield item

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        read = self.get_delta_channel_history
        return await asyncio.to_thread(read, config=config, channels=channels)

    async def aget_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> Transcript:
        return await asyncio.to_thread(self.get_transcript, config=config, ref=ref)

    async def athreads(self, **criteria: Any) -> builtins.list[ThreadInfo]:
        return await asyncio.to_thread(self.threads, **criteria)

    async def asearch(self, query: str, **criteria: Any) -> builtins.list[SearchHit]:
        return await asyncio.to_thread(self.search, query, **criteria)

    async def astats(self, **thresholds: Any) -> dict[str, Any]:
        return await asyncio.to_thread(self.stats, **thresholds)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await asyncio.to_thread(self.copy_thread, source_thread_id, target_thread_id)

    async def adelete_thread(self, thread_id: str) -> None:
        await asyncio.to_thread(self.delete_thread, thread_id)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await asyncio.to_thread(self.delete_for_runs, run_ids)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await asyncio.to_thread(self.prune, thread_ids, strategy=strategy)

    async def asweep(self, *, dry_run: bool = False) -> SweepReport:
        return await asyncio.to_thread(self.sweep, dry_run=dry_run)


def _id_list(name: str, ids: Sequence[str]) -> list[str]:
    if isinstance(ids, str | bytes):  # its letters would be taken for ids, and those removed
        raise InputError(f"{name} is the single id {ids!r}. Give a list of ids.")
    return [translate.thread_name(one) for one in ids]
