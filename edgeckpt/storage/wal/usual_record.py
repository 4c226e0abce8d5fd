"""The short way for the usual call: its claim, its record and the next tail, in one C function.

The twin is the general way: `Room.add_claim`, `records.encode` and `Tail.next_record`.
"""

import zlib
from functools import partial

from edgeckpt.storage import overlay
from edgeckpt.storage.codec import Codec
from edgeckpt.storage.wal import records
from edgeckpt.storage.wal.room import LINKED_TAGS, Room
from edgeckpt.storage.wal.tail import Tail
from edgeckpt.system import native


def usual_record(
    tail: Tail, changes: overlay.Changes, room: Room, codec: Codec, deferred: bool
) -> tuple[bytes, Tail] | None:
    """What to write at `tail.end`, and the tail after that. It changes nothing.

    None unless the log is sound, and both files have room for the rows in places already claimed.
    """
    return None


if _c := native.load("edgeckpt.storage._rows"):
    _NAMES = {
        "LARGEST_RECORD": records.LARGEST_RECORD,
        "LINKED_TAGS": LINKED_TAGS,
        "MOST_RECENT": overlay.MOST_RECENT,
        "crc32": zlib.crc32,
        "encode_body": records.encode_body,
    }
    usual_record = partial(_c.usual_record, _NAMES)
