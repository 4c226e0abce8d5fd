"""Store items as plain data, read and written without the user's classes or embedder."""

from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple

import ormsgpack

from edgeckpt.compat import plain
from edgeckpt.errors import InputError, NotFoundError
from edgeckpt.items import layout, raw, reading
from edgeckpt.items.editor import Editor
from edgeckpt.items.layout import Namespace
from edgeckpt.retention.items import delete_items, remove_in_steps
from edgeckpt.storage import Database, Transaction

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_PAGE = 256
_SAMPLE = 16  # items that are read to tell which serializer the store uses


class Stored(NamedTuple):
    replaced: bool
    needs_reindex: bool  # the store has vectors, and this item now has none


def namespaces(db: Database, prefix: Namespace) -> list[dict[str, Any]]:
    found = db.read(lambda txn: raw.namespaces(txn, prefix))
    return [{"namespace": list(name)} | totals._asdict() for name, totals in found]


def under(db: Database, prefix: Namespace) -> Iterator[dict[str, Any]]:
    """By namespace and key. No transaction is open while the caller holds the iterator."""
    position = None
    while True:
        found, position = page(db, prefix, position, _PAGE)
        yield from found
        if position is None:
            return


def page(
    db: Database, prefix: Namespace, after: bytes | None, limit: int
) -> tuple[list[dict[str, Any]], bytes | None]:
    """Some items, and the position after which there may be more."""
    found, position = db.read(lambda txn: raw.page(txn, prefix, after, limit=limit))
    return list(map(_describe, found)), position


def get(
    db: Database, namespace: Namespace, key: str, *, keep_bytes: bool = False
) -> dict[str, Any]:
    item = db.read(lambda txn: raw.get(txn, namespace, key))
    if item is None:
        raise _missing(db, namespace, key)
    return _describe(item, keep_bytes)


def put(
    db: Database, namespace: Namespace, key: str, value: object, ttl: timedelta | None = None
) -> Stored:
    """An item that is replaced keeps its indexed fields and its TTL, and loses its vectors."""
    if not namespace or namespace[0] == "langgraph" or layout.label_fault(namespace):
        raise InputError(f"{'.'.join(namespace)!r} is no namespace for items. Choose another.")
    if not isinstance(value, dict):
        raise InputError('an item\'s value must be a JSON object, such as {"text": "hello"}.')
    try:
        data = ormsgpack.packb(value)
    except ormsgpack.MsgpackEncodeError as error:
        raise InputError(f"the value cannot be stored: {error}. Give plainer data.") from error

    def write(txn: Transaction) -> Stored:
        _require_stock_serializer(txn)
        old = reading.find(txn, layout.stem_of(namespace), key)
        fields = reading.body_of(txn, old)[2] if old else None
        minutes = ttl.total_seconds() / 60 if ttl else old.ttl if old else None
        indexed = fields is not False and raw.dimensions(txn) is not None
        with Editor(txn) as editor:
            editor.put(namespace, key, old, ("msgpack", data, fields), (), minutes)
        return Stored(old is not None, indexed)

    return db.write(write)


def delete(db: Database, namespace: Namespace, key: str) -> None:
    if not delete_items(db, lambda txn: raw.delete(txn, namespace, key)):
        raise _missing(db, namespace, key)


def delete_under(db: Database, prefix: Namespace) -> int:
    """In several commits, which shrink to fit a full disk."""
    if not prefix:
        raise InputError("an empty prefix would delete every item. Name one.")
    return remove_in_steps(db, lambda txn, limit: raw.delete_some(txn, prefix, limit))


def _require_stock_serializer(txn: Transaction) -> None:
    """We write msgpack. If the agent's serde cannot read it, each search that meets it fails."""
    kinds = {item.value[0] for item in raw.page(txn, limit=_SAMPLE)[0]}
    if kinds and "msgpack" not in kinds:
        raise InputError(
            f"{txn.codec.path}: its items are serialized as {min(kinds)[:40]!r}, which only the "
            "agent's own serde writes. Put the item through EdgeStore with that serde."
        )


def _describe(item: raw.RawItem, keep_bytes: bool = False) -> dict[str, Any]:
    return {
        "namespace": list(item.namespace),
        "key": item.key,
        "value": plain.decode(item.value, keep_bytes=keep_bytes),
        "created_at": _EPOCH + timedelta(microseconds=item.created),
        "updated_at": _EPOCH + timedelta(microseconds=item.updated),
        "expires_in_seconds": item.remaining,
        "vectors": len(item.vectors),
    }


def _missing(db: Database, namespace: Namespace, key: str) -> NotFoundError:
    return NotFoundError(
        f"{db.path} has no item {key[:100]!r} in {'.'.join(namespace)[:100]!r}. "
        "`edgeckpt store DB items` lists them."
    )
