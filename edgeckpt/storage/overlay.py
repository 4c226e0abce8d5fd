"""Changed rows that LMDB does not have yet, which a transaction reads in preference to it."""

from bisect import bisect_left
from typing import Any, NamedTuple

Changes = dict[bytes, bytes | None]  # table tag + key -> value, or None for a deletion

UNCHANGED: Any = object()
MOST_RECENT = 32


class Overlay(NamedTuple):
    """It never changes, so a reader keeps one without a lock or a copy.

    Adding to it copies only `recent`. Those rows move to `settled` once there are enough of them.
    """

    recent: Changes
    settled: Changes
    settled_keys: list[bytes]  # in order

    def get(self, key: bytes) -> bytes | None:
        """The value, None for a deletion, or `UNCHANGED`."""
        value = self.recent.get(key, UNCHANGED)
        return self.settled.get(key, UNCHANGED) if value is UNCHANGED else value

    def with_changes(self, changes: Changes) -> "Overlay":
        recent, settled = self.recent | changes, self.settled
        if len(recent) <= MOST_RECENT:
            return Overlay(recent, settled, self.settled_keys)
        keys = self.settled_keys + [key for key in recent if key not in settled]
        keys.sort()
        return Overlay({}, settled | recent, keys)

    def between(self, low: bytes, high: bytes) -> list[bytes]:
        """A new list of the keys from `low` to below `high`, in order."""
        keys, settled = self.settled_keys, self.settled
        found = keys[bisect_left(keys, low) : bisect_left(keys, high)]
        recent = sorted(self.recent)
        if added := recent[bisect_left(recent, low) : bisect_left(recent, high)]:
            found += [key for key in added if key not in settled]
            found.sort()
        return found

    def changes(self) -> Changes:
        return self.settled | self.recent


EMPTY = Overlay({}, {}, [])
