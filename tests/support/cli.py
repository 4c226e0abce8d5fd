"""Ways to run the command: in this process, in another, and on a terminal."""

import fcntl
import json
import os
import pty
import struct
import subprocess
import sys
import termios
from contextlib import suppress

from click.testing import CliRunner
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from edgeckpt.cli import main

KEY = "sixteen byte key"
COMMAND = (sys.executable, "-m", "edgeckpt")
_UNSET = ("LANGGRAPH_AES_KEY", "EDGECKPT_DEBUG", "NO_COLOR", "COLUMNS", "PYTHONUNBUFFERED")


def encrypted():
    return EncryptedSerializer.from_pycryptodome_aes(key=KEY.encode())


def run(*arguments, code=0, key=None, input=None):
    environment = dict.fromkeys(_UNSET) | {"LANGGRAPH_AES_KEY": key}
    result = CliRunner().invoke(
        main, list(map(str, arguments)), input=input, env=environment, catch_exceptions=False
    )
    assert result.exit_code == code, result.output
    return result


def report(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)


def refusal(*arguments, code, **options):
    """What a failing command says, which must be short."""
    message = run(*arguments, code=code, **options).stderr
    assert message.startswith("error: ") and len(message.splitlines()) <= 2
    return message


def thread_ids(path, *filters, **options):
    return sorted(info["thread_id"] for info in report("threads", path, *filters, **options))


def environment(**settings):
    kept = {name: value for name, value in os.environ.items() if name not in _UNSET}
    return kept | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"} | settings


def spawn(*arguments, code=0, **settings):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env=environment(**settings),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == code, done.stderr
    return done


class Terminal:
    """The command on a pseudo-terminal of 80 columns."""

    def __init__(self, *arguments, **settings):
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
