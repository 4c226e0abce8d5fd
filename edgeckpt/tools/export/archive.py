"""The export file: a signature, a version, and frames of msgpack records.

    frame = length (4 bytes, big-endian), CRC-32 of those (4), body, digest (16)

Each digest covers the one before it, so frames cannot be dropped or swapped. The first body is the
key check, and the last is empty. The others are compressed, and encrypted if there is a key check.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import asdict
from hashlib import blake2b
from struct import Struct
from typing import Any, BinaryIO, Final
from zlib import crc32

from edgeckpt.checkpoints.catalog import ThreadRecord
from edgeckpt.errors import CorruptionError, FormatError
from edgeckpt.storage import Cipher, Codec, encoding

SIGNATURE = b"edgeckpt export\n"
VERSION = 1

# A record is (kind, content). A thread's record is followed by its rows, and then by END.
THREAD, ROW, END, ITEM = "thread", "row", "end", "item"

# The format names the fields of a `ThreadRecord`, so a field that is renamed needs an entry here.
_STORED_AS = {"tombstones": "hidden", "has_garbage": "littered"}
_FRAME_BYTES = 1_000_000
_HEAD = Struct(">II")
_DIGEST = 16
_START = SIGNATURE + VERSION.to_bytes(2, "big")


class Writer:
    def __init__(self, file: BinaryIO, codec: Codec) -> None:
        self._file, self._codec = file, codec
        self._records: list[bytes] = []
        self._size = 0
        self._digest = _START
        file.write(_START)
        self._frame(encoding.pack([codec.key_check()]))

    def add(self, kind: str, content: Any = None) -> None:
        self._records.append(encoding.pack((kind, content)))
        self._size += len(self._records[-1])
        if self._size >= _FRAME_BYTES:
            self._flush()

    def savepoint(self) -> Callable[[], None]:
        """Returns a function that takes back all that is added after this call."""
        position, digest, size = self._file.tell(), self._digest, self._size
        records, count = self._records, len(self._records)

        def rollback() -> None:
            if self._file.tell() != position:
                self._file.seek(position)
                self._file.truncate()
            del records[count:]
            self._digest, self._records, self._size = digest, records, size

        return rollback

    def finish(self) -> None:
        self._flush()
        self._frame(b"")

    def _flush(self) -> None:
        if self._records:
            array = b"\xdd" + len(self._records).to_bytes(4, "big")  # msgpack's array header
            self._frame(self._codec.encode(b"".join([array, *self._records])))
            self._records, self._size = [], 0

    def _frame(self, body: bytes) -> None:
        self._digest = _chain(self._digest, body)
        self._file.write(_HEAD.pack(len(body), crc32(len(body).to_bytes(4, "big"))))
        self._file.write(body)
        self._file.write(self._digest)


class Reader:
    """Verifies the whole file first, so that nothing is imported from a damaged one."""

    kind: Final = "export"

    def __init__(self, path: str, file: BinaryIO, cipher: Cipher | None) -> None:
        self._path, self._file = path, file
        self.size = os.fstat(file.fileno()).st_size
        frames = self._frames()
        key_check = encoding.unpack(next(frames))[0]
        self._codec = Codec(path, None if key_check is None else cipher)
        self._codec.require_key(key_check)
        for _ in frames:
            pass

    @property
    def position(self) -> int:
        return self._file.tell()

    def records(self) -> Iterator[tuple[str, Any]]:
        frames = self._frames()
        next(frames)
        for body in frames:
            yield from encoding.unpack(self._codec.decode(body))

    def _frames(self) -> Iterator[bytes]:
        self._file.seek(0)
        digest = self._read(len(_START))
        if (version := int.from_bytes(digest[len(SIGNATURE) :], "big")) != VERSION:
            raise FormatError(
                f"{self._path} is an export of format version {version}, and this edgeckpt reads "
                f"{VERSION}. Upgrade edgeckpt."
            )
        while True:
            start = self.position
            length, check = _HEAD.unpack(self._read(_HEAD.size))
            if check != crc32(length.to_bytes(4, "big")):
                raise self._damaged(start)
            body = self._read(length)
            digest = _chain(digest, body)
            if digest != self._read(_DIGEST):
                raise self._damaged(start)
            if not body:
                break
            yield body
        if self.position != self.size:
            raise self._damaged(self.position)

    def _read(self, length: int) -> bytes:
        if self.position + length > self.size or len(data := self._file.read(length)) < length:
            raise FormatError(
                f"{self._path} is truncated: the export breaks off after {self.size:,} bytes. "
                "Copy it again, or export again."
            )
        return data

    def _damaged(self, position: int) -> CorruptionError:
        return CorruptionError(
            f"{self._path} is damaged: it fails its checksum from byte {position:,}. "
            "Copy it again, or export again."
        )


def thread_fields(record: ThreadRecord) -> dict[str, Any]:
    return {_STORED_AS.get(name, name): value for name, value in asdict(record).items()}


def thread_record(fields: dict[str, Any]) -> ThreadRecord:
    names = {stored: name for name, stored in _STORED_AS.items()}
    return ThreadRecord(**{names.get(stored, stored): value for stored, value in fields.items()})


def _chain(digest: bytes, body: bytes) -> bytes:
    state = blake2b(digest, digest_size=_DIGEST)
    state.update(body)
    return state.digest()
