"""One least-recently-used cache for each open database, with a budget in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

BUDGET = 32_000_000
_ENTRY_OVERHEAD = 600  # the key, the dictionary slot and the objects around the bytes


class Cache:
    """Entries are immutable, and their keys say all that they depend on: none goes stale."""

    def __init__(self, budget: int = BUDGET) -> None:
        self.budget = budget
        self.size = 0
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: Hashable, value: Any, size: int) -> None:
        size += _ENTRY_OVERHEAD
        with self._lock:
            self._remove(key)
            if size <= self.budget:
                self._entries[key] = value, size
                self.size += size
                while self.size > self.budget and self._entries:
                    self._remove(next(iter(self._entries)))

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self._remove(key)

    def _remove(self, key: Hashable) -> None:
        self.size -= self._entries.pop(key, (None, 0))[1]
