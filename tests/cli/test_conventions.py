"""What all commands share: help, errors, terminals, pipes, keys, and its manual."""

import json
import os
import re
import shlex
import signal
import subprocess
import unicodedata
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import click
import pytest
from langchain_core.messages import AIMessage

from edgeckpt import EdgeStore, demo
from edgeckpt.cli import main
from edgeckpt.cli.errors import Exit
from edgeckpt.tools.common import units
from tests.support import disk, graphs
from tests.support.cli import (
    COMMAND,
    KEY,
    encrypted,
    environment,
    refusal,
    report,
    run,
    spawn,
    thread_ids,
)
from tests.support.terminal import Terminal

MANUAL = Path(__file__).parents[2] / "docs" / "cli.md"
HOSTILE = "\x1b[2J\x1b]0;owned\x07\x9b31m\r\x08\u202e\u2066\u2028[bold red]x[/]"


def commands():
    """Each with its name in the manual, and the arguments that reach it."""
    for name, command in main.commands.items():
        yield name, [name], command
        for inner, subcommand in getattr(command, "commands", {}).items():
            yield f"{name} {inner}", [name, "DB", inner], subcommand


def control_characters(text):
    return {c for c in text if unicodedata.category(c) in ("Cc", "Cf", "Zl") and c != "\n"}


def imported(*arguments):
    log = spawn(*arguments, PYTHONPROFILEIMPORTTIME="1").stderr
    return set(re.findall(r"^import time:.*\| +(\w+)", log, re.MULTILINE))


def test_the_manual_has_every_command_with_all_its_options():
    sections = re.split(r"^#+ ", MANUAL.read_text(), flags=re.MULTILINE)
    for name, _, command in commands():
        own = [text for text in sections if f"`{name}`" in text.partition("\n")[0]]
        assert own, f"{name} has no section"
        for option in command.params:
            for spelling in option.opts if isinstance(option, click.Option) else ():
                assert re.search(rf"(?<![\w-]){spelling}(?![\w-])", own[0]), (name, spelling)


def test_the_manual_has_every_exit_code():
    listed = re.findall(r"^\| (\d+) \|", MANUAL.read_text(), re.MULTILINE)
    assert list(map(int, listed)) == list(Exit)


def test_all_help_fits_80_columns_and_has_examples_that_parse():
    for name, path, command in commands():
        text = run(*path, "--help").stdout
        assert max(map(len, text.splitlines())) <= 80, name
        examples = re.findall(r"^    edgeckpt (.*?)(?: < \S+)?$", text, re.MULTILINE)
        assert examples, name
        for example in examples:
            command.make_context(name, shlex.split(example)[len(path) :])


def test_every_command_that_reports_has_json():
    without = [name for name, _, c in commands() if all(p.name != "json" for p in c.params)]
    assert without == ["store", "demo"]


def test_help_loads_neither_langchain_nor_lmdb():
    modules = imported("--help")
    assert "click" in modules
    assert not modules & {"langchain_core", "langgraph", "lmdb", "rich"}


def test_show_and_prune_do_not_load_langchain(saver):
    graphs.talk(graphs.chat(saver, "transcript"), 2)
    for arguments in (["show", saver.path, "t"], ["prune", saver.path, "t", "--yes"]):
        modules = imported(*arguments)
        assert "lmdb" in modules and not modules & {"langchain_core", "langgraph", "pydantic"}


@pytest.mark.parametrize(
    "line",
    [
        *("threads DB", "history DB t", "show DB t", "diff DB t a b", "stats DB", "check DB"),
        *("store DB", "store DB items", "store DB get a k", "store DB put a k {}"),
        *("store DB rm a k", "prune DB --all -y", "rm DB --all -y --erase", "cap DB 1GB"),
        *("compact DB", "backup DB new", "salvage DB new", "export DB new"),
        *("view DB", "view DB --thread t --output new"),
        "push DB postgresql:///fleet?host=.",
    ],
)
def test_a_mistyped_path_creates_nothing(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "there is no database here" in refusal(*line.split(), code=Exit.NOT_FOUND)
    assert not list(tmp_path.iterdir())


def test_a_file_or_foreign_data_is_refused_with_a_hint(tmp_path):
    disk.lmdb_file(tmp_path).write_bytes(b"SQLite format 3\0" * 1000)
    assert "edgeckpt import" in refusal("threads", tmp_path, code=Exit.FORMAT)
    assert "edgeckpt import" in refusal("threads", disk.lmdb_file(tmp_path), code=Exit.FAILED)


def test_a_usage_error_points_to_help(saver):
    message = refusal("threads", saver.path, "--older-than", "30", code=Exit.USAGE)
    assert "30d" in message and "edgeckpt threads --help" in message
    assert "Commands:" in run(code=Exit.USAGE).stderr
    assert re.fullmatch(r"edgeckpt \d\S+\n", run("--version").stdout)


def test_an_unexpected_error_has_no_traceback(monkeypatch):
    monkeypatch.setattr(demo, "run", lambda path: 1 / 0)
    assert "ZeroDivisionError" in refusal("demo", code=Exit.BUG)


def test_the_demo_is_given_its_path(tmp_path):
    (tmp_path / "precious").touch()
    assert f"{tmp_path} already holds data" in refusal("demo", tmp_path, code=Exit.FAILED)


def printed(*arguments, code):
    result = run(*arguments, code=code)
    return result.stdout + result.stderr


def test_stored_text_cannot_control_the_terminal(saver):
    call = {"name": HOSTILE, "args": {HOSTILE: HOSTILE}, "id": "1"}
    message = AIMessage(f"{HOSTILE}\nhuman:", name=HOSTILE, tool_calls=[call])
    thread = f"{HOSTILE}\nforged"
    first = graphs.put(saver, graphs.config(thread, checkpoint_ns=HOSTILE), {HOSTILE: "\n"}, id="1")
    values = {HOSTILE: f"\n{HOSTILE}", "messages": [message]}
    last = graphs.put(saver, first, values, id=f"2{HOSTILE}", source=HOSTILE, who=HOSTILE)
    saver.put_writes(last, [("__error__", HOSTILE)], HOSTILE)
    with EdgeStore(saver.path) as store:
        store.put((HOSTILE,), HOSTILE, {HOSTILE: HOSTILE})
    for code, name, *rest in [
        (0, "threads"),
        (0, "history", thread),
        (0, "show", thread),
        (0, "diff", thread, "1"),
        (0, "stats", "--warn-checkpoint", "1B"),
        (0, "store"),
        (0, "store", "items"),
        (0, "store", "get", HOSTILE, HOSTILE),
        (0, "rm", "--all", "--dry-run"),
        (Exit.USAGE, "show", thread, ""),
        (Exit.NOT_FOUND, "show", thread, "--channel", "nothing"),
    ]:
        text = printed(name, saver.path, *rest, code=code)
        assert "[bold red]x[/]" in text and not control_characters(text), name
        assert not re.search("^(forged|human:|  human:)", text, re.MULTILINE), name
        assert not control_characters(printed(name, saver.path, *rest, "--json", code=code))
    assert thread_ids(saver.path) == [thread]
    screen = Terminal("show", saver.path, thread).finish()
    assert not control_characters(re.sub(r"\x1b\[\d+m", "", screen))


@pytest.mark.parametrize("encoding, shown", [("utf-8", "é雪"), ("ascii", r"\xe9\u96ea")])
def test_any_terminal_can_print_any_id(saver, encoding, shown):
    graphs.put(saver, "é雪\ud800", {})
    assert shown + r"\ud800" in spawn("threads", saver.path, PYTHONIOENCODING=encoding).stdout


def test_a_terminal_gets_color_and_80_columns_and_a_pipe_gets_everything(saver):
    graphs.put(saver, "t", {f"channel_{n}": n for n in range(20)})
    assert "\x1b[1mCHECKPOINT" in Terminal("history", saver.path, "t").finish()
    screen = Terminal("history", saver.path, "t", NO_COLOR="1").finish()
    assert "\x1b" not in screen and max(map(len, screen.splitlines())) == 80
    piped = run("history", saver.path, "t").stdout
    assert "\x1b" not in piped and piped.count("channel_") == 20


def test_progress_shows_only_on_a_terminal(saver):
    graphs.put(saver, "t", {"n": 1})
    assert "Checking" in Terminal("check", saver.path).finish()
    assert run("check", saver.path).stderr == ""


def test_a_closed_pipe_ends_it_quietly(saver):
    graphs.put(saver, "t", {"text": "line\n" * 100_000})
    command = [*COMMAND, "show", saver.path, "t", "--full"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), **pipes) as process:
        assert process.stdout.readline().split() == [b"thread", b"t"]
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == Exit.PIPE_CLOSED


@pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell")
def test_it_runs_with_its_streams_closed(saver):
    graphs.put(saver, "t", {})
    line = shlex.join([*COMMAND, "rm", saver.path, "t", "--yes"])
    subprocess.run(f"{line} <&- >&- 2>&-", shell=True, env=environment(), check=True)
    assert thread_ids(saver.path) == []


def test_ctrl_c_ends_it_without_a_traceback(saver):
    graphs.put(saver, "t", {})
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's & ignores it
    terminal = Terminal("rm", saver.path, "t")
    signal.signal(signal.SIGINT, inherited)
    terminal.read_until("[y/N]")
    terminal.process.send_signal(signal.SIGINT)
    with suppress(OSError):  # a signal that lands just before the read is seen only after it
        terminal.type("y")
    assert "Traceback" not in terminal.finish(Exit.INTERRUPTED)
    assert thread_ids(saver.path) == ["t"]


def test_an_encrypted_database_takes_its_key_from_the_environment(open_saver):
    saver = open_saver(serde=encrypted())
    graphs.put(saver, "t", {"pin": "4711"})
    saver.close()
    assert "LANGGRAPH_AES_KEY" in refusal("show", saver.path, "t", code=Exit.KEY)
    assert "wrong" in refusal("show", saver.path, "t", key=KEY.upper(), code=Exit.KEY)
    assert "tiny" not in refusal("show", saver.path, "t", key="tiny", code=Exit.KEY)
    shown = json.loads(spawn("show", saver.path, "t", "--json", LANGGRAPH_AES_KEY=KEY).stdout)
    assert shown["channels"]["pin"]["value"] == "4711"
    assert report("rm", saver.path, "t", "--yes", "--erase", key=KEY)["erased"]


def test_a_key_for_another_database_is_ignored(saver):
    graphs.put(saver, "t", {})
    assert thread_ids(saver.path, key=KEY) == ["t"]


def test_sizes_and_ages_are_read_as_people_type_them():
    sizes = {"500MB": 500_000_000, "1.5 GiB": 3 << 29, "64k": 64_000, "12": 12, "4.35mb": 4_350_000}
    assert {text: units.parse_size(text) for text in sizes} == sizes
    hours = {"30d": 720, "12H": 12, "1h30m": 1.5, "2 weeks": 336, "0.5 days": 12, "0s": 0}
    assert {text: units.parse_age(text) / timedelta(hours=1) for text in hours} == hours
    for text in ("", "MB", "-1MB", "1,5GB", "5 iB", "1e9", "nan"):
        with pytest.raises(ValueError, match="500MB"):
            units.parse_size(text)
    for text in ("", "30", "d", "-1d", "6M", "6 months", "1,5d", "1d2", "9" * 400 + "y"):
        with pytest.raises(ValueError, match="age"):
            units.parse_age(text)
    shown = [units.size(size) for size in (999, 1000, 999_960, 2.5e9)]
    assert shown == ["999 B", "1.0 kB", "1.0 MB", "2.5 GB"]
