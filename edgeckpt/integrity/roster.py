"""Which threads a database has, for tools that must go on past a damaged one."""

from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from edgeckpt import keys
from edgeckpt.checkpoints import catalog, trash
from edgeckpt.checkpoints.catalog import ThreadRecord
from edgeckpt.database import Database
from edgeckpt.engine import files
from edgeckpt.engine.tables import CATALOG
from edgeckpt.engine.transaction import Transaction
from edgeckpt.errors import CorruptionError
from edgeckpt.integrity import pages
from edgeckpt.integrity.extraction import is_thread_key
from edgeckpt.integrity.names import find_names

_PAGE_ROWS = 2000

Listed = tuple[int, str]  # a thread's order and id


class Roster(NamedTuple):
    sound: list[str]  # the threads whose own record can be read, the longest unused first
    unreadable: list[str]
    complete: bool  # False if damage may hide yet other threads

    @property
    def names(self) -> list[str]:
        return self.unreadable + self.sound


def take(db: Database) -> Roster:
    """A thread that exists throughout is listed once, whoever writes meanwhile."""
    listed: list[Listed] = []
    unreadable: list[str] = []
    start: bytes | None = catalog.THREADS
    complete = True
    try:
        while start:
            page, start = db.read(partial(_page, start=start))
            listed += page
    except CorruptionError:
        listed, lost, complete = db.read(survey)
        unreadable = names_of(db.path, lost)
        complete = complete and len(unreadable) == len(lost)
    return Roster([name for _, name in sorted(listed)], unreadable, complete)


def survey(txn: Transaction) -> tuple[list[Listed], list[bytes], bool]:
    """The sound threads, the keys of the others, and whether these are sure to be all."""
    rows = txn.survey(CATALOG, catalog.THREADS)
    listed = {key: _listed(row) for key, row in rows if row and is_thread_key(key)}
    # A damaged row's own key may be the damaged part, so the order of use is the witness.
    recent = {row for _, row in txn.survey(CATALOG, catalog.RECENT) if row}
    complete = False
    with suppress(CorruptionError):
        complete = sum(1 for _ in txn.scan(CATALOG, catalog.RECENT)) == len(recent)
    return list(listed.values()), sorted(recent - listed.keys()), complete


def names_of(directory: str, thread_keys: list[bytes]) -> list[str]:
    """Those that any page of the file still tells."""
    if not thread_keys:
        return []
    with files.explained(directory), pages.opened(directory) as file:
        names = find_names(file).threads
    return sorted(names[key] for key in thread_keys if key in names)


def is_unreadable(txn: Transaction, name: str) -> bool:
    """Whether the thread's record is in its place, and fails its checksum."""
    key = catalog.thread_key(name)
    return next(txn.survey(CATALOG, key), None) == (key, None)


def discard_unreadable(txn: Transaction, name: str) -> None:
    """What `trash.discard` takes from a thread's record, its other rows tell as well."""
    key = catalog.thread_key(name)
    own = [found[len(key) :] for found, row in txn.survey(CATALOG, key) if row is not None]
    recent = [found for found, row in txn.survey(CATALOG, catalog.RECENT) if row == key]
    for found in (key, *recent):
        txn.delete(CATALOG, found)
    for number in {keys.split_number(rest)[0] for rest in own}:
        marker = trash.TRASH + keys.number(number)
        if txn.get(CATALOG, marker) is None:  # or it is an earlier thread's, or an import's
            txn.put(CATALOG, marker, keys.pack((key, 0)))


def _page(txn: Transaction, start: bytes) -> tuple[list[Listed], bytes | None]:
    rows = list(islice(txn.scan(CATALOG, catalog.THREADS, start=start), _PAGE_ROWS + 1))
    following = rows.pop()[0] if len(rows) > _PAGE_ROWS else None
    return [_listed(row) for key, row in rows if is_thread_key(key)], following


def _listed(row: bytes) -> Listed:
    record = ThreadRecord(*keys.unpack(row))
    return record.order, record.name
