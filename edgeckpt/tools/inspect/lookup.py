"""Finding a thread or a checkpoint by the start of its id."""

from collections.abc import Callable
from typing import TypeVar

from edgeckpt.checkpoints import get, history, listing
from edgeckpt.checkpoints.catalog import Thread, name_in_errors, require_thread
from edgeckpt.checkpoints.records import Address
from edgeckpt.errors import InputError, NotFoundError
from edgeckpt.storage import Database
from edgeckpt.tools.check.thread_list import list_threads

T = TypeVar("T")
_CANDIDATES_NAMED = 3


def read_thread(db: Database, name: str, function: Callable[[Thread], T]) -> T:
    with name_in_errors(name):
        return db.read(lambda txn: function(require_thread(txn, name)))


def thread_id(db: Database, prefix: str) -> str:
    """The id that equals `prefix`, or else the only one that starts with it."""
    with name_in_errors(prefix):
        if db.read(lambda txn: Thread.find(txn, prefix) is not None):
            return prefix
    every = list_threads(db)
    found = sorted(name for name in every.names if prefix and name.startswith(prefix))
    if len(found) > 1:
        some = ", ".join(repr(name[:100]) for name in found[:_CANDIDATES_NAMED])
        raise NotFoundError(
            f"{db.path} has no thread {prefix[:100]!r}, and {len(found):,} that start so, "
            f"among them {some}. Give more of the id."
        )
    # Damage may hide a second thread that starts the same way.
    name = found[0] if found and every.complete else prefix
    return read_thread(db, name, lambda thread: thread.record.name)


def addresses(db: Database, thread: str, namespace: str | None) -> list[Address]:
    """The checkpoints of one namespace or of all, newest first."""
    if not read_thread(db, thread, lambda found: namespace is None or found.namespace(namespace)):
        raise missing(db.path, thread, f"namespace {str(namespace)[:100]!r}")
    return list(history.addresses(db, history.Query(thread, namespace)))


def resolve(db: Database, thread: str, prefix: str | None, namespace: str | None) -> Address:
    """The checkpoint whose id starts with `prefix`. Without one, the latest of the namespace."""
    if prefix is None:
        if namespace is None:
            namespace = read_thread(db, thread, _default_namespace)
        return Address(thread, namespace)
    if namespace is not None and _exists(db, exact := Address(thread, namespace, prefix)):
        return exact
    found = [a for a in addresses(db, thread, namespace) if (a.id or "").startswith(prefix)]
    found = [address for address in found if address.id == prefix] or found
    if not found:
        raise missing(db.path, thread, f"checkpoint that starts with {prefix[:100]!r}")
    if len(found) == 1:
        return found[0]
    if len({address.id for address in found}) == 1:
        names = ", ".join(repr(address.namespace) for address in found[:_CANDIDATES_NAMED])
        raise InputError(f"checkpoint {found[0].id} is in several namespaces. Name one: {names}.")
    some = ", ".join(str(address.id) for address in found[:_CANDIDATES_NAMED])
    raise InputError(
        f"{len(found):,} checkpoints start with {prefix!r}, among them {some}. Give more of the id."
    )


def locate(thread: Thread, address: Address) -> get.Located:
    located = get.locate(thread.txn, address, include_tombstoned=False)
    if located is None:
        what = address.id or f"in namespace {address.namespace[:100]!r}"
        raise missing(thread.txn.codec.path, address.thread, f"checkpoint {what}")
    return located


def _exists(db: Database, address: Address) -> bool:
    with name_in_errors(address.thread):
        return db.read(lambda txn: get.locate(txn, address, include_tombstoned=False) is not None)


def _default_namespace(thread: Thread) -> str:
    """The root graph's, or the first one used if the thread has no root namespace."""
    main = listing.main_namespace(thread) or next(iter(thread.namespaces()), None)
    return main.name if main else ""


def missing(path: str, thread: str, what: str) -> NotFoundError:
    return NotFoundError(
        f"{path}: thread {thread[:100]!r} has no {what}. `edgeckpt history` lists what it has."
    )
