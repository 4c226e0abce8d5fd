"""The checkpoints table: where each checkpoint's header lies, in the order of its namespace.

Ids come from the clock, which may step back. So rows sort by (epoch, id), and the thread's epoch
rises whenever a new id would not come last. Past epoch 0, a second row maps the id to the epoch.
"""

from collections.abc import Iterable, Iterator

from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import MAX_ID_BYTES, Header, IndexEntry, IndexRow, Position
from edgeckpt.storage import encoding
from edgeckpt.storage.tables import CHECKPOINTS

_BY_ID = b"\x00"  # sorts below every epoch


def find(thread: Thread, namespace: Namespace, checkpoint_id: str | None) -> IndexEntry | None:
    """The checkpoint with this id, even if it is tombstoned."""
    if not checkpoint_id:
        return None
    head, record = namespace.head, thread.record
    if head and checkpoint_id == head[1]:
        return at(thread, namespace, head)
    if head and checkpoint_id > head[1] and not (record.epoch or record.tombstones):
        return None  # the head has the highest id, so a put's new id needs no lookup
    if len(text := encoding.text(checkpoint_id)) > MAX_ID_BYTES:
        return None
    prefix = thread.prefix_of(namespace)
    if record.epoch and (epoch := thread.txn.get(CHECKPOINTS, prefix + _BY_ID + text)):
        return at(thread, namespace, (encoding.unpack(epoch), checkpoint_id))
    row = thread.txn.get(CHECKPOINTS, prefix + encoding.number(0) + text)
    return None if row is None else IndexEntry(0, checkpoint_id, IndexRow(*encoding.unpack(row)))


def at(thread: Thread, namespace: Namespace, position: Position) -> IndexEntry:
    row = thread.txn.get(CHECKPOINTS, _key(thread, namespace, position))
    if row is None:
        raise thread.txn.damage(f"checkpoint {position[1]} is missing")
    return IndexEntry(*position, IndexRow(*encoding.unpack(row)))


def latest(thread: Thread, namespace: Namespace) -> IndexEntry | None:
    """The namespace's head. Raises if the catalog and the table disagree on it."""
    if namespace.head is None:
        return None
    visible = [e for e in oldest_first(thread, namespace, namespace.head) if not e.row.tombstoned]
    if [entry.position for entry in visible] != [namespace.head]:
        raise thread.txn.damage("its records disagree on which checkpoint is the latest")
    return visible[0]


def header(thread: Thread, entry: IndexEntry) -> Header:
    return Header(*thread.read_from_log(entry.row.header))


def find_header(thread: Thread, namespace: Namespace, checkpoint_id: str | None) -> Header | None:
    if checkpoint_id == namespace.latest.checkpoint_id:
        return namespace.latest.header
    entry = find(thread, namespace, checkpoint_id)
    return header(thread, entry) if entry else None


def visible_parent(thread: Thread, namespace: Namespace, child: Header) -> str | None:
    """The parent's id as readers are given it, which is None once the parent has been removed."""
    if child.parent is None or not namespace.pruned:
        return child.parent
    parent = find(thread, namespace, child.parent)
    return parent.id if parent and not parent.row.tombstoned else None


def oldest_first(
    thread: Thread, namespace: Namespace, start: Position = (0, "")
) -> Iterator[IndexEntry]:
    prefix = thread.prefix_of(namespace)
    for key, row in thread.txn.scan(CHECKPOINTS, prefix, start=_key(thread, namespace, start)):
        yield entry_of(key[len(prefix) :], row)


def newest_first(
    thread: Thread, namespace: Namespace, below: Position | None
) -> Iterator[IndexEntry]:
    prefix = thread.prefix_of(namespace)
    stop = None if below is None else _key(thread, namespace, below)
    for key, row in thread.txn.scan_back(CHECKPOINTS, prefix, below=stop):
        if key.startswith(prefix + _BY_ID):
            return
        yield entry_of(key[len(prefix) :], row)


def visible(entries: Iterable[IndexEntry]) -> Iterator[IndexEntry]:
    return (entry for entry in entries if not entry.row.tombstoned)


def next_epoch(thread: Thread, namespace: Namespace, checkpoint_id: str) -> int:
    """The epoch that puts a new checkpoint last in its namespace."""
    if namespace.head and (thread.record.epoch, checkpoint_id) < namespace.head:
        thread.record.epoch += 1
    return thread.record.epoch


def store(thread: Thread, namespace: Namespace, entry: IndexEntry) -> None:
    thread.txn.put(CHECKPOINTS, _key(thread, namespace, entry[:2]), encoding.pack(entry.row))
    if entry.epoch:
        thread.txn.put(CHECKPOINTS, _by_id(thread, namespace, entry.id), encoding.pack(entry.epoch))


def remove(thread: Thread, namespace: Namespace, entry: IndexEntry) -> None:
    thread.txn.delete(CHECKPOINTS, _key(thread, namespace, entry.position))
    if entry.epoch:
        thread.txn.delete(CHECKPOINTS, _by_id(thread, namespace, entry.id))


def _key(thread: Thread, namespace: Namespace, position: Position) -> bytes:
    text = encoding.text(position[1])[: MAX_ID_BYTES + 1]  # a bound may be longer than any id
    return thread.prefix_of(namespace) + encoding.number(position[0]) + text


def _by_id(thread: Thread, namespace: Namespace, checkpoint_id: str) -> bytes:
    return thread.prefix_of(namespace) + _BY_ID + encoding.text(checkpoint_id)


def entry_of(key: bytes, row: bytes) -> IndexEntry:
    """`key` is without the prefix of its namespace."""
    epoch, text = encoding.split_number(key)
    return IndexEntry(epoch, encoding.from_text(text), IndexRow(*encoding.unpack(row)))
