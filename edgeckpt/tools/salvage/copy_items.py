"""Copying the store's readable items, and reporting the others."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from edgeckpt.errors import InputError
from edgeckpt.items import layout, raw
from edgeckpt.storage import Database, Transaction, encoding
from edgeckpt.storage.tables import ITEMS
from edgeckpt.tools.check.reports import Problem
from edgeckpt.tools.check.steps import store_problem


def copy_items(txn: Transaction, target: Database) -> Iterator[Problem]:
    saved: Counter[tuple[str, ...]] = Counter()
    position = None
    while True:
        items, faults, position = raw.intact_page(txn, position)
        yield from (store_problem(*fault) for fault in faults)
        saved.update(item.namespace for item in items)
        yield from _put(target, items)
        if position is None:
            break
    for key, row in txn.scan_unverified(ITEMS, layout.NAMESPACE):
        summary = layout.Summary(*encoding.unpack(row or b""))
        namespace = summary.labels or layout.labels_of(key[1:])
        if (lost := summary.items - saved[namespace]) > 0:
            yield Problem(f"{lost:,} of its {summary.items:,} items are lost", None, namespace)


def _put(target: Database, items: list[raw.RawItem]) -> Iterator[Problem]:
    try:
        target.write(partial(raw.put, items=items))
    except InputError:  # an interrupted reindex leaves vectors of two lengths
        for item in items:
            try:
                target.write(partial(raw.put, items=[item]))
            except InputError:
                target.write(partial(raw.put, items=[item._replace(vectors=())]))
                what = "its vectors were left out; reindex() makes new ones"
                yield Problem(what, None, item.namespace, item.key)
