"""Visiting every thread, and going on past one that is damaged.

A scan is many short transactions, because no freed page can be reused while a reader lasts.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

from edgeckpt.checkpoints import catalog
from edgeckpt.checkpoints.catalog import RecentRow, Thread, name_in_errors
from edgeckpt.errors import CorruptionError
from edgeckpt.storage import Readable, Transaction

T = TypeVar("T")

PAGE = 128  # threads or checkpoints that one transaction reads


class Damage(NamedTuple):
    thread: str  # "" if the record that holds its id is the damaged part
    error: CorruptionError


@contextmanager
def skip_if_damaged(thread: str, damage: list[Damage]) -> Iterator[None]:
    """For work on many threads: damage ends the block, and is added to `damage` to be reported."""
    try:
        yield
    except CorruptionError as error:
        damage.append(Damage(thread, error))


def _visit(txn: Transaction, row: RecentRow, function: Callable[[Thread], T]) -> T | Damage:
    name = ""
    try:
        thread = row.thread(txn)
        with name_in_errors(name := thread.record.name):
            return function(thread)
    except CorruptionError as error:
        return Damage(name, error)


def scan(
    db: Readable, function: Callable[[Thread], T], *, after: int = 0, page_size: int = PAGE
) -> Iterator[tuple[int, T | Damage]]:
    """The `order` of each thread above `after`, and what `function` returns for it.

    The least recently written comes first. A thread that is written to meanwhile moves to the end
    of that order, so none is missed, and none is visited twice.
    """
    visited: set[bytes] = set()

    def page(txn: Transaction, after: int) -> list[tuple[RecentRow, T | Damage]]:
        new = (row for row in catalog.oldest_first(txn, after) if row.key not in visited)
        return [(row, _visit(txn, row, function)) for row in islice(new, page_size)]

    while found := db.read(partial(page, after=after)):
        after = found[-1][0].order
        for row, result in found:
            visited.add(row.key)
            yield row.order, result


def each_thread(
    db: Readable, function: Callable[[Thread], T], *, damage: list[Damage] | None = None
) -> Iterator[T]:
    """`scan` all threads. A damaged one raises, or is added to `damage` if that is given."""
    for _, result in scan(db, function):
        if not isinstance(result, Damage):
            yield result
        elif damage is None:
            raise result.error
        else:
            damage.append(result)
