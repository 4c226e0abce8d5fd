"""Opening a database that must be there already."""

from typing import TYPE_CHECKING

from edgeckpt.database import Database, StrPath
from edgeckpt.engine import files, header
from edgeckpt.integrity.place import existing

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol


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
