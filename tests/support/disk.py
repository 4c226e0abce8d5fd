"""A database's files. Every function takes the whole directory.

Data files are found by listing it, so that a test which copies, measures or searches a database
misses none. Only `lmdb_file` and `wal_file` single one out.
"""

import hashlib
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

import lmdb
import zstandard

from edgeckpt.storage.lmdb import extraction
from edgeckpt.storage.lmdb.header import PAGE_SIZE
from edgeckpt.storage.lmdb.marker import MARKER_KEY, Marker

_LMDB_FILE = "data.mdb"
_WAL_FILE = "data.wal"
_READER_TABLE = "lock.mdb"
_LOCKS = (_READER_TABLE, "writer.lock", "queue.lock")


def files(directory, *, locks=False):
    """The data files at any depth. With `locks`, every file."""
    assert Path(directory).is_dir(), f"{directory} is not a directory"
    found = sorted(path for path in Path(directory).rglob("*") if path.is_file())
    return [file for file in found if locks or file.name not in _LOCKS]


def exists(directory):
    """Whether a database has been published there. A draft does not count."""
    return Path(directory, _LMDB_FILE).exists()


def copy(source, target, *, locks=True, without=()):
    """Copy all but the names in `without`, and return `target`."""
    ignore = shutil.ignore_patterns(*without, *(() if locks else _LOCKS))
    return shutil.copytree(source, target, ignore=ignore, dirs_exist_ok=True)


def replace_files(source, target, how):
    """Put each data file of `source` in its place in `target`, by `how(file, place)`."""
    for file in files(source):
        how(file, Path(target, file.relative_to(source)))


def remove_locks(directory):
    for name in _LOCKS:
        Path(directory, name).unlink(missing_ok=True)


def all_bytes(directory):
    """Of every file, lock files too."""
    return b"".join(file.read_bytes() for file in files(directory, locks=True))


def shown(directory, secrets):
    """The strings that are in some file, as they are or in what decompresses from any offset."""
    raw = all_bytes(directory)
    found = [raw]
    for frame in re.finditer(re.escape(zstandard.FRAME_HEADER), raw):
        with suppress(zstandard.ZstdError):
            stream = zstandard.ZstdDecompressor().decompressobj()
            found.append(stream.decompress(raw[frame.start() : frame.start() + 200_000]))
    data = b"".join(found)
    return [secret for secret in secrets if secret.encode() in data]


def _digest(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def fingerprint(directory):
    """A digest of each data file, by name. Lock files are left out, since readers change them."""
    found = {str(file.relative_to(directory)): _digest(file) for file in files(directory)}
    assert found, f"{directory} has no data file"
    return found


def snapshot(directory, *, readers=True):
    """Like `fingerprint`, with lock files and directories too.

    Without `readers`, LMDB's table of readers counts only by its name.
    """
    return {
        str(path.relative_to(directory)): _digest(path)
        if path.is_file() and (readers or path.name != _READER_TABLE)
        else None
        for path in Path(directory).rglob("*")
    }


def size(directory, *, locks=False):
    return sum(file.stat().st_size for file in files(directory, locks=locks))


def allocated(directory):
    """The bytes in the blocks of every file."""
    return sum(file.stat().st_blocks * 512 for file in files(directory, locks=True))


def footprint(directory):
    """The directory and all in it, each by its length or its blocks, whichever is more."""
    entries = [Path(directory), *Path(directory).rglob("*")]
    statuses = map(os.stat, entries)
    return sum(max(each.st_size, getattr(each, "st_blocks", 0) * 512) for each in statuses)


def has_holes(directory):
    return any(status.st_blocks * 512 < status.st_size for status in map(os.stat, files(directory)))


def limit_that_stops_growth(directory):
    """For RLIMIT_FSIZE, to stand in for a full disk. The log can still grow, to the same size."""
    return Path(directory, _LMDB_FILE).stat().st_size


def lmdb_file(directory):
    """The file of LMDB's pages, for tests that parse, damage or plant it. It need not exist.

    It fails beside any other data file, which could hold what the test means to read or damage.
    """
    file = Path(directory, _LMDB_FILE)
    unknown = [str(other) for other in files(directory) if other != file]
    assert not unknown, f"unknown data files: {unknown}"
    return file


def wal_file(directory):
    """The write-ahead log, which exists while the database is being written, and after a crash."""
    return Path(directory, _WAL_FILE)


def format_of(directory):
    return extraction.find_marker(str(directory))[0].version


def set_format_1(directory):
    """For a closed database. Format 1 differs only in its marker."""
    old = Marker(1, extraction.find_marker(str(directory))[0].key_check)
    with (
        lmdb.open(str(lmdb_file(directory).parent), lib_version=1) as env,
        env.begin(write=True) as txn,
    ):
        txn.put(MARKER_KEY, old.pack())


def overwrite(directory, offset, data):
    with open(lmdb_file(directory), "r+b") as file:
        file.seek(offset)
        file.write(data)


def flip(directory, offset, bit=0):
    overwrite(directory, offset, bytes([lmdb_file(directory).read_bytes()[offset] ^ 1 << bit]))


def zero(directory, page):
    overwrite(directory, page * PAGE_SIZE, bytes(PAGE_SIZE))


def truncate(directory, length):
    os.truncate(lmdb_file(directory), length)
