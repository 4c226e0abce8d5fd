"""Making sure, before a call is logged, that LMDB will be able to take its rows.

A log that cannot be folded would block every write, deletions too. So each record *claims* the
most that folding the log can add to LMDB's pages, and the file is given that much beforehand.
"""

import errno
import math
from bisect import bisect_right, insort

from edgeckpt.storage import space
from edgeckpt.storage.lmdb import commit
from edgeckpt.storage.lmdb.environment import Environment
from edgeckpt.storage.lmdb.header import PAGE_SIZE
from edgeckpt.storage.lmdb.rows import needs_consecutive_pages
from edgeckpt.storage.lmdb.snapshot import Snapshot
from edgeckpt.storage.lmdb.walker import TOP
from edgeckpt.storage.overlay import UNCHANGED, Changes
from edgeckpt.storage.tables import BY_TAG, TABLES
from edgeckpt.storage.wal.records import LARGEST_RECORD
from edgeckpt.storage.wal.tail import Tail

LARGEST_CLAIM = 4 << 20  # it also bounds the overlay, however well its rows compress
_BEST_RATIO = 16  # that compressing a record is expected to reach
LINKED_TAGS = b"".join(table.tag for table in TABLES if table.linked)
_SMALL_WAL = 256 << 10
_WAL_BYTES_PER_PLACE = 2 * PAGE_SIZE  # a fold writes about a page for each
_ROW_BYTES = 20  # its trailer, and LMDB's node
_ALLOCATION_STEP = 96 << 10


class Room:
    """What the disk and the cap allow on top of one LMDB commit."""

    def __init__(self, env: Environment, snapshot: Snapshot) -> None:
        self._env = env
        self._file_bytes = env.file_size()
        self._live, self._cap = snapshot.live_pages() * PAGE_SIZE, snapshot.cap()
        self._used_bytes, self._fresh_end = env.used_size(), 0
        self._step = space.fold_step(self._live)
        self.places: list[tuple[bytes, bytes]] = []  # ranges of keys, each with a page claimed
        self._wal_limit = space.wal_limit(self._cap, self._file_bytes)
        # How long the log may get. It stays short while folding it is cheap.
        self.wal_bytes = min(self._wal_limit, max(_SMALL_WAL, self._live))
        self.allocated = -1  # a claim up to this needs no `allocate`
        self.most = LARGEST_CLAIM  # that the log may claim
        self._largest_file = math.inf
        if self._cap is not None:  # its headroom has room for a step of a fold
            self.most = min(self.most, space.live_limit(self._cap) - self._live)
            self._largest_file = space.live_limit(self._cap) + space.RESERVE

    def add_claim(self, snapshot: Snapshot, tail: Tail, changes: Changes) -> int | None:
        """The log's claim with `changes` in it. Unless they are logged, a commit must follow.

        None if they are too large for the log or for its claim, or if a row is or lies beside
        damage. LMDB may refuse such a row, and the call must then fail alone.
        """
        rows = filter(None, changes.values())
        size = sum([len(row) // _BEST_RATIO if type(row) is bytes else len(row) for row in rows])
        if size > LARGEST_RECORD or not self.wal_bytes:
            return None
        claim, has_long_row = tail.claim, False
        for key, value in changes.items():
            table, old = BY_TAG[key[:1]], tail.overlay.get(key)
            if old is not None and old is not UNCHANGED:
                claim -= _most_bytes(key, old)
            elif not self._is_in_a_claimed_place(key):
                if not (place := snapshot.rows(table).place_of(key[1:])):
                    return None
                if value is not None:
                    self._add_place(snapshot, key, table.tag + place.low, table.tag + place.high)
                    claim += PAGE_SIZE  # its leaf may split
                if needs_consecutive_pages(table, place.relinked_bytes):
                    claim, has_long_row = claim + place.relinked_bytes + PAGE_SIZE, True
            if value is not None:
                claim += _most_bytes(key, value)
                has_long_row |= needs_consecutive_pages(table, len(value))
        if has_long_row:
            # Free pages may be scattered, but those never used are not. A fold's first step gets
            # them, and may copy as many pages as it adds.
            self._fresh_end = self._used_bytes + 2 * claim + space.RESERVE
            self.allocated = -1
            if self._cap and self._fresh_end > min(self._largest_file, space.file_limit(self._cap)):
                return None
        return claim if claim <= self.most else None

    def _is_in_a_claimed_place(self, key: bytes) -> bool:
        index = bisect_right(self.places, (key, TOP))
        return index > 0 and key < self.places[index - 1][1]

    def _add_place(self, snapshot: Snapshot, key: bytes, low: bytes, high: bytes) -> None:
        """Later keys in it are not checked, so its two ends are. It lies in their leaves."""
        if not (snapshot.is_writable(low) and snapshot.is_writable(high[: len(TOP)])):
            low, high = key, key + b"\0"
        insort(self.places, (low, high))
        worthwhile = len(self.places) * _WAL_BYTES_PER_PLACE
        self.wal_bytes = min(self._wal_limit, max(self.wal_bytes, worthwhile))

    def allocate(self, claim: int) -> None:
        """Give the LMDB file room for `claim`. Raises `OSError` if the disk or map has none."""
        needed = max(self._live + claim + self._step + space.RESERVE, self._fresh_end)
        if needed > self._env.mappable:
            raise OSError(errno.ENOMEM, "only a commit can grow the map")
        if self._file_bytes < min(needed, self._largest_file):
            size = int(min(needed + _ALLOCATION_STEP, self._largest_file))
            self._env.read(lambda _: commit.allocate(self._env, size))
            self._file_bytes = size
        usable = int(min(self._file_bytes, self._env.mappable))
        self.allocated = usable - self._live - self._step - space.RESERVE


def _most_bytes(key: bytes, value: bytes) -> int:
    """A row of just over a third of a page may get a whole one. A long row wastes less than one."""
    size = len(key) + _ROW_BYTES + len(value)
    return min(3 * size, size + PAGE_SIZE + 2 * len(key))
