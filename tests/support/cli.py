"""Ways to run the command: in this process, and in another."""

import json
import os
import subprocess
import sys

from click.testing import CliRunner
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from edgeckpt.cli import main

KEY = "sixteen byte key"
COMMAND = (sys.executable, "-m", "edgeckpt")
_UNSET = ("LANGGRAPH_AES_KEY", "EDGECKPT_DEBUG", "NO_COLOR", "COLUMNS", "PYTHONUNBUFFERED")
# click before 8.2 mixes stderr into stdout, unless it is told not to.
_APART = {"mix_stderr": False} if hasattr(CliRunner(), "mix_stderr") else {}


def encrypted():
    return EncryptedSerializer.from_pycryptodome_aes(key=KEY.encode())


def run(*arguments, code=0, key=None, new_key=None, input=None):
    environment = dict.fromkeys(_UNSET) | {"LANGGRAPH_AES_KEY": key, "EDGECKPT_NEW_KEY": new_key}
    result = CliRunner(**_APART).invoke(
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
