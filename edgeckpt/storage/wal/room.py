"""Making sure, before a call is logged, that LMDB will be able to take its rows.

A log that cannot be folded would block every write, deletions too. So each record *claims* the
most that folding the log can add to LMDB's pages, and the file is given that much beforehand.
"""

import math
from bisect import bisect_right, insort

from edgeckpt.storage import space
from edgeckpt.storage.lmdb import commit
from edgeckpt.storage.lmdb.environment import Environment
from edgeckpt.storage.lmdb.header import PAGE_SIZE
from edgeckpt.storage.lmdb.rows import PART_BYTES, needs_consecutive_pages
from edgeckpt.storage.lmdb.snapshot import Snapshot
from edgeckpt.storage.lmdb.walker import TOP
from edgeckpt.storage.overlay import Changes
from edgeckpt.storage.tables import BY_TAG, TABLES
from edgeckpt.storage.wal.records import LARGEST_RECORD
from edgeckpt.storage.wal.tail import Tail
from edgeckpt.system import native

LARGEST_CLAIM = 4 << 20  # it also bounds the overlay, however well its rows compress
_BEST_RATIO = 16  # that compressing a record is expected to reach
_LINKED_TAGS = b"".join(table.tag for table in TABLES if table.linked)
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
        self._places: list[tuple[bytes, bytes]] = []  # ranges of keys, each with a page claimed
        self._wal_limit = space.wal_limit(self._cap, self._file_bytes)
        # How long the log may get. It stays short while folding it is cheap.
        self.wal_bytes = min(self._wal_limit, max(_SMALL_WAL, self._live))
        self.allocated = -1  # a claim up to this needs no `allocate`
        self._most = LARGEST_CLAIM  # that the log may claim
        self._largest_file = math.inf
        if self._cap is not None:  # its headroom has room for a step of a fold
            self._most = min(self._most, space.live_limit(self._cap) - self._live)
            self._largest_file = space.live_limit(self._cap) + space.RESERVE

    def add_claim(self, snapshot: Snapshot, tail: Tail, changes: Changes) -> int | None:
        """The log's claim with `changes` in it. Unless they are logged, a commit must follow.

        None if they are too large for the log or for its claim, or if a row is or lies beside
        damage. LMDB may refuse such a row, and the call must then fail alone.
        """
        recent, settled, _ = tail.overlay
        added, size, longest, new_keys = growth(changes, recent, settled, _LINKED_TAGS)
        if size > LARGEST_RECORD or not self.wal_bytes:
            return None
        snapshot.require_writable(new_keys)
        claim, has_long_row, places = tail.claim + added, longest > PART_BYTES, self._places
        for key in new_keys:
            if (index := bisect_right(places, (key, TOP))) and key < places[index - 1][1]:
                continue
            table = BY_TAG[key[:1]]
            if not (place := snapshot.rows(table).place_of(key[1:])):
                return None
            if changes[key] is not None:
                self._add_place(table.tag + place.low, table.tag + place.high)
                claim += PAGE_SIZE  # its leaf may split
            if needs_consecutive_pages(table, place.relinked_bytes):
                claim, has_long_row = claim + place.relinked_bytes + PAGE_SIZE, True
        if has_long_row:
            # Free pages may be scattered, but those never used are not. A fold's first step gets
            # them, and may copy as many pages as it adds.
            self._fresh_end = self._used_bytes + 2 * claim + space.RESERVE
            self.allocated = -1
            if self._cap and self._fresh_end > min(self._largest_file, space.file_limit(self._cap)):
                return None
        return claim if claim <= self._most else None

    def _add_place(self, low: bytes, high: bytes) -> None:
        insort(self._places, (low, high))
        worthwhile = len(self._places) * _WAL_BYTES_PER_PLACE
        self.wal_bytes = min(self._wal_limit, max(self.wal_bytes, worthwhile))

    def allocate(self, claim: int) -> None:
        """Give the LMDB file room for `claim`. Raises `OSError` if the disk has none."""
        needed = max(self._live + claim + self._step + space.RESERVE, self._fresh_end)
        if self._file_bytes < min(needed, self._largest_file):
            size = int(min(needed + _ALLOCATION_STEP, self._largest_file))
            self._env.read(lambda _: commit.allocate(self._env, size), lazily=True)
            self._file_bytes = size
        self.allocated = self._file_bytes - self._live - self._step - space.RESERVE


def growth(
    changes: Changes, recent: Changes, settled: Changes, linked_tags: bytes
) -> tuple[int, int, int, list[bytes]]:
    """What `changes` add to the claim of an overlay's rows, and the least that their record takes.

    Then the length of their longest value in a linked table, and the keys new to the overlay.
    """
    added = size = longest = 0
    new_keys = []
    for key, value in changes.items():
        if (old := recent[key] if key in recent else settled.get(key)) is None:
            new_keys.append(key)
        else:
            added -= _most_bytes(key, old)
        if value is not None:
            added += _most_bytes(key, value)
            size += len(value) // _BEST_RATIO if type(value) is bytes else len(value)
            if len(value) > longest and key[0] in linked_tags:
                longest = len(value)
    return added, size, longest, new_keys


def _most_bytes(key: bytes, value: bytes) -> int:
    """A row of just over a third of a page may get a whole one. A long row wastes less than one."""
    size = len(key) + _ROW_BYTES + len(value)
    return min(3 * size, size + PAGE_SIZE + 2 * len(key))


if _c := native.load("edgeckpt.storage._rows"):
    growth = _c.growth
