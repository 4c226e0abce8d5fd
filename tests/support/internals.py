"""The inside of a saver or a store, for what no public call shows."""

import errno
import os
from contextlib import contextmanager

import pytest

from edgeckpt.storage import Database
from edgeckpt.storage.lmdb.environment import Environment
from edgeckpt.system import files


def database_of(owner):
    return owner._db


def engine_of(owner):
    return database_of(owner).engine


def writer_of(owner):
    """It can still be looked at once its owner is closed."""
    return engine_of(owner).writer


def commit_count(owner):
    """The LMDB commits of this process."""
    return writer_of(owner).commits


def write_count(owner):
    """The calls that have changed the database, as far as this process has seen."""
    return engine_of(owner).env.known_writes


def empty_the_wal(owner):
    """Fold the log and remove it, so that the LMDB file has everything."""
    (owner.engine if isinstance(owner, Database) else engine_of(owner)).fold(keep_log=False)


@contextmanager
def refusing_disk():
    """No write can be stored inside the block."""

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "write_all_at", full)
        patch.setattr(Environment, "write", full)
        yield
