"""Opening a database with the key from the environment."""

import os
from typing import TYPE_CHECKING

from edgeckpt.errors import CorruptionError, EncryptionError, FormatError

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol

    from edgeckpt.storage import Database
    from edgeckpt.tools.inspect.inspector import Inspector

KEY_VARIABLE = "LANGGRAPH_AES_KEY"


def keyed_serde() -> "SerializerProtocol | None":
    if not os.environ.get(KEY_VARIABLE):
        return None
    from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

    try:
        return EncryptedSerializer.from_pycryptodome_aes()
    except ImportError as error:
        raise EncryptionError(
            f"{KEY_VARIABLE} needs the encryption extra: pip install 'edgeckpt[encryption]'."
        ) from error
    except ValueError:
        raise EncryptionError(
            f"{KEY_VARIABLE} must be 16, 24 or 32 bytes of text. Use the agent's own key."
        ) from None


def serde_for(path: str) -> "SerializerProtocol | None":
    """The key, if the database needs one. A shell may hold one for another database."""
    from edgeckpt.admin.opening import is_encrypted

    try:
        needed = is_encrypted(path)
    except (CorruptionError, FormatError):
        needed = True  # whoever opens it next reports this, or works around it
    return keyed_serde() if needed else None


def database(path: str, *, readonly: bool = True) -> "Database":
    from edgeckpt.admin.opening import open_existing

    return open_existing(path, serde_for(path), readonly=readonly)


def inspector(path: str) -> "Inspector":
    from edgeckpt.tools.inspect.inspector import Inspector

    return Inspector(path, serde=serde_for(path))
