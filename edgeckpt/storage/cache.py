"""Caches of what the layers above have decoded or derived, shared by all users of an engine."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Sized
from typing import Any

BUDGET = 32_000_000
_ENTRY_OVERHEAD = 600  # the key, the dictionary slot and the objects around the bytes


class Cache:
    """Evicts the least recently used entries, to stay within `budget` bytes.

    Another process's write does not invalidate it. So an entry is either only a hint, or has a key
    that changes with all that the entry depends on.
    """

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

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.size = 0

    def _remove(self, key: Hashable) -> None:
        self.size -= self._entries.pop(key, (None, 0))[1]


class CacheView:
    """One transaction's access to a shared cache.

    Once the transaction has changed a row, what it caches may describe that change. Such entries
    stay private until `publish`, so they vanish with a transaction that fails or only reads.
    """

    __slots__ = ("_changes", "_private", "_shared")

    def __init__(self, shared: Cache, changes: Sized) -> None:
        self._shared, self._changes = shared, changes
        self._private: Cache | None = None

    def get(self, key: Hashable) -> Any:
        value = self._private and self._private.get(key)
        return self._shared.get(key) if value is None else value

    def put(self, key: Hashable, value: Any, size: int) -> None:
        if self._changes and not self._private:
            self._private = Cache(self._shared.budget)
        (self._private or self._shared).put(key, value, size)

    def discard(self, key: Hashable) -> None:
        self._shared.discard(key)
        if self._private:
            self._private.discard(key)

    def publish(self) -> None:
        for key, (value, size) in self._private._entries.items() if self._private else ():
            self._shared.put(key, value, size - _ENTRY_OVERHEAD)

    def rollback(self) -> None:
        self._private = None
