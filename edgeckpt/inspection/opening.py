"""Opening a database that must be there already."""

from typing import TYPE_CHECKING

from edgeckpt.database import Database, StrPath, absolute
from edgeckpt.engine import files, header
from edgeckpt.errors import NotFoundError

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol


def existing(path: StrPath) -> str:
    directory = absolute(path)
    with files.explained(directory):
        if not files.exists(directory):
            raise NotFoundError(f"{directory}: there is no database here. Check the path.")
    return directory


def is_encrypted(path: StrPath) -> bool:
    directory = existing(path)
    with files.explained(directory):
        return header.inspect(directory) is not None


def open_existing(
    path: StrPath, serde: "SerializerProtocol | None" = None, *, readonly: bool = True
) -> Database:
    """Only the cipher of `serde` is used. Without one, LangChain is not imported."""
    cipher = None
    if serde is not None:
        from edgeckpt.serializer import cipher_of

        cipher = cipher_of(serde)
    return Database(existing(path), cipher=cipher, readonly=readonly)
