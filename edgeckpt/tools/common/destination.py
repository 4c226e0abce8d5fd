"""Where a tool may write a file that it renames into place."""

import os

from edgeckpt.errors import InputError
from edgeckpt.storage import Database, StrPath, absolute


def resolve(file: StrPath) -> str:
    file = absolute(file)
    # Renaming onto a link would replace the link.
    return os.path.realpath(file) if os.path.islink(file) else file


def check(db: Database, file: str, overwrite: bool) -> None:
    directory = os.path.dirname(file)
    if not os.path.isdir(directory):
        raise InputError(f"{file}: there is no directory {directory}. Create it first.")
    if os.path.samefile(directory, db.path):
        raise InputError(f"{file} is inside the database's directory. Export to another place.")
    if os.path.exists(file) and not os.path.isfile(file):
        raise InputError(f"{file} is not a regular file. Give the name of a new file.")
    if os.path.lexists(file) and not overwrite:
        raise InputError(f"{file} exists. Choose another name, or give --overwrite.")
