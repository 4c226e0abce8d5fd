"""The command on a pseudo-terminal."""

import os
import struct
import subprocess
from contextlib import suppress

import pytest

from tests.support.cli import COMMAND, environment


class Terminal:
    """It has 80 columns."""

    def __init__(self, *arguments, **settings):
        fcntl, pty, termios = map(pytest.importorskip, ("fcntl", "pty", "termios"))
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        command = [*COMMAND, *map(str, arguments)]
        self.process = subprocess.Popen(command, env=environment(**settings), **streams)
        os.close(slave)
        self._seen = b""

    def read_until(self, text):
        while text.encode() not in self._seen:
            self._seen += os.read(self._master, 4096)
        return self._seen.decode()

    def type(self, line):
        os.write(self._master, f"{line}\n".encode())

    def finish(self, code=0):
        with suppress(OSError):  # how Linux says that the other side has closed
            while chunk := os.read(self._master, 4096):
                self._seen += chunk
        os.close(self._master)
        assert self.process.wait() == code, self._seen
        return self._seen.decode().replace("\r\n", "\n")
