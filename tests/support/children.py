"""Running a function in a forked child, which may crash, hang or be killed."""

import faulthandler
import os
import signal
import time
import traceback
import warnings
from multiprocessing import Pipe

import pytest

from edgeckpt.storage import database

PATIENCE = 120  # seconds after which something counts as hung


class Died(Exception):
    """The child ended without an answer. The argument names the signal."""


class Child:
    """It ends as in a crash: a database that `function` leaves open is not flushed or closed."""

    def __init__(self, function, *arguments):
        if not hasattr(os, "fork"):
            pytest.skip("this system has no fork")
        self._pipe, theirs = Pipe(duplex=False)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            self.pid = os.fork()  # Python 3.12 warns of our threads, which are under test
        if not self.pid:
            try:
                faulthandler.disable()
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(PATIENCE)  # so that no child outlives a failed test for long
                database._release_unclosed = lambda *_: None  # its thread would race with the exit
                theirs.send((function(*arguments), None))
            except BaseException:
                theirs.send((None, traceback.format_exc()))
            finally:
                os._exit(0)
        theirs.close()

    def result(self):
        try:
            result, error = self._pipe.recv()
        except EOFError:
            raise Died(signal.Signals(os.WTERMSIG(self._reap())).name) from None
        self._reap()
        assert error is None, f"in the child:\n{error}"
        return result

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
        self._reap()

    def _reap(self):
        self._pipe.close()
        return os.waitpid(self.pid, 0)[1]


def in_child(function, *arguments):
    return Child(function, *arguments).result()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE / 2
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)
