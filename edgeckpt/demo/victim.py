"""The process that the demo kills. It prints each tool call, and stalls inside one of them."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from langsmith import tracing_context

import edgeckpt
from edgeckpt.demo import agent
from edgeckpt.demo.script import Script

THREAD = agent.thread("survey")
STALLS_IN = "read_page(5)"


@contextmanager
def started(directory: Path) -> Iterator[subprocess.Popen[str]]:
    """Run this module in a new interpreter, and send it SIGKILL when the block ends."""
    # With -P and our own path it imports what we did, even from inside a source checkout.
    command = [sys.executable, "-P", "-m", __name__, str(directory)]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, env=env, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def _announce(work: str) -> None:
    print(work, flush=True)
    if work == STALLS_IN:
        sys.stdin.read()  # Returns only if the demo itself has died.
        os._exit(1)


def _main(directory: str) -> None:
    script = Script()
    with tracing_context(enabled=False), edgeckpt.EdgeSaver(directory) as saver:
        graph = agent.build(script, saver, _announce)
        for turn in (script.opening, script.survey):
            # Each step is stored before the next starts, so we know what must survive.
            graph.invoke(turn.input, THREAD, durability="sync")


if __name__ == "__main__":
    _main(sys.argv[1])
