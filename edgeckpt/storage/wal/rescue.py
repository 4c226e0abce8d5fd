"""Getting the sound records out of a log that may be damaged, missing or cut short."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from edgeckpt.storage.codec import Codec
from edgeckpt.storage.lmdb.marker import Marker
from edgeckpt.storage.wal import records
from edgeckpt.storage.wal.file import SIGNATURE, START, WAL_FILE
from edgeckpt.storage.wal.records import HEAD_BYTES, Operations


class Rescued(NamedTuple):
    before: list[Operations]  # the records up to the first that is lost
    after: list[Operations]  # the sound ones beyond it
    has_gap: bool


def rescue(codec: Codec, marker: Marker, *, is_last: bool) -> Rescued:
    """`marker` is the newest that can be read. `is_last` says that no later one was stored."""
    data = b""
    with suppress(FileNotFoundError):
        data = Path(codec.path, WAL_FILE).read_bytes()
    first = records.parse_head(data[START : START + HEAD_BYTES], START)
    # A later salt shows that the commit which these records follow has been lost.
    salt = max(marker.salt, first.salt) if first else marker.salt
    has_gap = salt != marker.salt
    if not (has_gap or (marker.has_log and (data or is_last))):
        return Rescued([], [], False)

    heads = list(records.find_heads(data, 0, salt))
    flushed = max([START if has_gap else marker.flushed, *(head.flushed for _, head in heads)])
    rescued, end = Rescued([], [], False), START
    is_cut = not (heads or data.startswith(SIGNATURE))  # or it has been wiped
    for offset, head in heads:
        body = data[offset + HEAD_BYTES : offset + HEAD_BYTES + head.length]
        is_cut |= len(body) < head.length
        if offset > end >= flushed:
            break  # a torn end, as after any power cut
        if head.length and head.matches(body):
            has_gap |= offset != end
            (rescued.after if has_gap else rescued.before).append(records.decode(codec, body)[1])
            end = offset + HEAD_BYTES + head.length
    is_cut |= len(data) < end + HEAD_BYTES
    lost_calls = bool(rescued.after) or is_cut or end < flushed
    return rescued._replace(has_gap=lost_calls)
