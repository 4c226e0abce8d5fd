"""Copying all that is intact to a new database.

LMDB never opens the source. Its sound rows go to a private copy, whose trees are new, and the
destination is filled from there. The last step is to give the result the name of a data file.
"""

import os
import shutil
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from edgeckpt.admin.opening import cipher_in, existing, open_database
from edgeckpt.checkpoints.thread_scan import each_thread
from edgeckpt.errors import CorruptionError, EdgeError, FormatError
from edgeckpt.items import raw
from edgeckpt.storage import Cipher, Codec, Database, StrPath, absolute, encoding
from edgeckpt.storage.lmdb import any_page, data_file, extraction, header
from edgeckpt.storage.lmdb.extraction import Leaves
from edgeckpt.storage.locks import DirectoryLock, writers_paused
from edgeckpt.system import files
from edgeckpt.system.files import translate_os_errors
from edgeckpt.tools.check.check import Progress, problems
from edgeckpt.tools.check.lost_names import Names, find_names
from edgeckpt.tools.check.reports import Problem, SalvageReport
from edgeckpt.tools.salvage.copy_database import Recovery

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol

_WORKSHOP = "unfinished-salvage"
_FLUSH_INTERVAL = 60.0  # nothing counts until the end, so commits may be few and large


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
    marker = _marker(source, cipher)
    real_source = os.path.realpath(source)
    if os.path.commonpath([real_source, os.path.realpath(target)]) == real_source:
        raise EdgeError(f"{target} lies in the damaged database. Give a new directory elsewhere.")
    workshop = os.path.join(target, _WORKSHOP)
    with translate_os_errors(target), closing(DirectoryLock(target)) as directory_lock:
        files.make_directory(target)
        if not directory_lock.take(wait=False) or set(os.listdir(target)) - {_WORKSHOP}:
            raise EdgeError(f"{target} is not empty, or is in use. Give a new directory.")
        shutil.rmtree(workshop, ignore_errors=True)  # of a salvage that was killed
        try:
            report = _build(source, target, workshop, marker, cipher, progress)
            result = os.path.join(workshop, "result", header.DATA_FILE)
            os.rename(result, os.path.join(target, header.DATA_FILE))
            files.sync_directory(target)
        finally:
            shutil.rmtree(workshop, ignore_errors=True)
    return report


def _marker(source: str, cipher: Cipher | None) -> bytes:
    """Refuse what is not ours, is too new or needs another key, before anything is made."""
    codec = Codec(source, cipher)
    with translate_os_errors(source):
        with any_page.opened(source) as file:
            marker = extraction.find_marker(file)
            packed = None if marker else extraction.any_packed(file)
        if not marker and not packed:
            with suppress(CorruptionError):
                header.inspect(source)  # which tells a foreign file from a ruined one
            raise CorruptionError(f"{source} is damaged, with nothing left to save. Use a backup.")
    if marker is None:
        try:
            codec.unpack(packed or b"")
        except CorruptionError:
            codec.require_key(packed)  # it is encrypted, and no key was given
            raise
        return header.marker(codec.key_check())
    version, key_check = encoding.unpack(marker[:-4])[:2]
    if version != header.FORMAT_VERSION:
        raise FormatError(
            f"{source} has format version {version}, and this edgeckpt reads "
            f"{header.FORMAT_VERSION}. Upgrade edgeckpt."
        )
    codec.require_key(key_check)
    return marker


def _build(
    source: str,
    target: str,
    workshop: str,
    marker: bytes,
    cipher: Cipher | None,
    progress: Progress | None,
) -> SalvageReport:
    copy, result = os.path.join(workshop, "copy"), os.path.join(workshop, "result")
    names, leaves = _extract(source, copy, marker)
    with (
        Database(copy, cipher=cipher, readonly=True) as rows,
        open_database(result, cipher, flush_interval=_FLUSH_INTERVAL) as db,
    ):
        recovery = Recovery(rows, db, names, mixed=leaves.guessed)
        recovery.run(progress)
        db.flush()
        # None is expected. A flawed copy that says so is still of more use than no copy.
        flaws = [Problem(f"the new database fails its check: {p}") for p in problems(db)]
        counts = list(each_thread(db, lambda thread: thread.record.checkpoints))
        items = db.read(raw.totals).items
    losses, found = tuple(recovery.losses), tuple(dict.fromkeys(recovery.problems + flaws))
    return SalvageReport(
        source, target, len(counts), sum(counts), items, losses, found, not leaves.is_last
    )


def _extract(source: str, copy: str, marker: bytes) -> tuple[Names, Leaves]:
    files.make_directory(copy)
    with writers_paused(source), any_page.opened(source) as file:
        leaves = extraction.current_leaves(file)
        data_file.write_draft(
            copy, marker, lambda table: extraction.sound_rows(file, table, leaves.of[table])
        )
        names = find_names(file)
    data_file.publish_draft(copy)
    return names, leaves
