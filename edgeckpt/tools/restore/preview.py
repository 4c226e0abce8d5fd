"""What a restore would change. It goes by the threads' records, and reads none of their data."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial
from typing import Literal, NamedTuple

from edgeckpt.checkpoints.catalog import Thread, ThreadRecord, require_thread
from edgeckpt.checkpoints.thread_scan import Damage, each_thread
from edgeckpt.errors import CorruptionError
from edgeckpt.items import raw
from edgeckpt.storage import Cipher, Database, Transaction
from edgeckpt.storage.lmdb import data_file
from edgeckpt.tools.check import thread_list


@dataclass(frozen=True, slots=True)
class ThreadChange:
    thread_id: str
    change: Literal["added", "replaced", "removed"]
    checkpoints_before: int
    checkpoints_after: int
    updated_before: datetime | None
    updated_after: datetime | None


@dataclass(frozen=True, slots=True)
class RestoreReport:
    """The counts are of what is restored. The rest is as of the moment before."""

    path: str
    backup: str
    whole: bool
    found: Literal["database", "damage", "nothing"]  # at `path`. Damage may hide changes
    threads: int
    checkpoints: int
    items: int
    items_before: int  # that a whole restore replaces
    changes: tuple[ThreadChange, ...]
    is_foreign: bool  # the backup is known to have been made of another database


class _Contents(NamedTuple):
    found: Literal["database", "damage", "nothing"]
    threads: dict[str, ThreadRecord]
    items: int = 0


def compare(
    directory: str,
    backup: str,
    cipher: Cipher | None,
    chosen: Sequence[str] | None,
    is_foreign: bool,
) -> RestoreReport:
    """A `chosen` thread counts as replaced even if it looks the same, since it may be damaged."""
    with Database(backup, cipher=cipher, readonly=True) as db:
        after = _all_of(db) if chosen is None else db.read(partial(_chosen_in_backup, chosen))
    if chosen is None:
        before = _before_whole(directory, cipher)
    else:
        with Database(directory, cipher=cipher, readonly=True) as db:
            before = db.read(partial(_chosen_in_database, chosen))
    pairs = (
        (name, before.threads.get(name), after.threads.get(name))
        for name in sorted(before.threads.keys() | after.threads.keys())
    )
    changes = [_change(*pair) for pair in pairs if chosen or not _look_alike(*pair[1:])]
    counts = len(after.threads), sum(r.checkpoints for r in after.threads.values()), after.items
    return RestoreReport(
        directory,
        backup,
        chosen is None,
        before.found,
        *counts,
        before.items,
        tuple(changes),
        is_foreign,
    )


def _before_whole(directory: str, cipher: Cipher | None) -> _Contents:
    if not data_file.exists(directory):
        return _Contents("nothing", {})
    try:
        with Database(directory, cipher=cipher, readonly=True) as db:
            return _all_of(db)
    except CorruptionError:
        return _Contents("damage", {})


def _all_of(db: Database) -> _Contents:
    damage: list[Damage] = []
    records = {r.name: r for r in each_thread(db, lambda thread: thread.record, damage=damage)}
    try:
        return _Contents("damage" if damage else "database", records, db.read(raw.totals).items)
    except CorruptionError:
        return _Contents("damage", records)


def _chosen_in_backup(names: Sequence[str], txn: Transaction) -> _Contents:
    return _Contents("database", {name: require_thread(txn, name).record for name in names})


def _chosen_in_database(names: Sequence[str], txn: Transaction) -> _Contents:
    readable = [name for name in names if not thread_list.is_unreadable(txn, name)]
    records = {name: thread.record for name in readable if (thread := Thread.find(txn, name))}
    return _Contents("database" if len(readable) == len(names) else "damage", records)


def _look_alike(old: ThreadRecord | None, new: ThreadRecord | None) -> bool:
    return bool(old and new and (old.updated, old.checkpoints) == (new.updated, new.checkpoints))


def _change(name: str, old: ThreadRecord | None, new: ThreadRecord | None) -> ThreadChange:
    return ThreadChange(
        name,
        "replaced" if old and new else "added" if new else "removed",
        old.checkpoints if old else 0,
        new.checkpoints if new else 0,
        datetime.fromtimestamp(old.updated, timezone.utc) if old else None,
        datetime.fromtimestamp(new.updated, timezone.utc) if new else None,
    )
