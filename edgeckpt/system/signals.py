"""Letting a service end when it is told to."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from edgeckpt.system import background


@contextmanager
def termination() -> Iterator[threading.Event]:
    """An event that SIGTERM sets. The main thread may test it, but must not wait on it or set it.

    The handler runs on that thread, and would wait for ever if it came while the event was locked.
    """
    event = threading.Event()
    if not background.is_main_thread():  # no other may handle signals
        yield event
        return
    earlier = signal.signal(signal.SIGTERM, lambda *_: None if event.is_set() else event.set())
    try:
        yield event
    finally:
        signal.signal(signal.SIGTERM, earlier)
