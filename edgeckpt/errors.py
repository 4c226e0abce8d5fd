"""Every error that edgeckpt raises. A message names the path, the cause and the way out."""


class EdgeError(Exception):
    """The base of our errors. Raised itself for an unusable path or a closed database."""


class InputError(EdgeError, ValueError, TypeError):
    """An argument or a value was refused, and nothing was stored.

    It is a `ValueError` and a `TypeError` too, which is what other savers raise.
    """


class CorruptionError(EdgeError):
    """Stored data is damaged or missing."""


class StorageFullError(EdgeError):
    """The disk or the size cap has no room for a write. Reading and deleting still work."""


class FormatError(EdgeError):
    """A file is not ours, or comes from a newer release or another word size."""


class EncryptionError(EdgeError):
    """The key is wrong or missing, or was given for a database that is not encrypted."""


class ReadOnlyError(EdgeError):
    """A write was made through something that was opened to read."""


class BusyError(EdgeError):
    """Work that needs the database to itself found another process using it."""


class NotFoundError(EdgeError, LookupError):
    """There is no such database, thread, checkpoint or item."""


def damaged(path: str, what: str) -> CorruptionError:
    return CorruptionError(
        f"{path} is damaged: {what}. `edgeckpt check` names what is affected, "
        "and `edgeckpt salvage` copies the rest to a new database."
    )


def closed(path: str) -> EdgeError:
    return EdgeError(f"{path} is closed. Open it again to use it.")


def disk_full(path: str, cause: object) -> StorageFullError:
    return StorageFullError(
        f"{path}: the disk is full or refuses writes ({cause}). Free some space or delete "
        "threads; writing then resumes."
    )


def no_address_space(path: str) -> StorageFullError:
    return StorageFullError(
        f"{path} does not fit in this process's address space, which on 32 bits holds 1 to 2 GB. "
        "Delete threads or items, or raise the process's limit if it has one."
    )


def needs_key(path: str) -> EncryptionError:
    return EncryptionError(
        f"{path} is encrypted. Pass its EncryptedSerializer as serde, "
        "or set LANGGRAPH_AES_KEY for the command."
    )


def no_database(path: str) -> NotFoundError:
    return NotFoundError(f"{path}: there is no database here. Check the path.")
