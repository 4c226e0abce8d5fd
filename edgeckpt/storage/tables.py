"""The tables, each an LMDB sub-database. docs/format.md gives their keys and records."""

from typing import NamedTuple


class Table(NamedTuple):
    name: str
    tag: bytes  # one byte that tells this table's keys from the others' in checksums and in memory
    linked: bool  # each row has a checksum of the next row's key, so a missing row is noticed
    encoded: bool  # values are compressed, and encrypted when the database is

    @property
    def record_key(self) -> bytes:
        """Where LMDB's main database describes this table."""
        return self.name.encode() + b"\0"


CATALOG = Table("catalog", b"a", linked=True, encoded=False)
CHECKPOINTS = Table("checkpoints", b"c", linked=True, encoded=False)
WRITES = Table("writes", b"w", linked=True, encoded=False)
TRANSCRIPTS = Table("transcripts", b"t", linked=True, encoded=False)
BLOCKS = Table("blocks", b"b", linked=False, encoded=True)
ITEMS = Table("items", b"i", linked=True, encoded=False)
BLOBS = Table("blobs", b"o", linked=False, encoded=True)

TABLES = (CATALOG, CHECKPOINTS, WRITES, TRANSCRIPTS, BLOCKS, ITEMS, BLOBS)
BY_TAG = {table.tag: table for table in TABLES}

# The catalog row that holds the size cap in bytes. Each commit reads it.
CAP_KEY = b"!cap"

# In ITEMS and BLOBS, the cache's keys start with this, and the store's sort after them.
CACHE_PREFIX, AFTER_CACHE = b"c", b"d"


def is_cache_row(table: Table, key: bytes) -> bool:
    return table in (ITEMS, BLOBS) and key.startswith(CACHE_PREFIX)
