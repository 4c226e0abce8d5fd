"""Which threads a database has, for tools that must go on past a damaged one."""

from contextlib import suppress
from typing import NamedTuple

from edgeckpt.checkpoints import catalog, trash
from edgeckpt.checkpoints.catalog import ThreadRecord, is_thread_key
from edgeckpt.checkpoints.thread_scan import each_thread
from edgeckpt.errors import CorruptionError
from edgeckpt.storage import Database, Transaction, encoding
from edgeckpt.storage.lmdb import any_page
from edgeckpt.storage.tables import CATALOG
from edgeckpt.system.files import translate_os_errors
from edgeckpt.tools.check.lost_names import find_names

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
    with suppress(CorruptionError):
        return Roster(list(each_thread(db, lambda thread: thread.record.name)), [], True)
    listed, lost, complete = db.read(survey)
    unreadable = names_of(db.path, lost)
    complete = complete and len(unreadable) == len(lost)
    return Roster([name for _, name in sorted(listed)], unreadable, complete)


def survey(txn: Transaction) -> tuple[list[Listed], list[bytes], bool]:
    """The sound threads, the keys of the others, and whether these are sure to be all."""
    rows = txn.scan_unverified(CATALOG, catalog.THREADS)
    listed = {key: _listed(row) for key, row in rows if row and is_thread_key(key)}
    # A damaged row's own key may be the damaged part, so the order of use is the witness.
    recent = {row for _, row in txn.scan_unverified(CATALOG, catalog.RECENT) if row}
    with suppress(CorruptionError):  # then the damage is not among the threads' own rows
        every = txn.scan(CATALOG, catalog.THREADS)
        return [_listed(row) for key, row in every if is_thread_key(key)], [], True
    complete = False
    with suppress(CorruptionError):
        complete = sum(1 for _ in txn.scan(CATALOG, catalog.RECENT)) == len(recent)
    return list(listed.values()), sorted(recent - listed.keys()), complete


def names_of(directory: str, thread_keys: list[bytes]) -> list[str]:
    """Those that any page of the file still tells."""
    if not thread_keys:
        return []
    with translate_os_errors(directory), any_page.opened(directory) as file:
        names = find_names(file).threads
    return sorted(names[key] for key in thread_keys if key in names)


def is_unreadable(txn: Transaction, name: str) -> bool:
    """Whether the thread's record is in its place, and fails its checksum."""
    key = catalog.thread_key(name)
    return next(txn.scan_unverified(CATALOG, key), None) == (key, None)


def discard_unreadable(txn: Transaction, name: str) -> None:
    """What `trash.discard` takes from a thread's record, its other rows tell as well."""
    key = catalog.thread_key(name)
    own = [found[len(key) :] for found, row in txn.scan_unverified(CATALOG, key) if row is not None]
    recent = [found for found, row in txn.scan_unverified(CATALOG, catalog.RECENT) if row == key]
    for found in (key, *recent):
        txn.delete(CATALOG, found)
    for number in {encoding.split_number(rest)[0] for rest in own}:
        marker = trash.TRASH + encoding.number(number)
        if txn.get(CATALOG, marker) is None:  # or it is an earlier thread's, or an import's
            txn.put(CATALOG, marker, encoding.pack((key, 0)))


def _listed(row: bytes) -> Listed:
    record = ThreadRecord(*encoding.unpack(row))
    return record.order, record.name
