"""Group commit: the calls that wait for the log at the same time share one flush."""

import threading
import time
from collections.abc import Callable

from edgeckpt.storage.commit_delay import CommitDelay


class GroupFlush:
    """A call takes a ticket once its record is written, and waits until that is flushed.

    The first waiter to find no flush under way makes one, for all the tickets so far. If it fails,
    the next waiter tries, so each gets an error of its own.
    """

    def __init__(self, flush: Callable[[], None]) -> None:
        self._flush = flush
        self.delay = CommitDelay()
        self.last_ticket = 0
        self._flushed = 0  # the last ticket that is on disk
        self._flushing = False
        self._prompt_calls = 0  # a delay pays only if one of these comes, not another that waits
        self._sleepers: list[threading.Lock] = []  # each is released to wake its thread
        self._lock = threading.RLock()  # guards the four fields above

    @property
    def pending(self) -> bool:
        return self._flushed < self.last_ticket

    def take_ticket(self) -> int:
        """One thread at a time may call it."""
        self.last_ticket += 1
        return self.last_ticket

    def note_flushed(self, ticket: int) -> None:
        with self._lock:
            if ticket > self._flushed:
                self._flushed = ticket
            while self._sleepers:
                self._sleepers.pop().release()

    def wait(self, ticket: int, *, may_delay: bool = False) -> None:
        """With `may_delay`, first give another call a moment to come and make the flush."""
        if not may_delay:
            self._prompt_calls += 1  # a lost update only misjudges one delay
        else:
            self._sleep(ticket, 0)  # a flush that is under way may cover it, with no delay
            if self._flushed < ticket and (hold := self.delay.hold()):
                prompt = self._prompt_calls
                self._sleep(ticket, hold)
                self.delay.note_wait(hold, joined=self._prompt_calls > prompt)
        while self._flushed < ticket:
            with self._lock:
                if is_mine := self._flushed < ticket and not self._flushing:
                    self._flushing = True
            if is_mine:
                self._flush_all()
            else:
                self._sleep(ticket, 0)

    def _flush_all(self) -> None:
        flushed = 0
        try:
            covered, started = self.last_ticket, time.monotonic()
            self._flush()
            self.delay.note_flush(time.monotonic() - started)
            flushed = covered
        finally:
            with self._lock:
                self._flushing = False
                self.note_flushed(flushed)

    def _sleep(self, ticket: int, hold: float) -> None:
        """Wait out the flush under way. If `ticket` needs another, wait `hold` seconds for it."""
        while self._flushed < ticket:
            sleeper = threading.Lock()
            sleeper.acquire()
            with self._lock:
                if self._flushed >= ticket or not (self._flushing or hold):
                    return
                seconds = -1 if self._flushing else hold
                self._sleepers.append(sleeper)
            sleeper.acquire(timeout=seconds)
            if seconds > 0:
                return
