"""Copying what is new to Postgres, or to any other saver."""

import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.store.base import BaseStore

from edgeckpt.admin.opening import open_existing
from edgeckpt.errors import EdgeError, EncryptionError, InputError
from edgeckpt.storage import StrPath
from edgeckpt.tools.common import selection
from edgeckpt.tools.common.reports import Progress, PushReport, Skipped, Tally
from edgeckpt.tools.common.scratch import Scratch, translate_write_errors
from edgeckpt.tools.push.send_items import send_items
from edgeckpt.tools.push.send_thread import ThreadSender
from edgeckpt.tools.push.targets import Target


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
    What the target cannot hold faithfully is skipped and reported.
    """
    selection.check_prefix(prefix)
    if not isinstance(store, BaseStore | bool):
        raise InputError(f"store is a {type(store).__name__}. Give a store, True or False.")
    with ExitStack() as stack:
        db = stack.enter_context(open_existing(path, serde))
        if db.cipher is not None and not plaintext:
            raise EncryptionError(
                f"{db.path} is encrypted, and the target would hold its metadata, short values "
                "and store items in plain text. Give --plaintext, or export it instead."
            )
        tally = Tally(progress)
        names = selection.thread_names(db, threads, tally.skipped)
        remote = stack.enter_context(closing(_open_target(target, store)))
        with translate_write_errors(tempfile.gettempdir()):
            scratch = Scratch(tempfile.mkdtemp(prefix="edgeckpt-"), db.cipher)
        stack.callback(scratch.close)

        def send_thread(name: str) -> None:
            before = remote.checkpoints_sent
            changed = remote.attempt(ThreadSender(db, scratch, remote, name, prefix).send)
            tally.counts["threads" if changed else "threads_unchanged"] += 1
            tally.counts["checkpoints"] += remote.checkpoints_sent - before

        send_page = partial(send_items, remote, tally) if remote.store else None
        selection.copy_all(db, names, tally, send_thread, send_page)
        if store is not False and not remote.store and selection.item_count(db):
            reason = "a saver holds no items. Give a store, or False"
            tally.skipped.append(Skipped("store", "", reason))
    return PushReport(**tally.counts, skipped=tuple(tally.skipped))


def _open_target(target: object, store: BaseStore | bool) -> Target:
    if isinstance(target, str):
        try:
            from edgeckpt.tools.push.postgres import PostgresUrlTarget
        except ImportError as error:
            raise EdgeError(
                "pushing to Postgres needs its client. Install edgeckpt[postgres]."
            ) from error
        return PostgresUrlTarget(target, store)
    if not isinstance(target, BaseCheckpointSaver):
        raise InputError(f"target is a {type(target).__name__}. Give a Postgres URL, or a saver.")
    given = None if isinstance(store, bool) else store
    official = sys.modules.get("langgraph.checkpoint.postgres")  # optional, so never imported here
    if official and isinstance(target, official.PostgresSaver):
        from edgeckpt.tools.push.postgres import PostgresTarget

        return PostgresTarget(target, given)
    return Target(target, given)
