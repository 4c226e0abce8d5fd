"""Whether a path holds a database. No tool creates one at a mistyped path."""

from edgeckpt.database import StrPath, absolute
from edgeckpt.engine import files
from edgeckpt.errors import NotFoundError


def existing(path: StrPath) -> str:
    directory = absolute(path)
    with files.explained(directory):
        if not files.exists(directory):
            raise NotFoundError(f"{directory}: there is no database here. Check the path.")
    return directory
