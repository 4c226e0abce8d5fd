"""The meta pages and the format marker of data.mdb, which are checked before LMDB opens it.

LMDB takes an empty file for a new database, and serves the previous commit when one bit of a
meta page has flipped. Reading the pages here also means that a foreign or newer file is refused
with nothing on disk touched.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from struct import Struct
from typing import Any, NamedTuple

from edgeckpt.errors import CorruptionError, EdgeError, FormatError, damaged
from edgeckpt.storage.lmdb import marker
from edgeckpt.storage.lmdb.marker import MARKER_KEY, Marker
from edgeckpt.storage.lmdb.pages import HEAD, NO_PAGE, WORD, PageFile, Tree
from edgeckpt.storage.lmdb.pages import PAGE_SIZE as PAGE_SIZE
from edgeckpt.storage.tables import TABLES
from edgeckpt.system import files

DATA_FILE = "data.mdb"
LOCK_FILE = "writer.lock"  # made only beside a database of ours

_SIGNATURE = 0xBEEFC0DE, 3  # LMDB's magic number and format version
_TREE = "IHHNNNNN"
_META = Struct(f"@NNHHHH IIPN {_TREE} {_TREE} NN")
COMMITS = Struct(f"@{_META.size - WORD.size}xN{PAGE_SIZE - WORD.size}xN")
_MAX_UNWRITTEN = 1 << 18  # pages past the end of the file; a commit leaves a few at most


class Meta(NamedTuple):
    """A meta page: the roots of one commit. Salvage makes one up where the real ones are lost."""

    transaction: int
    last_page: int
    main: Tree
    free: Tree = Tree()  # its `padding` holds the page size
    is_recognized: bool = False  # it was read from a page with LMDB's signature

    @classmethod
    def parse(cls, page: bytes) -> "Meta":
        fields = _META.unpack_from(page)
        free, main, (last_page, txn_id) = Tree(*fields[10:18]), Tree(*fields[18:26]), fields[26:]
        return cls(txn_id, last_page, main, free, fields[6:8] == _SIGNATURE)


@contextmanager
def open_pages(directory: str) -> Iterator[PageFile]:
    with open(os.path.join(directory, DATA_FILE), "rb", buffering=0) as file:
        yield PageFile(file.fileno())


def read_metas(file: PageFile) -> list[Meta]:
    """Those of the two meta pages that can be recognized, the newer first."""
    metas = (Meta.parse(file.read(number)) for number in (0, 1))
    return sorted((meta for meta in metas if meta.is_recognized), reverse=True)


def last_commit(metas: Any) -> int:
    """The higher number in a buffer that has the two meta pages."""
    return int(max(COMMITS.unpack_from(metas)))


def meta_of(file: PageFile, txn_id: int) -> Meta | None:
    """None if a later commit has taken its place, or is taking it."""
    page, again = (file.read(txn_id % 2, _META.size) for _ in range(2))
    meta = Meta.parse(page)
    return meta if meta.transaction == txn_id and page == again else None


def with_small_pages(first_page: bytes) -> bytes:
    """The two meta pages of an empty database, given LMDB's own for any page size."""
    fields = list(_META.unpack_from(first_page))
    fields[10] = PAGE_SIZE
    return b"".join(_META.pack(n, *fields[1:]).ljust(PAGE_SIZE, b"\0") for n in (0, 1))


def forget_failed_commit(descriptor: int) -> None:
    """Call it after a commit has failed, with the writer's lock still held.

    When LMDB cannot write a meta page, it leaves the new roots there under the old number, which
    is just how a flipped bit in that number looks. So that page is given the last good roots.
    """
    file = PageFile(descriptor)
    older, newest = sorted(
        (Meta.parse(file.read(n)) for n in (0, 1)), key=attrgetter("transaction")
    )
    if file.txn_id(older.main.root) == newest.transaction + 1:
        slot = older.transaction % 2
        fields = _META.unpack_from(file.read(1 - slot))[1:-1]
        files.write_at(descriptor, _META.pack(slot, *fields, older.transaction), slot * PAGE_SIZE)
        files.sync(descriptor)


def inspect(directory: str) -> Marker:
    """Raise unless `directory` holds a sound database that we can read."""
    with open(os.path.join(directory, DATA_FILE), "rb", buffering=0) as file:
        while True:
            metas = files.read_at(file.fileno(), 2 * PAGE_SIZE, 0)
            try:
                return _inspect(directory, PageFile(file.fileno()), metas)
            except EdgeError:
                if metas == files.read_at(file.fileno(), 2 * PAGE_SIZE, 0):
                    raise  # otherwise a writer has committed meanwhile, so read them again


def _inspect(directory: str, file: PageFile, pages: bytes) -> Marker:
    if len(pages) < 2 * PAGE_SIZE:
        raise damaged(directory, f"{DATA_FILE} is empty or cut short")
    metas = Meta.parse(pages), Meta.parse(pages[PAGE_SIZE:])
    sound = [meta.is_recognized and meta.free.padding == PAGE_SIZE for meta in metas]
    if not any(sound):
        raise _unrecognized(directory, pages)
    if not all(sound):
        raise damaged(directory, "one of its two meta pages is unreadable")
    older, newest = sorted(metas, key=attrgetter("transaction"))
    records = file.main_records(newest.main.root)
    if not isinstance(record := records.get(MARKER_KEY), bytes):
        if _was_ours(file, older, newest):
            raise damaged(directory, "it is cut short, or its list of tables is unreadable")
        raise _unrecognized(directory, pages)
    found = marker.parse(directory, record)
    _require_latest(directory, file, older, newest)
    for table in TABLES:
        tree = records.get(table.record_key)
        if not isinstance(tree, Tree) or tree.flags:
            raise damaged(directory, f"the record of its table of {table.name} is unreadable")
    return found


def _require_latest(directory: str, file: PageFile, older: Meta, newest: Meta) -> None:
    """Every commit writes a new root page, which records the id of its transaction."""
    if (
        file.txn_id(newest.main.root) != newest.transaction
        or file.txn_id(older.main.root) == newest.transaction + 1
    ):
        raise damaged(directory, "a meta page does not match the commit that it names")
    if newest.transaction != older.transaction + 1:
        raise damaged(directory, "its meta pages do not name consecutive commits")
    if (
        newest.main.flags
        or newest.free.flags != older.free.flags
        or newest.last_page > max(older.last_page, file.count()) + _MAX_UNWRITTEN
    ):
        raise damaged(directory, "its newest meta page is unreadable")


def _was_ours(file: PageFile, older: Meta, newest: Meta) -> bool:
    """Tells damage from another program's sound LMDB file, when there is no marker."""
    if newest.main.root != NO_PAGE and file.txn_id(newest.main.root) != newest.transaction:
        return True
    roots = file.read(newest.main.root), file.read(older.main.root)
    return any(all(table.record_key in root for table in TABLES) for root in roots)


def _unrecognized(directory: str, pages: bytes) -> FormatError | CorruptionError:
    other_word_size = 16 if HEAD.size == 24 else 24
    if Struct("@II").unpack_from(pages, other_word_size) == _SIGNATURE:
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
