"""What the layers above read and change rows with."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, Protocol, TypeVar

from edgeckpt.errors import CorruptionError, damaged
from edgeckpt.storage import encoding
from edgeckpt.storage.cache import Cache, CacheView
from edgeckpt.storage.codec import Codec, Encoded
from edgeckpt.storage.lmdb.header import PAGE_SIZE
from edgeckpt.storage.lmdb.rows import FIRST_KEY
from edgeckpt.storage.lmdb.snapshot import Snapshot
from edgeckpt.storage.overlay import EMPTY, MOST_RECENT, UNCHANGED, Changes
from edgeckpt.storage.space import Purpose
from edgeckpt.storage.tables import Table
from edgeckpt.system.clock import Reading

T = TypeVar("T")
_Stored = TypeVar("_Stored", memoryview, memoryview | None)
_SHORT_ROW, _MOST_STORED_ROWS = 512, 512
_FRAGMENT_ROW = 8200  # the next call appends to such a row


class Readable(Protocol):
    """A `Database`, an `Engine`, or a wrapper of one."""

    def read(self, function: Callable[["Transaction"], T]) -> T: ...


class Writable(Readable, Protocol):
    def write(self, function: Callable[["Transaction"], T], purpose: Purpose = ...) -> T: ...


class Transaction:
    """A snapshot of LMDB, overlaid with the rows in the log and with its own changes.

    It lasts for one call of a *transaction function*. The engine may run that function more than
    once, so the function must change nothing but its transaction, and must not call the database.
    A read may change rows too, as a dry run that is never stored.

    `cache` and `run_positions` are part of the transaction: what is put there after a row has
    changed is dropped unless the changes are stored.

    The writer begins all its calls with one object, until a call fails. So a write can leave what
    it has decoded in `kept`. The next must still check that, since other writes come between.

    Values are plain bytes and safe to keep, but iterators end with the transaction. A scan does
    not see changes made after its first step. A key must not start with a zero byte.
    """

    __slots__ = (
        "_begin",
        "begun",
        "cache",
        "changes",
        "codec",
        "kept",
        "opened_at",
        "overlay",
        "run_positions",
        "stored_rows",
    )

    def __init__(
        self,
        codec: Codec,
        cache: Cache,
        run_positions: Cache,
        opened_at: Reading,
        begin: Callable[[], Snapshot],
    ) -> None:
        self.codec = codec
        self.changes: Changes = {}
        self.cache = CacheView(cache, self.changes)
        # The checkpoints that callers were last given. Apart, so that no large value evicts them.
        self.run_positions = CacheView(run_positions, self.changes)
        self.opened_at = opened_at  # the clocks when this process opened the database
        self.kept: dict[Hashable, Any] = {}
        self.overlay = EMPTY
        self.begun: Snapshot | None = None  # most writes need none
        self._begin = begin
        self.stored_rows: Changes | None = None  # the writer's cache of LMDB's last commit

    @property
    def snapshot(self) -> Snapshot:
        self.begun = self.begun or self._begin()
        return self.begun

    def finish(self) -> None:
        """For the writer, once it has stored the changes. It can then make the next call."""
        if self.cache.private:
            self.cache.publish()
        if self.run_positions.private:
            self.run_positions.publish()
        self.changes.clear()
        self.overlay = EMPTY

    def note_commit(self) -> None:
        """For the writer, once LMDB has the overlay and the changes. The latest stay cached."""
        latest = self.overlay.recent | self.changes if len(self.changes) <= MOST_RECENT else {}
        self.stored_rows = {
            key: row
            for key, row in latest.items()
            if type(row) is bytes and len(row) <= _FRAGMENT_ROW
        }

    def get(self, table: Table, key: bytes) -> bytes | None:
        tagged = table.tag + key
        recent, settled, _ = self.overlay
        for rows in (self.changes, recent, settled):
            if tagged in rows:
                value = rows[tagged]
                return value if value is None or type(value) is bytes else self._plain(table, value)
        if self.stored_rows and tagged in self.stored_rows:
            return self.stored_rows[tagged]
        if (stored := (self.begun or self.snapshot).get(table, key)) is None:
            value = None
        else:
            value = self.codec.decode(stored) if table.encoded else bytes(stored)
        if self.stored_rows is not None and len(value or b"") <= _SHORT_ROW:
            if len(self.stored_rows) >= _MOST_STORED_ROWS:
                self.stored_rows.clear()
            self.stored_rows[tagged] = value
        return value

    def get_encoded(self, table: Table, key: bytes) -> Encoded | None:
        """A value of an encoded table in its stored form, for copying or measuring."""
        tagged = table.tag + key
        value: bytes | memoryview | None = self.changes.get(tagged, UNCHANGED)
        if value is UNCHANGED and (value := self.overlay.get(tagged)) is UNCHANGED:
            value = self.snapshot.get(table, key)
        if value is None:
            return None
        return self.codec.encode(value) if type(value) is bytes else Encoded(value)

    def put(self, table: Table, key: bytes, value: bytes) -> None:
        """In an encoded table the commit encodes the value, unless it is `Encoded` already."""
        self.changes[table.tag + key] = value

    def delete(self, table: Table, key: bytes) -> None:
        self.changes[table.tag + key] = None

    def scan(
        self, table: Table, prefix: bytes, *, start: bytes | None = None
    ) -> Iterator[tuple[bytes, bytes]]:
        """The rows of a linked table with `prefix`, from `start` up, with none missing."""
        low = max(start or prefix, prefix, FIRST_KEY)
        stored = self.snapshot.rows(table).forward(prefix, low)
        for key, value in self._merge(table, stored, low, encoding.after(prefix), reverse=False):
            yield key, self._plain(table, value)

    def scan_back(
        self, table: Table, prefix: bytes, *, below: bytes | None = None
    ) -> Iterator[tuple[bytes, bytes]]:
        """Like `scan`, from the highest key under `below` down."""
        high = encoding.after(prefix) if below is None else min(below, encoding.after(prefix))
        if high > max(prefix, FIRST_KEY):
            stored = self.snapshot.rows(table).backward(prefix, high)
            for key, value in self._merge(table, stored, prefix, high, reverse=True):
                yield key, self._plain(table, value)

    def scan_unverified(
        self, table: Table, prefix: bytes, *, start: bytes | None = None
    ) -> Iterator[tuple[bytes, bytes | None]]:
        """The rows that LMDB finds in any table, still encoded, with None for a damaged value.

        Unlike `scan` it goes on past damage, and may miss rows. For deleting, checking, salvaging.
        """
        low = max(start or prefix, prefix, FIRST_KEY)
        stored = self.snapshot.rows(table).unverified(prefix, low)
        for key, value in self._merge(table, stored, low, encoding.after(prefix), reverse=False):
            if value is None or not table.encoded:
                yield key, None if value is None else bytes(value)
            else:
                yield key, self.codec.encode(value) if type(value) is bytes else Encoded(value)

    def rollback(self) -> None:
        """Drop the changes so far."""
        self.changes.clear()
        self.kept.clear()
        self.cache.rollback()
        self.run_positions.rollback()

    def use_empty_cache(self, budget: int) -> None:
        """For a check, which must read the file and not what was cached of it earlier."""
        self.cache = CacheView(Cache(budget), self.changes)

    def live_bytes(self) -> int:
        """The size of LMDB's pages that hold rows. It lags by what is in the log."""
        return self.snapshot.live_pages() * PAGE_SIZE

    def table_bytes(self, table: Table) -> int:
        return self.snapshot.pages(table) * PAGE_SIZE

    def damage(self, what: str) -> CorruptionError:
        """The error to raise when records contradict each other."""
        return damaged(self.codec.path, what)

    def _plain(self, table: Table, value: bytes | memoryview) -> bytes:
        if table.encoded and type(value) is not bytes:
            return self.codec.decode(value)
        return bytes(value)

    def _merge(
        self,
        table: Table,
        stored: Iterator[tuple[bytes, _Stored]],
        low: bytes,
        high: bytes,
        *,
        reverse: bool,
    ) -> Iterator[tuple[bytes, bytes | _Stored]]:
        low, high = table.tag + low, table.tag + high
        overlay, queue = self.overlay, self.overlay.between(low, high)
        if own := {key: value for key, value in self.changes.items() if low <= key < high}:
            queue = sorted(own.keys() | queue)
        if not reverse:
            queue.reverse()  # the next changed key is at the end
        for key, payload in stored:
            tagged, replaced = table.tag + key, False
            while queue and (queue[-1] >= tagged if reverse else queue[-1] <= tagged):
                changed = queue.pop()
                replaced = changed == tagged
                if (value := own[changed] if changed in own else overlay.get(changed)) is not None:
                    yield changed[1:], value
            if not replaced:
                yield key, payload
        for changed in reversed(queue):
            if (value := own[changed] if changed in own else overlay.get(changed)) is not None:
                yield changed[1:], value
