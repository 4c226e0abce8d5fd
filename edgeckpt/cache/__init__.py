"""`EdgeCache`: the results of LangGraph's nodes and tasks, kept across restarts."""

import asyncio
import logging
import math
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from langgraph.cache.base import BaseCache, FullKey, Namespace, ValueT
from langgraph.checkpoint.serde.base import SerializerProtocol

from edgeckpt.admin.opening import open_database
from edgeckpt.admin.resource import Resource
from edgeckpt.cached import entries, layout
from edgeckpt.cached.layout import Key
from edgeckpt.compat import caching
from edgeckpt.errors import CorruptionError, EdgeError, InputError
from edgeckpt.retention import cache as eviction
from edgeckpt.retention.timekeeping import Timekeeper
from edgeckpt.serde.serializer import Serializer, cipher_of
from edgeckpt.storage import Purpose, StrPath, Value, absolute
from edgeckpt.storage.space import CapReachedError, LongReadError
from edgeckpt.storage.timeline import ClockName, require_clock

logger = logging.getLogger("edgeckpt")

_Serialized = dict[Key, tuple[Value, float | None]]  # each value with its TTL


class EdgeCache(Resource, BaseCache[ValueT]):
    """A `BaseCache` in the directory `path`, which a saver may share. See docs/cache.md."""

    def __init__(
        self,
        path: StrPath,
        *,
        serde: SerializerProtocol | None = None,
        flush_interval: float = 0.0,
        readonly: bool = False,
        clock: ClockName = "calendar",
    ) -> None:
        super().__init__(serde=serde)
        path, cipher = absolute(path), cipher_of(serde)
        require_clock(clock)
        self._clock = clock
        self._serializer = Serializer(self.serde, path, cipher)
        self._db = open_database(
            path,
            cipher,
            flush_interval=flush_interval,
            readonly=readonly,
            make_room=eviction.make_room_for_entry,
        )
        self._timekeeper = Timekeeper(self._db)
        try:
            if self._db.read(entries.has_ttl):
                self._timekeeper.ensure_running()
        except CorruptionError as error:
            logger.warning("the cache will miss: %s", error)
        except BaseException:
            self._db.close()
            raise

    def _end_background_work(self) -> None:
        self._timekeeper.stop()
        if not (self._db.closed or self._db.readonly):
            try:
                eviction.remove_expired(self._db)
            except EdgeError as error:  # they are never returned, so they only take up room
                logger.warning("could not remove expired cache entries: %s", error)

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, ValueT]:
        """An entry that is damaged, or cannot be loaded as it was stored, is a logged miss."""
        found: dict[FullKey, ValueT] = {}
        for namespace, key in keys:
            hashed = self._hashed(namespace, key)
            try:
                stored = self._db.read(partial(entries.get, key=hashed))
            except CorruptionError as error:
                logger.warning("a cache entry of %r counts as a miss: %s", namespace, error)
                continue
            if stored is not None:
                try:
                    found[tuple(namespace), key] = self._load(stored)
                except Exception as error:
                    message = "%s: a cache entry of %r cannot be loaded, and counts as a miss: %r"
                    logger.warning(message, self.path, namespace, error)
        return found

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, ValueT]:
        return await asyncio.to_thread(self.get, keys)

    def set(self, pairs: Mapping[FullKey, tuple[ValueT, int | None]]) -> None:
        """TTLs are in seconds. If the size cap leaves no room, that is logged, and not raised."""
        self._store(self._serialize(pairs))

    async def aset(self, pairs: Mapping[FullKey, tuple[ValueT, int | None]]) -> None:
        await asyncio.to_thread(self._store, self._serialize(pairs))

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        """Remove the entries of exactly these namespaces, or with None all, in several commits."""
        self._db.require_writable()
        chosen = None if namespaces is None else [self._checked(each) for each in namespaces]
        eviction.clear(self._db, chosen)

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        await asyncio.to_thread(self.clear, namespaces)

    def _load(self, stored: Value) -> Any:
        value = self._serializer.loads(stored)
        if lost := caching.lost_classes(stored, self._serializer.dumps(value, "cache")):
            raise LookupError(f"{', '.join(lost)} cannot be built, or is not allowed by the serde")
        return value

    def _serialize(self, pairs: Mapping[FullKey, tuple[ValueT, int | None]]) -> _Serialized:
        self._db.require_writable()
        serialized: _Serialized = {}
        for (namespace, key), (value, ttl) in pairs.items():
            hashed, seconds = self._hashed(namespace, key), self._checked_ttl(ttl)
            if not caching.is_unfinished_task(namespace, value):
                serialized[hashed] = self._serializer.dumps(value, namespace), seconds
        return serialized

    def _store(self, serialized: _Serialized) -> None:
        encode = self._db.engine.codec.encode
        new = [
            entries.NewEntry(key, encode(layout.pack_value(key, value)), ttl)
            for key, (value, ttl) in serialized.items()
        ]
        if not new:
            return
        try:
            self._db.write(partial(entries.put, entries=new, clock=self._clock))
        except (CapReachedError, LongReadError) as error:
            logger.warning("a result was not cached: %s", error)
            # The values that these were to replace are out of date.
            self._db.write(partial(entries.remove, keys=serialized), Purpose.DELETION)
        else:
            if any(entry.ttl is not None for entry in new):
                self._timekeeper.ensure_running()

    def _hashed(self, namespace: Namespace, key: str) -> Key:
        if not isinstance(key, str):
            raise InputError(f"{self.path}: a cache key is a {type(key).__name__}. Give a string.")
        return Key.of(self._checked(namespace), key)

    def _checked(self, namespace: object) -> Namespace:
        if isinstance(namespace, tuple | list) and all(isinstance(n, str) for n in namespace):
            return tuple(namespace)
        raise InputError(f"{self.path}: {namespace!r} is not a namespace. Give a tuple of strings.")

    def _checked_ttl(self, ttl: object) -> float | None:
        if ttl is None:
            return None
        is_nan = isinstance(ttl, float) and math.isnan(ttl)
        if isinstance(ttl, bool) or not isinstance(ttl, int | float) or is_nan:
            raise InputError(f"{self.path}: ttl is {ttl!r}. Give a number of seconds, or None.")
        return float(max(0, min(ttl, sys.float_info.max)))
