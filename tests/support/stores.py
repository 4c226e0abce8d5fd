"""An index that needs no model, and ways to look at a store's rows."""

import random
import zlib

from edgeckpt.items import raw
from edgeckpt.storage.tables import BLOBS, ITEMS


def vector_of(text, dims=8):
    rng = random.Random(zlib.crc32(text.encode(errors="replace")))
    return [rng.gauss(0, 1) for _ in range(dims)]


def index_of(dims=8, fields=("text",)):
    return {
        "dims": dims,
        "embed": lambda texts: [vector_of(text, dims) for text in texts],
        "fields": list(fields),
    }


def problems_in(db):
    found, position = db.read(raw.verify)
    while position is not None:
        more, position = db.read(lambda txn, position=position: raw.verify(txn, position))
        found += more
    return found


def rows_in(db):
    return db.read(
        lambda txn: [key for t in (ITEMS, BLOBS) for key, _ in txn.scan_unverified(t, b"")]
    )


def keys_of(items):
    return [item.key for item in items]
