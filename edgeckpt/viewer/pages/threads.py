"""The list of threads, and a search among them."""

from contextlib import suppress
from datetime import datetime, timezone
from itertools import islice
from typing import Any, get_args

from edgeckpt.checkpoints import catalog, listing
from edgeckpt.checkpoints.listing import Selection
from edgeckpt.checkpoints.status import Status
from edgeckpt.compat import plain
from edgeckpt.errors import CorruptionError, InputError
from edgeckpt.storage import Transaction
from edgeckpt.storage.tables import CATALOG
from edgeckpt.tools.check.thread_list import list_threads
from edgeckpt.tools.common import units
from edgeckpt.viewer.pages.visit import Context, Visit

_PAGE, _IDS = 50, 10  # threads or messages on a page, and ids that match a search
_READ, _SEARCHED = 2000, 500  # threads, for one page of the list and of a search
_CHOICES = {
    "statuses": get_args(Status),
    "ages": {"1h": "Last hour", "1d": "Last day", "7d": "Last week", "30d": "Last 30 days"},
}


def version(visit: Visit) -> object:
    """A write puts its thread first, so that thread's record changes with every write."""

    def newest(txn: Transaction) -> object:
        row = next(catalog.newest_first(txn), None)
        with suppress(CorruptionError):
            return row and txn.get(CATALOG, row.key)
        return row

    return visit.db.read(newest)


def listed(visit: Visit) -> Context:
    """A filter that few threads meet is paged too, by the number of threads that it has read."""
    query = visit.here.query
    scope = _scope(query)
    selection = Selection.checked(
        scope["status"], scope["updated_after"], None, query.get("cursor")
    )
    rows = visit.db.read(
        lambda txn: [*islice(catalog.newest_first(txn, selection.below), _READ + 1)]
    )
    lowest = rows[_READ - 1].order if len(rows) > _READ else 0
    selection = selection._replace(lowest=lowest)
    found = listing.search(visit.db, selection, plain.decode_mapping, scope["metadata"], _PAGE + 1)
    is_full = len(found) > _PAGE
    # A thread's order is about the time of its last write.
    after = selection.updated_after
    is_cut = not is_full and lowest > (after.timestamp() * 1e6 if after else 0)
    return _CHOICES | {
        "threads": [
            (info, visit.preview(info.thread_id, (info.cursor, info.checkpoints)))
            for info in found[:_PAGE]
        ],
        "cursor": found[_PAGE - 1].cursor if is_full else lowest if is_cut else None,
        "read": _READ if is_cut else None,
    }


def found(visit: Visit) -> Context:
    """A search reads whole threads, so it takes only the newest, until it is asked for `all`."""
    inspector, query = visit.inspector, visit.here.query
    words, scope = query.get("q", "").strip(), _scope(query)
    every = list_threads(visit.db).names[::-1]
    names = every
    if any(scope.values()):
        names = [info.thread_id for info in inspector.threads(**scope)]
    searched = names if "all" in query else names[:_SEARCHED]
    start, others = visit.here.number("start") or 0, set(every).difference(searched)
    hits = inspector.search(words, limit=start + _PAGE + 1, exclude_threads=others)
    ids = sorted((name for name in names if words.casefold() in name.casefold()), key=len)
    return _CHOICES | {
        "words": words,
        "threads": [(name, inspector.preview(name)) for name in ids[:_IDS] if not start],
        "hits": hits[start : start + _PAGE],
        "more": start + _PAGE if len(hits) > start + _PAGE else None,
        "searched": len(searched),
        "total": len(names),
    }


def _scope(query: dict[str, str]) -> dict[str, Any]:
    newer, pairs = query.get("newer"), query.get("metadata", "").split(",")
    try:
        return {
            "status": query.get("status") or None,
            "updated_after": datetime.now(timezone.utc) - units.parse_age(newer) if newer else None,
            "metadata": units.parse_metadata(filter(None, map(str.strip, pairs))),
        }
    except ValueError as error:
        raise InputError(str(error)) from error
