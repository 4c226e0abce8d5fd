"""What the writer remembers from one call to the next, so that most calls need not ask LMDB.

Every LMDB call gives up the GIL, and beside a busy graph, getting it back costs more than the call.
"""

from collections.abc import Hashable
from typing import Any

from edgeckpt.engine.layer import Changes

_LARGEST_ROW = 8200
_BUDGET = 1_000_000
_ENTRY_OVERHEAD = 200


class Warm:
    """Used by one staging call at a time, and dropped when another process writes or one fails."""

    __slots__ = ("_size", "facts", "rows")

    def __init__(self) -> None:
        self.rows: Changes = {}  # as they are after every call that has been staged
        self.facts: dict[Hashable, Any] = {}  # for the layers above, which keep them true
        self._size = 0

    @property
    def full(self) -> bool:
        return self._size + (len(self.rows) + len(self.facts)) * _ENTRY_OVERHEAD > _BUDGET

    def note(self, key: bytes, value: bytes | None) -> None:
        size = len(value or b"")
        self._size -= len(self.rows.pop(key, None) or b"")
        if size <= _LARGEST_ROW and not self.full:
            self.rows[key] = value
            self._size += size
