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
