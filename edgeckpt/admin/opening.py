"""Opening a database, with retention connected to it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from edgeckpt.errors import no_database
from edgeckpt.retention import cap, timekeeping
from edgeckpt.storage import Cipher, Database, Engine, Hooks, StrPath, absolute
from edgeckpt.storage.lmdb import data_file, header
from edgeckpt.system.files import translate_os_errors

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol


def open_database(
    path: StrPath,
    cipher: Cipher | None,
    *,
    flush_interval: float = 0.0,
    readonly: bool = False,
    make_room: Callable[[Engine, int], None] = cap.make_room,
) -> Database:
    """Creates the database if there is none, unless `readonly`."""
    hooks = Hooks(make_room, on_close=timekeeping.on_close)
    return Database(
        path, cipher=cipher, flush_interval=flush_interval, readonly=readonly, hooks=hooks
    )


def open_existing(
    path: StrPath, serde: "SerializerProtocol | None" = None, *, readonly: bool = True
) -> Database:
    """For tools, which must not create a database at a mistyped path."""
    return open_database(existing(path), cipher_in(serde), readonly=readonly)


def existing(path: StrPath) -> str:
    """The absolute path of a database. Raises `NotFoundError` if there is none."""
    directory = absolute(path)
    with translate_os_errors(directory):
        if not data_file.exists(directory):
            raise no_database(directory)
    return directory


def is_encrypted(path: StrPath) -> bool:
    directory = existing(path)
    with translate_os_errors(directory):
        return header.inspect(directory).key_check is not None


def cipher_in(serde: "SerializerProtocol | None") -> Cipher | None:
    """Without a serializer this spares the import of LangChain, which takes most of a second."""
    if serde is None:
        return None
    from edgeckpt.serde.serializer import cipher_of

    return cipher_of(serde)
