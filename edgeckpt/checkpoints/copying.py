"""Copying a thread. The copy has bytes of its own, so that either can be pruned or erased alone."""

from dataclasses import replace

from edgeckpt.checkpoints import catalog
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.checkpoints.trash import THREAD_TABLES
from edgeckpt.errors import InputError
from edgeckpt.storage import Transaction
from edgeckpt.storage.tables import CATALOG


def copy_thread(txn: Transaction, source_name: str, target_name: str) -> None:
    source = Thread.find(txn, source_name)
    if source is None or source_name == target_name:
        return
    if Thread.find(txn, target_name):
        raise InputError(
            f"{txn.codec.path}: thread {target_name!r} exists, and a copy would overwrite it. "
            "Delete it first, or choose another id."
        )
    number = catalog.new_number(txn)
    record = replace(source.record, name=target_name, number=number, created=0.0, order=0)
    target = Thread(txn, catalog.thread_key(target_name), record)
    prefixes = dict.fromkeys(THREAD_TABLES, (source.prefix, target.prefix))
    prefixes[CATALOG] = source.catalog_prefix, target.catalog_prefix
    for table, (old, new) in prefixes.items():
        for key, row in txn.scan(table, old) if table.linked else txn.scan_unverified(table, old):
            if row is None:
                raise txn.damage("a block fails its checksum")
            txn.put(table, new + key[len(old) :], row)
    target.touch()
    target.save()
