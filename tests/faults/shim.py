"""The Python side of shim.c: a process that has it loaded, its settings, and its log."""

import ctypes
import os
import subprocess
import sys
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from struct import Struct
from typing import NamedTuple

from tests.support.children import in_child

_HEAD = Struct("@qqqq")


class Event(NamedTuple):
    kind: str  # write, dsync, flush, truncate, rename, unlink or mkdir, by its first letter
    path: str
    offset: int
    data: bytes


class Shimmed:
    """Runs each function in a new child of one process that was started with the shim."""

    def __init__(self, library):
        self._pipe, theirs = Pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(theirs.fileno())],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"LD_PRELOAD": str(library)},
            pass_fds=[theirs.fileno()],
        )
        theirs.close()

    def __call__(self, function, *arguments):
        self._pipe.send((function, arguments))
        result, error = self._pipe.recv()
        if error:
            raise error
        return result

    def close(self):
        self._process.kill()
        self._process.wait()


def watch(directory, log=None):
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND) if log else -1
    ctypes.CDLL(None).shim_watch(os.fsencode(os.path.realpath(directory)), descriptor)


def configure(**settings):
    for name, value in settings.items():
        ctypes.c_int.in_dll(ctypes.CDLL(None), f"shim_{name}").value = value


def events(log):
    data, position, found = Path(log).read_bytes(), 0, []
    while position < len(data):
        kind, path_size, offset, size = _HEAD.unpack_from(data, position)
        start = position + _HEAD.size + path_size
        path = os.fsdecode(data[start - path_size : start])
        position = start + size
        found.append(Event(chr(kind), path, offset, data[start:position]))
    return found


def _serve(pipe):
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((in_child(function, *arguments), None))
        except Exception as error:
            pipe.send((None, error))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
