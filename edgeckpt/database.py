"""A saver's, store's or command's hold on a database: its options, and its way to the engine."""

import _thread
import asyncio
import atexit
import math
import os
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from edgeckpt.background import Periodic
from edgeckpt.codec import Cipher
from edgeckpt.engine import registry
from edgeckpt.engine.commit import CapReachedError, Purpose
from edgeckpt.engine.engine import Engine
from edgeckpt.engine.environment import closed
from edgeckpt.engine.transaction import Transaction
from edgeckpt.engine.writer import Call
from edgeckpt.errors import InputError, ReadOnlyError
from edgeckpt.retention import cap, timekeeping

T = TypeVar("T")
StrPath = str | os.PathLike[str]


def absolute(path: StrPath) -> str:
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(name, str) or not name or "\0" in name:
        raise InputError(f"{path!r} is not a path. Give the database's directory.")
    if name == ":memory:":
        raise InputError("edgeckpt has no in-memory mode. Give a directory, or use InMemorySaver.")
    return str(Path(name).expanduser().absolute())


class Database:
    """A function given to `read` or `write` sees one consistent state, and may be run again.

    So it has no effect but on its transaction, returns no iterator over it, and does not call
    the database. A write happens whole, or not at all if its function raises.
    """

    def __init__(
        self,
        path: StrPath,
        *,
        cipher: Cipher | None = None,
        flush_interval: float = 0.0,
        readonly: bool = False,
    ) -> None:
        self.path = absolute(path)
        if not isinstance(flush_interval, int | float) or not 0 <= flush_interval < math.inf:
            raise InputError(
                f"{self.path}: flush_interval is {flush_interval!r}. Give 0 or more seconds."
            )
        self.cipher = cipher
        self.flush_interval = float(flush_interval)
        self.readonly = readonly
        self.closed = False
        self._timekeeper: Periodic | None = None
        self._engine = registry.acquire(self.path, readonly=readonly, cipher=cipher)
        # The collector may run inside any of our locks, so the release gets a thread of its own.
        self._finalizer = weakref.finalize(self, _thread.start_new_thread, _drop, (self._engine,))
        self._finalizer.atexit = False

    @property
    def engine(self) -> Engine:
        if self.closed:
            raise closed(self.path)
        return self._engine

    def read(self, function: Callable[[Transaction], T]) -> T:
        return self.engine.read(function)

    def write(
        self,
        function: Callable[[Transaction], T],
        *,
        frees: bool = False,
        upkeep: bool = False,
        patient: bool = False,
    ) -> T:
        """`frees` marks a deletion, which works when the disk is full. So does `upkeep`, such as
        pruning, unless it would take the room that deleting needs. `patient` marks a call that
        may wait a moment to share its commit with the next, unless it returns False."""
        call = self._call(function, Purpose.of(frees, upkeep), patient)
        attempt: Callable[[], T] = partial(self._engine.write, call)
        if not call.frees:
            return self._with_room(attempt)
        try:
            return attempt()
        except CapReachedError:
            if not cap.repack_some(self._engine):
                raise
        return attempt()

    async def awrite(self, function: Callable[[Transaction], T], *, patient: bool = False) -> T:
        call = self._call(function, Purpose.WRITE, patient)
        try:
            return await self._engine.awrite(call)  # type: ignore[no-any-return]
        except CapReachedError:
            return await asyncio.to_thread(self.write, function)

    def flush(self) -> None:
        engine = self.engine
        if not self.readonly:
            self._with_room(engine.flush)

    def close(self) -> None:
        # No lock: a fork could leave it held. Of two callers both flush, and one lets go.
        try:
            if self._timekeeper:
                self._timekeeper.stop()
            if not (self.closed or self.readonly):
                self._with_room(self._engine.flush)
                timekeeping.on_close(self._engine)
        finally:
            self.closed = True
            if self._finalizer.detach():
                registry.release(self._engine)

    def keep_time(self) -> None:
        """For a TTL: record the age now and then, since a power cut gives no chance to close."""
        if not self.readonly:
            if self._timekeeper is None:
                self._timekeeper = Periodic(self._tick, timekeeping.TICK, "edgeckpt-clock", first=0)
            self._timekeeper.ensure_running()

    def _tick(self) -> None:
        timekeeping.on_tick(self._engine)

    def require_writable(self) -> None:
        if self.closed:
            raise closed(self.path)
        if self.readonly:
            raise ReadOnlyError(
                f"{self.path} was opened with readonly=True, so it takes no writes."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call(
        self, function: Callable[[Transaction], Any], purpose: Purpose, patient: bool
    ) -> Call:
        self.require_writable()
        # A removal is the way out of a full disk, so it is not the one to be refused.
        failure = self._engine.writer.take_unreported() if purpose is Purpose.WRITE else None
        if failure and not isinstance(failure, CapReachedError):  # this call will make room
            raise failure
        defer = self.flush_interval if self.flush_interval and registry.may_defer() else 0.0
        return Call(function, defer=defer, purpose=purpose, patient=patient)

    def _with_room(self, attempt: Callable[[], T]) -> T:
        while True:
            try:
                return attempt()
            except CapReachedError as reached:
                cap.make_room(self._engine, reached.needed)


def _drop(engine: Engine) -> None:
    try:
        engine.flush()
        timekeeping.on_close(engine)
    finally:
        registry.release(engine)


@atexit.register
def _record_ages_at_exit() -> None:
    for engine in registry.engines():
        timekeeping.on_close(engine)
