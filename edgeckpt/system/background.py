"""A background thread for periodic work. It keeps neither its owner nor the process alive."""

import logging
import os
import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any

logger = logging.getLogger("edgeckpt")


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
        self.ensure_running()

    def ensure_running(self) -> None:
        """Threads do not survive a fork. Call this when the owner is used, to resume in a child."""
        if self._pid != os.getpid() and not self._stopped:
            # Not an Event: the collector may signal from inside any lock, even the Event's own.
            # `SimpleQueue.put` is reentrant and never blocks, in a forked child too.
            self._end: queue.SimpleQueue[None] = queue.SimpleQueue()
            self._pid = os.getpid()
            self._thread = threading.Thread(target=self._run, name=self._name, daemon=True)
            self._thread.start()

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
        if self._thread is not threading.current_thread():
            self._thread.join(timeout)
        return not self._thread.is_alive()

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
            try:
                method()
            except Exception:  # nobody is there to catch it, and the next round may well succeed
                logger.exception("%s failed, and will try again", self._name)
            del method
