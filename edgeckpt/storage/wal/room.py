"""Making sure, before a call is logged, that LMDB will be able to take its rows.

A log that cannot be folded would block every write, deletions too. So each record *claims* the
most that folding the log can add to LMDB's pages, and the file is given that much beforehand.
"""

from bisect import bisect_right, insort

from edgeckpt.storage import space
from edgeckpt.storage.lmdb import commit
from edgeckpt.storage.lmdb.environment import Environment
from edgeckpt.storage.lmdb.header import PAGE_SIZE
from edgeckpt.storage.lmdb.snapshot import Snapshot
from edgeckpt.storage.lmdb.walker import TOP
from edgeckpt.storage.overlay import UNCHANGED, Changes
from edgeckpt.storage.tables import BY_TAG
from edgeckpt.storage.wal.tail import Tail

LARGEST_CLAIM = 4 << 20  # it also bounds the overlay, however well its rows compress
_SMALL_WAL = 256 << 10
_ROW_BYTES = 20  # its trailer, and LMDB's node
_ALLOCATION_STEP = 96 << 10


class Room:
    """What the disk and the cap allow on top of one LMDB commit."""

    def __init__(self, env: Environment, snapshot: Snapshot) -> None:
        self._env = env
        self._file_bytes = env.file_size()
        self._live, self._cap = snapshot.live_pages() * PAGE_SIZE, snapshot.cap()
        self._gaps: list[tuple[bytes, bytes]] = []  # between stored keys, each with a page claimed
        # A small database is cheap to fold into, so its log stays small too.
        self.wal_bytes = min(
            space.wal_limit(self._cap, self._file_bytes), max(_SMALL_WAL, self._live)
        )
        self._most = LARGEST_CLAIM  # that the log may claim
        if self._cap is not None:
            self._most = min(self._most, space.live_limit(self._cap) - self._live)

    def claim(self, snapshot: Snapshot, tail: Tail, changes: Changes) -> int | None:
        """The log's claim with `changes` in it.

        None if that is more than it may claim, or if a row lies beside damage. LMDB may refuse such
        a row, and the call must then fail alone.
        """
        claim = tail.claim
        for key, value in changes.items():
            old = tail.overlay.get(key)
            if old is not None and old is not UNCHANGED:
                claim -= _most_bytes(key, old)
            elif not self._is_in_a_claimed_gap(key):
                if not (gap := snapshot.rows(BY_TAG[tag := key[:1]]).gap_at(key[1:])):
                    return None
                insort(self._gaps, (tag + gap[0], tag + gap[1]))
                claim += PAGE_SIZE  # its leaf may split
            if value is not None:
                claim += _most_bytes(key, value)
        return claim if claim <= self._most else None

    def _is_in_a_claimed_gap(self, key: bytes) -> bool:
        index = bisect_right(self._gaps, (key, TOP))
        return index > 0 and key < self._gaps[index - 1][1]

    def allocate(self, claim: int) -> None:
        """Give the LMDB file room for `claim`. Raises `OSError` if the disk has none."""
        needed = self._live + claim + space.fold_step(self._live) + space.RESERVE
        most = needed + _ALLOCATION_STEP
        if self._cap is not None:  # its headroom has room for a step of a fold
            most = min(most, space.live_limit(self._cap) + space.RESERVE)
        if self._file_bytes < min(needed, most):
            self._env.read(lambda _: commit.allocate(self._env, most), lazily=True)
            self._file_bytes = most


def _most_bytes(key: bytes, value: bytes) -> int:
    """A row of just over a third of a page may get a whole one. A long row wastes less than one."""
    size = len(key) + _ROW_BYTES + len(value)
    return min(3 * size, size + PAGE_SIZE + 2 * len(key))
