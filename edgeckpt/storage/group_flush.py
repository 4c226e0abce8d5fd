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
        self._changed = threading.Condition(threading.RLock())  # guards the three fields above

    @property
    def pending(self) -> bool:
        return self._flushed < self.last_ticket

    def take_ticket(self) -> int:
        """One thread at a time may call it."""
        self.last_ticket += 1
        return self.last_ticket

    def note_flushed(self, ticket: int) -> None:
        with self._changed:
            self._flushed = max(self._flushed, ticket)
            self._changed.notify_all()

    def wait(self, ticket: int, *, may_delay: bool = False) -> None:
        """With `may_delay`, first give another call a moment to come and make the flush."""
        if self._flushed >= ticket:
            return
        with self._changed:
            self._prompt_calls += not may_delay
            if may_delay and self._is_next(ticket) and (hold := self.delay.hold()):
                prompt = self._prompt_calls
                self._changed.wait_for(lambda: self._flushing or self._flushed >= ticket, hold)
                self.delay.note_wait(hold, joined=self._prompt_calls > prompt)
            if not self._is_next(ticket):
                return
            self._flushing = True
        flushed = 0
        try:
            covered, started = self.last_ticket, time.monotonic()
            self._flush()
            self.delay.note_flush(time.monotonic() - started)
            flushed = covered
        finally:
            with self._changed:
                self._flushing = False
                self.note_flushed(flushed)

    def _is_next(self, ticket: int) -> bool:
        """Wait out the flush that is under way. True if `ticket` needs another."""
        while self._flushing and self._flushed < ticket:
            self._changed.wait()
        return self._flushed < ticket
