"""Checking that the cache's entries, values and indexes agree, and that nothing is left over."""

from edgeckpt.cached import entries
from edgeckpt.cached.layout import ENTRY, EXPIRY, NAME, SECRET, SECRET_BYTES, VALUE, Entry
from edgeckpt.errors import CorruptionError
from edgeckpt.storage import Transaction
from edgeckpt.storage.tables import BLOBS, CACHE_PREFIX, ITEMS, Table

_PAGE_ROWS = 200


def verify(txn: Transaction, table: Table, start: bytes) -> tuple[list[str], bytes | None]:
    """Check one page of rows. Returns the faults, and the key at which the next page starts."""
    faults: list[str | None] = []
    following = None
    for key, row in txn.scan_unverified(table, CACHE_PREFIX, start=start):
        if row is None:
            faults.append("a row fails its checksum")
        elif len(faults) >= _PAGE_ROWS:
            following = key
            break
        else:
            try:
                faults.append(_fault(txn, table, key, row))
            except CorruptionError:
                faults.append("an entry is damaged")
    if faults and table.linked and _has_gaps(txn, start, following):
        faults.append("some rows are damaged or missing")
    return list(dict.fromkeys(filter(None, faults))), following


def _has_gaps(txn: Transaction, start: bytes, end: bytes | None) -> bool:
    try:
        for key, _ in txn.scan(ITEMS, CACHE_PREFIX, start=start):
            if key == end:
                break
    except CorruptionError:
        return True
    return False


def _fault(txn: Transaction, table: Table, key: bytes, row: bytes) -> str | None:
    kind, rest = (table, key[: len(ENTRY)]), key[len(ENTRY) :]
    if kind == (ITEMS, ENTRY):
        return _entry_fault(txn, Entry.parse(key, row))
    if kind == (ITEMS, NAME):
        entry = entries.entry_at(txn, row)
        return None if entry and entry.name == rest else "a name belongs to no entry"
    if kind == (ITEMS, EXPIRY):
        entry = entries.entry_at(txn, key[-8:])
        return None if entry and entry.expiry_key == key else "an expiry belongs to no entry"
    if kind == (BLOBS, VALUE):
        return None if entries.entry_at(txn, rest) else "a value belongs to no entry"
    if (table, key) == (ITEMS, SECRET):
        return None if len(txn.codec.decode(row)) == SECRET_BYTES else "its secret is damaged"
    return f"row {key[:24].hex()} of {table.name} is of no known kind"


def _entry_fault(txn: Transaction, entry: Entry) -> str | None:
    key, _ = entries.value_of(txn, entry)
    if key.name(entries.secret_of(txn) or b"") != entry.name:
        return "an entry's name does not match its value"
    if txn.get(ITEMS, NAME + entry.name) != entry.number:
        return "an entry's name does not lead to it"
    if len(txn.get_encoded(BLOBS, VALUE + entry.number) or b"") != entry.size:
        return "an entry's value is not of the recorded size"
    if (expiry := entry.expiry_key) and txn.get(ITEMS, expiry) is None:
        return "an entry would stay after it has expired"
    return None
