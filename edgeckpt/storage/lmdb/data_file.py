"""Making a data file as a draft, which is then renamed, so a power cut leaves all or nothing."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import lmdb

from edgeckpt.errors import disk_full, no_address_space
from edgeckpt.storage.lmdb import header, links
from edgeckpt.storage.lmdb.marker import MARKER_KEY, Marker
from edgeckpt.storage.locks import DirectoryLock
from edgeckpt.storage.tables import TABLES, Table
from edgeckpt.system import files, process

DRAFT_FILE = "data.mdb.draft"
_COMMIT_BYTES = 8 << 20  # bounds the memory that a copy needs
_MEMORY_MARGIN = 1 << 20

Content = Callable[[Table], Iterable[tuple[bytes, bytes]]]


def require_memory(values: Sequence[bytes | None], pages: int) -> None:
    """Raise `MemoryError` unless LMDB could write `values` to a table that has `pages`.

    LMDB keeps the pages of a commit in memory, and crashes if it cannot allocate one. A small
    commit is not tested, since it reuses the memory of the commit before.
    """
    sizes = [len(value or b"") for value in values]
    in_pages = sum([size + min(size + 100, header.PAGE_SIZE) for size in sizes])
    needed = in_pages + min(len(sizes), pages) * header.PAGE_SIZE + 2 * max(sizes, default=0)
    if needed > _MEMORY_MARGIN // 4:
        process.require_memory(needed + _MEMORY_MARGIN)


def exists(directory: str) -> bool:
    try:
        os.stat(os.path.join(directory, header.DATA_FILE))
    except FileNotFoundError:
        if os.path.isfile(directory):  # Windows has one error for both
            raise NotADirectoryError(directory) from None
        return False
    return True


def create(directory: str, draft: Callable[[], object]) -> bool:
    """Publish what `draft` writes, unless `directory` has a database by then."""
    directory_lock = DirectoryLock(directory)
    try:
        while not exists(directory):
            if not directory_lock.take(wait=False):
                time.sleep(0.005)
            elif not exists(directory):
                draft()
                publish_draft(directory)
                return True
        return False
    finally:
        directory_lock.let_go()


def create_empty(directory: str, marker: Marker) -> None:
    files.make_directory(directory)
    create(directory, lambda: write_draft(directory, marker, _no_rows))


def _no_rows(table: Table) -> Iterable[tuple[bytes, bytes]]:
    return [(links.SENTINEL, links.empty_sentinel(table))] if table.linked else []


def write_draft(
    directory: str, marker: Marker, content: Content, order: Sequence[Table] = TABLES
) -> int:
    """Build a whole file under a temporary name. Nobody else may be writing one there.

    Rows are written one by one, since LMDB's own copy carries over traces of deleted keys.
    Returns how many pages the tables take.
    """
    draft = os.path.join(directory, DRAFT_FILE)
    remove_draft(directory)
    try:
        _open_draft(draft).close()
        with open(draft, "r+b") as file:
            pages = header.with_small_pages(file.read(header.PAGE_SIZE))
            file.seek(0)
            file.write(pages)
            file.truncate()
        with _open_draft(draft) as env:
            with _translate_write_errors(directory), env.begin(write=True) as txn:
                txn.put(MARKER_KEY, marker.pack())
                handles = {table: env.open_db(table.name.encode(), txn=txn) for table in TABLES}
            for chunk in _chunks(content, order):
                with _translate_write_errors(directory):
                    _append(env, handles, chunk)
            with env.begin() as txn:
                trees = [txn.stat(handle) for handle in handles.values()]
        with open(draft, "r+b") as file:
            files.sync_written_through(file.fileno())
    except BaseException:
        remove_draft(directory)
        raise
    return sum(tree["branch_pages"] + tree["leaf_pages"] + tree["overflow_pages"] for tree in trees)


def publish_draft(directory: str) -> None:
    draft = os.path.join(directory, DRAFT_FILE)
    files.rename_durably(draft, os.path.join(directory, header.DATA_FILE))


def remove_draft(directory: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(os.path.join(directory, DRAFT_FILE))


def _open_draft(draft: str) -> lmdb.Environment:
    os.close(files.open_file(draft, os.O_RDWR | os.O_CREAT))  # fails more clearly than LMDB
    with _translate_write_errors(os.path.dirname(draft)):
        path: Any = os.fsencode(draft)  # LMDB takes text only if it is UTF-8
        return lmdb.open(path, subdir=False, lock=False, max_dbs=len(TABLES), lib_version=1)


@contextmanager
def _translate_write_errors(directory: str) -> Iterator[None]:
    try:
        yield
    except lmdb.MemoryError as error:
        raise no_address_space(directory) from error
    except lmdb.Error as error:
        raise disk_full(directory, error) from error


def _chunks(content: Content, order: Sequence[Table]) -> Iterator[list[tuple[Table, bytes, bytes]]]:
    chunk, size = [], 0
    for table in order:
        for key, value in content(table):
            chunk.append((table, key, value))
            size += len(key) + len(value) + 100
            if size > _COMMIT_BYTES:
                yield chunk
                chunk, size = [], 0
    yield chunk


def _append(env: Any, handles: dict[Table, Any], chunk: list[tuple[Table, bytes, bytes]]) -> None:
    needed = sum(2 * (len(key) + len(value)) + 64 for _, key, value in chunk)
    env.set_mapsize((env.info()["last_pgno"] + 1024) * header.PAGE_SIZE + 2 * needed)
    require_memory([value for _, _, value in chunk], 0)
    with env.begin(write=True) as txn:
        for table, key, value in chunk:
            # Appending packs the pages full. It fails only for a key that is out of order.
            if not txn.put(key, value, append=True, db=handles[table]):
                txn.put(key, value, db=handles[table])
