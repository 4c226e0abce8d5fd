"""Reading the log up to its end, and telling a torn end from damage.

Readers, writers and recovery all use `follow`. Recovery is nothing more than that.
"""

from typing import NamedTuple

from edgeckpt.errors import damaged
from edgeckpt.storage.codec import Codec
from edgeckpt.storage.lmdb.marker import Marker
from edgeckpt.storage.overlay import EMPTY, Changes, Overlay
from edgeckpt.storage.wal import records
from edgeckpt.storage.wal.file import LARGEST, START, WAL_FILE, WalFile
from edgeckpt.storage.wal.records import HEAD_BYTES


class Tail(NamedTuple):
    """The log as far as it has been read. It never changes, so no interrupt leaves half of one."""

    salt: bytes = b""
    writes: int = 0  # the marker's count, and one for each record
    file: WalFile | None = None  # None while the database has no log
    overlay: Overlay = EMPTY  # what the records have changed
    end: int = START  # of the last record
    flushed: int = START  # the heads say that the file is on disk up to here
    claim: int = 0  # the bytes by which folding the records may grow LMDB's live pages
    seal: bytes = b""  # found at `end`, which shows that nothing has been torn there

    @property
    def is_empty(self) -> bool:
        return self.end == START

    def is_current(self, marker: Marker) -> bool:
        """Whether this is the whole log of `marker`. Any later record overwrites the seal."""
        salt, writes, file, _, end, _, _, seal = self
        if salt != marker.salt:
            return False
        if file is None:
            return not marker.flushed and writes == marker.writes
        return bool(seal) and end >= marker.flushed > 0 and file.holds(end, seal)

    def flushed_end(self) -> int:
        """How far the file is known to be on disk."""
        salt, end = self.file.last_flush if self.file else (None, 0)
        return end if end > self.flushed and salt == self.salt else self.flushed

    def next_record(self, body: bytes, changes: Changes, claim: int) -> tuple[bytes, "Tail"]:
        """A record and its seal, to be written at `end`, and the tail after that."""
        salt, writes, file, overlay, start, _, _, _ = self
        end, flushed = start + HEAD_BYTES + len(body), self.flushed_end()
        seal = records.frame(salt, end, flushed)
        after = Tail(
            salt, writes + 1, file, overlay.with_changes(changes), end, flushed, claim, seal
        )
        return records.frame(salt, start, flushed, body) + seal, after

    def write_seal(self) -> None:
        """Write down how far the file is flushed. Hold the writer's lock."""
        assert self.file
        self.file.write(self.end, records.frame(self.salt, self.end, self.flushed_end()))


def follow(tail: Tail, marker: Marker, codec: Codec, *, writable: bool) -> Tail:
    """Go on from `tail`, or from the start if `marker` has another salt.

    Without the writer's lock, the result and any `CorruptionError` hold only if LMDB has not
    committed since `marker` was read.
    """
    if not marker.has_log:
        return Tail(marker.salt, marker.writes)
    is_new = tail.salt != marker.salt or tail.file is None
    if is_new:
        usable = tail.file if tail.file and tail.file.is_usable() else None
        file = usable or WalFile.open(codec.path, writable=writable)
        tail = Tail(marker.salt, marker.writes, file)
    tail = _read_records(tail, codec)
    if tail.seal and not is_new and tail.end >= marker.flushed:
        return tail

    # Unflushed sectors land in any order, so a later record proves only what it says was flushed.
    assert tail.file
    later = records.find_heads(tail.file.read(tail.end, LARGEST), tail.end, tail.salt)
    flushed = max([marker.flushed, *(head.flushed for _, head in later)])
    tail = _read_records(tail, codec)  # a writer may have been in the middle of one
    if tail.end < flushed:
        raise damaged(codec.path, f"the record at byte {tail.end:,} of {WAL_FILE} is unreadable")
    return tail


def _read_records(tail: Tail, codec: Codec) -> Tail:
    """Up to the first thing that is not a whole record."""
    salt, writes, file, overlay, end, flushed, claim, _ = tail
    assert file

    def read(offset: int, length: int) -> bytes:
        if len(data := file.read(offset, length)) < length:
            raise damaged(codec.path, f"{WAL_FILE} is cut short")
        return data

    while (head := records.parse_head(found := read(end, HEAD_BYTES), end)) and head.salt == salt:
        flushed = max(flushed, head.flushed)
        if not head.length:
            return Tail(salt, writes, file, overlay, end, flushed, claim, found)
        if not head.matches(body := read(end + HEAD_BYTES, head.length)):
            break
        claim, operations = records.decode(codec, body)
        changes = records.changes_of(operations, overlay)
        if len(changes) < len(operations):
            raise damaged(codec.path, f"the record at byte {end:,} of {WAL_FILE} is out of place")
        overlay, end = overlay.with_changes(changes), end + HEAD_BYTES + head.length
        writes += 1
    return Tail(salt, writes, file, overlay, end, flushed, claim)
