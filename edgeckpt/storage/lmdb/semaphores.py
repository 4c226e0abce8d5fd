"""LMDB's two mutexes where they are POSIX semaphores, as on macOS.

A process that dies holding one leaves it taken, and the others would wait for ever. So each is only
taken under a file lock of ours, which the kernel does release. Whoever has that lock knows that
nobody alive has the semaphore, and resets it. The writers' is taken before the readers'.
"""

import threading
from base64 import b85encode
from collections.abc import Callable
from functools import partial
from struct import Struct
from typing import Any, TypeVar

from edgeckpt.storage.lmdb import header
from edgeckpt.storage.lmdb.pages import PAGE_SIZE, WORD
from edgeckpt.system import files
from edgeckpt.system.platforms import host
from edgeckpt.system.platforms.interface import Hold

T = TypeVar("T")

_HEAD = Struct("@IINIQ")  # of lock.mdb: magic, format, last commit, readers, the semaphores' id
_FORMAT_AT = 4  # reading starts here, since on Windows the lock on byte 0 can forbid it
_LAST_COMMIT_AT = 8
_SEMAPHORE_TYPES = 4, 5
_READERS_BYTE = 1 << 30  # of lock.mdb, past any process id


class Semaphores:
    """It takes calls, since Ctrl-C can leave a context manager suspended with a lock held."""

    def __init__(self, lock_file: int, data_file: int) -> None:
        self._lock_file, self._data_file = lock_file, data_file
        self._reading = threading.RLock()  # a signal handler may read
        self._depth = 0
        self._writing = threading.Lock()
        self._name: bytes | None = None

    def open(self, open_lmdb: Callable[[], Any]) -> Any:
        """What `open_lmdb` returns, in a wrapper if it has semaphores.

        Only lock.mdb tells, once it has been opened. So every process opens it under the lock.
        """

        def open_under_lock() -> Any:
            self._name = self._read_name()
            self._reset(b"r")
            env = open_lmdb()
            self._name = self._read_name()
            return env if self._name is None else _Guarded(env, self)

        return self.as_reader(open_under_lock)

    def as_reader(self, call: Callable[[], T]) -> T:
        with self._reading:
            depth = self._depth
            try:
                self._depth = depth + 1
                self._hold_readers_byte(Hold.EXCLUSIVE)
                self._reset(b"r")
                return call()
            finally:
                self._depth = depth
                if not depth:
                    try:
                        self._hold_readers_byte(Hold.NONE)
                    except BaseException:  # Ctrl-C
                        self._hold_readers_byte(Hold.NONE)
                        raise

    def as_writer(self, call: Callable[[], T]) -> T:
        if self._name is None:
            return call()
        with self._writing:
            try:
                host.lock(self._data_file, shared=False, wait=True)
                self._publish_last_commit()
                self._reset(b"w")
                return call()
            finally:
                try:
                    host.unlock(self._data_file)
                except BaseException:  # Ctrl-C
                    host.unlock(self._data_file)
                    raise

    def _publish_last_commit(self) -> None:
        """A killed writer may not have. The next commit would then overwrite that one's pages."""
        last = WORD.pack(header.last_commit(files.read_at(self._data_file, 2 * PAGE_SIZE, 0)))
        if files.read_at(self._lock_file, WORD.size, _LAST_COMMIT_AT) != last:
            files.write_all_at(self._lock_file, last, _LAST_COMMIT_AT)

    def _hold_readers_byte(self, hold: Hold) -> None:
        host.hold_byte_for_process(self._lock_file, _READERS_BYTE, hold, wait=True)

    def _reset(self, kind: bytes) -> None:
        if self._name is not None:
            host.reset_semaphore(b"/MDB" + kind + self._name)

    def _read_name(self) -> bytes | None:
        """The end of both names: the id's ten lowest digits in base 85, the lowest first."""
        head = files.read_at(self._lock_file, _HEAD.size - _FORMAT_AT, _FORMAT_AT)
        _, lock_format, _, _, number = _HEAD.unpack(
            (bytes(_FORMAT_AT) + head).ljust(_HEAD.size, b"\0")
        )
        if (lock_format >> 12 & 0x7FFF) // 270 not in _SEMAPHORE_TYPES:
            return None
        name = b""
        while number and len(name) < 10:
            number, digit = divmod(number, 85)
            name += b85encode(digit.to_bytes(4, "big"))[-1:]
        return name


class _Guarded:
    """An `lmdb.Environment` whose calls hold our lock for each semaphore that they may take."""

    def __init__(self, env: Any, semaphores: Semaphores) -> None:
        self._env, self._semaphores = env, semaphores

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def begin(self, *, write: bool = False, buffers: bool = False) -> Any:
        """A write transaction must lie within `as_writer`."""
        begin = partial(self._env.begin, write=write, buffers=buffers)
        return begin() if write else self._semaphores.as_reader(begin)

    def open_db(self, name: bytes, *, create: bool) -> Any:
        open_db = partial(self._env.open_db, name, create=create)
        return self._semaphores.as_writer(partial(self._semaphores.as_reader, open_db))

    def reader_check(self) -> None:
        self._semaphores.as_reader(self._env.reader_check)

    def close(self) -> None:
        """The last to close removes the semaphores, which must not happen as another opens."""
        self._semaphores.as_reader(self._env.close)
