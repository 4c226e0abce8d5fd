"""The engines of this process: one for each directory, kept safe across fork and exit.

LMDB breaks when a process opens the same files twice, or carries them open through a fork.
"""

import atexit
import logging
import os
import sys
import threading
from collections import Counter
from contextlib import ExitStack, suppress
from typing import Any

from edgeckpt.codec import Cipher, Codec
from edgeckpt.engine import files, header
from edgeckpt.engine.engine import Engine
from edgeckpt.errors import EdgeError, NotFoundError

logger = logging.getLogger("edgeckpt")

_lock = threading.RLock()
_engines: dict[tuple[int, int], Engine] = {}  # by the directory's device and inode
_users: Counter[Engine] = Counter()
_paused = ExitStack()
_watched_pid = 0
_exit_hook: Any = None

exiting = False  # from here on nothing would flush a deferred call, so calls are durable


def acquire(path: str, *, readonly: bool, cipher: Cipher | None) -> Engine:
    """Open the database at an absolute path, creating it unless `readonly`."""
    codec = Codec(path, cipher)
    with _lock:
        with files.explained(path):
            if not files.exists(path):
                _create(path, codec, readonly)
            status = os.stat(path)
            identity = status.st_dev, status.st_ino
            engine = _engines.get(identity)
            engine = engine or Engine(path, codec, header.inspect(path))
        codec.require_key(engine.key_check)
        _engines[identity] = engine
        _users[engine] += 1
        try:
            engine.env.require_in_place()
            if not readonly:
                engine.enable_writing()
            engine.read(lambda txn: None)
        except BaseException:
            release(engine)
            raise
        return engine


def _create(path: str, codec: Codec, readonly: bool) -> None:
    if readonly:
        raise NotFoundError(f"{path}: there is no database here. Check the path.")
    marker = header.marker(codec.key_check())
    files.make_directory(path)
    files.create(path, lambda: files.write_draft(path, marker, files.no_rows))


def release(engine: Engine) -> None:
    with _lock:
        _users[engine] -= 1
        if _users[engine] <= 0:
            del _users[engine]
            del _engines[next(key for key, value in _engines.items() if value is engine)]
            engine.close()


def engines() -> list[Engine]:
    return list(_users)


def may_defer() -> bool:
    """Whether a call deferred now is sure to be flushed by a normal exit."""
    global _watched_pid, _exit_hook
    # A multiprocessing child skips atexit but runs these, and drops those made before it started.
    if (util := sys.modules.get("multiprocessing.util")) and not (
        _watched_pid == os.getpid() and _exit_hook.still_active()
    ):
        _exit_hook = util.Finalize(None, _flush_at_exit, exitpriority=-100)
        _watched_pid = os.getpid()
    return not exiting


@atexit.register
def _flush_at_exit() -> None:
    global exiting
    exiting = True
    with ExitStack() as every_one:  # flushes all of them, whichever fail
        for engine in list(_users):
            every_one.callback(engine.flush)


def _before_fork() -> None:
    _lock.acquire()
    for engine in _users:
        try:
            if engine.writer.pending:  # so that the child sees them, and need not wait for them
                engine.commit_pending()
        except EdgeError:
            logger.exception("could not flush before a fork; the next call will try again")
    for engine in _users:
        _paused.enter_context(engine.env.quiet())
        with suppress(EdgeError):  # it remembers, and tells the next call on either side
            engine.env.require_in_place()
        engine.env.unmap()


def _after_fork_in_parent() -> None:
    _paused.close()
    _lock.release()


def _after_fork_in_child() -> None:
    _after_fork_in_parent()
    for engine in _users:
        engine.after_fork_in_child()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
