"""The tables, each an LMDB sub-database. docs/format.md gives their keys and records."""

from typing import NamedTuple


class Table(NamedTuple):
    name: str
    tag: bytes  # one byte that tells this table's keys from the others' in checksums and in memory
    linked: bool  # each row has a checksum of the next row's key, so a missing row is noticed
    packed: bool  # values are compressed, and encrypted when the database is

    @property
    def record_key(self) -> bytes:
        """Where LMDB's main database describes this table."""
        return self.name.encode() + b"\0"


CATALOG = Table("catalog", b"a", linked=True, packed=False)
CHECKPOINTS = Table("checkpoints", b"c", linked=True, packed=False)
WRITES = Table("writes", b"w", linked=True, packed=False)
TRANSCRIPTS = Table("transcripts", b"t", linked=True, packed=False)
BLOCKS = Table("blocks", b"b", linked=False, packed=True)
ITEMS = Table("items", b"i", linked=True, packed=False)
BLOBS = Table("blobs", b"o", linked=False, packed=True)

TABLES = (CATALOG, CHECKPOINTS, WRITES, TRANSCRIPTS, BLOCKS, ITEMS, BLOBS)
BY_TAG = {table.tag: table for table in TABLES}

# The catalog row that holds the size cap in bytes. Each commit reads it.
CAP_KEY = b"!cap"
