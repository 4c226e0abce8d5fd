"""Copying all that is intact to a new database.

LMDB never opens the source. Its sound rows are extracted to a temporary database with new trees,
and the result is filled from there and from the write-ahead log. Only the last step renames the
result into the destination.
"""

import os
import shutil
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from edgeckpt.admin.opening import cipher_in, existing, open_database
from edgeckpt.checkpoints.thread_scan import each_thread
from edgeckpt.errors import CorruptionError, EdgeError
from edgeckpt.items import raw
from edgeckpt.storage import Cipher, Codec, Database, StrPath, absolute
from edgeckpt.storage.lmdb import data_file, extraction, header
from edgeckpt.storage.lmdb.marker import Marker
from edgeckpt.storage.locks import DirectoryLock, writers_paused
from edgeckpt.storage.wal.rescue import rescue
from edgeckpt.system import files, locks
from edgeckpt.system.files import translate_os_errors
from edgeckpt.tools.check.check import Progress, problems
from edgeckpt.tools.check.reports import Problem, SalvageReport
from edgeckpt.tools.check.thread_list import NameIndex
from edgeckpt.tools.salvage.copy_database import DatabaseCopier
from edgeckpt.tools.salvage.replay_wal import Replayed

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol

_TEMP_DIRECTORY = "unfinished-salvage"
_FLUSH_INTERVAL = 60.0  # nothing must be durable until the end


def salvage(
    path: StrPath,
    destination: StrPath,
    *,
    serde: "SerializerProtocol | None" = None,
    progress: Progress | None = None,
) -> SalvageReport:
    """Make a database in `destination`, a new or empty directory with room for the data twice.

    `serde` matters only for its cipher. A process that writes to `path` waits while it is read.
    """
    source, target, cipher = existing(path), absolute(destination), cipher_in(serde)
    _require_ours(source, cipher)
    real_source = os.path.realpath(source)
    if os.path.commonpath([real_source, os.path.realpath(target)]) == real_source:
        raise EdgeError(f"{target} lies in the damaged database. Give a new directory elsewhere.")
    temp = os.path.join(target, _TEMP_DIRECTORY)
    with translate_os_errors(target), closing(DirectoryLock(target)) as directory_lock:
        files.make_directory(target)
        if not directory_lock.take(wait=False) or locks.entries(target) - {_TEMP_DIRECTORY}:
            raise EdgeError(f"{target} is not empty, or is in use. Give a new directory.")
        shutil.rmtree(temp, ignore_errors=True)  # of a salvage that was killed
        try:
            report = _build(source, target, cipher, progress)
            result = os.path.join(temp, "result", header.DATA_FILE)
            files.rename_durably(result, os.path.join(target, header.DATA_FILE))
        finally:
            shutil.rmtree(temp, ignore_errors=True)
    return report


def _require_ours(source: str, cipher: Cipher | None) -> None:
    """Refuse what is not ours, is too new or needs another key, before anything is made."""
    codec = Codec(source, cipher)
    with translate_os_errors(source):
        if found := extraction.find_marker(source):
            codec.require_key(found[0].key_check)
            return
        if not (encoded := extraction.find_encoded_value(source)):
            with suppress(CorruptionError):
                header.inspect(source)  # which tells a foreign file from a ruined one
            raise CorruptionError(f"{source} is damaged, with nothing left to save. Use a backup.")
    try:
        codec.decode(encoded)
    except CorruptionError:
        codec.require_key(encoded)  # it is encrypted, and no key was given
        raise


def _build(
    source: str, target: str, cipher: Cipher | None, progress: Progress | None
) -> SalvageReport:
    extracted, result = (os.path.join(target, _TEMP_DIRECTORY, n) for n in ("copy", "result"))
    files.make_directory(extracted)
    codec = Codec(source, cipher)
    with writers_paused(source):
        provenance = extraction.copy_sound_rows(source, extracted, codec.key_check())
        marker, is_last = extraction.find_marker(source) or (Marker.new(None), False)
        logged = rescue(codec, marker, is_last=is_last)
        names = NameIndex(source)
    data_file.publish_draft(extracted)
    data_file.create_empty(result, Marker.new(codec.key_check(), marker.database_id))
    with (
        Database(extracted, cipher=cipher, readonly=True) as rows,
        open_database(result, cipher, flush_interval=_FLUSH_INTERVAL) as db,
    ):
        replayed = Replayed(rows, logged)
        copier = DatabaseCopier(replayed, db, names, mixed=provenance.mixed)
        copier.run(progress)
        for record in replayed.set_back:
            copier.note_set_back(record)
        db.engine.fold(keep_log=False)  # only the LMDB file is moved to the destination
        # None is expected. A flawed copy that says so is still of more use than no copy.
        flaws = [Problem(f"the new database fails its check: {p}") for p in problems(db)]
        counts = list(each_thread(db, lambda thread: thread.record.checkpoints))
        items = db.read(raw.totals).items
    losses, found = (
        tuple(copier.losses),
        tuple(dict.fromkeys(replayed.problems + copier.problems + flaws)),
    )
    return SalvageReport(
        source, target, len(counts), sum(counts), items, losses, found, not provenance.is_last
    )
