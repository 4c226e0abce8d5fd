"""The process that the demo kills. It prints each tool call, and stalls inside one of them."""

import os
import subprocess
import sys
from pathlib import Path

from langsmith import tracing_context

import edgeckpt
from edgeckpt.demo import agent

THREAD = agent.thread("survey")
STALLS_IN = "read_page(5)"
# With this process's path, the child imports the same modules, and none from its working directory.
_PROGRAM = f"""\
import sys
sys.path[:], sys.argv[2:] = sys.argv[2:], []
import runpy
runpy.run_module({__name__!r}, run_name="__main__")
"""


def run_and_kill(directory: Path) -> tuple[int, list[str]]:
    """Run this module until it stalls, and kill it. Returns its pid and its finished calls."""
    command = [sys.executable, "-c", _PROGRAM, str(directory), *sys.path]
    pipe = subprocess.PIPE
    finished, stalled = [], False
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, start_new_session=True
    ) as process:
        try:
            for call in map(str.strip, process.stdout or ()):
                if stalled := call == STALLS_IN:
                    break
                finished.append(call)
            else:
                process.wait()
        finally:
            process.kill()
    agent.require(
        stalled,
        f"the first process runs until it is killed (it ended with {process.returncode})",
    )
    return process.pid, finished


def _print_call(call: str) -> None:
    print(call, flush=True)
    if call == STALLS_IN:
        sys.stdin.read()  # Returns only if the demo itself has died.
        os._exit(1)


def _main(directory: str) -> None:
    script = agent.Script()
    with tracing_context(enabled=False), edgeckpt.EdgeSaver(directory) as saver:
        graph = agent.build(script, saver, _print_call)
        for turn in (script.opening, script.summary):
            # Each step is stored before the next starts, so it is certain which steps must survive.
            graph.invoke(turn.input, THREAD, durability="sync")


if __name__ == "__main__":
    _main(sys.argv[1])
