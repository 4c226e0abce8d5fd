"""What the layers above see of the engine: one consistent view, and changes on top of it."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeVar

from edgeckpt import keys
from edgeckpt.clock import Reading
from edgeckpt.codec import Codec, Packed, damaged
from edgeckpt.engine.cache import Cache
from edgeckpt.engine.header import PAGE_SIZE
from edgeckpt.engine.layer import Changes, Layer
from edgeckpt.engine.rows import FIRST_KEY
from edgeckpt.engine.snapshot import Snapshot
from edgeckpt.engine.tables import Table
from edgeckpt.engine.warm import Warm
from edgeckpt.errors import CorruptionError

_Stored = TypeVar("_Stored", memoryview, memoryview | None)
_UNCHANGED: Any = object()


class Transaction:
    """A snapshot of the file, under the pending changes of other calls, under this call's own.

    It lives for one function call. What it returns is plain bytes, safe to keep; its iterators
    are not. A key must not start with a zero byte. A scan does not see changes made after its
    first step.
    """

    __slots__ = ("_layers", "_snapshot", "_warm", "cache", "changes", "codec", "opened_at", "seen")

    def __init__(
        self,
        snapshot: Snapshot,
        layers: Sequence[Layer],
        codec: Codec,
        cache: Cache,
        seen: Cache,
        opened_at: Reading,
        warm: Warm | None = None,
    ) -> None:
        self._snapshot = snapshot
        self._layers = layers  # newest first
        self._warm = warm
        self.codec = codec
        self.cache = cache
        self.seen = seen  # what callers were given; no failure or large value drives it out
        self.opened_at = opened_at  # the clocks, as this process opened the database
        self.changes: Changes = {}

    @property
    def facts(self) -> dict[Hashable, Any] | None:
        """Notes for the next writing call. They are dropped if another process writes."""
        return self._warm.facts if self._warm else None

    def get(self, table: Table, key: bytes) -> bytes | None:
        value = self._find(table, key)
        return value if value is None or type(value) is bytes else self._plain(table, value)

    def get_packed(self, table: Table, key: bytes) -> Packed | None:
        """A value of a packed table in its stored form, for copying or measuring."""
        value = self._find(table, key)
        if value is None:
            return None
        return self.codec.pack(value) if type(value) is bytes else Packed(value)

    def put(self, table: Table, key: bytes, value: bytes) -> None:
        """In a packed table the commit packs the value, unless it is a `Packed` already."""
        self.changes[table.tag + key] = value

    def delete(self, table: Table, key: bytes) -> None:
        self.changes[table.tag + key] = None

    def scan(
        self, table: Table, prefix: bytes, *, start: bytes | None = None
    ) -> Iterator[tuple[bytes, bytes]]:
        """The rows of a linked table with `prefix`, from `start` up, with none missing."""
        low = max(start or prefix, prefix, FIRST_KEY)
        stored = self._snapshot.rows(table).forward(prefix, low)
        for key, value in self._merge(table, stored, low, keys.after(prefix), reverse=False):
            yield key, self._plain(table, value)

    def scan_back(
        self, table: Table, prefix: bytes, *, below: bytes | None = None
    ) -> Iterator[tuple[bytes, bytes]]:
        """Like `scan`, from the highest key under `below` down."""
        high = keys.after(prefix) if below is None else min(below, keys.after(prefix))
        if high > max(prefix, FIRST_KEY):
            stored = self._snapshot.rows(table).backward(prefix, high)
            for key, value in self._merge(table, stored, prefix, high, reverse=True):
                yield key, self._plain(table, value)

    def survey(
        self, table: Table, prefix: bytes, *, start: bytes | None = None
    ) -> Iterator[tuple[bytes, bytes | None]]:
        """The rows that any table shows, in stored form, with None where one is damaged.

        It goes on past damage and proves nothing about gaps: for deleting, checking and salvaging.
        """
        low = max(start or prefix, prefix, FIRST_KEY)
        stored = self._snapshot.rows(table).unproven(prefix, low)
        for key, value in self._merge(table, stored, low, keys.after(prefix), reverse=False):
            if value is None or not table.packed:
                yield key, None if value is None else bytes(value)
            else:
                yield key, self.codec.pack(value) if type(value) is bytes else Packed(value)

    def live_bytes(self) -> int:
        """The size of the pages that hold committed rows."""
        return self._snapshot.live_pages() * PAGE_SIZE

    def damage(self, what: str) -> CorruptionError:
        """The error to raise when records contradict each other."""
        return damaged(self.codec.path, what)

    def _find(self, table: Table, key: bytes) -> bytes | memoryview | None:
        tagged = table.tag + key
        value = self.changes.get(tagged, _UNCHANGED)
        if value is not _UNCHANGED:
            return value
        warm = self._warm
        if warm and tagged in warm.rows:
            return warm.rows[tagged]
        for layer in self._layers:
            value = layer.changes.get(tagged, _UNCHANGED)
            if value is not _UNCHANGED:
                return value
        stored = self._snapshot.rows(table).get(key)
        if warm and not table.packed:
            warm.note(tagged, None if stored is None else bytes(stored))
        return stored

    def _plain(self, table: Table, value: bytes | memoryview) -> bytes:
        if table.packed and type(value) is not bytes:
            return self.codec.unpack(value)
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
        pending: Changes = {}
        for layer in reversed(self._layers):
            pending.update((key, layer.changes[key]) for key in layer.between(low, high))
        pending.update((key, value) for key, value in self.changes.items() if low <= key < high)
        # The next pending row is at the end of the list.
        queue = [(key[1:], pending[key]) for key in sorted(pending, reverse=not reverse)]
        for key, payload in stored:
            replaced = False
            while queue and (queue[-1][0] >= key if reverse else queue[-1][0] <= key):
                pending_key, value = queue.pop()
                replaced = pending_key == key
                if value is not None:
                    yield pending_key, value
            if not replaced:
                yield key, payload
        for key, value in reversed(queue):
            if value is not None:
                yield key, value
