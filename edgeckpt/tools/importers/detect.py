"""Recognizing what kind of source a path is, and opening it."""

import os
import re
from contextlib import ExitStack

from edgeckpt.errors import EdgeError, FormatError, NotFoundError
from edgeckpt.storage import Cipher
from edgeckpt.storage.lmdb.header import DATA_FILE
from edgeckpt.tools.export import archive
from edgeckpt.tools.importers import from_lmdb, from_sqlite
from edgeckpt.tools.importers.source import Source

_DEV_DIRECTORY = ".langgraph_api"
_DEV_FILE = re.compile(r"(\.langgraph_[\w.]+|store(\.vectors)?)\.pckl(\.tmp)?")
_PICKLE_STARTS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))


def open_source(stack: ExitStack, given: str, cipher: Cipher | None) -> archive.Reader | Source:
    """Every format is recognized here. The source stays open until `stack` closes.

    The first match wins. So a new format that is a directory, or that is also LMDB or SQLite, must
    be told apart before the case that would take it.
    """
    path = os.path.realpath(given)
    try:
        if os.path.isfile(os.path.join(path, DATA_FILE)):
            return from_lmdb.LmdbSource(stack, path)
        if os.path.exists(path) and not os.path.isfile(path):
            raise _unknown(given)
        # Do not open this one to read its signature: closing any descriptor of a file drops the
        # POSIX locks that a SQLite connection in this process holds on it.
        if os.path.exists(f"{path}-wal"):
            return from_sqlite.SqliteSource(stack, path, immutable=False)
        file = stack.enter_context(open(path, "rb"))  # noqa: SIM115
        head = file.read(100)
        if head and archive.SIGNATURE.startswith(head[: len(archive.SIGNATURE)]):
            return archive.Reader(path, file, cipher)
        if head.startswith(from_sqlite.SIGNATURE):
            return from_sqlite.SqliteSource(stack, path, immutable=from_sqlite.is_in_wal_mode(head))
        raise _unknown(given, head)
    except FileNotFoundError as error:
        raise NotFoundError(f"{path} does not exist. Check the path.") from error
    except OSError as error:
        raise EdgeError(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def _unknown(path: str, head: bytes = b"") -> FormatError:
    """A pickle is recognized by its name or its first bytes, and is never loaded."""
    if _is_from_langgraph_dev(path):
        return FormatError(
            f"{path} holds the pickles that `langgraph dev` keeps in {_DEV_DIRECTORY}, and loading "
            "a pickle can run any code. If you trust them, copy the threads in Python, as "
            '"From langgraph dev" in docs/migrating.md shows.'
        )
    if head.startswith(_PICKLE_STARTS):
        return FormatError(
            f"{path} is a Python pickle, and loading one can run any code. If you trust it, load "
            "it in your own program, and copy its threads with `list`, `put` and `put_writes`."
        )
    return FormatError(
        f"{path} is not an edgeckpt export, a SQLite file or a langgraph-checkpoint-lmdb "
        "directory. Check the path."
    )


def _is_from_langgraph_dev(path: str) -> bool:
    """True for its directory, a copy of that, one of its files, or the project around it."""
    names = {os.path.basename(path), os.path.basename(os.path.realpath(path))}
    if os.path.isdir(path):
        names.update(os.listdir(path))
    return any(name == _DEV_DIRECTORY or _DEV_FILE.fullmatch(name) for name in names)
