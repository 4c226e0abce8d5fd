"""Copying what is new to Postgres, or to any other saver."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.store.base import BaseStore

from edgeckpt.admin.opening import open_existing
from edgeckpt.errors import EdgeError, EncryptionError, InputError
from edgeckpt.storage import Database, StrPath
from edgeckpt.tools.common import selection
from edgeckpt.tools.common.reports import Progress, PushReport, Skipped, Tally
from edgeckpt.tools.push.send_items import send_items
from edgeckpt.tools.push.send_thread import send_thread
from edgeckpt.tools.push.targets import Target

logger = logging.getLogger("edgeckpt")


def push(
    path: StrPath,
    target: str | BaseCheckpointSaver[Any],
    *,
    store: BaseStore | bool = True,
    prefix: str = "",
    threads: Iterable[str] | None = None,
    serde: SerializerProtocol | None = None,
    plaintext: bool = False,
    progress: Progress | None = None,
) -> PushReport:
    """Send what `target`, a Postgres URL or a saver, lacks of all or the chosen `threads`.

    `prefix` goes before each thread's id. `store` is where items go: with True, to the Postgres at
    the URL; with False, nowhere. An encrypted database needs its key in `serde`, and `plaintext`.
    The report lists what had to be adapted for the target, and what had to be skipped.
    """
    check_arguments(prefix, store)
    with open_source(path, serde, plaintext) as db:
        tally = Tally(progress)
        names = selection.thread_names(db, threads, tally.skipped)
        with closing(open_target(target, store)) as remote:
            remote.connect()
            send_page = partial(send_items, remote, tally) if remote.store else None
            try:
                send = partial(send_thread, db, remote, tally, prefix)
                selection.copy_all(db, names, tally, send, send_page)
            except BaseException:
                for one in tally.adapted:  # there is no report, and the next push will not know
                    logger.warning("thread %s was adapted: %s", one.name, one.detail)
                raise
            if store is not False and not remote.store:
                note_missing_store(db, tally)
    return report_of(tally)


def check_arguments(prefix: object, store: object) -> None:
    selection.check_prefix(prefix)
    if not isinstance(store, BaseStore | bool):
        raise InputError(f"store is a {type(store).__name__}. Give a store, True or False.")


@contextmanager
def open_source(
    path: StrPath, serde: SerializerProtocol | None, plaintext: bool
) -> Iterator[Database]:
    with open_existing(path, serde) as db:
        if db.cipher is not None and not plaintext:
            raise EncryptionError(
                f"{db.path} is encrypted, and the target would hold its metadata, short values "
                "and store items in plain text. Give --plaintext, or export it instead."
            )
        yield db


def note_missing_store(db: Database, tally: Tally) -> None:
    if selection.item_count(db):
        tally.skipped.append(Skipped("store", "", "a saver holds no items. Give a store, or False"))


def report_of(tally: Tally) -> PushReport:
    return PushReport(**tally.counts, skipped=tuple(tally.skipped), adapted=tuple(tally.adapted))


def open_target(target: object, store: BaseStore | bool, *, retries: int | None = None) -> Target:
    """It is not connected yet. `retries` limits how often a link that drops is opened again."""
    if isinstance(target, str):
        try:
            from edgeckpt.tools.push.postgres import PostgresUrlTarget
        except ImportError as error:
            raise EdgeError(
                "pushing to Postgres needs its client. Install edgeckpt[postgres]."
            ) from error
        return PostgresUrlTarget(target, store, retries=retries)
    if not isinstance(target, BaseCheckpointSaver):
        raise InputError(f"target is a {type(target).__name__}. Give a Postgres URL, or a saver.")
    given = None if isinstance(store, bool) else store
    official = sys.modules.get("langgraph.checkpoint.postgres")  # optional, so never imported here
    if official and isinstance(target, official.PostgresSaver):
        from edgeckpt.tools.push.postgres import PostgresTarget

        return PostgresTarget(target, given)
    return Target(target, given)
