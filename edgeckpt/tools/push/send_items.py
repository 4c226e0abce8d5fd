"""Sending store items, but never over a value that someone else has written later."""

import json

from langgraph.store.base import BaseStore, GetOp, Item, PutOp

from edgeckpt.compat import serialized
from edgeckpt.compat.serialized import TransferError
from edgeckpt.items.raw import RawItem
from edgeckpt.storage import encoding
from edgeckpt.tools.common.reports import ItemOutcome, Tally, skipped_item
from edgeckpt.tools.push.target_limits import survives_json
from edgeckpt.tools.push.targets import ItemsHeld, Target

_WRITTEN_LATER = (
    "the target has a different value that was written later. Put it again here, or delete it there"
)


def send_items(target: Target, tally: Tally, items: list[RawItem]) -> None:
    """An item that has expired is left out, since a put would restart its TTL."""

    def send(batch: list[RawItem]) -> list[ItemOutcome]:
        return target.attempt(
            lambda: _send(target.store, batch, target.items_held) if target.store else []
        )

    tally.copy_items(
        [i for i in items if i.remaining is None or i.remaining > 0], send, TransferError
    )


def _send(store: BaseStore, items: list[RawItem], held: ItemsHeld) -> list[ItemOutcome]:
    outcomes: list[ItemOutcome] = []
    sendable = []
    for item in items:
        value = serialized.plain(item.value)
        if not isinstance(value, dict) or not survives_json([value, item.key, *item.namespace]):
            outcomes.append(skipped_item(*item[:2], "it is not plain JSON, as the target needs"))
        elif item.ttl is not None and not store.supports_ttl:
            outcomes.append(skipped_item(*item[:2], "it has a TTL, which the target would drop"))
        else:
            fields = list(item.fields) if isinstance(item.fields, tuple) else item.fields
            sendable.append((item, PutOp(item.namespace, item.key, value, fields, item.ttl)))
    gets = [GetOp(op.namespace, op.key, refresh_ttl=False) for _, op in sendable]
    puts, agreed = [], []
    for (item, op), theirs in zip(sendable, store.batch(gets) if gets else [], strict=True):
        is_same = isinstance(theirs, Item) and serialized.same(theirs.value, op.value)
        if isinstance(theirs, Item) and not is_same and _is_later(theirs, item, held):
            outcomes.append(skipped_item(*item[:2], _WRITTEN_LATER))
            continue
        outcomes.append(not is_same)
        agreed.append(op)
        if not is_same:
            puts.append(op)
    if puts:
        store.batch(puts)
    held.update({(op.namespace, op.key): _digest(op.value) for op in agreed})
    return outcomes


def _is_later(theirs: Item, ours: RawItem, held: ItemsHeld) -> bool:
    """The target dates a value as it arrives, which may be after we have written the next."""
    is_our_own = held.get(ours[:2]) == _digest(theirs.value)
    return not is_our_own and theirs.updated_at.timestamp() * 1e6 > ours.updated


def _digest(value: object) -> bytes:
    return encoding.digest(json.dumps(value, sort_keys=True, skipkeys=True, default=repr))
