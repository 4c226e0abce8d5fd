"""Writing threads and store items to one file."""

import os
from collections.abc import Iterable
from contextlib import closing
from functools import partial

from langgraph.checkpoint.serde.base import SerializerProtocol

from edgeckpt.admin.opening import open_existing
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.items.raw import RawItem
from edgeckpt.storage import Codec, Database, StrPath
from edgeckpt.system import files
from edgeckpt.tools.check.threads import verify
from edgeckpt.tools.common import destination, selection, thread_dump
from edgeckpt.tools.common.reports import ExportReport, Progress, Tally
from edgeckpt.tools.common.scratch import Scratch, read_thread, translate_write_errors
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
    """Write all or the chosen `threads`, and the store, to `file`, atomically.

    `serde` holds the key of an encrypted database, which encrypts the file too unless `plaintext`
    is set. Writers may go on meanwhile. What is damaged is skipped and reported.
    """
    file = destination.resolve(file)
    tally = Tally(progress)
    with open_existing(path, serde) as db:
        destination.check(db, file, overwrite)
        names = selection.thread_names(db, threads, tally.skipped)
        codec = Codec(file, None if plaintext else db.cipher)
        scratch = Scratch(f"{file}.edgeckpt-tmp", db.cipher)
        with closing(scratch), translate_write_errors(file):
            draft = os.path.join(scratch.directory, "draft")
            with open(draft, "wb", opener=partial(os.open, mode=0o600)) as output:
                writer = archive.Writer(output, codec)
                add_thread = partial(_add_thread, db, scratch, writer, tally)
                add_items = partial(_add_items, writer, tally) if store else None
                selection.copy_all(db, names, tally, add_thread, add_items)
                writer.finish()
                output.flush()
                files.sync(output.fileno())
                tally.counts["bytes"] = output.tell()
            destination.check(db, file, overwrite)
            files.rename_durably(draft, file)
    encrypted = codec.cipher is not None
    return ExportReport(**tally.counts, encrypted=encrypted, skipped=tuple(tally.skipped))


def _add_thread(
    db: Database, scratch: Scratch, writer: archive.Writer, tally: Tally, name: str
) -> None:
    rollback = writer.savepoint()

    def write(thread: Thread) -> int:
        rollback()  # so that it is safe to run again
        writer.add(archive.THREAD, archive.thread_fields(thread.record))
        for row in thread_dump.rows_of(thread):
            writer.add(archive.ROW, row)
        writer.add(archive.END)
        return thread.record.checkpoints

    def write_without_garbage(thread: Thread) -> int | None:
        verify(thread)
        if not (thread.record.tombstones or thread.record.has_garbage):
            return write(thread)
        scratch.copy_in(thread)
        return read_thread(scratch.db, name, write)

    checkpoints = None
    try:
        checkpoints = read_thread(db, name, write_without_garbage)
    finally:
        if checkpoints is None:  # it is damaged, or has been deleted
            rollback()
        else:
            tally.counts.update(threads=1, checkpoints=checkpoints)


def _add_items(writer: archive.Writer, tally: Tally, items: list[RawItem]) -> None:
    for item in items:
        writer.add(archive.ITEM, item._asdict())
    tally.counts["items"] += len(items)
