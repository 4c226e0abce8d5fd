"""How much of the disk and of the size cap a commit may use.

Deleting needs free pages too, because LMDB copies a page in order to change it. So every ordinary
commit leaves a *reserve* of free pages: inside the file, where no other program can take them, and
under the cap. Any commit may use the reserve while it runs. Its `Purpose` decides how much of the
reserve may still be in use afterwards.
"""

import math
from enum import IntEnum
from typing import NamedTuple

from edgeckpt.errors import StorageFullError
from edgeckpt.storage.lmdb.lock_file import LOCK_FILE_BYTES
from edgeckpt.storage.lmdb.pages import PAGE_SIZE
from edgeckpt.storage.lmdb.rows import pages_for_row
from edgeckpt.storage.lmdb.snapshot import OWN_PAGES
from edgeckpt.storage.tables import TABLES
from edgeckpt.storage.wal import file as wal_file

MIN_CAP = 500_000  # an empty database, the headroom, and as much again for data
RESERVE = 40 * PAGE_SIZE  # a deletion copies a path or two of pages in each table
UPKEEP_RESERVE = RESERVE // 4
EMPTY_FILE_BYTES = (OWN_PAGES + 2 * len(TABLES)) * PAGE_SIZE  # with a part-filled page or two each
OUTSIDE_THE_FILE = LOCK_FILE_BYTES + 2 * PAGE_SIZE  # the directory, and the file system's index


class Purpose(IntEnum):
    WRITE = 0  # leaves the whole reserve free
    UPKEEP = 1  # prunes history or records the time; may use up a quarter of the reserve
    DELETION = 2  # may use up all of it, and so works on a full disk
    FOLD = 3  # likewise, since its rows were given their room before they were logged


class CapReachedError(StorageFullError):
    """Removing history would make room for this write."""

    needed = 0  # about how many bytes the write adds


class LongReadError(StorageFullError):
    """Under the size cap, a reader keeps the pages that this write needs from being reused."""


class Usage(NamedTuple):
    file_bytes: int
    live_bytes: int  # in LMDB's pages, and in the log's records
    cap: int | None


def live_limit(cap: int) -> int:
    """The most live bytes that an ordinary write may leave."""
    return cap - OUTSIDE_THE_FILE - _headroom(cap)


def shrink_target(cap: int) -> int:
    """The live bytes to aim for when making room, so that the next write does not need it again."""
    return live_limit(cap) - cap // 32


def file_limit(cap: int) -> int:
    """The size to which the data file may grow. Deletion and upkeep go beyond if they must."""
    return cap - OUTSIDE_THE_FILE - _headroom(cap) // 2


def hard_limit(cap: int) -> int:
    """The size beyond which the data file never grows."""
    return cap - OUTSIDE_THE_FILE - wal_limit(cap, 0)


def wal_limit(cap: int | None, data_file_bytes: int) -> int:
    """The size to which the log may grow, or 0 if there is no room for one.

    Under a cap it takes a share of the headroom that the reserve does not need.
    """
    if cap is None:
        return wal_file.LARGEST
    size = min(wal_file.LARGEST, cap // 64, cap - OUTSIDE_THE_FILE - data_file_bytes)
    return size - size % PAGE_SIZE if size >= wal_file.SMALLEST else 0


def fold_step(live_bytes: int) -> int:
    """How many bytes of pages one commit of a fold may copy. Two such commits fit in the reserve.

    A large file takes longer steps, and may end up to 1% larger for it.
    """
    return max(RESERVE // 3, live_bytes // 256)


def repacking_budget(cap: int | None) -> int:
    """How many pages one commit repacks. It needs nearly as many free ones."""
    most = 128
    return most if cap is None else min(most, _headroom(cap) // 3 // PAGE_SIZE)


def compacted_bytes(key_bytes: int, value_bytes: int) -> float:
    """About what a row takes in a compacted file, with its share of the branch pages."""
    return pages_for_row(key_bytes, value_bytes) * PAGE_SIZE * 1.02


def whole_pages(size: float) -> int:
    return math.ceil(size / PAGE_SIZE) * PAGE_SIZE


def _headroom(cap: int) -> int:
    return RESERVE + cap // 32
