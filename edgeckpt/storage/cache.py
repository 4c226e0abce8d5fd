"""Caches of what the layers above have decoded or derived, shared by all users of an engine."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Sized
from typing import Any

BUDGET = 32_000_000
_ENTRY_OVERHEAD = 600  # the key, the dictionary slot and the objects around the bytes
_ABSENT = None, 0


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
        """It takes no lock, since each of its two steps is atomic."""
        try:
            self._entries.move_to_end(key)
            return self._entries[key][0]
        except KeyError:
            return None

    def put(self, key: Hashable, value: Any, size: int) -> None:
        size += _ENTRY_OVERHEAD
        with self._lock:
            self.size -= self._entries.pop(key, _ABSENT)[1]
            if size <= self.budget:
                self._entries[key] = value, size
                self.size += size
                while self.size > self.budget and self._entries:
                    self.size -= self._entries.popitem(last=False)[1][1]

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self.size -= self._entries.pop(key, _ABSENT)[1]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.size = 0


class CacheView:
    """One transaction's access to a shared cache.

    Once the transaction has changed a row, what it caches may describe that change. Such entries
    stay private until `publish`, so they vanish with a transaction that fails or only reads.
    """

    __slots__ = ("_changes", "_shared", "_size", "private")

    def __init__(self, shared: Cache, changes: Sized) -> None:
        self._shared, self._changes = shared, changes
        self.private: dict[Hashable, tuple[Any, int]] = {}
        self._size = 0

    def get(self, key: Hashable) -> Any:
        return self.private[key][0] if key in self.private else self._shared.get(key)

    def put(self, key: Hashable, value: Any, size: int) -> None:
        if not self._changes:
            self._shared.put(key, value, size)
            return
        private = self.private
        self._size += size - private.pop(key, _ABSENT)[1]
        private[key] = value, size
        while self._size + len(private) * _ENTRY_OVERHEAD > self._shared.budget:
            self._size -= private.pop(next(iter(private)))[1]

    def discard(self, key: Hashable) -> None:
        self._shared.discard(key)
        self._size -= self.private.pop(key, _ABSENT)[1]

    def publish(self) -> None:
        for key, (value, size) in self.private.items():
            self._shared.put(key, value, size)
        self.private, self._size = {}, 0

    def rollback(self) -> None:
        self.private, self._size = {}, 0
