"""Listing threads, the most recently written first. No state is read."""

import logging
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import partial
from itertools import islice, takewhile
from typing import Any, NamedTuple, get_args

from edgeckpt.checkpoints import catalog, index
from edgeckpt.checkpoints.catalog import Namespace, RecentRow, Thread, ThreadRecord
from edgeckpt.checkpoints.status import Status, status_at
from edgeckpt.checkpoints.thread_scan import PAGE
from edgeckpt.compat import filters
from edgeckpt.errors import CorruptionError, InputError
from edgeckpt.storage import Readable, Transaction, Value

logger = logging.getLogger("edgeckpt")

_ORDER_LAG = 2.0  # seconds by which a thread's last write may be later than its order


@dataclass(frozen=True, slots=True)
class ThreadInfo:
    """One thread, as `EdgeSaver.threads` describes it."""

    thread_id: str  # "" for a damaged thread whose id is lost
    created_at: datetime
    updated_at: datetime
    status: Status
    checkpoints: int
    bytes: int  # about what it takes on disk
    metadata: dict[str, Any]  # of its latest checkpoint
    cursor: str  # pass it to `threads` to go on after this one


class Selection(NamedTuple):
    """Which threads to list."""

    statuses: Collection[Status] | None = None
    updated_after: datetime | None = None
    updated_before: datetime | None = None
    below: int | None = None  # a thread's order, from its cursor
    lowest: int = 0  # the order at which to stop looking

    @classmethod
    def checked(
        cls,
        status: Status | Collection[Status] | None = None,
        after: datetime | None = None,
        before: datetime | None = None,
        cursor: str | None = None,
    ) -> "Selection":
        """From a caller's arguments. A date without a time zone is in local time."""
        statuses = [status] if isinstance(status, str) else status
        if statuses is not None and not (
            isinstance(statuses, Collection) and all(one in get_args(Status) for one in statuses)
        ):
            raise InputError(f"status is {status!r}. Give one or more of {get_args(Status)}.")
        for date in (after, before):
            if not isinstance(date, datetime | None):
                raise InputError(f"{date!r} is no date. Give a datetime.")
        if cursor is not None and not re.fullmatch("[0-9]{1,19}", str(cursor)):
            raise InputError(f"{cursor!r} is no cursor. Give that of a thread from the last page.")
        after, before = (d if d is None or d.tzinfo else d.astimezone() for d in (after, before))
        return cls(statuses, after, before, None if cursor is None else int(cursor))

    def covers(self, record: ThreadRecord) -> bool:
        after, before = self.updated_after, self.updated_before
        return (after is None or _date(record.updated) > after) and (
            before is None or _date(record.updated) < before
        )


class _Found(NamedTuple):
    info: ThreadInfo
    metadata: Value | None  # still serialized


_Page = dict[RecentRow, _Found | None]  # newest first, with None for a thread outside the dates


def search(
    db: Readable,
    selection: Selection,
    decode: Callable[[Value], Any],
    metadata: Mapping[str, Any] | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[ThreadInfo]:
    require_zero_or_more("limit", 0 if limit is None else limit)
    require_zero_or_more("offset", offset)
    require_filter(metadata)
    stop = None if limit is None else offset + limit
    matching = partial(_matching, statuses=selection.statuses, decode=decode, wanted=metadata or {})
    # The first page reads no more than the caller means to take.
    size = max(1, min(stop or PAGE, PAGE))
    first = page = db.read(partial(_page, selection=selection, size=size))
    seen, infos = {row.key for row in page}, matching(page.values())
    while len(page) == size and (stop is None or len(infos) < stop):
        rest, size = selection._replace(below=min(page).order), PAGE
        page = db.read(partial(_page, selection=rest, size=size))
        seen.update(row.key for row in page)
        infos += matching(page.values())
    if page is not first and selection.below is None:
        moved = partial(_moved_up, selection=selection, above=max(first).order, seen=seen)
        infos[:0] = matching(db.read(moved).values())
    return infos[offset:stop]


def require_zero_or_more(name: str, count: object) -> None:
    if not isinstance(count, int) or count < 0:
        raise InputError(f"{name} is {count!r}. Give a whole number, 0 or more.")


def require_filter(metadata: object) -> None:
    if not isinstance(metadata, Mapping | None):
        raise InputError(f"metadata is {metadata!r}. Give a dict of the values to match.")


def _matching(
    found: Iterable[_Found | None],
    statuses: Collection[Status] | None,
    decode: Callable[[Value], Any],
    wanted: Mapping[str, Any],
) -> list[ThreadInfo]:
    """A damaged thread cannot be filtered, so it is listed only with no filter, or on request."""
    infos = []
    for info, metadata in filter(None, found):
        if info.status == "damaged":
            if not wanted if statuses is None else "damaged" in statuses:
                infos.append(info)
            else:
                logger.warning("thread %r is damaged, and left out of a listing", info.thread_id)
        elif statuses is None or info.status in statuses:
            info = replace(info, metadata=decode(metadata)) if metadata else info
            if filters.matches(info.metadata, wanted):
                infos.append(info)
    return infos


def main_namespace(thread: Thread) -> Namespace | None:
    """The root graph's, which is "" unless the user chose another."""
    root = thread.namespace("")
    if root is not None:
        return root
    return next((n for n in thread.namespaces() if n.head and not n.caller), None)


def describe(thread: Thread) -> _Found:
    """A thread's `info`, and beside it the latest `metadata`, which is still serialized."""
    record, namespace = thread.record, main_namespace(thread)
    status: Status = "unfinished"
    metadata = None
    if namespace and (entry := index.latest(thread, namespace)):
        header = index.header(thread, entry)
        status = status_at(thread, namespace, entry.id, header)
        metadata = thread.heap.load(header.metadata)
    return _Found(_info(record, status, thread.disk_bytes()), metadata)


def _page(txn: Transaction, selection: Selection, size: int) -> _Page:
    after = selection.updated_after
    earliest = -math.inf if after is None else (after.timestamp() - _ORDER_LAG) * 1e6
    lowest = max(earliest, selection.lowest)
    newest = islice(catalog.newest_first(txn, selection.below), size)
    rows = takewhile(lambda row: row.order >= lowest, newest)
    return {row: _describe_if_covered(txn, selection, row) for row in rows}


def _moved_up(txn: Transaction, selection: Selection, above: int, seen: set[bytes]) -> _Page:
    """The threads that a write moved to the front before the listing reached their old place."""
    moved = [row for row in catalog.oldest_first(txn, above) if row.key not in seen]
    return {row: _describe_if_covered(txn, selection, row) for row in reversed(moved)}


def _describe_if_covered(txn: Transaction, selection: Selection, row: RecentRow) -> _Found | None:
    date = row.order / 1e6
    record = ThreadRecord("", 0, date, date, order=row.order)  # in case the real one is damaged
    try:
        thread = row.thread(txn)
        record = thread.record
        return describe(thread) if selection.covers(record) else None
    except CorruptionError:
        return _Found(_info(record, "damaged", 0), None) if selection.covers(record) else None


def _info(record: ThreadRecord, status: Status, size: int) -> ThreadInfo:
    times = _date(record.created), _date(record.updated)
    return ThreadInfo(record.name, *times, status, record.checkpoints, size, {}, str(record.order))


def _date(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc)
