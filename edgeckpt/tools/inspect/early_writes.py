"""A namespace that has writes and no checkpoint, since writes can be stored first."""

from typing import Any

from edgeckpt.checkpoints import index, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread, name_in_errors
from edgeckpt.checkpoints.records import Address, Write
from edgeckpt.storage import Database, Transaction
from edgeckpt.tools.inspect import lookup
from edgeckpt.tools.inspect.tasks import Step

_Found = tuple[dict[str, list[Write]], list[dict[str, Any]]]


def describe(db: Database, address: Address) -> dict[str, Any] | None:
    """In the form of `state.describe`. None if the namespace has a checkpoint, or has nothing."""
    with name_in_errors(address.thread):
        found = db.read(lambda txn: _load(txn, address))
    if found is None:
        return None
    steps, others = found
    about: dict[str, Any] = {
        "thread_id": address.thread,
        "checkpoint_id": None,
        "namespace": address.namespace,
        **dict.fromkeys(("parent_id", "step", "source", "time")),
        "bytes": 0,
        "status": "unfinished",
        "metadata": {},
        "subgraphs": others,
        "next": [],
        "next_complete": False,
        "input": None,
        "channels": {},
    }
    for checkpoint_id, pending in steps.items():
        for kind, records in Step(pending).describe().items():
            about.setdefault(kind, []).extend(r | {"checkpoint_id": checkpoint_id} for r in records)
    return about


def _load(txn: Transaction, address: Address) -> _Found | None:
    thread = lookup.thread_named(txn, address.thread)
    namespace = thread.namespace(address.namespace)
    if namespace is None or namespace.head or not (awaited := _awaited(thread, namespace)):
        return None
    steps = {id_: writes.loaded(thread, namespace, id_) for id_ in awaited}
    # With no checkpoint to lead to the thread's other namespaces, this is where they are named.
    others = [
        {"namespace": other.name, "checkpoint_id": other.head and other.head[1]}
        for other in thread.namespaces()
        if other.name != namespace.name and (other.head or _awaited(thread, other))
    ]
    return steps, others


def _awaited(thread: Thread, namespace: Namespace) -> list[str]:
    """The ids that have writes and no checkpoint. A removed checkpoint's writes stay unseen."""
    ids = {task.checkpoint_id for task in writes.tasks(thread, namespace)}
    return sorted(id_ for id_ in ids if index.find(thread, namespace, id_) is None)
