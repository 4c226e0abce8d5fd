"""Transactions over sorted tables of checksummed rows. It knows nothing of threads or items.

A write passes through `database`, `engine` and `writer`, and reaches the disk in `wal.tail`, or in
`lmdb.commit` if it is large.
"""

from edgeckpt.storage.codec import Cipher, Codec, Encoded
from edgeckpt.storage.database import Database, Hooks, StrPath, absolute
from edgeckpt.storage.encoding import Value
from edgeckpt.storage.engine import Engine
from edgeckpt.storage.space import Purpose
from edgeckpt.storage.transaction import Readable, Transaction, Writable

__all__ = [
    "Cipher",
    "Codec",
    "Database",
    "Encoded",
    "Engine",
    "Hooks",
    "Purpose",
    "Readable",
    "StrPath",
    "Transaction",
    "Value",
    "Writable",
    "absolute",
]
