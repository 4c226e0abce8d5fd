"""Error handling: an error becomes one or two lines on stderr, and an exit code for its kind."""

import logging
import os
import re
import sys
from enum import IntEnum
from typing import Any, NoReturn

import click

from edgeckpt import errors
from edgeckpt.cli import options, output
from edgeckpt.system.platforms import host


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


# The first class that matches decides, so subclasses come before their bases.
_EXIT_CODES: dict[type[Exception], Exit] = {
    output.NotConfirmedError: Exit.NOT_CONFIRMED,
    errors.InputError: Exit.USAGE,
    errors.NotFoundError: Exit.NOT_FOUND,
    errors.CorruptionError: Exit.DAMAGED,
    errors.StorageFullError: Exit.FULL,
    errors.FormatError: Exit.FORMAT,
    errors.EncryptionError: Exit.KEY,
    errors.BusyError: Exit.BUSY,
    errors.EdgeError: Exit.FAILED,
    OSError: Exit.FAILED,
}

# A Postgres URL that is given in the wrong position is quoted in an error about that argument.
_PASSWORD = re.compile(r"(postgres[\w+]*:/+[^:/@]*:).*(?=@)|(password\s*=\s*)(?:'[^']*'|\S+)")


class Program(options.OrderedGroup):
    """The top-level command, which handles the errors of all the others."""

    def main(self, *arguments: Any, **settings: Any) -> NoReturn:
        settings["standalone_mode"] = False  # click then raises errors, and does not print them
        for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
            if getattr(sys, name) is None:  # the parent process had closed it
                setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
        handler = _OneLineLog(logging.WARNING)
        logging.root.addHandler(handler)
        try:
            sys.exit(super().main(*arguments, **settings) or Exit.OK)
        except click.UsageError as error:
            command = error.ctx.command_path if error.ctx else "edgeckpt"
            _fail(Exit.USAGE, error.format_message(), f"See `{command} --help`.")
        except (click.Abort, KeyboardInterrupt):
            _fail(Exit.INTERRUPTED, "interrupted. What was finished stays done.")
        except Exception as error:
            if os.environ.get("EDGECKPT_DEBUG"):
                raise
            for kind, code in _EXIT_CODES.items():
                if isinstance(error, kind):
                    _fail(code, str(error))
            hint = "Please report it, with the traceback that EDGECKPT_DEBUG=1 gives."
            _fail(Exit.BUG, f"unexpected {type(error).__name__}: {error}", hint)
        finally:
            logging.root.removeHandler(handler)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                _flush_output()
        except OSError as error:
            if error.errno not in host.broken_pipe_errors:
                raise
            ctx.exit(Exit.PIPE_CLOSED)


class _OneLineLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _note_without_passwords(f"warning: {record.getMessage()}")


def _fail(code: Exit, message: str, *hints: str) -> NoReturn:
    for line in (f"error: {message}", *hints):
        _note_without_passwords(line)
    sys.exit(code)


def _note_without_passwords(line: str) -> None:
    output.note(_PASSWORD.sub(lambda match: f"{match[1] or match[2]}***", line))


def _flush_output() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        # Python flushes once more as it exits, and would print the same failure again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
