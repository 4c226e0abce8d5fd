"""Group commit for calls that bypass the log: those that wait for the lock share the commit.

A graph whose values are large runs ahead of the disk, and would otherwise pay two flushes for each.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from edgeckpt.storage.transaction import Transaction
from edgeckpt.system import background

_MOST_CALLS = 16
_ENOUGH_BYTES = 2 << 20  # of rows; no further call joins a commit that has as many


@dataclass(slots=True, eq=False)
class QueuedCall:
    function: Callable[[Transaction], Any]
    result: Any = None
    is_done: bool = False  # another call's commit has settled it
    error: BaseException | None = None


class CommitQueue:
    """Ordinary writes that are waiting for the writer's lock. Only its holder takes any out.

    The main thread neither joins nor leads a group, since Ctrl-C could strike it halfway.
    """

    def __init__(self) -> None:
        self._calls: deque[QueuedCall] = deque()

    def add(self, function: Callable[[Transaction], Any]) -> QueuedCall | None:
        if background.is_main_thread():
            return None
        self._calls.append(call := QueuedCall(function))
        return call

    def discard(self, call: QueuedCall) -> None:
        with suppress(ValueError):
            self._calls.remove(call)

    def run_in(self, txn: Transaction, group: list[QueuedCall]) -> None:
        """Add waiting calls to `txn` and to `group`. Unless they are stored, each runs again."""
        while self._calls and len(group) < _MOST_CALLS and not background.is_main_thread():
            if sum(map(len, filter(None, txn.changes.values()))) >= _ENOUGH_BYTES:
                return
            group.append(call := self._calls.popleft())
            call.result = call.function(txn)
