"""Sending store items."""

from langgraph.store.base import BaseStore, GetOp, Item, PutOp

from edgeckpt.compat import serialized
from edgeckpt.compat.serialized import Unfit
from edgeckpt.items.raw import RawItem
from edgeckpt.tools.common.reports import Skipped
from edgeckpt.tools.common.selection import skipped_item
from edgeckpt.tools.push.raw_serde import survives_json
from edgeckpt.tools.push.targets import Target

Outcome = bool | Skipped  # sent, there already, or neither


def send(target: Target, items: list[RawItem]) -> list[Outcome]:
    """An item that has expired is left out, since a put would give it a new life."""
    items = [item for item in items if item.remaining is None or item.remaining > 0]
    try:
        return target.attempt(lambda: _send(target.store, items) if target.store else [])
    except Unfit as error:
        if len(items) == 1:
            return [skipped_item(items[0].namespace, items[0].key, error)]
    return [outcome for item in items for outcome in send(target, [item])]


def _send(store: BaseStore, items: list[RawItem]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    fit = []
    for item in items:
        value = serialized.plain(item.value)
        if not isinstance(value, dict) or not survives_json([value, item.key, *item.namespace]):
            outcomes.append(skipped_item(*item[:2], "it is not plain JSON, as the target needs"))
        elif item.ttl is not None and not store.supports_ttl:
            outcomes.append(skipped_item(*item[:2], "it has a TTL, which the target would drop"))
        else:
            fields = list(item.fields) if isinstance(item.fields, tuple) else item.fields
            fit.append((item, PutOp(item.namespace, item.key, value, fields, item.ttl)))
    gets = [GetOp(op.namespace, op.key, refresh_ttl=False) for _, op in fit]
    puts = []
    for (item, op), held in zip(fit, store.batch(gets) if gets else [], strict=True):
        if isinstance(held, Item) and serialized.same(held.value, op.value):
            outcomes.append(False)
        elif isinstance(held, Item) and held.updated_at.timestamp() * 1e6 > item.updated:
            reason = "the target has a different value that was written later"
            outcomes.append(skipped_item(*item[:2], reason))
        else:
            puts.append(op)
            outcomes.append(True)
    if puts:
        store.batch(puts)
    return outcomes
