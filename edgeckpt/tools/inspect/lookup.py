"""Finding a thread by its id, and a checkpoint by the start of its id."""

from edgeckpt.checkpoints import history, listing
from edgeckpt.checkpoints.catalog import Thread, name_in_errors
from edgeckpt.checkpoints.records import Address
from edgeckpt.errors import InputError, NotFoundError
from edgeckpt.storage import Database, Transaction

_CANDIDATES_NAMED = 3


def thread_named(txn: Transaction, name: str) -> Thread:
    thread = Thread.find(txn, name)
    if thread is None:
        raise NotFoundError(
            f"{txn.codec.path} has no thread {name[:100]!r}. `edgeckpt threads` lists them."
        )
    return thread


def addresses(db: Database, thread: str, namespace: str | None) -> list[Address]:
    """The checkpoints of one namespace or of all, newest first."""

    def require(txn: Transaction) -> None:
        found = thread_named(txn, thread)
        if namespace is not None and found.namespace(namespace) is None:
            raise missing(db.path, thread, f"namespace {namespace[:100]!r}")

    with name_in_errors(thread):
        db.read(require)
    return list(history.addresses(db, history.Query(thread, namespace)))


def resolve(db: Database, thread: str, prefix: str | None, namespace: str | None) -> Address:
    """Without a prefix, the latest of the namespace, or of the root graph."""
    if prefix is None:
        if namespace is None:
            with name_in_errors(thread):
                namespace = db.read(lambda txn: _default_namespace(thread_named(txn, thread)))
        return Address(thread, namespace)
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


def _default_namespace(thread: Thread) -> str:
    """The root graph's, or the first that was used in a thread that has nothing of its root."""
    main = listing.main_namespace(thread) or next(iter(thread.namespaces()), None)
    return main.name if main else ""


def missing(path: str, thread: str, what: str) -> NotFoundError:
    return NotFoundError(
        f"{path}: thread {thread[:100]!r} has no {what}. `edgeckpt history` lists what it has."
    )
