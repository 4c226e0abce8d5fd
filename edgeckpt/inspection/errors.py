"""The error of a look that finds nothing."""

from edgeckpt.errors import EdgeError


class NotFoundError(EdgeError, LookupError):
    """There is no such database, thread, checkpoint or item."""
