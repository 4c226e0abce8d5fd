"""Replacing the data file with one that has the same rows under another key."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from edgeckpt.admin.opening import cipher_in, existing
from edgeckpt.cached import entries
from edgeckpt.checkpoints import index
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.checkpoints.thread_scan import each_thread
from edgeckpt.errors import EncryptionError, InputError, StorageFullError
from edgeckpt.items import raw
from edgeckpt.storage import Codec, Database, StrPath, Transaction, replacement, rewriting
from edgeckpt.storage.lmdb import header
from edgeckpt.system.files import translate_os_errors
from edgeckpt.tools.rekey.recoder import Recoder

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol


@dataclass(frozen=True, slots=True)
class RekeyReport:
    path: str
    was_encrypted: bool
    threads: int
    checkpoints: int
    items: int


def rekey(
    path: StrPath,
    new_serde: "SerializerProtocol",
    *,
    serde: "SerializerProtocol | None" = None,
    dry_run: bool = False,
    timeout: float = replacement.TIMEOUT,
) -> RekeyReport:
    """Encrypt a database with the cipher of `new_serde`. `serde` has its present one, if any.

    Raises `BusyError` if anything still has it open after `timeout` seconds.
    """
    directory = existing(path)
    old, new = Codec(directory, cipher_in(serde)), Codec(directory, cipher_in(new_serde))
    if new.cipher is None:
        raise InputError(f"new_serde is {new_serde!r}. Give an EncryptedSerializer.")
    if not _opens(new, key_check := new.key_check()):
        raise EncryptionError("the new cipher cannot decrypt what it encrypts. Check it.")
    with translate_os_errors(directory):
        present = header.inspect(directory).key_check
    if _opens(new, present):
        replacement.remove_abandoned_log(directory)  # which may be in the clear
        raise EncryptionError(f"{directory} has the new key already, so nothing was changed.")
    old.require_key(present)
    if not dry_run:  # before the writer's lock is taken, which an agent needs in order to stop
        replacement.wait_until_closed(directory, timeout)

    with Database(directory, cipher=old.cipher, readonly=dry_run) as db:
        engine = db.engine

        def write_draft(keep_cache: bool) -> None:
            marker = engine.marker()._replace(key_check=key_check)
            recoder = partial(Recoder, new=new, keep_cache=keep_cache)
            db.read(lambda txn: rewriting.write_draft(txn, directory, marker, recoder(txn)))

        if db.cipher:
            _refuse_values_with_their_own_encryption(db, db.cipher.encrypt(b"")[0])
        counts = list(each_thread(db, lambda thread: thread.record.checkpoints))
        items = db.read(raw.totals).items
        if not dry_run:
            try:
                engine.replace_file(partial(write_draft, True), timeout, go_on=False)
            except StorageFullError:  # a cache grows until it has filled the cap
                if not db.read(entries.has_rows):
                    raise
                engine.replace_file(partial(write_draft, False), timeout, go_on=False)
    return RekeyReport(directory, db.cipher is not None, len(counts), sum(counts), items)


def _opens(codec: Codec, key_check: bytes | None) -> bool:
    with suppress(EncryptionError):
        codec.require_key(key_check)
        return True
    return False


def _refuse_values_with_their_own_encryption(db: Database, cipher_name: str) -> None:
    """A subclass of `EncryptedSerializer` that is used whole marks each value's type so."""

    def of_thread(thread: Thread) -> set[str]:
        heads = filter(None, map(partial(index.latest, thread), thread.namespaces()))
        return {index.header(thread, head).metadata[0] for head in heads}

    def of_store(txn: Transaction) -> set[str]:
        namespaces = (namespace for namespace, _ in raw.namespaces(txn))
        return {item.value[0] for each in namespaces for item in raw.page(txn, each, limit=1)[0]}

    def of_cache(txn: Transaction) -> set[str]:
        return {entries.value_of(txn, e)[1][0] for e in islice(entries.oldest_first(txn), 1)}

    types = db.read(of_store).union(db.read(of_cache), *each_thread(db, of_thread))
    if any(name.endswith(f"+{cipher_name}") for name in types):
        raise EncryptionError(
            f"{db.path} has values that its serializer has encrypted by itself, and they would "
            "keep the old key. Nothing was changed. Copy them with that serializer instead."
        )
