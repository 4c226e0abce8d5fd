"""The thread that sweeps a store's expired items."""

import _thread
import threading
import weakref
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from edgeckpt.store.ttl import Lifetimes
from edgeckpt.system.background import Periodic


class _Run:
    """One spell of sweeping. It ends when its future does, or when it is collected."""

    def __init__(self, lifetimes: Lifetimes, seconds: float) -> None:
        self._lifetimes = lifetimes
        self.seconds = seconds
        self.future: Future[None] = Future()
        # At once, or a program that never runs for a whole interval would never sweep.
        self.periodic = periodic = Periodic(self._sweep, seconds, "edgeckpt-ttl", first=0)
        self.future.add_done_callback(lambda _: periodic.stop(0))

    def _sweep(self) -> None:
        self._lifetimes.sweep(stopping=self.future.done)

    def stop(self, timeout: float | None) -> bool:
        with suppress(InvalidStateError):  # it was cancelled, or stopped before
            self.future.set_result(None)
        return self.periodic.stop(timeout)


class Sweeper:
    """Only its store refers to it, so the two are collected together."""

    def __init__(self, lifetimes: Lifetimes) -> None:
        self._lifetimes = lifetimes
        self._run: _Run | None = None
        self._starting = threading.Lock()
        # A pending refresh would keep its timer, and so the database, for up to a minute more.
        # The collector may run inside any of our locks, so the flush gets a thread of its own.
        weakref.finalize(self, _thread.start_new_thread, lifetimes.flush_or_log, ()).atexit = False

    def start(self, seconds: float) -> Future[None]:
        with self._starting:
            run = self._run
            if run is None or run.future.done() or run.seconds != seconds:
                self.stop()
                run = self._run = _Run(self._lifetimes, seconds)
            run.periodic.ensure_running()
            return run.future

    def stop(self, timeout: float | None = None) -> bool:
        return self._run is None or self._run.stop(timeout)

    def resume_after_fork(self) -> None:
        if self._run is not None:
            self._run.periodic.ensure_running()
