"""The engines of this process: one for each directory, kept safe across fork and exit.

LMDB breaks when a process opens the same files twice, or carries them open through a fork.
"""

import os
import threading
from collections import Counter
from contextlib import ExitStack

from edgeckpt.errors import no_database
from edgeckpt.storage.codec import Cipher, Codec
from edgeckpt.storage.engine import Engine
from edgeckpt.storage.lmdb import data_file, header
from edgeckpt.storage.lmdb.marker import Marker
from edgeckpt.system import process
from edgeckpt.system.callers import Callers
from edgeckpt.system.files import translate_os_errors

_lock = threading.RLock()
_callers = Callers()  # who may hold it
_engines: dict[tuple[int, int], Engine] = {}  # by the directory's device and inode
_users: Counter[Engine] = Counter()
_paused = ExitStack()


def acquire(path: str, *, readonly: bool, cipher: Cipher | None) -> Engine:
    """Open the database at an absolute path, creating it unless `readonly`."""
    return _callers.run(_acquire, path, readonly, Codec(path, cipher))


def _acquire(path: str, readonly: bool, codec: Codec) -> Engine:
    with _lock:
        with translate_os_errors(path):
            if not data_file.exists(path):
                _create(path, codec, readonly)
            status = os.stat(path)
            identity = status.st_dev, status.st_ino
            engine = _engines.get(identity)
            engine = engine or Engine(path, codec, header.inspect(path).key_check)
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
        raise no_database(path)
    data_file.create_empty(path, Marker.new(codec.key_check()))


def release(engine: Engine) -> None:
    _callers.run(_release, engine)


def _release(engine: Engine) -> None:
    with _lock:
        _users[engine] -= 1
        if _users[engine] <= 0:
            del _users[engine]
            del _engines[next(key for key, value in _engines.items() if value is engine)]
            engine.close()


def engines() -> list[Engine]:
    return list(_users)


def is_interrupted() -> bool:
    """Whether this is a signal handler whose thread may hold the registry's lock."""
    return _callers.include_this_thread()


@process.at_exit
def _finish_at_exit() -> None:
    with _callers.inside(), _lock, ExitStack() as finishing:  # runs them all, even if some raise
        for engine in _users:
            finishing.callback(engine.finish)


def _before_fork() -> None:
    _lock.acquire()
    _paused.enter_context(_callers.inside())
    for engine in _users:
        _paused.enter_context(engine.env.quiesce())
        engine.env.prepare_to_leave()


def _after_fork_in_parent() -> None:
    _paused.close()
    _lock.release()


def _after_fork_in_child() -> None:
    _after_fork_in_parent()
    _callers.forget_other_threads()
    for engine in _users:
        engine.after_fork_in_child()


process.at_fork(before=_before_fork, in_parent=_after_fork_in_parent, in_child=_after_fork_in_child)
