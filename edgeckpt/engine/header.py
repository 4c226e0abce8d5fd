"""A look at the head of data.mdb before LMDB is trusted with it.

LMDB takes an empty file for a new database, and serves the previous commit when one bit of a
meta page has flipped. Reading the pages here also means that a foreign or newer file is refused
with nothing on disk touched. The layouts are those of LMDB 1.0, in this machine's word size.
"""

import os
from struct import Struct
from struct import error as StructError
from typing import NamedTuple
from zlib import crc32

from edgeckpt import keys
from edgeckpt.codec import damaged
from edgeckpt.errors import CorruptionError, EdgeError, FormatError

FORMAT_VERSION = 1
MARKER_KEY = b"edgeckpt"  # in LMDB's main database
DATA_FILE = "data.mdb"
LOCK_FILE = "writer.lock"  # made only beside a database of ours

# A 16 KiB kernel would give new files 16 KiB pages, and every commit four times the bytes.
PAGE_SIZE = 4096

_MAGIC = 0xBEEFC0DE
_LMDB_FORMAT = 3
_PAGE = Struct("@NNHHHH")  # number, transaction, padding, flags, lower, upper
_TREE = "IHHNNNNN"  # padding, flags, depth, branch, leaf and overflow pages, entries, root
_META = Struct(f"@NNHHHH IIPN {_TREE} {_TREE} NN")
_NODE = Struct("@HHHH")  # value size (low, high), flags, key size
_LEAF = 0x02


class Meta(NamedTuple):
    magic: int
    version: int
    page_size: int
    free_root: int
    root: int
    last_page: int
    transaction: int

    @classmethod
    def parse(cls, page: bytes) -> "Meta":
        fields = _META.unpack_from(page)
        return cls(fields[6], fields[7], fields[10], fields[17], *fields[25:])


def marker(key_check: bytes | None) -> bytes:
    """The record that makes a database ours: format version, key check and a checksum."""
    body = keys.pack([FORMAT_VERSION, key_check])
    return body + crc32(body).to_bytes(4, "little")


def with_small_pages(first_page: bytes) -> bytes:
    """The two meta pages of an empty database, given LMDB's own for any page size."""
    fields = list(_META.unpack_from(first_page))
    fields[10] = PAGE_SIZE
    return b"".join(_META.pack(n, *fields[1:]).ljust(PAGE_SIZE, b"\0") for n in (0, 1))


def inspect(directory: str) -> bytes | None:
    """Raise unless `directory` holds a sound database that we can read. Return its key check."""
    with open(os.path.join(directory, DATA_FILE), "rb", buffering=0) as file:
        while True:
            metas = os.pread(file.fileno(), 2 * PAGE_SIZE, 0)
            try:
                return _inspect(directory, file.fileno(), metas)
            except EdgeError:
                if metas == os.pread(file.fileno(), 2 * PAGE_SIZE, 0):
                    raise  # otherwise a live writer moved on while we were looking


def _inspect(directory: str, descriptor: int, pages: bytes) -> bytes | None:
    if len(pages) < 2 * PAGE_SIZE:
        raise damaged(directory, f"{DATA_FILE} is empty or cut short")
    metas = Meta.parse(pages), Meta.parse(pages[PAGE_SIZE:])
    sound = [meta[:3] == (_MAGIC, _LMDB_FORMAT, PAGE_SIZE) for meta in metas]
    if not any(sound):
        raise _unrecognized(directory, pages)
    if not all(sound):
        raise damaged(directory, "one of its two meta pages is unreadable")
    older, newest = sorted(metas, key=lambda meta: meta.transaction)
    record = _find_marker(_read_page(descriptor, newest.root))
    if record is None:
        raise _unrecognized(directory, pages)
    if crc32(record[:-4]).to_bytes(4, "little") != record[-4:]:
        raise damaged(directory, "its format record fails its checksum")
    version, key_check = keys.unpack(record[:-4])[:2]
    if version != FORMAT_VERSION:
        raise FormatError(
            f"{directory} has format version {version}, and this edgeckpt reads "
            f"{FORMAT_VERSION}. Upgrade edgeckpt."
        )
    # Every commit writes a new root page, stamped with its number. Transaction 0 has none.
    for meta in (newest, older) if older.transaction else (newest,):
        if _PAGE.unpack_from(_read_page(descriptor, meta.root))[:2] != (
            meta.root,
            meta.transaction,
        ):
            raise damaged(directory, "a meta page does not match the commit that it names")
    if newest.transaction != older.transaction + 1:
        raise damaged(directory, "its meta pages do not name consecutive commits")
    return key_check  # type: ignore[no-any-return]


def _read_page(descriptor: int, page: int) -> bytes:
    """Zeros stand for what lies outside the file."""
    inside = page * PAGE_SIZE < os.fstat(descriptor).st_size
    data = os.pread(descriptor, PAGE_SIZE, page * PAGE_SIZE) if inside else b""
    return data.ljust(PAGE_SIZE, b"\0")


def _find_marker(page: bytes) -> bytes | None:
    *_, flags, lower, _ = _PAGE.unpack_from(page)
    try:
        for offset in Struct(f"@{lower // 2}H").unpack_from(page, _PAGE.size):
            size, _, _, key_size = _NODE.unpack_from(page, _PAGE.size + offset)
            start = _PAGE.size + offset + _NODE.size
            if flags & _LEAF and page[start : start + key_size] == MARKER_KEY:
                return page[start + key_size : start + key_size + size]
    except StructError:
        pass
    return None


def _unrecognized(directory: str, pages: bytes) -> FormatError | CorruptionError:
    other_word_size = 16 if _PAGE.size == 24 else 24
    if Struct("@II").unpack_from(pages, other_word_size) == (_MAGIC, _LMDB_FORMAT):
        return FormatError(
            f"{directory} was written with another word size (32 or 64 bits). "
            "Run `edgeckpt export` where it was written, and `edgeckpt import` here."
        )
    if os.path.exists(os.path.join(directory, LOCK_FILE)):
        return damaged(directory, f"the head of {DATA_FILE} is unreadable")
    return FormatError(
        f"{directory} holds data that is not an edgeckpt database, or is damaged past "
        "recognition. Choose another path; `edgeckpt import` reads other savers' data."
    )
