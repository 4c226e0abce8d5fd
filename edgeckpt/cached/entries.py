"""Reading, writing and removing entries. Each function works in one transaction.

`get` raises at damage. All else goes past a damaged row, since any entry can be made again, and
none may stand in the way of a write or an eviction.
"""

import math
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, ParamSpec, TypeVar, get_args

from edgeckpt.cached import layout
from edgeckpt.cached.layout import ENTRY, EXPIRY, NAME, SECRET, VALUE, Entry, Key, Life
from edgeckpt.errors import CorruptionError
from edgeckpt.storage import Encoded, Transaction, Value, space, timeline
from edgeckpt.storage.tables import BLOBS, CACHE_PREFIX, ITEMS
from edgeckpt.storage.timeline import ClockName

P = ParamSpec("P")
T = TypeVar("T")

_EXPIRED_PER_PUT = 16  # more than a put adds, so that expired entries cannot pile up
_INDEX_BYTES = 300  # about what an entry's rows in ITEMS take, in pages that are partly filled
_LAST_MILLISECOND = 1 << 62


class NewEntry(NamedTuple):
    key: Key
    row: Encoded  # of `layout.pack_value`
    ttl: float | None  # seconds


class Totals(NamedTuple):
    entries: int  # expired ones count until they are removed
    bytes: int  # of stored values, without keys and LMDB's own overhead


# Reading.


def get(txn: Transaction, key: Key) -> Value | None:
    """None if there is no such entry, or it has expired."""
    secret = secret_of(txn)
    number = secret and _number_of(txn, key.name(secret))
    if not number:
        return None
    if (entry := entry_at(txn, number)) is None:
        raise txn.damage("a cache entry is missing")
    if _has_expired(txn, entry):
        return None
    answers, value = value_of(txn, entry)
    if answers != key:
        raise txn.damage("the cache's index leads to another entry")
    return value


def secret_of(txn: Transaction) -> bytes | None:
    row = txn.get(ITEMS, SECRET)
    return None if row is None else txn.codec.decode(row)


def entry_at(txn: Transaction, number: bytes) -> Entry | None:
    record = txn.get(ITEMS, ENTRY + number)
    return None if record is None else Entry.parse(ENTRY + number, record)


def value_of(txn: Transaction, entry: Entry) -> tuple[Key, Value]:
    if (row := txn.get(BLOBS, VALUE + entry.number)) is None:
        raise txn.damage("a cached value is missing")
    return layout.unpack_value(entry, row)


def oldest_first(txn: Transaction) -> Iterator[Entry]:
    rows = txn.scan_unverified(ITEMS, ENTRY)
    return (Entry.parse(key, record) for key, record in rows if record is not None)


def totals(txn: Transaction) -> Totals:
    """Reads one small row for each entry."""
    count = size = 0
    for entry in oldest_first(txn):
        count, size = count + 1, size + entry.size
    return Totals(count, size)


def disk_bytes(entry: Entry) -> float:
    """About what removing it frees."""
    return _INDEX_BYTES + space.compacted_bytes(len(VALUE + entry.number), entry.size)


def has_rows(txn: Transaction) -> bool:
    return any(next(txn.scan_unverified(table, CACHE_PREFIX), None) for table in (ITEMS, BLOBS))


def has_ttl(txn: Transaction) -> bool:
    return any(txn.scan_unverified(ITEMS, EXPIRY))


def _has_expired(txn: Transaction, entry: Entry) -> bool:
    life = entry.life
    return life is not None and timeline.stopwatch(txn, life.clock).since(life.written) >= life.ttl


def _number_of(txn: Transaction, name: bytes) -> bytes | None:
    return txn.get(ITEMS, NAME + name)


def _if_sound(read: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
    with suppress(CorruptionError):
        return read(*args, **kwargs)
    return None


# Writing.


def put(txn: Transaction, entries: Sequence[NewEntry], clock: ClockName) -> None:
    """Store entries in place of any with the same keys, and remove a few that have expired."""
    timeline.record(txn, now := timeline.now(txn))
    downtime = timeline.stopwatch(txn, clock).downtime.since(-math.inf)
    secret, last = _ensure_secret(txn), _last_number(txn)
    remove_expired(txn, _EXPIRED_PER_PUT + len(entries))
    for count, (key, row, ttl) in enumerate(entries, last + 1):
        life = None
        if ttl is not None:
            due = 1000 * (now.age + downtime + ttl)
            life = Life(clock, now.age, ttl, int(max(0, min(due, _LAST_MILLISECOND))))
        entry = Entry(count.to_bytes(8, "big"), key.name(secret), len(row), life)
        _remove_named(txn, entry.name)
        txn.put(ITEMS, NAME + entry.name, entry.number)
        txn.put(ITEMS, ENTRY + entry.number, entry.pack())
        txn.put(BLOBS, VALUE + entry.number, row)
        if expiry := entry.expiry_key:
            txn.put(ITEMS, expiry, b"")


def _ensure_secret(txn: Transaction) -> bytes:
    """Under a new secret, no earlier entry is found again."""
    if secret := _if_sound(secret_of, txn):
        return secret
    secret = secrets.token_bytes(layout.SECRET_BYTES)
    txn.put(ITEMS, SECRET, bytes(txn.codec.encode(secret)))
    return secret


def _last_number(txn: Transaction) -> int:
    try:
        keys = [key for key, _ in islice(txn.scan_back(ITEMS, ENTRY), 1)]
    except CorruptionError:
        keys = [ENTRY + entry.number for entry in oldest_first(txn)]
    return int.from_bytes(max(keys, default=ENTRY)[len(ENTRY) :], "big")


# Removing. A function with a `limit` returns a count, which is lower once nothing is left.


def remove(txn: Transaction, keys: Iterable[Key]) -> None:
    if secret := _if_sound(secret_of, txn):
        for key in keys:
            _remove_named(txn, key.name(secret))


def remove_expired(txn: Transaction, limit: int) -> int:
    count = 0
    for clock in get_args(ClockName):
        rows = txn.scan_unverified(ITEMS, layout.expiries(clock))
        for key in islice((key for key, row in rows if row is not None), limit - count):
            entry = _if_sound(entry_at, txn, key[-8:])
            if entry is None or entry.expiry_key != key:
                txn.delete(ITEMS, key)
            elif _has_expired(txn, entry):
                _remove(txn, entry)
            else:
                break
            count += 1
    return count


def remove_oldest(txn: Transaction, limit: int, enough: float = math.inf) -> int:
    """It also stops once about `enough` bytes have gone."""
    count = 0
    for entry in islice(oldest_first(txn), limit):
        _remove(txn, entry)
        count, enough = count + 1, enough - disk_bytes(entry)
        if enough <= 0:
            break
    return count


def remove_namespace(namespace: tuple[str, ...], txn: Transaction, limit: int) -> int:
    rows = list(islice(txn.scan_unverified(ITEMS, NAME + layout.namespace_hash(namespace)), limit))
    for key, _ in rows:
        _remove_named(txn, key[len(NAME) :])
        txn.delete(ITEMS, key)
    return len(rows)


def remove_any(txn: Transaction, limit: int) -> int:
    """After the last entry, it removes the secret and whatever damage has left behind."""
    count = remove_oldest(txn, limit)
    for table in BLOBS, ITEMS:
        for key, _ in islice(txn.scan_unverified(table, CACHE_PREFIX), limit - count):
            txn.delete(table, key)
            count += 1
    return count


def _remove_named(txn: Transaction, name: bytes) -> None:
    if number := _if_sound(_number_of, txn, name):
        entry = _if_sound(entry_at, txn, number) or Entry(number, name, 0, None)
        if entry.name == name:
            _remove(txn, entry)


def _remove(txn: Transaction, entry: Entry) -> None:
    if _if_sound(_number_of, txn, entry.name) == entry.number:
        txn.delete(ITEMS, NAME + entry.name)
    txn.delete(ITEMS, ENTRY + entry.number)
    txn.delete(BLOBS, VALUE + entry.number)
    if expiry := entry.expiry_key:
        txn.delete(ITEMS, expiry)
