"""One durable LMDB commit, within the limits that `storage.space` sets."""

import math
import time
from contextlib import suppress

import lmdb

from edgeckpt.errors import disk_full
from edgeckpt.storage import encoding, space
from edgeckpt.storage.codec import Codec
from edgeckpt.storage.lmdb import data_file, repacking
from edgeckpt.storage.lmdb.environment import Environment
from edgeckpt.storage.lmdb.guard import tree_of
from edgeckpt.storage.lmdb.header import PAGE_SIZE
from edgeckpt.storage.lmdb.marker import MARKER_KEY, Marker
from edgeckpt.storage.lmdb.snapshot import OWN_PAGES, Snapshot, Totals
from edgeckpt.storage.lmdb.splicing import Change
from edgeckpt.storage.overlay import Changes
from edgeckpt.storage.space import CapReachedError, LongReadError, Purpose
from edgeckpt.storage.tables import BY_TAG, CAP_KEY, CATALOG, TABLES, Table
from edgeckpt.system import files

_GROWTH = 4 * PAGE_SIZE  # the file grows by this much more than it must
_READER_WAIT = 2.0  # seconds to wait for readers that keep free pages from being reused

Work = dict[Table, list[Change]]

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


def commit(
    env: Environment, codec: Codec, changes: Changes, purpose: Purpose, marker: Marker
) -> None:
    """Store `changes` and `marker`, whole or not at all."""
    _Commit(env, as_stored(codec, changes), purpose, marker).run()


def as_stored(codec: Codec, changes: Changes) -> Work:
    """Each table's changes in order, with the values of an encoded table encoded."""
    work: Work = {}
    for key in sorted(changes):
        table, value = BY_TAG[key[:1]], changes[key]
        if table.encoded and type(value) is bytes:
            value = codec.encode(value)
        work.setdefault(table, []).append((key[1:], value))
    return work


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
    """For a file that has just been replaced. If the disk is full, the next write restores it."""

    def restore(snapshot: Snapshot) -> None:
        trees = [tree_of(snapshot.txn, table) for table in TABLES]
        pages = OWN_PAGES + sum(tree.branch_pages + tree.leaf_pages for tree in trees)
        # A deletion cannot copy more pages than there are, so a small file needs less.
        reserve = min(space.RESERVE, pages * PAGE_SIZE)
        live, cap = snapshot.live_pages() * PAGE_SIZE, snapshot.cap()
        with suppress(OSError):
            allocate(env, (live if cap is None else min(live, space.live_limit(cap))) + reserve)

    env.read(restore)


def trim(env: Environment) -> None:
    """Give back the room that was allocated for folds, and that LMDB has never used."""

    def truncate(snapshot: Snapshot) -> None:
        with_reserve = snapshot.live_pages() * PAGE_SIZE + space.RESERVE
        if (size := max(env.used_size(), with_reserve)) < env.file_size():
            files.shrink_mapped(env.descriptor, size)

    env.read(truncate)


class _Commit:
    def __init__(
        self, env: Environment, work: Work, purpose: Purpose, marker: Marker | None = None
    ) -> None:
        self._env, self._work, self._purpose, self._marker = env, work, purpose, marker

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
                    _Commit(env, {}, Purpose.FOLD)._attempt(split=False)
            self._attempt(split=True)
        except lmdb.MapFullError as error:
            if held_back:
                raise LongReadError(
                    f"{env.path}: a long read, such as a backup, keeps freed space from being "
                    "reused under the size cap. Write again when it has ended."
                ) from error
            if env.mappable < math.inf:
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
        self._use_all_headroom = not (self._work or self._marker)  # it only releases pages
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
        self._env.free_dead_readers()
        before = self._env.totals
        if before is None or before.txn_id != snapshot.txn.id() - 1:
            before = Totals(0, snapshot.cap(), {t: snapshot.pages(t) for t in TABLES})
        cap, pages, limit = self._cap_after(before.cap), before.pages.copy(), None
        if cap is not None:
            limit = (space.hard_limit if self._use_all_headroom else space.file_limit)(cap)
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
        for table, changes in self._work.items():
            data_file.require_memory([value for _, value in changes], pages[table])
            snapshot.rows(table).apply(changes, split=self._split)
            pages[table] = snapshot.pages(table, changed=True)
        # Always, since LMDB skips a commit that changes nothing.
        snapshot.txn.put(MARKER_KEY, (self._marker or snapshot.marker()).pack())

    def _cap_after(self, cap: int | None) -> int | None:
        """A new cap holds for the commit that stores it, or a full file could never get more."""
        for key, row in self._work.get(CATALOG, ()):
            if key == CAP_KEY:
                return None if row is None else int(encoding.unpack(row))
        return cap

    def _require_reserve(self, live: int, cap: int | None) -> None:
        if cap is not None and live > space.live_limit(cap):
            raise self._cap_reached()
        if live + space.RESERVE + space.fold_step(live) > self._env.mappable:
            raise lmdb.MapFullError("the reserve must lie within the map")
        allocate(self._env, live + space.RESERVE)

    def _cap_reached(self) -> CapReachedError:
        error = CapReachedError(
            f"{self._env.path} has reached its size cap. Delete threads or items, "
            "or raise max_bytes."
        )
        error.needed = sum(len(row or b"") for rows in self._work.values() for _, row in rows)
        return error


class _Repacking(_Commit):
    def __init__(self, env: Environment, table: Table, stored: list[repacking.StoredRow]) -> None:
        super().__init__(env, {table: []}, Purpose.UPKEEP)
        self._table, self._stored = table, stored

    def _change(self, snapshot: Snapshot, pages: dict[Table, int]) -> None:
        table, before = self._table, pages[self._table]
        leaves = repacking.lay_out(table, self._stored)
        data_file.require_memory([value for _, value in self._stored], before)
        repacking.rewrite(snapshot.txn, snapshot.handle(table), self._stored, leaves)
        pages[table] = snapshot.pages(table, changed=True)
        if pages[table] >= before:
            raise _NoGain


def allocate(env: Environment, size: int) -> None:
    """Give the file at least `size` bytes. The commit itself fills all but the last few.

    A little is written out, which makes later flushes cheaper. More is only reserved, or a stream
    of large values would wear the card twice. No hole is left, since after a failed commit it
    would be counted as reserve, although the disk has no room set aside for it.
    """
    position = env.file_size()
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
