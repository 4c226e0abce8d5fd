"""A worker process for calls that may crash or hang in C code.

The worker is a new interpreter, which never imports the program's `__main__`. Both ends run our
own code, and exchange pickles over the worker's standard input and output.
"""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from edgeckpt.errors import EdgeError
from edgeckpt.system.platforms import host


class Crashed(Exception):
    """The argument is the name of the fault."""


class Hung(Exception):
    """The worker gave no sign of life within the timeout, twice in a row."""


class Stopped(Exception):
    """The worker could not start, or ended for a reason that the call is not to blame for."""


class Worker:
    """Started by the first call, and again by the first one after a crash.

    `program` is Python source that makes a `Parent` and calls its `serve`. There, `setup` arrives
    as `Parent.setup`, and `Parent.ask` calls `answer`.
    """

    def __init__(self, program: str, setup: Any, answer: Callable[..., Any], timeout: int) -> None:
        self._program = f"import sys; sys.path[:] = sys.argv[1:]\n{program}"
        self._setup, self._answer, self._timeout = setup, answer, timeout
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, *arguments: Any) -> Any:
        for _ in range(2):  # after the first timeout, the machine may only have been suspended
            process, started = self._process or self._start(), time.monotonic()
            with suppress(EOFError, OSError, pickle.UnpicklingError):  # it has died
                return self._exchange(process.stdin, process.stdout, arguments)
            stderr, status = process.communicate()[1], process.returncode
            self._process = None
            if fault := host.crash_name(status):
                raise Crashed(fault)
            # On Windows, an uncaught exception and a kill have the watchdog's status too.
            if status != host.watchdog_status or time.monotonic() - started < self._timeout / 2:
                raise Stopped(f"status {status} {stderr.decode(errors='replace')[-300:]}")
        raise Hung

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(OSError), process:
                process.kill()

    def _start(self) -> "subprocess.Popen[bytes]":
        command, pipe = [sys.executable, "-c", self._program, *sys.path], subprocess.PIPE
        try:
            # In a session of its own, Ctrl-C reaches only the parent, which then ends it.
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
            )
        except OSError as error:
            raise Stopped(error) from error
        with suppress(OSError):
            _send(self._process.stdin, (self._setup, self._timeout))
        return self._process

    def _exchange(self, requests: Any, replies: Any, arguments: tuple[Any, ...]) -> Any:
        _send(requests, arguments)
        while True:
            kind, content = pickle.load(replies)
            if kind == "result":
                return content
            if kind == "error":
                raise content
            _send(requests, self._answer(*content))


class Parent:
    """The worker's end of the pipes. A watchdog ends the worker if a call hangs."""

    def __init__(self) -> None:
        host.expect_crashes()
        self._replies = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # so that nothing printed is taken for a reply
        self.setup, self._timeout = pickle.load(sys.stdin.buffer)

    def serve(self, function: Callable[..., Any]) -> None:
        """Run `function` for each call. An `EdgeError` is raised again in the parent."""
        with suppress(EOFError):
            while True:
                arguments = self._receive()
                try:
                    self._reply("result", function(*arguments))
                except EdgeError as error:
                    self._reply("error", error)

    def ask(self, *arguments: Any) -> Any:
        self._reply("question", arguments)
        return self._receive()

    def restart_timeout(self) -> None:
        host.set_watchdog(self._timeout)

    def _receive(self) -> Any:
        message = pickle.load(sys.stdin.buffer)
        self.restart_timeout()
        return message

    def _reply(self, kind: str, content: Any) -> None:
        host.set_watchdog(0)  # the parent may take its time
        _send(self._replies, (kind, content))


def _send(pipe: Any, message: Any) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()
