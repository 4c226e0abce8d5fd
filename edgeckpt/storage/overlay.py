"""Uncommitted changes, which a transaction reads in preference to the file."""

import threading
from bisect import bisect_left, insort

Changes = dict[bytes, bytes | None]  # table tag + key -> value, or None for a deletion

_ROW_OVERHEAD = 100  # about what a pending row costs beside its bytes, in memory and on disk


def weigh(changes: Changes) -> int:
    return sum(map(len, filter(None, changes.values()))) + _ROW_OVERHEAD * len(changes)


class Overlay:
    """Changes with their keys in order. One thread at a time adds; any may call `frozen`."""

    __slots__ = ("_frozen", "_lock", "changes", "keys", "size")

    def __init__(self) -> None:
        self.changes: Changes = {}
        self.keys: list[bytes] = []
        self.size = 0
        self._lock = threading.Lock()
        self._frozen: Overlay | None = None

    def add(self, changes: Changes) -> None:
        known = self.changes
        new_keys = []
        for key, value in changes.items():
            self.size += len(value or b"") - len(known.get(key) or b"")
            if key not in known:
                new_keys.append(key)
        self.size += _ROW_OVERHEAD * len(new_keys)
        with self._lock:
            self._frozen = None
            known.update(changes)
            if len(new_keys) > 64:
                self.keys += new_keys
                self.keys.sort()
            else:
                for key in new_keys:
                    insort(self.keys, key)

    def frozen(self) -> "Overlay":
        """A copy that later additions leave alone, shared by readers until there is one."""
        with self._lock:
            if self._frozen is None:
                copy = Overlay()
                copy.changes, copy.keys = self.changes.copy(), self.keys.copy()
                self._frozen = copy
            return self._frozen

    def between(self, low: bytes, high: bytes) -> list[bytes]:
        return self.keys[bisect_left(self.keys, low) : bisect_left(self.keys, high)]
