"""One durable LMDB commit, within the limits that `storage.space` sets."""

import os
import time
from contextlib import suppress
from itertools import groupby

import lmdb

from edgeckpt.errors import StorageFullError, disk_full
from edgeckpt.storage import encoding, space
from edgeckpt.storage.codec import Codec
from edgeckpt.storage.lmdb import data_file, repacking
from edgeckpt.storage.lmdb.environment import Environment
from edgeckpt.storage.lmdb.guard import tree_of
from edgeckpt.storage.lmdb.header import MARKER_KEY, PAGE_SIZE
from edgeckpt.storage.lmdb.reader_table import LOCK_FILE_BYTES
from edgeckpt.storage.lmdb.snapshot import OWN_PAGES, Snapshot, Totals
from edgeckpt.storage.lmdb.splicing import Change
from edgeckpt.storage.overlay import Overlay
from edgeckpt.storage.space import CapReachedError, Purpose, Usage
from edgeckpt.storage.tables import BY_TAG, CAP_KEY, CATALOG, TABLES, Table
from edgeckpt.system import files

_GROWTH = 4 * PAGE_SIZE  # the file grows by this much more than it must
_READER_WAIT = 2.0  # seconds to wait for readers that keep free pages from being reused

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


class _NewLimit(Exception):
    """The map must be resized first, which cannot happen inside a transaction."""


class _NoGain(Exception):
    """A repacking would free no page."""


def _stored_cap(snapshot: Snapshot) -> int | None:
    row = snapshot.rows(CATALOG).get(CAP_KEY)
    return None if row is None else encoding.unpack(bytes(row))


def usage(env: Environment) -> Usage:
    def measure(snapshot: Snapshot) -> Usage:
        size = os.fstat(env.descriptor).st_size + LOCK_FILE_BYTES
        return Usage(size, snapshot.live_pages() * PAGE_SIZE, _stored_cap(snapshot))

    return env.read(measure)


def room_for_deferred(env: Environment) -> int:
    """How many bytes of changes can be acknowledged now and still fit when they are committed."""
    used = usage(env)
    room = files.room_to_grow(env.path, used.file_bytes)
    if (under_cap := used.room) is not None:
        # A reader more than two commits behind keeps freed pages in use, so no room is certain.
        room = 0 if env.oldest_reader_lag() > 2 else min(room, under_cap)
    return (room - space.RESERVE) // 4  # a margin, since pages are part empty and are copied


def commit(env: Environment, codec: Codec, overlay: Overlay, purpose: Purpose) -> None:
    """Store `overlay`, whole or not at all."""
    work: Work = []
    for tag, tagged_keys in groupby(overlay.keys, key=lambda key: key[:1]):
        table = BY_TAG[tag]
        changes = [(key[1:], overlay.changes[key]) for key in tagged_keys]
        if table.encoded:
            changes = [(k, codec.encode(v) if type(v) is bytes else v) for k, v in changes]
        work.append((table, changes))
    _Commit(env, work, purpose).run()


def repack(env: Environment, table: Table, window: repacking.Window) -> bool:
    """Pack a window's rows tightly. False, with nothing written, if that frees no page."""

    def read(snapshot: Snapshot) -> list[repacking.StoredRow]:
        stored = list(snapshot.rows(table).stored(window.low, window.high))
        snapshot.require_writable(table.tag + key for key, _ in stored)
        return stored

    if stored := env.read(read):
        with suppress(_NoGain):
            _Repacking(env, table, stored).run()
            return True
    return False


def restore_reserve(env: Environment) -> None:
    """For a file that has just been compacted. If the disk is full, the next write restores it."""

    def tree_pages(snapshot: Snapshot) -> int:
        trees = [tree_of(snapshot.txn, table) for table in TABLES]
        return sum(tree.branch_pages + tree.leaf_pages for tree in trees)

    # A deletion cannot copy more pages than there are, so a small file needs less.
    reserve = min(space.RESERVE, (env.read(tree_pages) + OWN_PAGES) * PAGE_SIZE)
    used = usage(env)
    over_cap = max(0, -(used.room or 0))
    with suppress(OSError):
        _allocate(env, used.live_bytes - over_cap + reserve)


class _Commit:
    def __init__(self, env: Environment, work: Work, purpose: Purpose) -> None:
        self._env, self._work, self._purpose = env, work, purpose

    def run(self) -> None:
        try:
            self._attempt(split=False)
        except _DAMAGE as error:
            raise self._env.explain(error) from error
        except (lmdb.Error, OSError):
            self._retry_when_pages_are_free()

    def _retry_when_pages_are_free(self) -> None:
        """Pages that a commit frees can be used two commits later, once no reader needs them."""
        env, deadline = self._env, time.monotonic() + _READER_WAIT
        while env.oldest_reader_lag() > 0 and time.monotonic() < deadline:
            time.sleep(0.005)
        held_back = env.oldest_reader_lag() > 0
        try:
            if not held_back:
                for _ in range(2):  # empty commits, which only make the freed pages reusable
                    _Commit(env, [], Purpose.DELETION)._attempt(split=False)
            self._attempt(split=True)
        except lmdb.MapFullError as error:
            if held_back:
                raise StorageFullError(
                    f"{env.path}: a long read, such as a backup, keeps freed space from being "
                    "reused under the size cap. Write again when it has ended."
                ) from error
            if usage(env).cap is None:
                raise env.explain(lmdb.MemoryError("map")) from error
            raise self._cap_reached() from error
        except _DAMAGE as error:
            raise env.explain(error) from error
        except (lmdb.Error, OSError) as error:  # a full disk shows as ENOSPC, EIO or a short write
            raise disk_full(env.path, error) from error

    def _attempt(self, *, split: bool) -> None:
        """When the map is full, grow it. Failing that, `split` long rows into single pages.

        As a last resort, anything but an ordinary write may use all the headroom under the cap.
        """
        self._split = split
        self._use_all_headroom = not self._work  # an empty commit only releases pages
        while True:
            try:
                self._env.write(self._apply)
                self._env.totals = self._totals._replace(txn_id=self._env.own_commit)
                return
            except _NewLimit as new:
                self._env.limit_map(new.args[0])
            except lmdb.MapFullError:
                if self._env.grow_map():
                    continue
                if not self._split:
                    self._split = True
                elif self._use_all_headroom or self._purpose is Purpose.WRITE:
                    raise
                else:
                    self._use_all_headroom = True

    def _apply(self, snapshot: Snapshot) -> None:
        before = self._env.totals
        if before is None or before.txn_id != snapshot.txn.id() - 1:
            before = Totals(0, _stored_cap(snapshot), {t: snapshot.pages(t) for t in TABLES})
        cap, pages, limit = self._cap_after(before.cap), before.pages.copy(), None
        if cap is not None:
            highest = cap - space.OUTSIDE_THE_FILE
            limit = highest if self._use_all_headroom else space.file_limit(cap)
        if limit != self._env.limit:
            raise _NewLimit(limit)
        self._change(snapshot, pages)
        self._totals = Totals(0, cap, pages)
        live = (OWN_PAGES + sum(pages.values())) * PAGE_SIZE
        if self._purpose is Purpose.WRITE:
            self._require_reserve(live, cap)
        elif self._purpose is Purpose.UPKEEP and sum(pages.values()) > sum(before.pages.values()):
            self._require_reserve(live - space.UPKEEP_RESERVE, cap)

    def _change(self, snapshot: Snapshot, pages: dict[Table, int]) -> None:
        for table, changes in self._work:
            data_file.require_memory([value for _, value in changes], pages[table])
            snapshot.rows(table).apply(changes, split=self._split)
            pages[table] = snapshot.pages(table, changed=True)
        if not self._work:  # LMDB skips a commit that changes nothing
            snapshot.txn.put(MARKER_KEY, bytes(snapshot.txn.get(MARKER_KEY)))

    def _cap_after(self, cap: int | None) -> int | None:
        """A new cap holds for the commit that stores it, or a full file could never get more."""
        for table, changes in self._work:
            for key, row in changes if table is CATALOG else ():
                if key == CAP_KEY:
                    return None if row is None else int(encoding.unpack(row))
        return cap

    def _require_reserve(self, live: int, cap: int | None) -> None:
        if cap is not None and live > space.live_limit(cap):
            raise self._cap_reached()
        _allocate(self._env, live + space.RESERVE)

    def _cap_reached(self) -> CapReachedError:
        error = CapReachedError(
            f"{self._env.path} has reached its size cap. Delete threads or items, "
            "or raise max_bytes."
        )
        error.needed = sum(len(value or b"") for _, changes in self._work for _, value in changes)
        return error


class _Repacking(_Commit):
    def __init__(self, env: Environment, table: Table, stored: list[repacking.StoredRow]) -> None:
        super().__init__(env, [(table, [])], Purpose.UPKEEP)
        self._table, self._stored = table, stored

    def _change(self, snapshot: Snapshot, pages: dict[Table, int]) -> None:
        table, before = self._table, pages[self._table]
        leaves = repacking.lay_out(table, self._stored)
        data_file.require_memory([value for _, value in self._stored], before)
        repacking.rewrite(snapshot.txn, snapshot.handle(table), self._stored, leaves)
        pages[table] = snapshot.pages(table, changed=True)
        if pages[table] >= before:
            raise _NoGain


def _allocate(env: Environment, size: int) -> None:
    """Give the file at least `size` bytes. The commit itself fills all but the last few.

    A little is written out, which makes later flushes cheaper. More is only reserved, or a stream
    of large values would wear the card twice. No hole is left, since after a failed commit it
    would be counted as reserve, although the disk has no room set aside for it.
    """
    position = env.file_size_for_commit()
    if position < size:
        end = size + _GROWTH
        if end - position > space.RESERVE // 2 and files.preallocate(
            env.descriptor, position, end - position
        ):
            position = end - 1
        while position < end:
            position += files.write_at(
                env.descriptor, bytes(min(end - position, 1 << 20)), position
            )
