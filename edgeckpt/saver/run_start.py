"""Telling when the run that makes a call began, for `checkpoints.undone_runs`.

A run begins by reading its root namespace. LangGraph makes all of its writes, those of its
subgraphs too, in copies of the context in which it did that.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

from edgeckpt.checkpoints import undone_runs
from edgeckpt.checkpoints.records import Address
from edgeckpt.errors import CorruptionError
from edgeckpt.storage import Transaction

T = TypeVar("T")

# A database's path, a thread, and the moment of the read.
last: ContextVar[tuple[str, str, int] | None] = ContextVar("edgeckpt.run", default=None)


def note(txn: Transaction, path: str, address: Address) -> None:
    if not address.namespace:
        try:
            last.set((path, address.thread, undone_runs.now(txn)))
        except CorruptionError:  # of a row that is not this thread's, so the read must go on
            last.set(None)


def guard(path: str, thread: str, write: Callable[[Transaction], T]) -> Callable[[Transaction], T]:
    """Call it in the caller's context. The result may run on any thread."""
    start = last.get()
    if start is None or start[0] != path or start[1] != thread:
        return write
    return partial(_guarded, thread, start[2], write)


def _guarded(thread: str, began: int, write: Callable[[Transaction], T], txn: Transaction) -> T:
    undone_runs.refuse_if_undone(txn, thread, began)
    return write(txn)
