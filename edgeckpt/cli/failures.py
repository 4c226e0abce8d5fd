"""How a command ends: an error is a line or two on stderr, with an exit code for its kind."""

import logging
import os
import re
import sys
from enum import IntEnum
from typing import Any, NoReturn

import click

from edgeckpt import errors
from edgeckpt.cli import terminal
from edgeckpt.errors import NotFoundError


class Exit(IntEnum):
    """Scripts rely on these, so none may change. docs/cli.md lists them."""

    OK = 0
    FAILED = 1
    USAGE = 2
    NOT_FOUND = 3
    DAMAGED = 4
    FULL = 5
    FORMAT = 6
    KEY = 7
    BUSY = 8
    NOT_CONFIRMED = 9
    WARNINGS = 10
    INCOMPLETE = 11
    BUG = 70
    INTERRUPTED = 130
    PIPE_CLOSED = 141


_KINDS: dict[type[Exception], Exit] = {
    terminal.NotConfirmedError: Exit.NOT_CONFIRMED,
    errors.InputError: Exit.USAGE,
    NotFoundError: Exit.NOT_FOUND,
    errors.CorruptionError: Exit.DAMAGED,
    errors.StorageFullError: Exit.FULL,
    errors.FormatError: Exit.FORMAT,
    errors.EncryptionError: Exit.KEY,
    errors.BusyError: Exit.BUSY,
    errors.EdgeError: Exit.FAILED,
    OSError: Exit.FAILED,
}

# A URL that is typed in the wrong place comes back in a message about a path or an argument.
_PASSWORD = re.compile(r"(postgres[\w+]*:/+[^:/@]*:).*(?=@)|(password\s*=\s*)(?:'[^']*'|\S+)")


class Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def main(self, *arguments: Any, **settings: Any) -> NoReturn:
        settings["standalone_mode"] = False  # so that errors come here
        for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
            if getattr(sys, name) is None:  # whoever started us had closed it
                setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
        handler = _OneLineLog(logging.WARNING)
        logging.root.addHandler(handler)
        try:
            sys.exit(super().main(*arguments, **settings) or Exit.OK)
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(Exit.USAGE)
        except click.UsageError as error:
            command = error.ctx.command_path if error.ctx else "edgeckpt"
            _fail(Exit.USAGE, error.format_message(), f"See `{command} --help`.")
        except (click.Abort, KeyboardInterrupt):
            _fail(Exit.INTERRUPTED, "interrupted. What was finished stays done.")
        except Exception as error:
            if os.environ.get("EDGECKPT_DEBUG"):
                raise
            _report(error)
        finally:
            logging.root.removeHandler(handler)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                _flush_output()
        except BrokenPipeError:
            ctx.exit(Exit.PIPE_CLOSED)


class _OneLineLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        terminal.note(_without_passwords(f"warning: {record.getMessage()}"))


def _report(error: Exception) -> NoReturn:
    for kind, code in _KINDS.items():
        if isinstance(error, kind):
            _fail(code, str(error))
    _fail(
        Exit.BUG,
        f"unexpected {type(error).__name__}: {error}",
        "Please report it, with the traceback that EDGECKPT_DEBUG=1 gives.",
    )


def _fail(code: Exit, message: str, *way_out: str) -> NoReturn:
    for line in (f"error: {message}", *way_out):
        terminal.note(_without_passwords(line))
    sys.exit(code)


def _without_passwords(text: str) -> str:
    return _PASSWORD.sub(lambda match: f"{match[1] or match[2]}***", text)


def _flush_output() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        # Python flushes once more as it exits, and would complain of the same failure.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
