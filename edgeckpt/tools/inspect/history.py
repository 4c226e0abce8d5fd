"""A thread's checkpoints in outline. No state is read."""

from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from typing import Any

from edgeckpt.checkpoints import get, index
from edgeckpt.checkpoints.catalog import name_in_errors
from edgeckpt.checkpoints.records import Address, Header
from edgeckpt.checkpoints.thread_scan import PAGE
from edgeckpt.compat import plain, routing, schema
from edgeckpt.retention.policy import require_count
from edgeckpt.storage import Database, Transaction
from edgeckpt.tools.inspect import lookup

_SHORT_ID = 13  # this much of LangGraph's ids tells the time to half a millisecond


def outline(
    db: Database, thread: str, namespace: str | None, limit: int | None
) -> list[dict[str, Any]]:
    """The newest `limit` checkpoints, oldest first."""
    if limit is not None:
        require_count("limit", limit)
    every = lookup.addresses(db, thread, None)[::-1]
    chosen = every if namespace is None else lookup.addresses(db, thread, namespace)[::-1]
    # A checkpoint is a fork if its parent is not the one before it in its namespace.
    previous: dict[tuple[str, str | None], str | None] = {}
    newest: dict[str, str | None] = {}
    for address in chosen:
        previous[address.namespace, address.id] = newest.get(address.namespace)
        newest[address.namespace] = address.id
    if limit is not None:
        chosen = chosen[-limit:]

    rows: list[dict[str, Any]] = []
    with name_in_errors(thread):
        for start in range(0, len(chosen), PAGE):
            rows += db.read(partial(_page, addresses=chosen[start : start + PAGE]))
    length = _unique_length(address.id or "" for address in every)
    for row in rows:
        before = previous[row["namespace"], row["checkpoint_id"]]
        row["short_id"] = row["checkpoint_id"][:length]
        row["fork"] = None not in (before, row["parent_id"]) and row["parent_id"] != before
    return rows


def summary(located: get.Located, header: Header, metadata: dict[str, Any]) -> dict[str, Any]:
    thread, namespace, entry = located
    return {
        "checkpoint_id": entry.id,
        "namespace": namespace.name,
        "parent_id": index.visible_parent(thread, namespace, header),
        "step": metadata.get(schema.STEP),
        "source": metadata.get(schema.SOURCE),
        "time": header.plain_fields().get(schema.TIME),
        "bytes": entry.row.size,
    }


def _page(txn: Transaction, addresses: list[Address]) -> list[dict[str, Any]]:
    found = (get.locate(txn, address, include_tombstoned=False) for address in addresses)
    return [_row(located) for located in found if located]


def _row(located: get.Located) -> dict[str, Any]:
    thread, namespace, entry = located
    header = index.header(thread, entry)
    metadata = plain.decode_mapping(thread.heap.load(header.metadata))
    caller = schema.Hints.of(namespace.name, metadata).caller
    return summary(located, header, metadata) | {
        "changed": sorted(routing.state_channels(header, _changed(located, header))),
        "caller": caller and {"namespace": caller[0], "checkpoint_id": caller[1]},
    }


def _changed(located: get.Located, header: Header) -> Iterable[str]:
    """The channels whose version differs from the parent's."""
    versions = header.versions()
    if header.parent is None:
        return {*versions, *header.values}
    parent = index.find_header(located.thread, located.namespace, header.parent)
    if parent is None:
        return header.plain_fields().get(schema.UPDATED) or ()
    earlier = parent.versions()
    return (channel for channel, version in versions.items() if earlier.get(channel) != version)


def _unique_length(ids: Iterable[str]) -> int:
    length = _SHORT_ID
    for lower, higher in pairwise(sorted(set(ids))):
        while lower[:length] == higher[:length]:
            length += 1
    return length
