"""The body of a fixture that opens savers or stores."""

from edgeckpt.storage import Database
from tests.support.internals import database_of


def opener(kind, folder, verify):
    """Yields a function that opens a `kind`. Then closes them all, and verifies each database."""
    opened = []

    def open_(name="db", **options):
        opened.append(kind(folder / name, **options))
        return opened[-1]

    yield open_
    for owner in opened:
        owner.close()
    for path, cipher in {owner.path: database_of(owner).cipher for owner in opened}.items():
        with Database(path, cipher=cipher, readonly=True) as db:
            verify(db)
