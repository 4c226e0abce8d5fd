"""Listing threads, the most recently written first. No state is read."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, get_args

from edgeckpt import filters
from edgeckpt.checkpoints import catalog, index
from edgeckpt.checkpoints.catalog import Namespace, Thread, naming
from edgeckpt.checkpoints.paging import PAGE, Reader
from edgeckpt.checkpoints.status import Status, status_at
from edgeckpt.engine.transaction import Transaction
from edgeckpt.errors import InputError
from edgeckpt.values.heap import Value

_ORDER_LAG = 2.0  # seconds by which a thread's last write may be later than its order


@dataclass(frozen=True, slots=True)
class ThreadInfo:
    """One thread, as `EdgeSaver.threads` describes it."""

    thread_id: str
    created_at: datetime
    updated_at: datetime
    status: Status
    checkpoints: int
    bytes: int  # about what it takes on disk
    metadata: dict[str, Any]  # of its latest checkpoint
    cursor: str  # pass it to `threads` to go on after this one


class Selection(NamedTuple):
    statuses: Collection[Status] | None = None
    updated_after: datetime | None = None
    updated_before: datetime | None = None
    below: int | None = None  # a thread's order, from its cursor

    @classmethod
    def checked(
        cls,
        status: Status | Collection[Status] | None = None,
        after: datetime | None = None,
        before: datetime | None = None,
        cursor: str | None = None,
    ) -> "Selection":
        """A date without a time zone is in local time."""
        statuses = [status] if isinstance(status, str) else status
        if statuses is not None and not set(statuses) <= set(get_args(Status)):
            raise InputError(f"status is {status!r}. Give one or more of {get_args(Status)}.")
        for date in (after, before):
            if not isinstance(date, datetime | None):
                raise InputError(f"{date!r} is no date. Give a datetime.")
        if cursor is not None and not re.fullmatch("[0-9]{1,19}", str(cursor)):
            raise InputError(f"{cursor!r} is no cursor. Give that of a thread from the last page.")
        after, before = (d if d is None or d.tzinfo else d.astimezone() for d in (after, before))
        return cls(statuses, after, before, None if cursor is None else int(cursor))


def search(
    db: Reader,
    selection: Selection,
    decode: Callable[[Value], Any],
    metadata: Mapping[str, Any] | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[ThreadInfo]:
    for name, count in (("limit", 0 if limit is None else limit), ("offset", offset)):
        if not isinstance(count, int) or count < 0:
            raise InputError(f"{name} is {count!r}. Give a whole number, 0 or more.")
    stop = None if limit is None else offset + limit
    found = _threads(db, selection, decode, expected=stop or PAGE)
    matching = (info for info in found if filters.matches(info.metadata, metadata or {}))
    return list(islice(matching, offset, stop))


def _threads(
    db: Reader, selection: Selection, decode: Callable[[Value], Any], *, expected: int
) -> Iterator[ThreadInfo]:
    """`expected` is how many the caller means to take, so that the first page reads no more."""
    below, size = selection.below, max(1, min(expected, PAGE))
    while True:
        page, below = db.read(partial(_page, selection=selection, below=below, size=size))
        for info, metadata in page:
            yield replace(info, metadata=decode(metadata)) if metadata else info
        if below is None:
            return
        size = PAGE


def main_namespace(thread: Thread) -> Namespace | None:
    """The root graph's, which is "" unless the user chose another."""
    root = thread.namespace("")
    if root is not None:
        return root
    return next((n for n in thread.namespaces() if n.head and not n.caller), None)


def describe(thread: Thread) -> tuple[ThreadInfo, Value | None]:
    """With the metadata apart, still serialized."""
    record, namespace = thread.record, main_namespace(thread)
    status: Status = "unfinished"
    metadata = None
    if namespace and (entry := index.latest(thread, namespace)):
        header = index.header(thread, entry)
        status = status_at(thread, namespace, entry.id, header)
        metadata = thread.heap.load(header.metadata)
    times = _date(record.created), _date(record.updated)
    size = thread.disk_bytes()
    info = ThreadInfo(record.name, *times, status, record.checkpoints, size, {}, str(record.order))
    return info, metadata


def _page(
    txn: Transaction, selection: Selection, below: int | None, size: int
) -> tuple[list[tuple[ThreadInfo, Value | None]], int | None]:
    after, before = selection.updated_after, selection.updated_before
    page: list[tuple[ThreadInfo, Value | None]] = []
    read = 0
    for thread in islice(catalog.newest_first(txn, below), size):
        below, read = thread.record.order, read + 1
        if after and below / 1e6 + _ORDER_LAG < after.timestamp():
            return page, None
        updated = _date(thread.record.updated)
        if (after is None or updated > after) and (before is None or updated < before):
            with naming(thread.record.name):
                info, metadata = describe(thread)
            if selection.statuses is None or info.status in selection.statuses:
                page.append((info, metadata))
    return page, below if read == size else None


def _date(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
