"""Checking a backup, telling what restoring it would change, and then restoring it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from edgeckpt.admin.opening import cipher_in, existing
from edgeckpt.errors import CorruptionError, EncryptionError, FormatError, InputError
from edgeckpt.storage import Cipher, Codec, Database, StrPath, absolute
from edgeckpt.storage.lmdb import data_file, extraction, header
from edgeckpt.storage.lmdb.marker import Marker
from edgeckpt.storage.replacement import TIMEOUT
from edgeckpt.system.files import translate_os_errors
from edgeckpt.tools.check.check import Progress, check
from edgeckpt.tools.common import selection
from edgeckpt.tools.restore import preview, threads, whole
from edgeckpt.tools.restore.preview import RestoreReport

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol


def restore(
    path: StrPath,
    backup: StrPath,
    *,
    threads: Iterable[str] | None = None,
    serde: "SerializerProtocol | None" = None,
    dry_run: bool = False,
    timeout: float = TIMEOUT,
    progress: Progress | None = None,
) -> RestoreReport:
    """Make the database at `path`, or only the chosen `threads`, what `backup` holds.

    The backup is checked first, with `progress` as for `check`. A whole restore also works if the
    database is missing or damaged. It pauses other processes as `compact` does, with its `timeout`.
    """
    plan = plan_restore(path, backup, threads=threads, serde=serde, progress=progress)
    if not dry_run:
        plan.apply(timeout)
    return plan.report


@dataclass(frozen=True)
class RestorePlan:
    """It holds nothing open, so there may be a question between making it and applying it."""

    report: RestoreReport
    _cipher: Cipher | None = field(repr=False)

    def apply(self, timeout: float) -> None:
        report = self.report
        with Database(report.backup, cipher=self._cipher, readonly=True) as backup:
            if report.whole:
                whole.restore(report.path, backup, timeout)
            else:
                threads.restore(report.path, backup, [each.thread_id for each in report.changes])


def plan_restore(
    path: StrPath,
    backup: StrPath,
    *,
    threads: Iterable[str] | None = None,
    serde: "SerializerProtocol | None" = None,
    progress: Progress | None = None,
) -> RestorePlan:
    if threads is not None:
        threads, path = selection.checked_ids(threads), existing(path)
    directory, source, cipher = absolute(path), existing_backup(backup), cipher_in(serde)
    if os.path.realpath(directory) == os.path.realpath(source):
        raise InputError(f"{source} is the database itself. Give a backup of it.")
    markers = [_marker_for_this_key(each, cipher) for each in (source, directory)]
    if problems := check(source, serde=serde, progress=progress).problems:
        raise CorruptionError(
            f"{source} is damaged, so nothing was restored: {problems[0]}. Use another backup, or "
            "the copy that `edgeckpt salvage` makes of this one."
        )
    is_foreign = len({marker.database_id for marker in markers if marker} - {b""}) > 1
    return RestorePlan(preview.compare(directory, source, cipher, threads, is_foreign), cipher)


def existing_backup(backup: StrPath) -> str:
    if os.path.isfile(source := absolute(backup)):
        raise FormatError(
            f"{source} is a file, and a backup is a directory. `edgeckpt import` reads an export."
        )
    return existing(source)


def _marker_for_this_key(directory: str, cipher: Cipher | None) -> Marker | None:
    """With two keys, the agent could not open the result, or would find it in the clear."""
    with translate_os_errors(directory):
        if not data_file.exists(directory):
            return None
        with suppress(CorruptionError):
            header.inspect(directory)  # refuses what is not ours, or is too new
        if not (found := extraction.find_marker(directory)):
            return None
    try:
        Codec(directory, cipher).require_key(found[0].key_check)
    except EncryptionError as error:
        raise EncryptionError(
            f"{error} A database and its backup need the same key, or both none; "
            "`edgeckpt rekey` works on either."
        ) from error
    return found[0]
