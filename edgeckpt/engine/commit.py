"""One durable commit, within the room that the disk and the size cap leave.

Deleting needs free pages too, because LMDB copies a page to change it. So an ordinary commit must
leave some: inside the file, where no other program can take them, and under the cap.
"""

import os
import resource
import time
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import lmdb

from edgeckpt import keys
from edgeckpt.codec import Codec
from edgeckpt.engine import files
from edgeckpt.engine.environment import Environment
from edgeckpt.engine.header import MARKER_KEY, PAGE_SIZE
from edgeckpt.engine.layer import Layer
from edgeckpt.engine.readers import LOCK_FILE_BYTES
from edgeckpt.engine.rows import Change
from edgeckpt.engine.snapshot import OWN_PAGES, Snapshot, Tally
from edgeckpt.engine.tables import BY_TAG, CAP_KEY, CATALOG, TABLES, Table
from edgeckpt.errors import StorageFullError

MIN_CAP = 500_000  # an empty database, the headroom, and as much again for data
_RESERVE = 40 * PAGE_SIZE  # a deletion copies a path or two of pages in each table
_GROWTH = 4 * PAGE_SIZE
_OUTSIDE_THE_FILE = LOCK_FILE_BYTES + 2 * PAGE_SIZE  # the directory; the file system's index
_READER_PATIENCE = 2.0

Work = list[tuple[Table, list[Change]]]

_DAMAGE = (
    lmdb.CorruptedError,
    lmdb.PageNotFoundError,
    lmdb.BadTxnError,
    lmdb.BadValsizeError,
    lmdb.CursorFullError,
    lmdb.IncompatibleError,
    lmdb.KeyExistsError,
    lmdb.NotFoundError,
    lmdb.PageFullError,
    lmdb.ProblemError,
    lmdb.MemoryError,
)


class CapReachedError(StorageFullError):
    """Removing history would make room for this write."""

    needed = 0  # about how many bytes it adds


class _NewLimit(Exception):
    """The map must be resized first, which cannot happen inside a transaction."""


class Usage(NamedTuple):
    file_bytes: int
    live_bytes: int
    cap: int | None

    @property
    def room(self) -> int | None:
        """How many more live bytes the cap allows."""
        return None if self.cap is None else live_limit(self.cap) - self.live_bytes


def _headroom(cap: int) -> int:
    return _RESERVE + cap // 32


def live_limit(cap: int) -> int:
    return cap - _OUTSIDE_THE_FILE - _headroom(cap)


def file_limit(cap: int) -> int:
    """The most that the data file may take before it is into the headroom for deleting."""
    return cap - _OUTSIDE_THE_FILE - _headroom(cap) // 2


def _stored_cap(snapshot: Snapshot) -> int | None:
    row = snapshot.rows(CATALOG).get(CAP_KEY)
    return None if row is None else keys.unpack(bytes(row))


def usage(env: Environment) -> Usage:
    def measure(snapshot: Snapshot) -> Usage:
        size = os.fstat(env.descriptor).st_size + LOCK_FILE_BYTES
        return Usage(size, snapshot.live_pages() * PAGE_SIZE, _stored_cap(snapshot))

    return env.read(measure)


def sure_room(env: Environment) -> int:
    """How many bytes of changes can be acknowledged now and still fit when they are committed."""
    disk = os.statvfs(env.path)
    room = disk.f_bavail * disk.f_frsize
    used = usage(env)
    if (largest := resource.getrlimit(resource.RLIMIT_FSIZE)[0]) != resource.RLIM_INFINITY:
        room = min(room, largest - used.file_bytes)
    if (under_cap := used.room) is not None:
        room = 0 if env.oldest_reader_lag() > 2 else min(room, under_cap)
    return (room - _RESERVE) // 4


def commit(env: Environment, codec: Codec, layer: Layer, *, privileged: bool) -> None:
    """Store `layer`, whole or not at all. A privileged commit may use the reserved pages."""
    work: Work = []
    for tag, tagged_keys in groupby(layer.keys, key=lambda key: key[:1]):
        table = BY_TAG[tag]
        changes = [(key[1:], layer.changes[key]) for key in tagged_keys]
        if table.packed:
            changes = [(k, codec.pack(v) if type(v) is bytes else v) for k, v in changes]
        work.append((table, changes))
    try:
        _Attempt(env, work, privileged).run()
    except _DAMAGE as error:
        raise env.explain(error) from error
    except (lmdb.Error, OSError):
        _retry_when_pages_are_free(env, work, privileged)


def _retry_when_pages_are_free(env: Environment, work: Work, privileged: bool) -> None:
    """Pages that a commit frees can be used two commits later, once no reader needs them."""
    deadline = time.monotonic() + _READER_PATIENCE
    while env.oldest_reader_lag() > 0 and time.monotonic() < deadline:
        time.sleep(0.005)
    held_back = env.oldest_reader_lag() > 0
    attempt = _Attempt(env, work, privileged, split=True)
    try:
        for _ in range(0 if held_back else 2):
            _Attempt(env, [], privileged=True).run()
        attempt.run()
    except lmdb.MapFullError as error:
        if held_back:
            raise StorageFullError(
                f"{env.path}: a long read, such as a backup, keeps freed space from being "
                "reused under the size cap. Write again when it has ended."
            ) from error
        if usage(env).cap is None:
            raise env.explain(lmdb.MemoryError("map")) from error
        raise _cap_reached(env, work) from error
    except _DAMAGE as error:
        raise env.explain(error) from error
    except (lmdb.Error, OSError) as error:  # a full disk shows as ENOSPC, EIO or a short write
        raise files.no_room(env.path, error) from error


def _cap_reached(env: Environment, work: Work) -> CapReachedError:
    error = CapReachedError(
        f"{env.path} has reached its size cap. Delete threads or items, or raise max_bytes."
    )
    error.needed = sum(len(value or b"") for _, changes in work for _, value in changes)
    return error


class _Attempt:
    def __init__(
        self, env: Environment, work: Work, privileged: bool, *, split: bool = False
    ) -> None:
        self._env, self._work, self._privileged, self._split = env, work, privileged, split
        self._desperate = not work  # may grow the file into the second half of the headroom

    def run(self) -> None:
        while True:
            try:
                self._env.write(self._fill)
                self._env.tally = self._tally._replace(commit=self._env.own_commit)
                return
            except _NewLimit as new:
                self._env.limit_map(new.args[0])
            except lmdb.MapFullError:
                if self._env.grow_map():
                    continue
                if self._split and (self._desperate or not self._privileged):
                    raise
                self._desperate = self._desperate or self._split
                self._split = True

    def _fill(self, snapshot: Snapshot) -> None:
        tally = self._env.tally
        if tally is None or tally.commit != snapshot.txn.id() - 1:
            tally = Tally(0, _stored_cap(snapshot), {t: snapshot.pages(t) for t in TABLES})
        cap, pages, limit = tally.cap, tally.pages.copy(), None
        if cap is not None:
            limit = cap - _OUTSIDE_THE_FILE if self._desperate else file_limit(cap)
        if limit != self._env.limit:
            raise _NewLimit(limit)
        for table, changes in self._work:
            snapshot.rows(table).apply(changes, split=self._split)
            pages[table] = snapshot.pages(table, changed=True)
            if table is CATALOG and any(key == CAP_KEY for key, _ in changes):
                tally = tally._replace(cap=_stored_cap(snapshot))
        self._tally = tally._replace(pages=pages)
        if not self._work:  # LMDB skips a commit that changes nothing
            snapshot.txn.put(MARKER_KEY, bytes(snapshot.txn.get(MARKER_KEY)))
        if not self._privileged:
            live = (OWN_PAGES + sum(pages.values())) * PAGE_SIZE
            if cap is not None and live > live_limit(cap):
                raise _cap_reached(self._env, self._work)
            self._allocate(live + _RESERVE)

    def _allocate(self, size: int) -> None:
        """Give the file at least `size` bytes. The commit itself fills all but the last few.

        A little is written out, which makes later flushes cheaper. More is only reserved, or a
        stream of large values would wear the card twice.
        """
        have = self._env.file_size_for_commit()
        if have < size:
            position, end = max(have, size - _RESERVE), size + _GROWTH
            if end - position > _RESERVE // 2 and hasattr(os, "posix_fallocate"):
                with suppress(OSError):  # then the writes below do it, or fail for the same reason
                    os.posix_fallocate(self._env.descriptor, position, end - position)
                    position = end - 1
            while position < end:
                position += os.pwrite(self._env.descriptor, bytes(end - position), position)
