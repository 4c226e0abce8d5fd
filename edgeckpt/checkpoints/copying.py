"""Copying a thread. The copy has bytes of its own, so that either can be pruned or erased alone."""

from collections.abc import Iterator
from dataclasses import replace

from edgeckpt.checkpoints import catalog
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.checkpoints.trash import THREAD_TABLES
from edgeckpt.errors import InputError
from edgeckpt.storage import Transaction
from edgeckpt.storage.tables import CATALOG, Table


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
        for key, row in rows_under(txn, table, old):
            txn.put(table, new + key, row)
    target.touch()
    target.save()


def rows_under(txn: Transaction, table: Table, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each key without `prefix`, and its row. Blocks are still encoded, and damage is raised."""
    for key, row in txn.scan(table, prefix) if table.linked else txn.scan_unverified(table, prefix):
        if row is None:
            raise txn.damage("a block fails its checksum")
        yield key[len(prefix) :], row
