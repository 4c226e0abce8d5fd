"""Background threads. None keeps the process alive, or hangs it while it ends."""

import logging
import math
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

logger = logging.getLogger("edgeckpt")


def start(function: Callable[[], object], name: str) -> threading.Thread | None:
    """None if no thread can start: the system has none left, or the interpreter is ending."""
    if sys.is_finalizing():  # Python would wait for ever for the thread to begin
        return None
    thread = threading.Thread(target=function, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        if thread not in threading.enumerate() and thread.ident is None:
            return None
        # It runs. Ctrl-C has struck within a lock of `threading`, whose own error then hid it.
        raise error.__context__ or error from None
    return thread


def join(thread: threading.Thread | None, timeout: float | None = None) -> bool:
    """True once it has ended. The interpreter's end stops other threads wherever they are."""
    if thread is None or sys.is_finalizing():
        return True
    if thread is not threading.current_thread():
        thread.join(timeout)
    return not thread.is_alive()


def is_main_thread() -> bool:
    """Signal handlers run there, and so `KeyboardInterrupt` is raised there."""
    return threading.get_ident() == threading.main_thread().ident


def uninterrupted(function: Callable[[], object], name: str) -> None:
    """Call `function`. Ctrl-C can end the wait for it, and it then goes on in the background."""
    errors: list[BaseException] = []
    done = threading.Lock()
    done.acquire()

    def run() -> None:
        try:
            function()
        except BaseException as error:
            errors.append(error)
        done.release()

    if not (is_main_thread() and start(run, name)):
        run()
    done.acquire()
    if errors:
        raise errors.pop()


class Alarm:
    """Calls a function on a thread of its own, at the earliest time that has been asked for."""

    def __init__(self, function: Callable[[], object], name: str) -> None:
        self._function, self._name = function, name
        self._lock = threading.RLock()  # guards the next three
        self._due = math.inf
        self._thread: threading.Thread | None = None
        self._stopped = False
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()

    def within(self, seconds: float) -> bool:
        return self.at(time.monotonic() + seconds)

    def at(self, due: float) -> bool:
        """False if it will not be called, since the alarm is stopped or can have no thread."""
        if self._stopped or sys.is_finalizing():
            return False
        if self._due <= due and self._thread:  # the call that is due has not begun
            return True
        with self._lock:
            if self._stopped:
                return False
            self._thread = self._thread or start(self._run, self._name)
            if due < self._due:
                self._due = due
                self._wake.put(None)
            return self._thread is not None

    def stop(self) -> None:
        """It waits for a call that is under way."""
        with self._lock:
            self._stopped = True
            self._wake.put(None)
        join(self._thread)

    def _run(self) -> None:
        while not self._stopped:
            with self._lock:
                if (left := self._due - time.monotonic()) <= 0:
                    self._due = math.inf
            if left > 0:
                with suppress(queue.Empty):
                    self._wake.get(timeout=min(left, threading.TIMEOUT_MAX))
            else:
                _call_or_log(self._function, self._name)


def _call_or_log(function: Callable[[], object], name: str) -> None:
    try:
        function()
    except Exception:  # nobody is there to catch it, and the next round may well succeed
        logger.exception("%s failed, and will try again", name)


class Periodic:
    """Calls a bound method every `seconds`, until stopped or until its object is collected."""

    def __init__(
        self, method: Callable[[], Any], seconds: float, name: str, *, first: float | None = None
    ) -> None:
        self._method = weakref.WeakMethod(method, lambda _: self._end.put(None))
        self._seconds = min(seconds, threading.TIMEOUT_MAX)
        self._first = self._seconds if first is None else min(first, self._seconds)
        self._name = name
        self._stopped = False
        self._pid = 0
        self._thread: threading.Thread | None = None
        self.ensure_running()

    def ensure_running(self) -> None:
        """Threads do not survive a fork. Call this when the owner is used, to resume in a child."""
        if (self._pid != os.getpid() or not self._thread) and not self._stopped:
            # Not an Event: the collector may signal from inside any lock, even the Event's own.
            # `SimpleQueue.put` is reentrant and never blocks, in a forked child too.
            self._end: queue.SimpleQueue[None] = queue.SimpleQueue()
            self._pid = os.getpid()
            self._thread = start(self._run, self._name)

    @property
    def stopping(self) -> bool:
        """Long work looks at this between its steps."""
        return self._stopped

    def stop(self, timeout: float | None = None) -> bool:
        """True once the thread has ended."""
        self._stopped = True
        if self._pid != os.getpid():
            return True
        self._end.put(None)
        return join(self._thread, timeout)

    def _ends_within(self, seconds: float) -> bool:
        try:
            self._end.get(timeout=seconds)
        except queue.Empty:
            return self._stopped
        return True

    def _run(self) -> None:
        pause = self._first
        while not self._ends_within(pause) and (method := self._method()):
            pause = self._seconds
            _call_or_log(method, self._name)
            del method
