"""Reading an export or another saver's files into a database."""

import os
import re
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import takewhile

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from edgeckpt.admin.opening import open_database
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.compat import serialized
from edgeckpt.compat.serialized import Unfit
from edgeckpt.errors import EdgeError, EncryptionError, FormatError, InputError, NotFoundError
from edgeckpt.items.raw import RawItem
from edgeckpt.serde.serializer import Serializer, cipher_of
from edgeckpt.storage import Cipher, StrPath, Value, absolute
from edgeckpt.storage.lmdb import data_file, header
from edgeckpt.system.files import translate_os_errors
from edgeckpt.tools.check.threads import verify
from edgeckpt.tools.common import selection
from edgeckpt.tools.common.reports import ImportReport, Progress, Skipped
from edgeckpt.tools.common.scratch import Scratch
from edgeckpt.tools.export import archive
from edgeckpt.tools.importers import from_lmdb, from_sqlite, sources
from edgeckpt.tools.importers.sink import ImportSink

_SCRATCH = "import.tmp"
_DEV_DIRECTORY = ".langgraph_api"
_DEV_FILE = re.compile(r"(\.langgraph_[\w.]+|store(\.vectors)?)\.pckl(\.tmp)?")
_PICKLE_STARTS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))


def import_from(
    path: StrPath,
    source: StrPath,
    *,
    prefix: str = "",
    serde: SerializerProtocol | None = None,
    plaintext: bool = False,
    update_items: bool = False,
    progress: Progress | None = None,
) -> ImportReport:
    """Add the threads and items of an export, a SQLite file or an LMDB saver's directory.

    A thread appears whole or not at all, with `prefix` before its id. It replaces an earlier state
    of itself, and nothing else. The key in `serde` opens the source and encrypts a new database;
    `plaintext` lets the database be one without encryption. With `update_items`, an item replaces
    any that was written no later: a `SqliteStore` does not tell an earlier state from another item.
    """
    path, source, cipher = absolute(path), absolute(source), cipher_of(serde)
    selection.checked_prefix(prefix)
    with ExitStack() as stack:
        opened = _open(stack, source, cipher)
        db = stack.enter_context(open_database(path, _cipher_for(path, cipher, plaintext)))
        scratch = stack.enter_context(Scratch(os.path.join(path, _SCRATCH), db.cipher))
        landing = ImportSink(db, update_items=update_items)
        job = _Import(landing, scratch, prefix, progress or (lambda done, total: None))
        if isinstance(opened, archive.Reader):
            job.read_export(opened, source)
            return landing.finish("export")
        inner = getattr(serde, "serde", None) if cipher else serde
        job.read_saver(opened, cipher, Serializer(inner or JsonPlusSerializer(), source, None))
        return landing.finish(opened.kind)


class _Import:
    def __init__(
        self, landing: ImportSink, scratch: Scratch, prefix: str, progress: Progress
    ) -> None:
        self._landing, self._scratch = landing, scratch
        self._prefix, self._progress = prefix, progress
        self._done = 0

    def read_export(self, reader: archive.Reader, path: str) -> None:
        records = reader.records()
        for kind, content in records:
            if kind == archive.THREAD:
                record = archive.thread_record(content)
                rows = takewhile(lambda following: following[0] == archive.ROW, records)
                self._scratch.install(record, (row for _, row in rows))
                self._scratch.look(record.name, verify)
                self._land(record.name, record.created, record.updated)
            elif kind == archive.ITEM:
                self._landing.add_item(RawItem(**content))
            else:
                raise FormatError(f"{path} has an unknown kind of record. Upgrade edgeckpt.")
            self._tell(reader.position, reader.size)
        self._tell(reader.size, reader.size)

    def read_saver(self, source: sources.Source, cipher: Cipher | None, own: Serializer) -> None:
        def reserialize(value: Value) -> Value:
            return own.dumps(serialized.plain(value), "a plain value")

        threads, replay = source.threads(), sources.Replay(source, cipher, reserialize)
        total = sum(count for _, count in threads) + source.item_count()

        def step() -> None:
            self._tell(self._done + 1, total)

        for name, _ in threads:
            try:
                self._land(name, *replay.thread(self._scratch.db, name, step))
            except (Unfit, InputError) as error:
                self._landing.skipped.append(Skipped("thread", name, str(error)))
        for item in source.items():
            if isinstance(item, Skipped):
                self._landing.skipped.append(item)
            else:
                try:
                    self._landing.add_item(item._replace(value=reserialize(item.value)))
                except (Unfit, InputError) as error:
                    self._landing.skipped.append(selection.skipped_item(*item[:2], error))
            step()
        self._tell(total, total)

    def _land(self, name: str, created: float, updated: float) -> None:
        def land(thread: Thread) -> None:
            record = replace(thread.record, created=created, updated=updated)
            self._landing.add_thread(thread, replace(record, name=self._prefix + name))

        self._scratch.look(name, land)
        self._scratch.make_room()

    def _tell(self, done: int, total: int) -> None:
        if self._done < (done := min(done, total)):  # a live source may outgrow its total
            self._done = done
            self._progress(done, total)


def _open(stack: ExitStack, path: str, cipher: Cipher | None) -> archive.Reader | sources.Source:
    """Whatever is wrong with the source or its key shows here, before a database is created."""
    source: sources.Source
    try:
        given, path = path, os.path.realpath(path)
        if os.path.isfile(os.path.join(path, header.DATA_FILE)):
            source = from_lmdb.LmdbSource(path)
        elif os.path.exists(path) and not os.path.isfile(path):
            raise _unknown(given)
        elif os.path.exists(f"{path}-wal"):
            # Closing a descriptor of ours would drop the locks of a connection in this process.
            source = from_sqlite.SqliteSource(path, at_rest=False)
        else:
            file = stack.enter_context(open(path, "rb"))  # noqa: SIM115
            head = file.read(100)
            if head and archive.SIGNATURE.startswith(head[: len(archive.SIGNATURE)]):
                return archive.Reader(path, file, cipher)
            if not head.startswith(from_sqlite.SIGNATURE):
                raise _unknown(given, head)
            source = from_sqlite.SqliteSource(path, at_rest=from_sqlite.is_in_wal_mode(head))
    except FileNotFoundError as error:
        raise NotFoundError(f"{path} does not exist. Check the path.") from error
    except OSError as error:
        raise EdgeError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    stack.enter_context(closing(source))
    if sample := source.encrypted_sample():
        sources.decrypted(sample, cipher, path)
    return source


def _unknown(path: str, head: bytes = b"") -> FormatError:
    """A pickle is told by its name or its `head`, and is never loaded."""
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


def _cipher_for(path: str, cipher: Cipher | None, plaintext: bool) -> Cipher | None:
    with translate_os_errors(path):
        if not data_file.exists(path):
            return None if plaintext else cipher
        if header.inspect(path) is not None:
            return cipher
    if cipher is not None and not plaintext:
        raise EncryptionError(
            f"{path} is not encrypted, so what is imported would lie there in plain text. "
            "Give --plaintext, or import into a new database."
        )
    return None
