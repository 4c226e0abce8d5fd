"""Writing threads and store items to one file."""

import os
from collections.abc import Iterable
from functools import partial

from langgraph.checkpoint.serde.base import SerializerProtocol

from edgeckpt.admin.opening import existing
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.errors import CorruptionError, InputError
from edgeckpt.serde.serializer import cipher_of
from edgeckpt.storage import Codec, Database, StrPath, absolute
from edgeckpt.system import files
from edgeckpt.tools.check.threads import verify
from edgeckpt.tools.common import selection, thread_dump
from edgeckpt.tools.common.reports import ExportReport, Progress, Skipped
from edgeckpt.tools.common.scratch import Scratch, with_thread, writing
from edgeckpt.tools.export import archive


def export_to(
    path: StrPath,
    file: StrPath,
    *,
    threads: Iterable[str] | None = None,
    store: bool = True,
    serde: SerializerProtocol | None = None,
    plaintext: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> ExportReport:
    """Write all or the chosen `threads`, and the store, to `file`: whole, or not at all.

    `serde` holds the key of an encrypted database, which encrypts the file too unless `plaintext`
    is set. Writers may go on meanwhile. What is damaged is skipped and reported.
    """
    file = absolute(file)
    if os.path.islink(file):  # renaming onto it would replace the link
        file = os.path.realpath(file)
    with Database(existing(path), cipher=cipher_of(serde), readonly=True) as db:
        _require_free(db, file, overwrite)
        skipped: list[Skipped] = []
        names = selection.thread_names(db, threads, skipped)
        total = len(names) + (selection.item_count(db) if store else 0)
        codec = Codec(file, None if plaintext else db.cipher)
        counts: list[int] = []
        items = 0
        with Scratch(f"{file}.edgeckpt-tmp", db.cipher) as scratch, writing(file):
            draft = os.path.join(scratch.directory, "draft")
            with open(draft, "wb", opener=partial(os.open, mode=0o600)) as output:
                writer = archive.Writer(output, codec)
                for done, name in enumerate(names, 1):
                    try:
                        if (count := _add_thread(db, name, writer, scratch)) is not None:
                            counts.append(count)
                    except CorruptionError as error:
                        skipped.append(Skipped("thread", name, str(error)))
                    if progress:
                        progress(done, total)
                for page in selection.item_pages(db, skipped) if store else ():
                    for item in page:
                        writer.add(archive.ITEM, item._asdict())
                    items += len(page)
                    if progress:
                        progress(min(len(names) + items, total), total)
                writer.finish()
                output.flush()
                os.fsync(output.fileno())
                size = output.tell()
            _require_free(db, file, overwrite)
            os.rename(draft, file)
            files.sync_directory(os.path.dirname(file))
    encrypted = codec.cipher is not None
    return ExportReport(len(counts), sum(counts), items, size, encrypted, tuple(skipped))


def _add_thread(db: Database, name: str, writer: archive.Writer, scratch: Scratch) -> int | None:
    """Its number of checkpoints, or None if it has been deleted."""
    mark = writer.mark()

    def write(thread: Thread) -> int:
        writer.add(archive.THREAD, archive.thread_fields(thread.record))
        for row in thread_dump.rows_of(thread):
            writer.add(archive.ROW, row)
        writer.add(archive.END)
        return thread.record.checkpoints

    def write_what_remains(thread: Thread) -> int | None:
        writer.rewind(mark)  # a read may be run again
        verify(thread)
        if not (thread.record.tombstones or thread.record.has_garbage):
            return write(thread)
        scratch.take(thread)
        return scratch.look(name, write)

    count = None
    try:
        count = db.read(partial(with_thread, name=name, function=write_what_remains))
    finally:
        if count is None:
            writer.rewind(mark)
    return count


def _require_free(db: Database, file: str, overwrite: bool) -> None:
    directory = os.path.dirname(file)
    if not os.path.isdir(directory):
        raise InputError(f"{file}: there is no directory {directory}. Create it first.")
    if os.path.samefile(directory, db.path):
        raise InputError(f"{file} is inside the database's directory. Export to another place.")
    if os.path.exists(file) and not os.path.isfile(file):
        raise InputError(f"{file} is not a regular file. Give the name of a new file.")
    if os.path.lexists(file) and not overwrite:
        raise InputError(f"{file} exists. Choose another name, or give --overwrite.")
