"""Copying what is new to Postgres, or to any other saver."""

import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, closing
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.store.base import BaseStore

from edgeckpt.admin.opening import existing
from edgeckpt.compat.serialized import Unfit
from edgeckpt.errors import CorruptionError, EdgeError, EncryptionError, InputError
from edgeckpt.serde.serializer import cipher_of
from edgeckpt.storage import Database, StrPath
from edgeckpt.tools.common import selection
from edgeckpt.tools.common.reports import Progress, PushReport, Skipped
from edgeckpt.tools.common.scratch import Scratch, writing
from edgeckpt.tools.push import send_items
from edgeckpt.tools.push.send_thread import Shipment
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
    selection.checked_prefix(prefix)
    if not isinstance(store, BaseStore | bool):
        raise InputError(f"store is a {type(store).__name__}. Give a store, True or False.")
    with ExitStack() as stack:
        db = stack.enter_context(Database(existing(path), cipher=cipher_of(serde), readonly=True))
        if db.cipher is not None and not plaintext:
            raise EncryptionError(
                f"{db.path} is encrypted, and the target would hold its metadata, short values "
                "and store items in plain text. Give --plaintext, or export it instead."
            )
        skipped: list[Skipped] = []
        names = selection.thread_names(db, threads, skipped)
        far = stack.enter_context(closing(_reach(target, store)))
        with writing(tempfile.gettempdir()):
            scratch = stack.enter_context(Scratch(tempfile.mkdtemp("", "edgeckpt-"), db.cipher))
        item_count = 0 if store is False else selection.item_count(db)
        total = len(names) + (item_count if far.store else 0)

        changed: list[bool] = []
        checkpoints = 0
        for done, name in enumerate(names, 1):
            before = far.sent
            try:
                changed.append(far.attempt(Shipment(db, scratch, far, name, prefix).send))
                checkpoints += far.sent - before
            except (Unfit, CorruptionError) as error:
                skipped.append(Skipped("thread", name, str(error)))
            if progress:
                progress(done, total)

        if item_count and not far.store:
            skipped.append(Skipped("store", "", "a saver holds no items. Give a store, or False"))
        items = items_unchanged = 0
        done = len(names)
        for page in selection.item_pages(db, skipped) if far.store else ():
            outcomes = send_items.send(far, page)
            items += outcomes.count(True)
            items_unchanged += outcomes.count(False)
            skipped += (outcome for outcome in outcomes if isinstance(outcome, Skipped))
            done = min(done + len(page), total)
            if progress:
                progress(done, total)
    return PushReport(
        sum(changed), checkpoints, items, changed.count(False), items_unchanged, tuple(skipped)
    )


def _reach(target: object, store: BaseStore | bool) -> Target:
    if isinstance(target, str):
        try:
            from edgeckpt.tools.push.postgres import Link
        except ImportError as error:
            raise EdgeError(
                "pushing to Postgres needs its client. Install edgeckpt[postgres]."
            ) from error
        return Link(target, store)
    if not isinstance(target, BaseCheckpointSaver):
        raise InputError(f"target is a {type(target).__name__}. Give a Postgres URL, or a saver.")
    given = None if isinstance(store, bool) else store
    official = sys.modules.get("langgraph.checkpoint.postgres")
    if official and isinstance(target, official.PostgresSaver):
        from edgeckpt.tools.push.postgres import Postgres

        return Postgres(target, given)
    return Target(target, given)
