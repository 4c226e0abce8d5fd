"""A thread that writes for callers who cannot do it themselves.

Ctrl-C can strike the main thread between any two instructions, and an event loop must not block.
"""

import queue
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from edgeckpt.storage.group_flush import GroupFlush
from edgeckpt.storage.writer import Receipt
from edgeckpt.system import background

_LARGEST_GROUP = 256  # calls, so that a steady stream of them cannot put off the first one's flush


@dataclass(slots=True)
class Call:
    work: Callable[[], Receipt]
    finished: Callable[[], object]  # called once, on the other thread
    result: Any = None
    error: BaseException | None = None

    def outcome(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.result


class Handover:
    """Runs the calls in order. Those that arrive together share a flush."""

    def __init__(self, flusher: GroupFlush) -> None:
        self._flusher = flusher
        self._inbox: queue.SimpleQueue[Call | None] = queue.SimpleQueue()  # None ends the thread
        self._lock = threading.RLock()  # so that no call is posted behind the None
        self._thread: threading.Thread | None = None
        self._stopped = False

    def post(self, call: Call) -> bool:
        """False if there is no thread to take it, as when the interpreter is ending."""
        with self._lock:
            if self._stopped or sys.is_finalizing():
                return False
            self._thread = self._thread or background.start(self._serve, "edgeckpt-write")
            if self._thread:
                self._inbox.put(call)
            return self._thread is not None

    def stop(self) -> None:
        """Returns when every posted call has finished."""
        with self._lock:
            self._stopped = True
            self._inbox.put(None)
        background.join(self._thread)

    def _serve(self) -> None:
        while call := self._inbox.get():
            self._serve_group(call)
            del call  # it may hold the last reference to a saver
        self._inbox.put(None)  # an interrupt may have let a second thread start

    def _serve_group(self, call: Call | None) -> None:
        waiting: list[tuple[Call, int]] = []
        hold = until = 0.0
        served = 0
        while call:
            ticket, may_delay = _start(call)
            if ticket:
                if may_delay and not waiting:
                    hold = self._flusher.delay.hold()
                    until = time.monotonic() + hold
                elif not may_delay:
                    until = 0.0
                waiting.append((call, ticket))
            served += 1
            call = self._next(until) if waiting and served < _LARGEST_GROUP else None
        if hold:
            self._flusher.delay.note_wait(hold, joined=not until)
        for call, ticket in waiting:
            try:
                self._flusher.wait(ticket)
            except BaseException as error:
                call.error = error
            call.finished()

    def _next(self, until: float) -> Call | None:
        left = until - time.monotonic()
        try:
            call = self._inbox.get(timeout=left) if left > 0 else self._inbox.get_nowait()
        except queue.Empty:
            return None
        if call is None:
            self._inbox.put(None)
        return call


def _start(call: Call) -> tuple[int, bool]:
    """Do the call's work. Returns the rest of its receipt, and finishes it if it has no ticket."""
    ticket, may_delay = 0, False
    try:
        call.result, ticket, may_delay = call.work()
    except BaseException as error:
        call.error = error
    if not ticket:
        call.finished()
    return ticket, may_delay
