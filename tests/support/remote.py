"""Another interpreter, which runs the lines that it is sent. It needs no fork."""

import ast
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

CONTAINER = ("unshare", "--pid", "--fork", "--kill-child")  # in which it is process 1

_PROGRAM = """
import os, sys, time
path = sys.argv[1]
def reply(value):
    print(ascii(value), flush=True)
def stall(*_):
    reply("stalled")
    return input()
while line := sys.stdin.readline():
    answer = None
    exec(eval(line))
    reply(answer)
"""

ROWS = """
from edgeckpt.storage import Database
from edgeckpt.storage.tables import ITEMS
def write(value):
    db.write(lambda txn: [txn.put(ITEMS, b"%d" % n, value * 900) for n in range(20)])
    db.engine.fold()
def values(txn):
    return sorted({bytes(txn.get(ITEMS, b"%d" % n))[:1] for n in range(20)})
"""
"""For tests of locks, which need no LangGraph. `db` is theirs to open."""


class Remote:
    """There, `path` is the database, and `stall()` says so and waits for `go_on`."""

    def __init__(self, path, setup, before=()):
        pipe = subprocess.PIPE
        command = [*before, sys.executable, "-c", _PROGRAM, str(path)]
        root = Path(__file__).parents[2]
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=root)
        self.do(setup)

    def start(self, code):
        print(ascii(code), file=self.process.stdin, flush=True)

    def reply(self):
        line = self.process.stdout.readline()
        assert line, "the other process has ended; see its stderr"
        return ast.literal_eval(line)

    def do(self, code):
        self.start(code)
        return self.reply()

    def ask(self, expression):
        return self.do(f"answer = {expression}")

    def stall_in(self, expression):
        assert self.ask(expression) == "stalled"

    def go_on(self):
        return self.do("")

    def end(self):
        self.process.communicate()
        assert self.process.returncode == 0

    def kill(self):
        """It lets go of the process, which LMDB on Windows would otherwise take for alive."""
        process, self.process = self.process, None
        if process:
            process.kill()
            if not process.stdout.closed:
                process.stdout.read()  # a container's process dies a moment after its parent
            with suppress(OSError), process:
                pass
