"""Long reads as many short ones. While a reader lasts, no freed page can be used again."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Protocol, TypeVar

from edgeckpt.checkpoints import catalog
from edgeckpt.checkpoints.catalog import Listed, Thread, naming
from edgeckpt.engine.transaction import Transaction
from edgeckpt.errors import CorruptionError

T = TypeVar("T")

PAGE = 128


class Reader(Protocol):
    def read(self, function: Callable[[Transaction], Any]) -> Any: ...


class Damage(NamedTuple):
    thread: str  # "" if the record that holds its id is the damaged part
    error: CorruptionError


def look_at(txn: Transaction, listed: Listed, look: Callable[[Thread], T]) -> T | Damage:
    name = ""
    try:
        thread = listed.thread(txn)
        with naming(name := thread.record.name):
            return look(thread)
    except CorruptionError as error:
        return Damage(name, error)


def each_thread(
    db: Reader, look: Callable[[Thread], T], *, damage: list[Damage] | None = None
) -> Iterator[T]:
    """`look` at every thread once, the longest unused first.

    A thread that is written to meanwhile moves to the end, so none is missed. One that is damaged
    raises, or is added to `damage` if that is given.
    """
    seen: set[bytes] = set()

    def page(txn: Transaction, after: int) -> list[tuple[Listed, T | Damage]]:
        unseen = (listed for listed in catalog.oldest_first(txn, after) if listed.key not in seen)
        return [(listed, look_at(txn, listed, look)) for listed in islice(unseen, PAGE)]

    after = 0
    while found := db.read(partial(page, after=after)):
        after = found[-1][0].order
        for listed, result in found:
            seen.add(listed.key)
            if not isinstance(result, Damage):
                yield result
            elif damage is None:
                raise result.error
            else:
                damage.append(result)
