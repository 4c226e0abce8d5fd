"""One user's handle on a database. Each saver, store and tool has its own, over a shared engine."""

import _thread
import asyncio
import math
import os
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from typing_extensions import Self

from edgeckpt.errors import InputError, ReadOnlyError, closed
from edgeckpt.storage import registry
from edgeckpt.storage.codec import Cipher
from edgeckpt.storage.engine import Engine
from edgeckpt.storage.space import CapReachedError, Purpose
from edgeckpt.storage.transaction import Transaction
from edgeckpt.system import background

T = TypeVar("T")
StrPath = str | os.PathLike[str]


def absolute(path: StrPath) -> str:
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(name, str) or not name or "\0" in name:
        raise InputError(f"{path!r} is not a path. Give the database's directory.")
    if name == ":memory:":
        raise InputError("edgeckpt has no in-memory mode. Give a directory, or use InMemorySaver.")
    return str(Path(name).expanduser().absolute())


class Hooks(NamedTuple):
    """Work that takes knowing what the rows mean. `admin.opening` hands it in."""

    make_room: Callable[[Engine, int], None]  # free about so many bytes under the cap, or raise
    on_close: Callable[[Engine], None]


class Database:
    """Runs functions in transactions. `Transaction` states what such a function may do."""

    def __init__(
        self,
        path: StrPath,
        *,
        cipher: Cipher | None = None,
        flush_interval: float = 0.0,
        readonly: bool = False,
        hooks: Hooks | None = None,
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
        self._hooks = hooks
        self._engine = registry.acquire(self.path, readonly=readonly, cipher=cipher)
        self._finalizer = weakref.finalize(self, _when_collected, self._engine, hooks)
        self._finalizer.atexit = False

    @property
    def engine(self) -> Engine:
        if self.closed:
            raise closed(self.path)
        return self._engine

    def read(self, function: Callable[[Transaction], T]) -> T:
        if self.closed:
            raise closed(self.path)
        return self._engine.read(function)

    def write(
        self,
        function: Callable[[Transaction], T],
        purpose: Purpose = Purpose.WRITE,
        *,
        share_flush: bool = False,
    ) -> T:
        """`Engine.write` with this handle's `flush_interval`, and a retry at the size cap."""
        if self.closed or self.readonly:
            self.require_writable()
        engine, is_repacked = self._engine, False
        while True:
            try:
                return engine.write(
                    function, purpose, flush_within=self.flush_interval, share_flush=share_flush
                )
            except CapReachedError as reached:
                if purpose is Purpose.WRITE and self._hooks:
                    self._hooks.make_room(engine, reached.needed)
                # A removal must not evict other data for its own sake.
                elif purpose is Purpose.WRITE or is_repacked or not engine.repack_under_cap():
                    raise
                is_repacked = True

    async def awrite(self, function: Callable[[Transaction], T], *, share_flush: bool = False) -> T:
        self.require_writable()
        try:
            return await self._engine.awrite(
                function, flush_within=self.flush_interval, share_flush=share_flush
            )
        except CapReachedError:
            return await asyncio.to_thread(self.write, function)

    def run_as_call(self, function: Callable[[], T]) -> T:
        """For work that holds a lock which closing needs, in case a signal handler closes."""
        return self._engine.callers.run(function)

    def flush(self) -> None:
        engine = self.engine
        if not self.readonly:
            engine.flush()

    def close(self, first: Callable[[], object] = lambda: None) -> None:
        """`first` ends the owner's own work, which may still write."""
        close = partial(self._close, first)
        if self._engine.callers.include_this_thread() or registry.is_interrupted():
            # A signal handler has interrupted a call, which closing would have to wait for.
            self._engine.writer.flush_in_signal_handler()
            background.start(close, "edgeckpt-close")
        else:
            background.uninterrupted(close, "edgeckpt-close")

    def _close(self, first: Callable[[], object]) -> None:
        # No lock, which a fork could leave held. Two callers both flush, and only one releases.
        with ExitStack() as steps:  # runs them all, from the last up, even if some raise
            steps.callback(self._release)
            if not (self.closed or self.readonly):
                steps.callback(_finish_writing, self._engine, self._hooks)
            first()

    def _release(self) -> None:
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


def _finish_writing(engine: Engine, hooks: Hooks | None) -> None:
    engine.flush()
    if hooks:
        hooks.on_close(engine)


def _when_collected(engine: Engine, hooks: Hooks | None) -> None:
    """Python's collector may run inside any of our locks, so the release gets its own thread."""
    with suppress(RuntimeError):  # no thread can start, which leaves the flush to the exit hook
        _thread.start_new_thread(_release_unclosed, (engine, hooks))


def _release_unclosed(engine: Engine, hooks: Hooks | None) -> None:
    try:
        _finish_writing(engine, hooks)
    finally:
        registry.release(engine)
