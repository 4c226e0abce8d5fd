"""Long reads as many short ones. While a reader lasts, no freed page can be used again."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Protocol, TypeVar

from edgeckpt.checkpoints import catalog
from edgeckpt.checkpoints.catalog import Thread, naming
from edgeckpt.engine.transaction import Transaction

T = TypeVar("T")

PAGE = 128


class Reader(Protocol):
    def read(self, function: Callable[[Transaction], Any]) -> Any: ...


def each_thread(db: Reader, look: Callable[[Thread], T], *, after: int = 0) -> Iterator[T]:
    """`look` at every thread once, the longest unused first, starting above the order `after`.

    A thread that is written to meanwhile moves to the end, so none is missed.
    """
    seen: set[int] = set()

    def page(txn: Transaction) -> tuple[list[tuple[int, T]], int]:
        found, last = [], after
        for thread in islice(catalog.oldest_first(txn, after), PAGE):
            last = thread.record.order
            if thread.record.number not in seen:
                with naming(thread.record.name):
                    found.append((thread.record.number, look(thread)))
        return found, last

    while True:
        found, last = db.read(page)
        if not found and last == after:
            return
        after = last
        seen.update(number for number, _ in found)
        yield from (result for _, result in found)
        if not found and not db.read(lambda txn: _any_new(txn, after, seen)):  # noqa: B023
            return


def _any_new(txn: Transaction, after: int, seen: set[int]) -> bool:
    """Busy writers keep moving the same threads to the end, which must not keep us going."""
    return any(thread.record.number not in seen for thread in catalog.oldest_first(txn, after))
