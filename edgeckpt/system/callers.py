"""Knowing who may be holding a set of locks, for the two cases in which waiting would never end.

A signal handler runs on top of whatever its thread was doing. And when the interpreter ends, it
stops every other thread where it is.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from edgeckpt.errors import BusyError

T = TypeVar("T")


class Callers:
    """The threads that are inside `run`."""

    def __init__(self) -> None:
        self._threads: list[int] = []

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        thread = threading.get_ident()
        if sys.is_finalizing() and set(self._threads) - {thread}:
            raise BusyError(
                "The interpreter is ending, and has stopped another thread in the middle of a "
                "call to the database. End that thread first, or make this call earlier."
            )
        try:
            self._threads.append(thread)
            return function(*arguments)
        finally:
            self._threads.remove(thread)

    @contextmanager
    def inside(self) -> Iterator[None]:
        """Like `run`, for code that cannot be one function."""
        self._threads.append(thread := threading.get_ident())
        try:
            yield
        finally:
            self._threads.remove(thread)

    def include_this_thread(self) -> bool:
        return threading.get_ident() in self._threads

    def forget_other_threads(self) -> None:
        """For a forked child, in which they do not exist."""
        self._threads[:] = [thread for thread in self._threads if thread == threading.get_ident()]
