"""The LMDB environment: opening it, sizing its map, and lending out transactions."""

import errno
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import lmdb

from edgeckpt.codec import damaged
from edgeckpt.engine import files, header
from edgeckpt.engine.locks import Presence
from edgeckpt.engine.rows import Rows
from edgeckpt.engine.tables import TABLES, Table
from edgeckpt.errors import BusyError, EdgeError, StorageFullError

T = TypeVar("T")

LOCK_FILE_BYTES = 8192  # LMDB's table of 126 readers
_SPARE_MAP = 256 << 20  # address space beyond the file; a map costs nothing until it is used
_READER_PATIENCE = 30.0


class Snapshot:
    """One LMDB transaction, with checked access to its tables."""

    __slots__ = ("_handles", "_path", "txn")

    def __init__(self, path: str, txn: Any, handles: dict[bytes, Any]) -> None:
        self._path, self.txn, self._handles = path, txn, handles

    def rows(self, table: Table) -> Rows:
        return Rows(self._path, self.txn, self._handles[table.tag], table)

    def live_pages(self) -> int:
        """The pages that hold rows, and the four of the two metas and LMDB's own trees."""
        stats = [self.txn.stat(handle) for handle in self._handles.values()]
        return 4 + sum(s["branch_pages"] + s["leaf_pages"] + s["overflow_pages"] for s in stats)


class Environment:
    """Opens on first use, and again after a fork or a compaction has closed it.

    The map may move or close only while no transaction is alive. So a transaction starts
    under the gate and counts as a user until it ends, and whoever moves the map holds the gate.
    """

    def __init__(self, path: str, *, writable: bool) -> None:
        self.path = path
        self.writable = writable
        self.presence = Presence(path)
        self.descriptor = -1  # of data.mdb, while the environment is open
        self._env: Any = None
        self._handles: dict[bytes, Any] = {}
        self._unlocked = False
        self.limit: int | None = None
        self._closed = False
        self._gate = threading.RLock()
        self._users: set[object] = set()

    def read(self, use: Callable[[Snapshot], T]) -> T:
        """Call `use` in a read transaction. It must not start another."""
        try:
            return self._lend(use, write=False)
        except lmdb.Error as error:
            raise self.explain(error) from error

    def write(self, use: Callable[[Snapshot], T]) -> T:
        """Call `use` in a write transaction, and commit it. Raises LMDB's own errors."""
        return self._lend(use, write=True)

    def _lend(self, use: Callable[[Snapshot], T], *, write: bool) -> T:
        token = object()
        deadline = None
        while True:
            try:
                with self._gate:
                    env = self._env or self._open()
                    self._users.add(token)
                with env.begin(write=write, buffers=True) as txn:
                    snapshot = Snapshot(self.path, txn, self._handles)
                    if not self._unlocked:
                        return use(snapshot)
                    # With no lock file, a writer elsewhere cannot know to spare our pages.
                    # It leaves them alone for one commit.
                    try:
                        result = use(snapshot)
                    except (EdgeError, lmdb.Error):
                        if env.info()["last_txnid"] <= txn.id() + 1:
                            raise
                    else:
                        if env.info()["last_txnid"] <= txn.id() + 1:
                            return result
                    continue
            except lmdb.MapResizedError:  # another process has grown the file
                problem: Callable[[], object] = self._follow_growth
            except lmdb.ReadersFullError:
                problem = self._wait_for_a_reader_slot
            except lmdb.PanicError:  # a meta page could not be written
                problem = self.reopen
            finally:
                self._users.discard(token)
            deadline = deadline or time.monotonic() + _READER_PATIENCE
            if time.monotonic() > deadline:
                raise BusyError(
                    f"{self.path}: no transaction could start for {_READER_PATIENCE:.0f} s. "
                    "Have fewer than 126 threads and processes read it at once."
                )
            problem()

    def explain(self, error: lmdb.Error) -> EdgeError:
        if isinstance(error, lmdb.MemoryError):
            return StorageFullError(
                f"{self.path} does not fit in this process's address space. Raise its limit, "
                "or prune and compact the database from a process that has room."
            )
        if isinstance(error, lmdb.LockError | lmdb.ReadonlyError):
            return EdgeError(f"{self.path} cannot be opened ({error}). Check its permissions.")
        return damaged(self.path, f"LMDB reports {error}")

    @contextmanager
    def quiet(self) -> Iterator[None]:
        """Wait until no transaction is alive, and let none start."""
        while True:
            with self._gate:
                for _ in range(100):
                    if not self._users:
                        yield
                        return
                    time.sleep(0.0005)
            time.sleep(0.05)  # a long reader: let the short ones through meanwhile

    def limit_map(self, limit: int | None) -> None:
        """Make commits fail rather than grow the file past `limit` bytes."""
        if limit != self.limit:
            with self.quiet():
                self.limit = limit
                self._remap(_SPARE_MAP)

    def grow_map(self) -> bool:
        """Map more of the address space, if there is any and the limit allows it."""
        with self.quiet():
            if self._env is None:
                return True
            before = self._env.info()["map_size"]
            if self.limit is not None and before >= self.limit:
                return False
            self._remap(2 * before - self._file_size())
            return self._env is not None and self._env.info()["map_size"] > before

    def oldest_reader_lag(self) -> int:
        """How many commits the oldest living reader is behind, in any process."""
        with self._gate:
            env = self._env or self._open()
            env.reader_check()
            newest = env.info()["last_txnid"]
            last_words = [line.split()[-1] for line in env.readers().splitlines()]
        return max((newest - int(word) for word in last_words if word.isdigit()), default=0)

    def was_replaced(self) -> bool:
        """Whether the file that we have mapped is no longer the one at its path."""
        with self._gate:
            return self._env is not None and not os.path.samestat(
                os.fstat(self.descriptor), os.stat(os.path.join(self.path, header.DATA_FILE))
            )

    def reopen(self) -> None:
        with self.quiet():
            self.unmap()

    def close(self) -> None:
        with self.quiet():
            self._closed = True
            self.unmap()
            self.presence.close()

    def after_fork_in_child(self) -> None:
        self.presence.close()

    def unmap(self) -> None:
        """Close LMDB until the next transaction. Call it inside `quiet`."""
        env, self._env = self._env, None
        if env is not None:
            env.close()
            os.close(self.descriptor)

    def _follow_growth(self) -> None:
        with self.quiet():
            self._remap(max(_SPARE_MAP, self._file_size()))

    def _wait_for_a_reader_slot(self) -> None:
        self.oldest_reader_lag()  # frees the slots of dead processes
        time.sleep(0.002)

    def _file_size(self) -> int:
        return os.stat(os.path.join(self.path, header.DATA_FILE)).st_size

    def _map_size(self, spare: int) -> int:
        size = self._file_size() + spare
        size = size if self.limit is None else min(size, self.limit)
        return size - size % header.PAGE_SIZE

    def _remap(self, spare: int) -> None:
        if self._env is not None:
            try:
                self._env.set_mapsize(self._map_size(spare))
            except lmdb.Error:  # no address space; the failure has also ruined the environment
                self.unmap()
                self._open(spare // 2)

    def _open(self, spare: int = _SPARE_MAP) -> Any:
        if self._closed:
            raise closed(self.path)
        with files.explained(self.path):
            self.presence.join()
            header.inspect(self.path)
            self._unlocked = not self._allocate_lock_file()
            while True:
                try:
                    env, self._handles = self._open_lmdb(self._map_size(spare))
                    break
                except lmdb.MemoryError as error:
                    if spare < 1 << 20:
                        raise self.explain(error) from error
                    spare //= 2
                except lmdb.MapResizedError:
                    self.limit = None  # the next commit sets it again
                except lmdb.Error as error:
                    raise self.explain(error) from error
            mode = os.O_RDWR if self.writable else os.O_RDONLY
            self.descriptor = os.open(os.path.join(self.path, header.DATA_FILE), mode)
        self._env = env
        return env

    def _open_lmdb(self, map_size: int) -> tuple[Any, dict[bytes, Any]]:
        env = lmdb.open(
            self.path,
            map_size=map_size,
            readonly=not self.writable,
            lock=not self._unlocked,
            create=False,
            mode=0o600,
            max_dbs=len(TABLES),
            max_spare_txns=0,
            lib_version=1,
        )
        try:
            env.reader_check()
            return env, {t.tag: env.open_db(t.name.encode(), create=False) for t in TABLES}
        except BaseException:
            env.close()
            raise

    def _allocate_lock_file(self) -> bool:
        """LMDB would leave it sparse, and touching that on a full disk kills the process.

        False means that the medium takes no lock file, which only a reader can do without.
        """
        try:
            if self.writable:  # refuse an unwritable database before adding a file to it
                os.close(os.open(os.path.join(self.path, header.DATA_FILE), os.O_RDWR))
            descriptor = os.open(os.path.join(self.path, "lock.mdb"), os.O_RDWR | os.O_CREAT, 0o600)
            try:
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(descriptor, 0, LOCK_FILE_BYTES)
            finally:
                os.close(descriptor)
        except OSError as error:
            if error.errno in (errno.EOPNOTSUPP, errno.EINVAL):
                return True
            if self.writable:
                raise
            return False
        return True


def closed(path: str) -> EdgeError:
    return EdgeError(f"{path} is closed. Open it again to use it.")
