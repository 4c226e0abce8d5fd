"""The list of threads, and a search among them."""

from contextlib import suppress
from datetime import datetime, timezone
from typing import Any, get_args

from edgeckpt.checkpoints import catalog
from edgeckpt.checkpoints.status import Status
from edgeckpt.errors import CorruptionError, InputError
from edgeckpt.storage import Transaction
from edgeckpt.storage.tables import CATALOG
from edgeckpt.tools.check.thread_list import list_threads
from edgeckpt.tools.common import units
from edgeckpt.viewer.pages.visit import Context, Visit

_PAGE, _IDS = 50, 10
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
    inspector, query = visit.inspector, visit.here.query
    status: Any = query.get("status") or None
    found = inspector.threads(
        status=status, limit=_PAGE + 1, cursor=query.get("cursor"), **_scope(query)
    )
    return _CHOICES | {
        "threads": [(info, inspector.preview(info.thread_id)) for info in found[:_PAGE]],
        "cursor": found[_PAGE - 1].cursor if len(found) > _PAGE else None,
    }


def found(visit: Visit) -> Context:
    inspector, query = visit.inspector, visit.here.query
    words, scope = query.get("q", "").strip(), _scope(query)
    names = list_threads(visit.db).names
    allowed = set(names)
    status: Any = query.get("status") or None
    if status or any(scope.values()):
        allowed = {info.thread_id for info in inspector.threads(status=status, **scope)}
    start = visit.here.number("start") or 0
    # A search has its own, more careful rule for metadata.
    others = set(names) - allowed if status else ()
    hits = inspector.search(words, limit=start + _PAGE + 1, exclude_threads=others, **scope)
    ids = [name for name in names if words.casefold() in name.casefold() and name in allowed]
    ids = sorted(ids, key=len)[:_IDS] if not start else []
    return _CHOICES | {
        "words": words,
        "threads": [(name, inspector.preview(name)) for name in ids],
        "hits": hits[start : start + _PAGE],
        "more": start + _PAGE if len(hits) > start + _PAGE else None,
    }


def _scope(query: dict[str, str]) -> dict[str, Any]:
    newer, pairs = query.get("newer"), query.get("metadata", "").split(",")
    try:
        return {
            "updated_after": datetime.now(timezone.utc) - units.parse_age(newer) if newer else None,
            "metadata": units.parse_metadata(filter(None, map(str.strip, pairs))),
        }
    except ValueError as error:
        raise InputError(str(error)) from error
