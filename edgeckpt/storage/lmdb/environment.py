"""The LMDB environment: opening it, sizing its map, and running transactions."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar, cast

import lmdb

from edgeckpt.errors import BusyError, CorruptionError, EdgeError, closed, damaged, no_address_space
from edgeckpt.storage.lmdb import header, pause
from edgeckpt.storage.lmdb.guard import Guard
from edgeckpt.storage.lmdb.identity import Identity
from edgeckpt.storage.lmdb.lock_file import LockFile, end_read
from edgeckpt.storage.lmdb.pages import PageFile
from edgeckpt.storage.lmdb.snapshot import Snapshot, Totals
from edgeckpt.storage.locks import DirectoryLock, writers_paused
from edgeckpt.storage.tables import TABLES
from edgeckpt.system import clock, files, syscalls
from edgeckpt.system.files import translate_os_errors
from edgeckpt.system.platforms import host

T = TypeVar("T")
LmdbError = lmdb.Error
Stamp = tuple[tuple[int, int], syscalls.Status]

_EXTRA_MAP = 256 << 20  # address space beyond the file; a map costs nothing until it is used
# On 32 bits LMDB cannot open a file of 2 GiB, and ours may be a little longer than its map.
_LARGEST_MAP = sys.maxsize - (16 << 20)
_BUSY_TIMEOUT = 30.0  # seconds


class _PagesReused(Exception):
    """A writer may have reused pages that a reader with no lock file was reading."""


class _StaleMap(Exception):
    """The map may show a copy of the file that is no longer the one written to."""


class Environment:
    """Opens on first use, and again after a fork, a new file or `close_if_idle` has closed it.

    The map may move or close only while no transaction is alive. So a transaction adds itself to
    `_active` under `_map_lock`, and whoever moves the map holds that lock and finds none active.
    """

    def __init__(self, path: str, *, writable: bool) -> None:
        self.path = path
        self.writable = writable
        self.directory_lock = DirectoryLock(path)
        self.on_open: Callable[[], object] = lambda: None  # called before the directory is locked
        self._identity = Identity(path)
        self._known_commit = 0.0  # the file has had this commit, so an earlier one means a rewind
        self.known_writes = 0  # likewise, but it counts logged calls too, and outlasts compaction
        self._left_in_place = False
        self._data_path = os.fsencode(os.path.join(path, header.DATA_FILE))
        self._checked: Stamp | None = None  # the last that `stamp` has found in order
        self.opened_at = clock.read()
        self.descriptor = -1  # of data.mdb, while the environment is open
        self._env: Any = None
        self._metas: Any = None  # mapped, since asking LMDB about them would give up the GIL
        self._handles: dict[bytes, Any] = {}
        self._guard: Guard | None = None
        self._opened = ExitStack()  # closes LMDB and what was opened with it
        self._lock_file: LockFile | None = None  # without one, writers do not know of us
        self._unwritten: tuple[int, int] | None = None  # see `_require_live_map`
        self._has_seen_a_write = False
        self.totals: Totals | None = None
        self.own_commit = -1  # the last that this process made
        self._alone = False  # we hold the directory's lock exclusively, or are waiting to
        self.limit: int | None = None  # on the size of the map, and so of the file
        self.mappable = math.inf  # the map's size, unless it is `limit` that holds that down
        self._closed = False
        self._map_lock = threading.RLock()
        self._active: set[object] = set()

    def read(self, use: Callable[[Snapshot], T]) -> T:
        """Call `use` in a read transaction. It must not start another."""
        try:
            try:
                return self._transact(use, write=False)
            except _PagesReused:
                with translate_os_errors(self.path), writers_paused(self.path):
                    return self._transact(use, write=False)
        except _PagesReused:
            raise BusyError(
                f"{self.path} changes too fast to be read without its lock files. "
                "Read it as its owner, or read a backup."
            ) from None
        except lmdb.Error as error:
            raise self.explain(error) from error

    def begin(self) -> Snapshot:
        """A read transaction that lasts until `end`, for the writer. Raises LMDB's own errors."""
        return self._transact(lambda snapshot: snapshot, write=False, hold=True)

    def end(self, snapshot: Snapshot) -> None:
        try:
            end_read(snapshot.txn)
        finally:
            self._active.discard(snapshot)
            self._leave_if_idle()

    def _leave_if_idle(self) -> None:
        if not self._active:
            with self._map_lock:
                if self._lock_file and not self._active:
                    self._lock_file.leave()

    def write(self, use: Callable[[Snapshot], None]) -> None:
        """Call `use` in a write transaction, and commit it. Raises LMDB's own errors."""
        with self._map_lock:
            lock_file = None if self._active else self._lock_file
            if self._env and lock_file and lock_file.has_dead_namesake(self._env):
                self.unmap()
        self._transact(use, write=True)
        with self._map_lock:
            self.own_commit = self.last_commit() if self._env else -1
            self._known_commit = max(self._known_commit, self.own_commit)

    def _transact(self, use: Callable[[Snapshot], T], *, write: bool, hold: bool = False) -> T:
        token = object()
        deadline = None
        while True:
            try:
                with self._map_lock:
                    env = self._env or self._open()
                    if lock_file := self._lock_file:
                        lock_file.give_way(self._active)
                    self._active.add(token)
                guard = self._guard
                if lock_file:
                    lock_file.attend()
                if hold:
                    snapshot = Snapshot(self.path, env.begin(buffers=True), self._handles, guard)
                    self._active.add(snapshot)
                    return use(snapshot)
                if write:
                    assert lock_file  # only a reader can do without
                    return lock_file.as_writer(partial(self._commit, env, use))
                txn = env.begin(buffers=True)
                try:
                    if unwritten := self._unwritten:
                        self._require_live_map(*unwritten)
                    snapshot = Snapshot(self.path, txn, self._handles, guard)
                    return use(snapshot) if lock_file else _use_unlocked(env, use, snapshot)
                finally:
                    end_read(txn)
            except lmdb.MapResizedError:  # another process has grown the file
                remedy: Callable[[], object] = self._follow_growth
            except lmdb.ReadersFullError:
                remedy = self._wait_for_a_reader_slot
            except (lmdb.PanicError, _StaleMap):  # the first: a meta page could not be written
                remedy = self._reopen
            finally:
                try:
                    self._active.discard(token)
                    self._leave_if_idle()
                except BaseException:  # Ctrl-C, after which the process may stay idle for long
                    self._leave_if_idle()
                    raise
            deadline = deadline or time.monotonic() + _BUSY_TIMEOUT
            if time.monotonic() > deadline:
                raise _too_busy(self.path)
            remedy()

    def _commit(self, env: Any, use: Callable[[Snapshot], T]) -> T:
        """Run `use` and commit. LMDB has flushed the data and the meta page when this returns."""
        number = None
        try:
            with env.begin(write=True, buffers=True) as txn:
                number = txn.id()
                result = use(Snapshot(self.path, txn, self._handles, None))
            if self.last_commit() == number:
                files.sync_written_through(self.descriptor)
            return result
        except (lmdb.Error, OSError) as error:
            if self.last_commit() == number:  # it is in the file, so it must not be made again
                raise EdgeError(
                    f"{self.path}: the drive could not flush a commit ({error}). Check the drive."
                ) from error
            if number and isinstance(error, lmdb.Error):
                header.forget_failed_commit(self.descriptor)  # before a reader can reopen the file
            raise

    def _require_live_map(self, mtime: int, commit: int) -> None:
        """On overlayfs, the first writer copies the file, and a map of the original stays as it is.

        So a reader maps the file again if it has been written to and the map shows no new commit.
        """
        is_live = self.last_commit() != commit
        if is_live or os.fstat(self.descriptor).st_mtime_ns != mtime:
            self._has_seen_a_write = True
            if not is_live:
                raise _StaleMap
            self._unwritten = None

    def catch_up(self) -> None:
        """Publish the commit of a writer that was killed just as it reached the disk.

        Readers are shown that commit only once the next write transaction begins. A call made
        before then would build on the one before it. Hold the writer's lock.
        """
        try:
            self._transact(lambda snapshot: None, write=True)
        except lmdb.Error as error:
            raise self.explain(error) from error

    def stamp(self) -> Stamp:
        """The last two commits, and the file's status, whose mtime reveals a like overwrite.

        It raises as `require_in_place` does.
        """
        try:
            stamp = header.COMMITS.unpack_from(self._metas), syscalls.status_of(self._data_path)
            if stamp == self._checked and self._known_commit < math.inf:
                return stamp
        except (OSError, TypeError, ValueError):  # it has gone, or is not open
            pass
        while True:
            with self._map_lock:
                if self._env is not None:
                    status, commits = (
                        self._identity.status(),
                        header.COMMITS.unpack_from(self._metas),
                    )
                    self._require_no_rewind(max(commits))
                    self._checked = stamp = commits, status
                    return stamp
            self.read(lambda snapshot: None)

    def last_commit(self) -> int:
        """The number of the newest commit in the file. Call it inside `read`."""
        return header.last_commit(self._metas)

    def used_size(self) -> int:
        """Up to the last page that LMDB has ever used. Call it inside `read`."""
        return (int(self._env.info()["last_pgno"]) + 1) * header.PAGE_SIZE

    def free_dead_readers(self) -> None:
        """A killed reader's slot would pin every page that is freed from now on."""
        self._env.reader_check()

    def explain(self, error: lmdb.Error) -> EdgeError:
        if isinstance(error, lmdb.MemoryError):
            return no_address_space(self.path)
        if isinstance(error, lmdb.ReadersFullError):
            return _too_busy(self.path)
        if isinstance(error, lmdb.LockError | lmdb.ReadonlyError):
            return EdgeError(f"{self.path} cannot be opened ({error}). Check its permissions.")
        if type(error) is lmdb.Error:  # one of the system's, since LMDB's own have subclasses
            return EdgeError(
                f"{self.path} cannot be used: {str(error).strip()}. Check its permissions, its "
                "drive, and this process's limits."
            )
        return damaged(self.path, f"LMDB reports {error}")

    @contextmanager
    def quiesce(self) -> Iterator[None]:
        """Wait until no transaction is alive, and let none start."""
        while True:
            with self._map_lock:
                for _ in range(100):
                    if not self._active:
                        yield
                        return
                    time.sleep(0.0005)
            time.sleep(0.05)  # a long reader: let the short ones through meanwhile

    def limit_map(self, limit: int | None) -> None:
        """Make commits fail rather than grow the file past `limit` bytes."""
        if limit != self.limit:
            with self.quiesce():
                self.limit = limit
                self._remap(_EXTRA_MAP)

    def grow_map(self) -> bool:
        """Map more of the address space, if there is any and the limit allows it."""
        with self._map_lock:  # known without waiting for a long reader
            mapped = self._env.info()["map_size"] if self._env else 0
            if self.limit is not None and mapped > self.limit - header.PAGE_SIZE:
                return False
        with self.quiesce():
            if self._env is None:
                return True
            before = self._env.info()["map_size"]
            self._remap(2 * before - self.file_size())
            return self._env is not None and self._env.info()["map_size"] > before

    def oldest_reader_lag(self) -> int:
        """How many commits the oldest living reader is behind, in any process."""
        with self._map_lock:
            env = self._env or self._open()
            env.reader_check()
            newest = env.info()["last_txnid"]
            last_words = [line.split()[-1] for line in env.readers().splitlines()]
        return max((newest - int(word) for word in last_words if word.isdigit()), default=0)

    def require_in_place(self) -> None:
        """Raise if the path no longer leads to our file, or an older one was copied over that."""
        with self._map_lock:
            try:
                if self._env is None:
                    self._identity.require()
                else:
                    self.stamp()
            except OSError as error:
                raise files.explain(self.path, error) from error

    @contextmanager
    def alone(self, timeout: float) -> Iterator[bool]:
        """Wait for other processes to close the database, and give whether they did.

        If so, none opens it during the block. Hold the writer's lock.
        """
        with self._map_lock:
            self._alone = True
        try:
            yield self.directory_lock.make_exclusive(timeout)
        finally:
            self.directory_lock.take(shared=True)
            self._alone = False

    def close_if_idle(self, forget: Callable[[], object]) -> bool:
        """Let go of the database until the next transaction. False if it is in use.

        That may find another file in its place, so `forget` must drop what is cached of this one.
        """
        with self._map_lock:
            if self._active or self._alone:
                return False
            self.prepare_to_leave()
            self.leave_directory()
            forget()
            return True

    def step_aside(self) -> None:
        """Close the database for as long as a pause is requested. Calls wait meanwhile."""
        with self._map_lock:
            while self._active and pause.is_requested(self.path):
                time.sleep(0.002)
            is_idle = self.directory_lock.descriptor is not None and not self._active
            if is_idle and pause.is_requested(self.path):
                self.prepare_to_leave()
                self.leave_directory()
                self.read(lambda snapshot: None)
                if self.writable:  # whoever renamed the file may have been killed before this
                    with translate_os_errors(self.path):
                        files.sync_directory(self.path)

    def close_for_replacement(self) -> None:
        """Call it inside `quiesce`, with the directory's lock held exclusively."""
        self.require_in_place()
        self._identity.note_marker()
        self.unmap()
        self._forget_file()  # Windows replaces no file that is open

    def _reopen(self) -> None:
        with self.quiesce():
            self.unmap()

    def close(self) -> None:
        with self.quiesce():
            self._closed = True
            self.unmap()
            self.directory_lock.close()
            self._identity.close()

    def prepare_to_leave(self) -> None:
        """Close LMDB, and look at the file while no other process can have replaced it."""
        self._left_in_place = False
        with suppress(EdgeError, OSError):  # the next call raises it again
            self.require_in_place()
            self._identity.note_marker()
            self._left_in_place = self._known_commit < math.inf
        self.unmap()

    def leave_directory(self) -> None:
        """After `prepare_to_leave`. Until LMDB opens again, another process may replace it."""
        self.directory_lock.close()
        if self._left_in_place:
            self._forget_file()

    def _forget_file(self) -> None:
        self._identity.forget_file()
        self._known_commit = 0

    def note_writes(self, writes: int, known_before: int) -> None:
        """`known_before` is `known_writes` from before the database was seen to have `writes`."""
        if writes < known_before:
            raise self._rewound()
        if writes > self.known_writes:  # a lost update only leaves it lower
            self.known_writes = writes

    def _require_no_rewind(self, commit: int) -> None:
        if commit < self._known_commit:
            raise self._rewound()

    def _rewound(self) -> CorruptionError:
        self._known_commit = math.inf  # permanently: the caches hold the other file's rows
        return CorruptionError(
            f"{self.path} has gone back to an earlier state: it was overwritten while it was "
            "open, or is damaged. Close its savers and stores, and open it again."
        )

    def unmap(self) -> None:
        """Close LMDB until the next transaction. Call it inside `quiesce`."""
        self._env = self._lock_file = self.totals = self._checked = None
        self.own_commit = -1  # a compacted file numbers its commits anew
        self._opened.close()

    def _follow_growth(self) -> None:
        with self.quiesce():
            self._remap(max(_EXTRA_MAP, self.file_size()))

    def _wait_for_a_reader_slot(self) -> None:
        with self._map_lock:
            if self._env is not None:
                self._env.reader_check()  # frees the slots of dead processes
        time.sleep(0.002)

    def file_size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def _map_size(self, extra: int) -> int:
        size = self.file_size() + (extra if self.writable or host.read_only_maps_grow else 0)
        size = min(size, _LARGEST_MAP, self.limit or size)
        return size - size % header.PAGE_SIZE

    def _note_map(self, env: Any) -> None:
        size = env.info()["map_size"]
        at_limit = self.limit is not None and size > self.limit - header.PAGE_SIZE
        self.mappable = math.inf if at_limit else size

    def _remap(self, extra: int) -> None:
        if self._env is not None:
            try:
                self._env.set_mapsize(self._map_size(extra))
                self._note_map(self._env)
            except lmdb.Error:  # no address space; the failure has also ruined the environment
                self.unmap()
                self._open(extra // 2)

    def _open(self, extra: int | None = None) -> Any:
        if self._closed:
            raise closed(self.path)
        extra = _EXTRA_MAP if extra is None else extra
        self._opened.close()  # an interrupt may have left the last attempt half done
        with translate_os_errors(self.path), ExitStack() as opened:
            self._identity.require()
            self.on_open()
            if self.directory_lock.descriptor is None:
                pause.wait_for_end(self.path)
                self.directory_lock.join()
            self._identity.pin()
            # An unwritable database is refused here, before a file is added to it.
            mode = os.O_RDWR if self.writable else os.O_RDONLY
            mtime = self._identity.status()[2]
            self.descriptor = files.open_file(os.path.join(self.path, header.DATA_FILE), mode)
            opened.callback(os.close, self.descriptor)
            self._identity.require(self.descriptor)
            self._metas = opened.enter_context(
                files.map_to_read(self.descriptor, 2 * header.PAGE_SIZE)
            )
            is_live = self.writable or self._has_seen_a_write
            self._unwritten = None if is_live else (mtime, self.last_commit())
            lock_file = self._open_lock_file(opened)
            while True:
                try:
                    env = self._open_lmdb(self._map_size(extra), lock_file, opened)
                    break
                except lmdb.MemoryError as error:
                    if extra < 1 << 20:
                        raise self.explain(error) from error
                    extra //= 2
                except lmdb.MapResizedError:
                    self.limit = None  # the next commit sets it again
                except lmdb.ReadersFullError:
                    raise  # `_transact` waits for a slot
                except lmdb.Error as error:
                    raise self.explain(error) from error
            self._note_map(env)
            self._opened = opened.pop_all()
        self._lock_file, self._env = lock_file, env
        return env

    def _open_lmdb(self, map_size: int, lock_file: LockFile | None, opened: ExitStack) -> Any:
        open_lmdb: Callable[[], Any] = partial(
            lmdb.open,
            cast(str, os.fsencode(self.path)),  # LMDB takes text only if it is UTF-8
            map_size=map_size,
            readonly=not self.writable,
            lock=lock_file is not None,
            sync=True,  # without these two, a power cut can corrupt the file
            metasync=True,
            create=False,
            mode=0o600,
            max_dbs=len(TABLES),
            max_spare_txns=0,
            lib_version=1,
        )

        def prepare(env: Any) -> None:
            env.reader_check()
            self._handles = {t.tag: env.open_db(t.name.encode(), create=False) for t in TABLES}
            self._guard = self._new_guard(env, has_lock_file=lock_file is not None)

        if lock_file:
            return lock_file.open_lmdb(open_lmdb, prepare, self.descriptor)
        with ExitStack() as attempt:
            prepare(env := attempt.enter_context(open_lmdb()))
            opened.push(attempt.pop_all())
        return env

    def _new_guard(self, env: Any, *, has_lock_file: bool) -> Guard:
        file = PageFile(self.descriptor)
        deadline = time.monotonic() + _BUSY_TIMEOUT
        while time.monotonic() < deadline:
            with env.begin() as txn:
                if meta := header.meta_of(file, txn.id()):
                    self._require_no_rewind(meta.transaction)
                    self._known_commit = meta.transaction
                    guard = Guard(self.path, file, meta)
                    if has_lock_file or header.meta_of(file, txn.id()):
                        return guard
            header.inspect(self.path)  # either a writer has moved on, or this raises
        raise BusyError(f"{self.path} changes too fast to be opened. Try again.")

    def _open_lock_file(self, opened: ExitStack) -> LockFile | None:
        """None if the medium takes no lock file, which only a reader can do without."""
        try:
            return opened.enter_context(closing(LockFile(self.path)))
        except OSError:
            if self.writable:
                raise
            return None


def _use_unlocked(env: Any, use: Callable[[Snapshot], T], snapshot: Snapshot) -> T:
    """Without a lock file, writers do not know of this reader. Its pages outlast one commit."""
    safe_until = snapshot.txn.id() + 1
    try:
        result = use(snapshot)
    except Exception:
        if env.info()["last_txnid"] <= safe_until:
            raise
    else:
        if env.info()["last_txnid"] <= safe_until:
            return result
    raise _PagesReused


def _too_busy(path: str) -> BusyError:
    return BusyError(
        f"{path}: no transaction could start. "
        "Have fewer than 126 threads and processes read it at once."
    )
