"""Finding messages by their words, in all the threads that a filter admits."""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from edgeckpt.checkpoints import index, listing, thread_scan
from edgeckpt.checkpoints.catalog import Thread, ThreadRecord
from edgeckpt.compat import filters, schema
from edgeckpt.compat.dates import parse_date
from edgeckpt.compat.messages import Message
from edgeckpt.errors import CorruptionError, InputError
from edgeckpt.search import bm25, said, words
from edgeckpt.search.memo import Memo, Renewal, Row, key_of
from edgeckpt.search.snippets import snippet
from edgeckpt.storage import Readable, Transaction, encoding

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

logger = logging.getLogger("edgeckpt")

_SMALL_THREAD = 100_000  # bytes. Many such threads share a transaction
_SMALL_THREADS = 32


@dataclass(frozen=True, slots=True)
class SearchHit:
    """One message that `EdgeSaver.search` found."""

    thread_id: str
    checkpoint_id: str  # the first remaining checkpoint that has the message
    namespace: str  # of that checkpoint
    message_id: str | None
    role: str  # "human", "ai", "tool", "system", or that of a ChatMessage
    time: datetime  # of that checkpoint
    snippet: str
    score: float

    @property
    def config(self) -> "RunnableConfig":
        """For the graph's `get_state`, which has the whole message."""
        where = {"checkpoint_ns": self.namespace, "checkpoint_id": self.checkpoint_id}
        return {"configurable": {"thread_id": self.thread_id, **where}}


class _Visit(NamedTuple):
    record: ThreadRecord
    key: bytes  # in the memo
    is_admitted: bool
    page: said.Page | None = None  # the first, of an admitted thread that the memo lacks


class Scope(NamedTuple):
    """Which threads to search."""

    metadata: Mapping[str, Any]
    selection: listing.Selection
    excluded: Collection[str]

    @classmethod
    def checked(
        cls,
        metadata: Mapping[str, Any] | None,
        after: datetime | None,
        before: datetime | None,
        excluded: Collection[str],
    ) -> "Scope":
        listing.require_filter(metadata)
        if isinstance(excluded, str | bytes) or not isinstance(excluded, Collection):
            raise InputError(f"exclude_threads is {excluded!r}. Give a list of ids.")
        selection = listing.Selection.checked(None, after, before)
        return cls(metadata or {}, selection, set(map(str, excluded)))

    def admits(self, thread: Thread, loads: said.Loads) -> bool:
        """Each key counts as it was last stored, since `update_state` may store none of them.

        A thread that lacks one never matches, not even None, for it may be anyone's.
        """
        if thread.record.name in self.excluded or not self.selection.covers(thread.record):
            return False
        wanted = dict(self.metadata)
        namespace = listing.main_namespace(thread) if wanted else None
        for entry in index.newest_first(thread, namespace, None) if namespace else ():
            if not entry.row.tombstoned:
                stored = loads(thread.heap.load(index.header(thread, entry).metadata))
                there = {
                    k: wanted.pop(k) for k in [*wanted] if filters.lookup(stored, k) is not None
                }
                if not filters.matches(stored, there):
                    return False
                if not wanted:
                    break
        return not wanted


def search_threads(
    db: Readable, memo: Memo, loads: said.Loads, query: str, scope: Scope, limit: int
) -> list[SearchHit]:
    if not isinstance(query, str):
        raise InputError(f"the query is {query!r}. Give a string.")
    listing.require_zero_or_more("limit", limit)
    if not (limit and (terms := words.of_query(query))):
        return []
    scan = _Scan(db, memo, loads, scope)
    found, weights = bm25.best(scan.documents, terms, limit)
    for name, what in scan.left_out.items():
        logger.warning("thread %r %s, which a search has left out", name, what)
    return [
        SearchHit(
            record.name,
            checkpoint_id,
            namespace,
            message_id,
            role,
            _time(record, date),
            snippet(text, weights.of_terms),
            score,
        )
        for score, (_, _, _, (record, row)) in found
        for text, role, message_id, namespace, checkpoint_id, date in [row]
    ]


class _Scan:
    def __init__(self, db: Readable, memo: Memo, loads: said.Loads, scope: Scope) -> None:
        self._db, self._memo, self._loads, self._scope = db, memo, loads, scope
        self.left_out: dict[str, str] = {}  # by thread

    def documents(self) -> Iterator[bm25.Document[tuple[ThreadRecord, Row]]]:
        """Of equal scores, that of the later thread and then of the later message wins."""
        number, memo = 0, Renewal(self._memo)
        visit = partial(self._visit, memo)
        for _, found in thread_scan.scan(self._db, visit, page_size=_SMALL_THREADS):
            if isinstance(found, thread_scan.Damage):
                self.left_out[found.thread] = "has damaged data"
                continue
            record, key, is_admitted, page = found
            memo.renew(key)
            if not is_admitted:
                continue
            for row in memo.recording(key, self._rows(record, page)) if page else memo.rows(key):
                number += 1
                yield row[0], (record.number, row[2]) if row[2] else number, number, (record, row)
            if record.name in self.left_out:
                memo.forget(key)
        memo.finish()

    def _visit(self, memo: Renewal, thread: Thread) -> _Visit:
        record, key = thread.record, key_of(thread.record)
        is_admitted = self._scope.admits(thread, self._loads)
        if not is_admitted or key in memo:
            return _Visit(record, key, is_admitted)
        cursor = said.Cursor.at_start(thread)
        if record.data[0] + record.largest > _SMALL_THREAD:
            return _Visit(record, key, True, said.Page([], 0, cursor))
        return _Visit(record, key, True, said.read_page(thread, cursor, self._loads))

    def _rows(self, record: ThreadRecord, page: said.Page) -> Iterator[Row]:
        for (role, id_, text), holder in _without_repeats(self._said(record, page)):
            date = encoding.unpack(holder.fields).get(schema.TIME)
            text = words.without_base64(text)
            yield text, role, id_, holder.namespace, holder.checkpoint_id, date

    def _said(self, record: ThreadRecord, page: said.Page) -> Iterator[tuple[Message, said.Holder]]:
        while True:
            yield from page.said
            if page.unreadable:
                self.left_out[record.name] = "has values that need their own serializer and classes"
            if page.rest is None:
                return
            try:
                page = self._db.read(partial(self._next_page, record=record, cursor=page.rest))
            except CorruptionError:
                self.left_out[record.name] = "has damaged data"
                return

    def _next_page(self, txn: Transaction, record: ThreadRecord, cursor: said.Cursor) -> said.Page:
        thread = Thread.find(txn, record.name)
        if thread is None or thread.record.number != record.number:  # it has been deleted
            return said.Page([], 0, None)
        if thread.record != record and not self._scope.admits(thread, self._loads):
            return said.Page([], 0, None)
        return said.read_page(thread, cursor, self._loads)


def _without_repeats(
    found: Iterator[tuple[Message, said.Holder]],
) -> Iterator[tuple[Message, said.Holder]]:
    """A message with no id may be given one later, so it equals any that says the same."""
    ids_of: dict[tuple[str, int, int], set[str | None]] = {}
    for message, holder in found:
        role, id_, text = message
        ids = ids_of.setdefault((role, len(text), hash(text)), set())
        if id_ not in ids and not (ids and id_ is None):
            if None in ids:
                ids.remove(None)
            else:
                yield message, holder
            ids.add(id_)


def _time(record: ThreadRecord, date: Any) -> datetime:
    """The thread's last write stands in, if a program has stored a checkpoint with no date."""
    with suppress(TypeError, ValueError):
        time = parse_date(date)
        return time if time.tzinfo else time.replace(tzinfo=timezone.utc)
    return datetime.fromtimestamp(record.updated, timezone.utc)
