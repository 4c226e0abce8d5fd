"""A thread's checkpoints in outline: all of them, those around one, or each as it is stored."""

import time
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice, pairwise

from edgeckpt.checkpoints import get, index
from edgeckpt.checkpoints.catalog import Thread, name_in_errors, thread_fields
from edgeckpt.checkpoints.records import Address
from edgeckpt.checkpoints.thread_scan import PAGE
from edgeckpt.retention.policy import require_count
from edgeckpt.storage import Database, Transaction
from edgeckpt.tools.inspect import lookup, steps
from edgeckpt.tools.inspect.tasks import Records

_SHORT_ID = 13  # this much of LangGraph's ids tells the time to half a millisecond
_POLL_SECONDS = 0.25
_REST = 4  # times as long as a poll took, so that following leaves the processor to the agent


def outline(db: Database, thread: str, namespace: str | None, limit: int | None) -> Records:
    """The newest `limit` checkpoints, oldest first."""
    return next(_batches(db, thread, namespace, limit, goes_on=False))


def follow(
    db: Database, thread: str, namespace: str | None, limit: int | None
) -> Iterator[Records]:
    """The `outline`, and then the rows that are new, or whose errors or interrupts are."""
    return _batches(db, thread, namespace, limit, goes_on=True)


def _batches(
    db: Database, thread: str, namespace: str | None, limit: int | None, *, goes_on: bool
) -> Iterator[Records]:
    if limit is not None:
        require_count("limit", limit)
    listed: set[Address] | None = None
    watched: dict[Address, object] = {}  # the outcome so far, where a run has not yet gone on
    while True:
        started, seen = time.monotonic(), version(db, thread)
        every = lookup.addresses(db, thread, None)[::-1]
        chosen = every if namespace is None else lookup.addresses(db, thread, namespace)[::-1]
        if listed is None:
            new = set(chosen[-limit:] if limit else chosen)
            # A graph that is too old to be listed may yet fail, after its subgraph has ended.
            looked_at = new.union({a.namespace: a for a in chosen}.values() if goes_on else ())
        else:
            new = set(chosen) - listed
            looked_at = new.union(watched)
        news, earlier, watched = [], watched, {}
        length = _unique_length(address.id or "" for address in every)
        for row in _rows(db, thread, [address for address in chosen if address in looked_at]):
            row["short_id"] = row["checkpoint_id"][:length]
            address = Address(thread, row["namespace"], row["checkpoint_id"])
            outcome = row["errors"], row["interrupts"]
            if address in new or (any(outcome) and outcome != earlier.get(address, outcome)):
                news.append(row)
            if row["status"] not in (None, "idle"):
                watched[address] = outcome
        rest = _REST * (time.monotonic() - started)
        if news or listed is None:
            yield news
        listed = set(chosen)
        time.sleep(rest)
        while version(db, thread) == seen:
            time.sleep(_POLL_SECONDS)


def version(db: Database, thread: str) -> object:
    """It changes whenever any of the thread's rows does."""
    return lookup.read_thread(db, thread, lambda found: thread_fields(found.record))


def around(thread: Thread, address: Address, count: int) -> tuple[Records, bool, bool]:
    """Up to `count` rows of one namespace, newest first, with `address` near their middle.

    Each has its `subgraphs`. It also tells whether there are newer rows, and older ones.
    """
    _, namespace, entry = lookup.locate(thread, address)
    where = thread, namespace, entry.position
    newer = [*islice(index.visible(index.oldest_first(*where)), count + 1)]
    older = [*islice(index.visible(index.newest_first(*where)), count)]
    above = min(len(newer), max(count // 2, count - len(older)))
    rows = []
    for each in (*reversed(newer[:above]), *older[: count - above]):
        row = steps.row(located := get.Located(thread, namespace, each))
        rows.append(row | {"subgraphs": steps.subgraphs(located)})
    return rows, above < len(newer), count - above < len(older)


def _rows(db: Database, thread: str, addresses: list[Address]) -> Records:
    rows = []
    with name_in_errors(thread):
        for start in range(0, len(addresses), PAGE):
            rows += db.read(partial(_page, addresses=addresses[start : start + PAGE]))
    return rows


def _page(txn: Transaction, addresses: list[Address]) -> Records:
    found = (get.locate(txn, address, include_tombstoned=False) for address in addresses)
    return [steps.row(located) for located in found if located]


def _unique_length(ids: Iterable[str]) -> int:
    length = _SHORT_ID
    for lower, higher in pairwise(sorted(set(ids))):
        while lower[:length] == higher[:length]:
            length += 1
    return length
