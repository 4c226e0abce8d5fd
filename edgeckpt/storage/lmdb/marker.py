"""The record that makes an LMDB file one of our databases, and ties it to its write-ahead log."""

import os
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

from edgeckpt.errors import FormatError, damaged
from edgeckpt.storage import encoding

FORMAT_VERSION = 2
MARKER_KEY = b"edgeckpt"  # in LMDB's main database


class Marker(NamedTuple):
    """Format 1 has no log, and stores only the first two fields."""

    version: int
    key_check: bytes | None
    salt: bytes = bytes(8)  # of the log's records that follow this commit
    flushed: int = 0  # the log is on disk at least up to here; 0 if there is no log
    writes: int = 0  # how many calls had changed rows when the salt was made
    database_id: bytes = b""  # random; backups and salvaged copies have the same
    lineage: bytes = b""  # random; only a file that is made to take this one's place has the same

    @classmethod
    def new(cls, key_check: bytes | None, database_id: bytes = b"") -> "Marker":
        database_id, lineage = database_id or os.urandom(16), os.urandom(8)
        return cls(FORMAT_VERSION, key_check, database_id=database_id, lineage=lineage)

    def of_backup(self) -> "Marker":
        return self._replace(lineage=os.urandom(8))

    def continues(self, earlier: "Marker") -> bool:
        """Whether a process that had the `earlier` file open may go on with this one."""
        return self.key_check == earlier.key_check and earlier.lineage in (b"", self.lineage)

    @property
    def has_log(self) -> bool:
        return self.flushed > 0

    def restarted(self, flushed: int, writes: int) -> "Marker":
        """For a commit that leaves the log empty. Salts count up, so salvage can order them."""
        count = (int.from_bytes(self.salt[:4], "big") + 1) % (1 << 32)
        salt = count.to_bytes(4, "big") + os.urandom(4)
        current = self if self.lineage else Marker.new(self.key_check, self.database_id)
        return current._replace(salt=salt, flushed=flushed, writes=writes)

    def pack(self) -> bytes:
        body = encoding.pack(self[:2] if self.version == 1 else self)
        return body + crc32(body).to_bytes(4, "little")


def is_sound(record: bytes) -> bool:
    return crc32(record[:-4]).to_bytes(4, "little") == record[-4:]


@lru_cache(16)  # every read parses it
def parse(directory: str, record: bytes) -> Marker:
    """Raises if the record is damaged, or is of a later format."""
    if not (record and is_sound(record)):
        raise damaged(directory, "its format record fails its checksum")
    fields = encoding.unpack(record[:-4])
    if fields[0] not in range(1, FORMAT_VERSION + 1):
        raise FormatError(
            f"{directory} has format version {fields[0]}, and this edgeckpt reads up to "
            f"{FORMAT_VERSION}. Upgrade edgeckpt."
        )
    return Marker(*fields)
