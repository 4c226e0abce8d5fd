"""Reading an export or another saver's files into a database."""

import os
from contextlib import ExitStack, closing
from itertools import takewhile

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from edgeckpt.admin.opening import is_encrypted, open_database
from edgeckpt.errors import EncryptionError, FormatError, NotFoundError
from edgeckpt.items.raw import RawItem
from edgeckpt.serde.serializer import Serializer, cipher_of
from edgeckpt.storage import Cipher, StrPath, absolute
from edgeckpt.tools.check.threads import verify
from edgeckpt.tools.common import selection
from edgeckpt.tools.common.reports import ImportReport, Progress, Tally
from edgeckpt.tools.common.scratch import Scratch, read_thread
from edgeckpt.tools.export import archive
from edgeckpt.tools.importers import detect, replay
from edgeckpt.tools.importers.sink import ImportSink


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

    Each thread is added atomically, with `prefix` before its id. A thread that exists is replaced
    only by a continuation of itself; any other with its id is skipped and reported. The key in
    `serde` opens the source and encrypts a new database; `plaintext` allows one with no encryption.
    With `update_items`, an item replaces the stored one of its key, unless that is newer.
    """
    path, source, cipher = absolute(path), absolute(source), cipher_of(serde)
    selection.check_prefix(prefix)
    tally = Tally(progress)
    with ExitStack() as stack:
        # A bad source or key must be refused before a database is created.
        opened = detect.open_source(stack, source, cipher)
        if not isinstance(opened, archive.Reader) and (sample := opened.encrypted_sample()):
            replay.decrypt(sample, cipher, opened.path)
        db = stack.enter_context(open_database(path, _cipher_for(path, cipher, plaintext)))
        scratch = stack.enter_context(closing(Scratch(os.path.join(path, "import.tmp"), db.cipher)))
        sink = ImportSink(db, scratch, tally, prefix, update_items)
        if isinstance(opened, archive.Reader):
            _import_export(opened, source, sink)
        else:
            inner = (getattr(serde, "serde", None) if cipher else serde) or JsonPlusSerializer()
            replay.Replay(opened, sink, cipher, Serializer(inner, source, None)).run()
        tally.advance(tally.total)
        sink.flush()
    return ImportReport(opened.kind, **tally.counts, skipped=tuple(tally.skipped))


def _import_export(reader: archive.Reader, path: str, sink: ImportSink) -> None:
    sink.tally.total = reader.size
    records = reader.records()
    for kind, content in records:
        if kind == archive.THREAD:
            record = archive.thread_record(content)
            rows = takewhile(lambda following: following[0] == archive.ROW, records)
            sink.scratch.load(record, (row for _, row in rows))
            read_thread(sink.scratch.db, record.name, verify)
            sink.add_thread(record.name, record.created, record.updated)
        elif kind == archive.ITEM:
            sink.add_item(RawItem(**content))
        else:
            raise FormatError(f"{path} has an unknown kind of record. Upgrade edgeckpt.")
        sink.tally.advance(reader.position - sink.tally.done)


def _cipher_for(path: str, cipher: Cipher | None, plaintext: bool) -> Cipher | None:
    try:
        if is_encrypted(path):
            return cipher
    except NotFoundError:
        return None if plaintext else cipher
    if cipher is not None and not plaintext:
        raise EncryptionError(
            f"{path} is not encrypted, so what is imported would lie there in plain text. "
            "Give --plaintext, or import into a new database."
        )
    return None
