"""Pushing as a service: in rounds, through any outage, until it is told to stop."""

import logging
import os
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import islice
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.store.base import BaseStore

from edgeckpt.compat.serialized import TransferError
from edgeckpt.errors import CorruptionError, EdgeError, EncryptionError, FormatError, InputError
from edgeckpt.items import raw
from edgeckpt.items.layout import Namespace
from edgeckpt.storage import Database, StrPath, Transaction
from edgeckpt.storage.lmdb.header import DATA_FILE
from edgeckpt.storage.wal.file import WAL_FILE
from edgeckpt.system import background
from edgeckpt.system.file_changes import FileChanges
from edgeckpt.tools.common import selection
from edgeckpt.tools.common.reports import Adapted, PushReport, Skipped, Tally
from edgeckpt.tools.push import push
from edgeckpt.tools.push.backlog import Backlog
from edgeckpt.tools.push.send_items import send_items
from edgeckpt.tools.push.send_thread import send_thread
from edgeckpt.tools.push.targets import LoginError, Target

logger = logging.getLogger("edgeckpt")

_FIRST_BACKOFF, _LONGEST_BACKOFF = 1.0, 60.0  # seconds
_POLL, _GRACE = 0.25, 1.0  # how often `stop` is tested, and how long a round then has to end
_ITEMS_PER_PAGE = 64


def keep_pushing(
    path: StrPath,
    target: str | BaseCheckpointSaver[Any],
    interval: timedelta,
    *,
    store: BaseStore | bool = True,
    prefix: str = "",
    threads: Iterable[str] | None = None,
    serde: SerializerProtocol | None = None,
    plaintext: bool = False,
    stop: threading.Event | None = None,
) -> Generator[PushReport, None, None]:
    """`push` every `interval` while it is iterated, until `stop` is set.

    It yields a report for the first round that gets through, for the first after an outage, and for
    any other that has news. An outage is logged, and waited out.
    """
    if not isinstance(interval, timedelta) or interval <= timedelta(0):
        raise InputError(f"the interval is {interval!s}. Give a length of time above zero.")
    push.check_arguments(prefix, store)
    source = partial(push.open_source, path, serde, plaintext)
    with source() as db:
        directory = db.path
        chosen = None if threads is None else set(selection.thread_names(db, threads, []))
    remote = push.open_target(target, store, retries=1)  # longer outages are waited out here
    backlog = Backlog(chosen, with_items=store is not False)
    files = FileChanges([os.path.join(directory, name) for name in (DATA_FILE, WAL_FILE)])
    watcher = _Watcher(source, files, backlog, remote, prefix, stop or threading.Event())
    return watcher.reports(interval.total_seconds())


class _Watcher:
    def __init__(
        self,
        source: Callable[[], AbstractContextManager[Database]],
        files: FileChanges,
        backlog: Backlog,
        target: Target,
        prefix: str,
        stop: threading.Event,
    ) -> None:
        self._source, self._files, self._backlog = source, files, backlog
        self._target, self._prefix, self._stop = target, prefix, stop
        self._is_closed = False
        self._has_connected = False
        self._failures: set[str] = set()  # those logged since the last round that got through
        self._skipped: dict[tuple[str, str], Skipped] = {}  # as last reported, by kind and name
        self._adapted: set[Adapted] = set()

    def reports(self, interval: float) -> Generator[PushReport, None, None]:
        pause, backoff, is_due = 0.0, 0.0, True
        running: Future[None] = Future()
        running.set_result(None)
        try:
            while not self._stop.is_set():
                tally = Tally(None)
                running = _in_background(partial(self._round, pause, tally))
                while not (wait([running], _POLL).done or self._stop.is_set()):
                    pass
                # Any point is safe to stop at, so a round that hangs is left behind.
                error = running.exception() if wait([running], _GRACE).done else None
                report = self._news(tally)
                has_sent = report.threads or report.checkpoints or report.items
                is_through = not (error or self._stop.is_set())
                if has_sent or report.skipped or report.adapted or (is_due and is_through):
                    yield report
                if error is None:
                    pause, backoff, is_due = interval, 0.0, False
                    self._failures.clear()
                else:
                    self._note_failure(error)
                    first = min(interval, _FIRST_BACKOFF)
                    backoff = (
                        min(2 * backoff, _LONGEST_BACKOFF) if backoff and not has_sent else first
                    )
                    pause, is_due = backoff, True
        finally:
            self._is_closed = True
            running.add_done_callback(lambda _: self._target.close())

    def _note_failure(self, error: BaseException) -> None:
        """Raises what waiting cannot mend. A login that has worked may be refused for a while."""
        is_lasting = isinstance(error, EncryptionError | FormatError | InputError)
        is_refused = isinstance(error, LoginError) and not self._has_connected
        if is_lasting or is_refused or not isinstance(error, EdgeError):
            raise error
        if str(error) not in self._failures:
            logger.warning("%s Trying again until it works.", error)
            self._failures.add(str(error))

    def _news(self, tally: Tally) -> PushReport:
        """Without what has been reported before. Each gap is a new one."""
        report = push.report_of(tally)
        skipped = tuple(
            one for one in report.skipped if self._skipped.get((one.kind, one.name)) != one
        )
        adapted = tuple(one for one in report.adapted if one not in self._adapted)
        self._skipped |= {(one.kind, one.name): one for one in skipped}
        self._adapted.update(one for one in adapted if one.kind != "gap")
        return replace(report, skipped=skipped, adapted=adapted)

    def _is_stopped(self) -> bool:
        return self._is_closed or self._stop.is_set()

    def _round(self, pause: float, tally: Tally) -> None:
        if self._stop.wait(min(pause, threading.TIMEOUT_MAX)) or self._is_closed:
            return
        backlog = self._backlog
        backlog.start_round()
        if self._failures or not self._has_connected:
            self._target.connect()
            self._has_connected = True
        # Opening writes to LMDB's lock file, which an idle device should be spared.
        if not (self._files.any_since_last_call() or backlog or self._failures):
            return
        with self._source() as db:
            backlog.update(db, tally.skipped)
            try:
                for name, whole in list(backlog.threads.items()):
                    if self._is_stopped():
                        return
                    self._send_thread(db, tally, name, whole)
            except EdgeError:
                with suppress(EdgeError):  # the target may refuse only that thread
                    self._send_items(db, tally)
                raise
            self._send_items(db, tally)

    def _send_thread(self, db: Database, tally: Tally, name: str, whole: bool) -> None:
        try:
            send_thread(db, self._target, tally, self._prefix, name, whole=whole)
        except (TransferError, CorruptionError) as error:
            tally.skip_thread(name, error)
            self._backlog.finish_thread(name, was_skipped=True)
        except EdgeError as error:
            self._backlog.postpone(name)
            error.args = (f"thread {name[:100]!r}: {error}",)
            raise
        else:
            self._skipped.pop(("thread", name), None)
            self._backlog.finish_thread(name, was_skipped=False)

    def _send_items(self, db: Database, tally: Tally) -> None:
        backlog = self._backlog
        if not self._target.store:
            if backlog.items != {}:
                push.note_missing_store(db, tally)
            backlog.items = {}
        while backlog.items and not self._is_stopped():
            names = list(islice(backlog.items, _ITEMS_PER_PAGE))
            try:
                send_items(self._target, tally, db.read(partial(_items, names=names)))
            except CorruptionError:
                backlog.items = None
            else:
                for name in names:
                    del backlog.items[name]
        if backlog.items is None:
            for page in filter(None, selection.item_pages(db, tally.skipped)):
                if self._is_stopped():
                    return
                send_items(self._target, tally, page)
            backlog.items = {}


def _items(txn: Transaction, names: list[tuple[Namespace, str]]) -> list[raw.RawItem]:
    return [item for name in names if (item := raw.get(txn, *name))]


def _in_background(function: Callable[[], None]) -> Future[None]:
    """On a thread that does not keep the process alive, as an executor's would."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            function()
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)

    if not background.start(run, "edgeckpt-push"):
        run()
    return future
