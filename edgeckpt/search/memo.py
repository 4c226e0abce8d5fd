"""What one search leaves in memory for the next: the messages of each thread, compressed.

An entry's key is the thread's whole record, which changes whenever any of its rows does. So no
write, in any process, has to touch a memo, and a removed message cannot be found in one.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import zstandard

from edgeckpt.checkpoints.catalog import ThreadRecord, thread_fields
from edgeckpt.storage import encoding

BUDGET = 12_000_000
_ENTRY_OVERHEAD = 150  # the dictionary slot, and the objects around the bytes
_LONGEST_THREAD = 2_000_000  # characters. All of a thread is in memory while it is compressed

# A message's text, role and id, and its checkpoint's namespace, id and stored date.
Row = tuple[str, str, str | None, str, str, Any]


class Memo:
    """`entries` is replaced and never changed, so searches can share it with no lock."""

    def __init__(self) -> None:
        self.entries: dict[bytes, bytes] = {}


def key_of(record: ThreadRecord) -> bytes:
    return encoding.pack(thread_fields(record))


class Renewal:
    """One scan's use of a memo. Only the entries that it finds current are in the next one.

    A full memo takes no more. Evicting would leave it with nothing that a scan meets in time.
    """

    def __init__(self, memo: Memo) -> None:
        self._memo, self._old = memo, memo.entries
        self._new: dict[bytes, bytes] = {}
        self._room = BUDGET - sum(map(_size, self._old.items()))
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._decompressor = zstandard.ZstdDecompressor()

    def __contains__(self, key: bytes) -> bool:
        return key in self._old

    def rows(self, key: bytes) -> Sequence[Row]:
        return encoding.unpack(self._decompressor.decompress(self._old[key]))  # type: ignore[no-any-return]

    def renew(self, key: bytes) -> None:
        if key in self._old:
            self._new[key] = self._old[key]

    def recording(self, key: bytes, rows: Iterable[Row]) -> Iterator[Row]:
        """Yields `rows`, and then keeps them if they fit."""
        kept, room = [], _LONGEST_THREAD if self._room > 0 else -1
        for row in rows:
            if (room := room - len(row[0]) - _ENTRY_OVERHEAD) >= 0:
                kept.append(row)
            yield row
        if room >= 0:
            # A copy, since the compressor's result holds on to the most that it might have needed.
            data = bytes(memoryview(self._compressor.compress(encoding.pack(kept))))
            self._room -= _size((key, data))
            if self._room >= 0:
                self._new[key] = data

    def forget(self, key: bytes) -> None:
        self._new.pop(key, None)

    def finish(self) -> None:
        self._memo.entries = self._new


def _size(entry: tuple[bytes, bytes]) -> int:
    return len(entry[0]) + len(entry[1]) + _ENTRY_OVERHEAD
