"""Sending store items, but never over a value that was written later."""

from langgraph.store.base import BaseStore, GetOp, Item, PutOp

from edgeckpt.compat import serialized
from edgeckpt.compat.serialized import TransferError
from edgeckpt.items.raw import RawItem
from edgeckpt.tools.common.reports import ItemOutcome, Tally, skipped_item
from edgeckpt.tools.push.target_limits import survives_json
from edgeckpt.tools.push.targets import Target


def send_items(target: Target, tally: Tally, items: list[RawItem]) -> None:
    """An item that has expired is left out, since a put would restart its TTL."""

    def send(batch: list[RawItem]) -> list[ItemOutcome]:
        return target.attempt(lambda: _send(target.store, batch) if target.store else [])

    tally.copy_items(
        [i for i in items if i.remaining is None or i.remaining > 0], send, TransferError
    )


def _send(store: BaseStore, items: list[RawItem]) -> list[ItemOutcome]:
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
    puts = []
    for (item, op), theirs in zip(sendable, store.batch(gets) if gets else [], strict=True):
        if isinstance(theirs, Item) and serialized.same(theirs.value, op.value):
            outcomes.append(False)
        elif isinstance(theirs, Item) and theirs.updated_at.timestamp() * 1e6 > item.updated:
            reason = "the target has a different value that was written later"
            outcomes.append(skipped_item(*item[:2], reason))
        else:
            puts.append(op)
            outcomes.append(True)
    if puts:
        store.batch(puts)
    return outcomes
