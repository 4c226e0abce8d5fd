"""One thread as an HTML file that needs nothing else, and has no script."""

import os
import tempfile
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timezone
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

from markupsafe import Markup

from edgeckpt.checkpoints import get, listing
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.checkpoints.records import Address
from edgeckpt.errors import CorruptionError, EncryptionError, NotFoundError
from edgeckpt.storage import Database
from edgeckpt.system import files
from edgeckpt.tools.common import destination
from edgeckpt.tools.common.scratch import translate_write_errors
from edgeckpt.tools.inspect import changes, lookup, state, steps
from edgeckpt.viewer import paging, templating
from edgeckpt.viewer.presenter import Presenter


class Written(NamedTuple):
    file: str
    bytes: int
    damage: list[str]  # what could not be read, and is marked so in the file


def write(db: Database, thread: str, file: str, overwrite: bool, plaintext: bool) -> Written:
    if db.cipher is not None and not plaintext:
        raise EncryptionError(
            f"{db.path} is encrypted, and the file would hold the thread in plain text. "
            "Give --plaintext if that is what you want."
        )
    file = destination.resolve(file)
    destination.check(db, file, overwrite)
    reader = _Reader(db, thread)
    style = templating.static("viewer.css")
    context = {
        "thread": thread,
        "runs": reader.runs(),
        "now": datetime.now(timezone.utc),
        "style": Markup(style),
        "style_hash": b64encode(sha256(style.encode()).digest()).decode(),
        "p": (whole := Presenter(None, full=True)),
        "brief": whole.brief(),
    }
    with translate_write_errors(file):
        descriptor, draft = tempfile.mkstemp(".edgeckpt-tmp", dir=os.path.dirname(file))
        try:
            with open(descriptor, "wb") as output:
                output.writelines(templating.render("standalone", context))
                output.flush()
                files.sync(descriptor)
                size = output.tell()
            destination.check(db, file, overwrite)
            files.rename_durably(draft, file)
        finally:
            with suppress(FileNotFoundError):
                os.remove(draft)
    return Written(file, size, list(dict.fromkeys(reader.damage)))


class _Reader:
    """It reads as the template asks, so that a long thread is never in memory at once."""

    def __init__(self, db: Database, thread: str) -> None:
        self._db, self._thread = db, thread
        self.damage: list[str] = []

    def runs(self) -> Iterator[dict[str, Any]]:
        """The root graph, and then each subgraph."""
        names = lookup.read_thread(self._db, self._thread, _namespaces)
        return filter(None, map(self._run, names))

    def _run(self, namespace: str) -> dict[str, Any] | None:
        address = Address(self._thread, namespace)
        run = {"namespace": namespace, "state": None, "damage": None, "steps": ()}
        try:
            if early := state.describe_early_writes(self._db, address):
                return run | {"state": early, "chats": {}, "channels": {}}
            raw = state.load(self._db, address)
        except CorruptionError as error:
            return run | {"damage": self._note(error), "steps": self._steps(address)}
        except NotFoundError:
            lookup.read_thread(self._db, self._thread, bool)  # raises if the whole thread has gone
            return None
        channels = state.contents(raw)
        chats = paging.chats(channels)
        return run | {
            "state": raw.about | state.pending(raw, keep_bytes=True),
            "chats": {name: (channels[name].kind, paging.exchanges(chats[name])) for name in chats},
            "channels": {
                name: (kind, state.decode(content, keep_bytes=True))
                for name, (kind, content) in channels.items()
                if name not in chats
            },
            "steps": self._steps(address._replace(id=raw.about["checkpoint_id"])),
        }

    def _steps(self, last: Address) -> Iterator[dict[str, Any]]:
        """Oldest first. Those that an agent has added since `last` was read are left out."""
        try:
            every = lookup.addresses(self._db, self._thread, last.namespace)
        except CorruptionError as error:
            yield {"damage": self._note(error)}
            return
        for address in reversed(every):
            try:
                row = lookup.read_thread(self._db, self._thread, partial(_step, address=address))
            except CorruptionError as error:
                yield {"damage": self._note(error)}
            except NotFoundError:  # retention has just removed it
                continue
            else:
                if row["status"] == "damaged":
                    self.damage.append(f"the writes of checkpoint {address.id} are damaged.")
                yield row
            if address == last:
                return

    def _note(self, error: CorruptionError) -> str:
        self.damage.append(str(error))
        return str(error)


def _namespaces(thread: Thread) -> list[str]:
    main = listing.main_namespace(thread)
    return [each.name for each in sorted(thread.namespaces(), key=lambda each: each != main)]


def _step(thread: Thread, address: Address) -> dict[str, Any]:
    """With what its nodes wrote. Where that is not stored, two whole states are compared."""
    located = lookup.locate(thread, address)
    row = steps.row(located)
    row |= {"damage": None, "subgraphs": steps.subgraphs(located), "writes": [], "changes": []}
    before = address._replace(id=row["parent_id"])
    parent = get.locate(thread.txn, before) if before.id else None
    # The writes are stored with the parent, where a fork's cannot be told from the first branch's.
    if parent and row["seconds"] is not None and not row["fork"]:
        found = steps.following(parent).describe(keep_bytes=True)["writes"]
        row["writes"] = [write for write in found if write["node"] in row["nodes"]] or found
    if row["changed"] and not row["writes"]:
        old = state.contents(state.read(thread, before)) if parent else {}
        row["changes"] = changes.of_channels(old, state.contents(state.read(thread, address)))
    return row
