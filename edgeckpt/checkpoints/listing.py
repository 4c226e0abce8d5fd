"""Listing threads, the most recently written first. No state is read."""

import logging
import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import islice, takewhile
from typing import Any, NamedTuple, get_args

from edgeckpt.checkpoints import catalog, index
from edgeckpt.checkpoints.catalog import Listed, Namespace, Thread, ThreadRecord
from edgeckpt.checkpoints.status import Status, status_at
from edgeckpt.checkpoints.thread_scan import PAGE, Damage, visit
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

    def covers(self, updated: datetime) -> bool:
        after, before = self.updated_after, self.updated_before
        return (after is None or updated > after) and (before is None or updated < before)


class _Found(NamedTuple):
    info: ThreadInfo
    metadata: Value | None  # still serialized


class _Page(NamedTuple):
    read: list[Listed]
    found: list[_Found]  # those of them that are within the dates
    last: bool


def search(
    db: Readable,
    selection: Selection,
    decode: Callable[[Value], Any],
    metadata: Mapping[str, Any] | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[ThreadInfo]:
    for name, count in (("limit", 0 if limit is None else limit), ("offset", offset)):
        if not isinstance(count, int) or count < 0:
            raise InputError(f"{name} is {count!r}. Give a whole number, 0 or more.")
    if not isinstance(metadata, Mapping | None):
        raise InputError(f"metadata is {metadata!r}. Give a dict of the values to match.")
    stop = None if limit is None else offset + limit
    matching = partial(_matching, statuses=selection.statuses, decode=decode, wanted=metadata or {})
    # The first page reads no more than the caller means to take.
    page = db.read(partial(_page, selection=selection, size=max(1, min(stop or PAGE, PAGE))))
    first, seen, infos = page, {listed.key for listed in page.read}, matching(page.found)
    while not page.last and (stop is None or len(infos) < stop):
        page = db.read(partial(_page, selection=selection._replace(below=page.read[-1].order)))
        seen.update(listed.key for listed in page.read)
        infos += matching(page.found)
    if page is not first and selection.below is None:
        moved = partial(_moved_up, selection=selection, above=first.read[0].order, seen=seen)
        infos[:0] = matching(db.read(moved))
    return infos[offset:stop]


def _matching(
    found: list[_Found],
    statuses: Collection[Status] | None,
    decode: Callable[[Value], Any],
    wanted: Mapping[str, Any],
) -> list[ThreadInfo]:
    """A damaged thread cannot be judged, so only a listing of all or of the damaged has it."""
    infos = []
    for info, metadata in found:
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
    record, namespace = thread.record, main_namespace(thread)
    status: Status = "unfinished"
    metadata = None
    if namespace and (entry := index.latest(thread, namespace)):
        header = index.header(thread, entry)
        status = status_at(thread, namespace, entry.id, header)
        metadata = thread.heap.load(header.metadata)
    return _Found(_info(record, status, thread.disk_bytes()), metadata)


def _page(txn: Transaction, selection: Selection, size: int = PAGE) -> _Page:
    after = selection.updated_after
    earliest = -math.inf if after is None else (after.timestamp() - _ORDER_LAG) * 1e6
    newest = islice(catalog.newest_first(txn, selection.below), size)
    read = list(takewhile(lambda listed: listed.order >= earliest, newest))
    return _Page(read, _within_dates(txn, selection, read), last=len(read) < size)


def _moved_up(txn: Transaction, selection: Selection, above: int, seen: set[bytes]) -> list[_Found]:
    """The threads that were written to, and so left their place, before the listing got there."""
    unseen = [listed for listed in catalog.oldest_first(txn, above) if listed.key not in seen]
    return _within_dates(txn, selection, unseen[::-1])


def _within_dates(txn: Transaction, selection: Selection, threads: list[Listed]) -> list[_Found]:
    def look(thread: Thread) -> _Found | None:
        if not selection.covers(_date(thread.record.updated)):
            return None
        try:
            return describe(thread)
        except CorruptionError:
            return _Found(_info(thread.record, "damaged", 0), None)

    found = []
    for listed in threads:
        result = visit(txn, listed, look)
        if isinstance(result, Damage):
            date = listed.order / 1e6
            lost = _info(ThreadRecord("", 0, date, date, order=listed.order), "damaged", 0)
            result = _Found(lost, None) if selection.covers(lost.updated_at) else None
        if result:
            found.append(result)
    return found


def _info(record: ThreadRecord, status: Status, size: int) -> ThreadInfo:
    times = _date(record.created), _date(record.updated)
    return ThreadInfo(record.name, *times, status, record.checkpoints, size, {}, str(record.order))


def _date(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
