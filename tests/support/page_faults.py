"""Checking the pages of a database."""

from lmdb.verify import verify

from edgeckpt.storage.lmdb import tree_check
from edgeckpt.storage.lmdb.pages import WORD


def page_faults(directory):
    """By py-lmdb's own checker, which is independent of ours but reads only 64-bit files."""
    faults = (verify if WORD.size == 8 else tree_check.find_faults)(str(directory))
    assert faults is not None, "the file changed while it was checked"
    return faults
