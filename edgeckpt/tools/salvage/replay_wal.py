"""Laying the sound records of the write-ahead log over the rows that were rescued from LMDB.

Beyond a lost record, a thread takes its later records only if it verifies with them. Otherwise it
stays as it was before the gap.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

from edgeckpt.checkpoints.catalog import Thread, ThreadRecord, is_thread_key
from edgeckpt.checkpoints.trash import THREAD_TABLES
from edgeckpt.errors import CorruptionError
from edgeckpt.storage import Database, Transaction, encoding
from edgeckpt.storage.overlay import EMPTY, Overlay
from edgeckpt.storage.tables import CATALOG
from edgeckpt.storage.wal import records
from edgeckpt.storage.wal.rescue import Rescued
from edgeckpt.tools.check import threads
from edgeckpt.tools.check.reports import Problem

T = TypeVar("T")

_GAP = Problem(
    "a part of the write-ahead log is lost, so any thread or item may lack one of its latest writes"
)


class Replayed:
    """A view to read from. `set_back` has the newest record of each thread that is left behind."""

    def __init__(self, rows: Database, rescued: Rescued) -> None:
        self._rows = rows
        self.problems = [_GAP] if rescued.has_gap else []
        sound = _applied(EMPTY, rescued.before)
        self._overlay = _applied(sound, rescued.after)
        later = sorted({key for operations in rescued.after for key in operations})
        self.set_back: list[ThreadRecord] = []
        changes = self._overlay.changes()
        for key in later:
            if key[:1] == CATALOG.tag and is_thread_key(key[1:]) and (row := changes.get(key)):
                record = ThreadRecord(*encoding.unpack(row))
                if not self._verifies(key[1:], record):
                    self.set_back.append(record)
                    prefix = encoding.number(record.number)
                    own = key, *(table.tag + prefix for table in THREAD_TABLES)
                    changes = {
                        k: v
                        for k, v in changes.items()
                        if not (k.startswith(own) or (k[:1] == CATALOG.tag and v == key[1:]))
                    }
        self._overlay = sound.with_changes(changes)

    def read(self, function: Callable[[Transaction], T]) -> T:
        def with_overlay(txn: Transaction) -> T:
            txn.overlay = self._overlay
            return function(txn)

        return self._rows.read(with_overlay)

    def _verifies(self, key: bytes, record: ThreadRecord) -> bool:
        try:
            self.read(lambda txn: threads.verify(Thread(txn, key, record)))
        except CorruptionError:
            return False
        return True


def _applied(overlay: Overlay, operations: Iterable[records.Operations]) -> Overlay:
    for one in operations:
        overlay = overlay.with_changes(records.changes_of(one, overlay))
    return overlay
