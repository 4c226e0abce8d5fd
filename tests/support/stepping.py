"""Watching work that takes many transactions, and acting between them."""

from edgeckpt.checkpoints.thread_scan import each_thread
from edgeckpt.storage import Database, Purpose
from edgeckpt.tools.check.threads import verify
from tests.support.internals import database_of


def between_transactions(monkeypatch, saver, act):
    """Call `act` after each transaction of `saver`, with the rows that it stored: {} for a read."""
    db, acting = database_of(saver), []

    def after(changes):
        if not acting:
            acting.append(True)
            try:
                act(changes)
            finally:
                acting.clear()

    def read(function):
        result = Database.read(db, function)
        after({})
        return result

    def write(function, purpose=Purpose.WRITE, **options):
        changes = {}

        def watched(txn):
            result = function(txn)
            changes.clear()
            changes.update(txn.changes)
            return result

        result = Database.write(db, watched, purpose, **options)
        after(changes)
        return result

    monkeypatch.setattr(db, "read", read)
    monkeypatch.setattr(db, "write", write)


def verify_all(saver):
    list(each_thread(database_of(saver), verify))
