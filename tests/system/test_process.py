"""The one exit hook."""

import subprocess
import sys

PROGRAM = """
from edgeckpt.system import process

process.at_exit(lambda: print("first", process.ensure_exit_hooks()))
process.at_exit(lambda: 1 / 0)
process.at_exit(lambda: print("last"))
print(process.ensure_exit_hooks())
"""


def test_hooks_run_in_reverse_and_a_failure_stops_none_and_is_shown():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["True", "last", "first False"]
    assert "ZeroDivisionError" in done.stderr
