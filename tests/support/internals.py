"""The inside of a saver or a store, for what no public call shows."""


def database_of(owner):
    return owner._db


def engine_of(owner):
    return database_of(owner).engine


def writer_of(owner):
    """It can still be looked at once its owner is closed."""
    return engine_of(owner).writer


def commit_count(owner):
    """Of this process."""
    return writer_of(owner).commits
