"""The rows that recent writes have used, so that most writes need not ask LMDB for any.

Every LMDB call releases the GIL, and beside a busy graph, getting it back costs more than the call.
"""

from edgeckpt.storage.overlay import Changes

_LARGEST_ROW = 8200
_BUDGET = 1_000_000
_ENTRY_OVERHEAD = 200


class RowCache:
    """Shows the state after the last write. Keys include their table's tag.

    One write at a time uses it. The writer replaces it when it is full, and when another process
    has written.
    """

    __slots__ = ("_prefix_lengths", "_size", "last_keys", "rows")

    def __init__(self) -> None:
        self.rows: Changes = {}
        self.last_keys: dict[bytes, bytes] = {}  # for a prefix: no key with it is higher than this
        self._prefix_lengths: set[int] = set()
        self._size = 0

    @property
    def full(self) -> bool:
        return self._size + (len(self.rows) + len(self.last_keys)) * _ENTRY_OVERHEAD > _BUDGET

    def add(self, key: bytes, value: bytes | None) -> None:
        size = len(value or b"")
        self._size -= len(self.rows.pop(key, None) or b"")
        if size <= _LARGEST_ROW and not self.full:
            self.rows[key] = value
            self._size += size

    def track_last_key(self, prefix: bytes, key: bytes) -> None:
        self.last_keys[prefix] = key
        self._prefix_lengths.add(len(prefix))

    def apply(self, changes: Changes) -> None:
        for key, value in changes.items():
            self.add(key, value)
            for length in self._prefix_lengths:
                if key > self.last_keys.get(key[:length], key):
                    self.last_keys[key[:length]] = key
