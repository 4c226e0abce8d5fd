"""A saver's, store's or command's hold on a database: its options, and its way to the engine."""

import _thread
import asyncio
import math
import os
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from edgeckpt.codec import Cipher
from edgeckpt.engine import registry
from edgeckpt.engine.commit import CapReachedError
from edgeckpt.engine.engine import Engine
from edgeckpt.engine.environment import closed
from edgeckpt.engine.transaction import Transaction
from edgeckpt.engine.writer import Call
from edgeckpt.errors import InputError, ReadOnlyError
from edgeckpt.retention import cap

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
        self, function: Callable[[Transaction], T], *, frees: bool = False, patient: bool = False
    ) -> T:
        """`frees` marks a removal, which works when the disk is full. `patient` marks a call
        that may wait a moment to share its commit with the next, unless it returns False."""
        call = self._call(function, frees, patient)
        attempt: Callable[[], T] = partial(self._engine.write, call)
        return attempt() if frees else self._with_room(attempt)

    async def awrite(
        self, function: Callable[[Transaction], T], *, frees: bool = False, patient: bool = False
    ) -> T:
        call = self._call(function, frees, patient)
        try:
            return await self._engine.awrite(call)  # type: ignore[no-any-return]
        except CapReachedError:
            return await asyncio.to_thread(self.write, function, frees=frees)

    def flush(self) -> None:
        engine = self.engine
        if not self.readonly:
            self._with_room(engine.flush)

    def close(self) -> None:
        # No lock: a fork could leave it held. Of two callers both flush, and one lets go.
        try:
            if not (self.closed or self.readonly):
                self._with_room(self._engine.flush)
        finally:
            self.closed = True
            if self._finalizer.detach():
                registry.release(self._engine)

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

    def _call(self, function: Callable[[Transaction], Any], frees: bool, patient: bool) -> Call:
        self.require_writable()
        # A removal is the way out of a full disk, so it is not the one to be refused.
        failure = None if frees else self._engine.writer.take_unreported()
        if failure and not isinstance(failure, CapReachedError):  # this call will make room
            raise failure
        defer = self.flush_interval if self.flush_interval and registry.may_defer() else 0.0
        return Call(function, defer=defer, frees=frees, patient=patient)

    def _with_room(self, attempt: Callable[[], T]) -> T:
        while True:
            try:
                return attempt()
            except CapReachedError as reached:
                cap.make_room(self._engine, reached.needed)


def _drop(engine: Engine) -> None:
    try:
        engine.flush()
    finally:
        registry.release(engine)
