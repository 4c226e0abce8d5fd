"""What a push that keeps going has still to send. It is kept in memory, never in the database."""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from edgeckpt.checkpoints import catalog, restores, thread_scan
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.checkpoints.thread_scan import Damage
from edgeckpt.errors import CorruptionError
from edgeckpt.items import changes
from edgeckpt.items.layout import Namespace
from edgeckpt.storage import Database, Transaction, timeline
from edgeckpt.tools.common import selection
from edgeckpt.tools.common.reports import Skipped

_MOST_ROUNDS = 64  # between two tries of a thread that was skipped


class _LastWrite(NamedTuple):
    """The newest thread may be written again and keep its `order`, so more must be compared."""

    order: int = 0
    name: str = ""
    log_end: int = 0

    @classmethod
    def of(cls, thread: Thread) -> "_LastWrite":
        return cls(thread.record.order, thread.record.name, thread.record.log[0])


class _Retry(NamedTuple):
    due: int  # the number of a round
    wait: int


class Backlog:
    """A thread or an item stays in it until it has been sent, whatever fails meanwhile."""

    def __init__(self, chosen: Collection[str] | None, *, with_items: bool) -> None:
        self.threads: dict[str, bool] = {}  # and whether all of each must be compared
        self.items: dict[tuple[Namespace, str], None] | None = {}  # an ordered set; None is all
        self._chosen, self._with_items = chosen, with_items
        self._history: object = None  # changes when the database is replaced or restored
        self._last_write = _LastWrite()
        self._item_cursor = changes.Cursor(0, 0)
        self._retries: dict[str, _Retry] = {}
        self._round = 0

    def __bool__(self) -> bool:
        return bool(self.threads) or self.items != {}

    def start_round(self) -> None:
        self._round += 1
        self.threads |= {name: True for name, r in self._retries.items() if r.due <= self._round}

    def update(self, db: Database, skipped: list[Skipped]) -> None:
        """Add what has been written since the last call."""
        database = db.engine.database_id()
        restored, order = db.read(_restores_and_order)
        if (database, restored) != self._history or order < self._last_write.order:
            self._add_everything(db, order, skipped)
            self._history = database, restored
            return
        self._add_threads(db, skipped)
        if self._with_items:
            self._add_items(db)

    def finish_thread(self, name: str, *, was_skipped: bool) -> None:
        """What kept a thread back may be mended at the target, so it is tried again, ever later."""
        del self.threads[name]
        earlier = self._retries.pop(name, None)
        if was_skipped:
            wait = min(2 * earlier.wait, _MOST_ROUNDS) if earlier else 1
            self._retries[name] = _Retry(self._round + wait, wait)

    def postpone(self, name: str) -> None:
        """Put it last, in case it is the one thread at which the target fails."""
        self.threads[name] = self.threads.pop(name)

    def _add_everything(self, db: Database, order: int, skipped: list[Skipped]) -> None:
        # The cursors come first, so that a write beside the listing is found in the next round.
        last_write = _LastWrite(order)
        with suppress(CorruptionError):
            last_write = db.read(_last_write)
        with suppress(CorruptionError):
            self._item_cursor = db.read(changes.cursor)
        names = selection.thread_names(db, None, skipped)
        self.threads = {name: True for name in names if self._is_chosen(name)}
        self.items = None if self._with_items else {}
        self._last_write = last_write

    def _add_threads(self, db: Database, skipped: list[Skipped]) -> None:
        last = self._last_write
        for order, found in thread_scan.scan(db, _LastWrite.of, after=max(0, last.order - 1)):
            if isinstance(found, Damage):
                if order > last.order:
                    skipped.append(Skipped("threads", "", str(found.error)))
                found = _LastWrite(order)
            elif found != last and self._is_chosen(found.name):
                self.threads.setdefault(found.name, found.name in self._retries)
            self._last_write = found

    def _add_items(self, db: Database) -> None:
        earlier, written = self._item_cursor, None
        with suppress(CorruptionError):  # a pass over all items goes round the damage
            self._item_cursor = db.read(changes.cursor)
            written = db.read(lambda txn: changes.since(txn, earlier))
        if written is None or self.items is None:
            self.items = None
        else:
            self.items |= dict.fromkeys(written)

    def _is_chosen(self, name: str) -> bool:
        return self._chosen is None or name in self._chosen


def _restores_and_order(txn: Transaction) -> tuple[object, int]:
    moment = timeline.recorded(txn)
    return restores.listed(txn), moment.order if moment else 0


def _last_write(txn: Transaction) -> _LastWrite:
    newest = next(catalog.newest_first(txn), None)
    return _LastWrite.of(newest.thread(txn)) if newest else _LastWrite()
