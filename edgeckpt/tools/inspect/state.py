"""One checkpoint in full: its channels, and what its tasks have left pending."""

from typing import Any, NamedTuple

from edgeckpt.checkpoints import get, index, routing, writes
from edgeckpt.checkpoints.catalog import name_in_errors
from edgeckpt.checkpoints.records import POINTER, Address, Header, Hints, Write
from edgeckpt.checkpoints.status import status_at
from edgeckpt.compat import plain
from edgeckpt.storage import Database, Transaction, Value, encoding
from edgeckpt.tools.inspect import lookup
from edgeckpt.tools.inspect.history import summary
from edgeckpt.tools.inspect.tasks import Step


class Loaded(NamedTuple):
    """A checkpoint as it is read. It is decoded once the transaction has ended."""

    about: dict[str, Any]
    input: Value | None
    values: dict[str, Value]
    transcripts: dict[str, list[Value]]
    deltas: dict[str, tuple[Value | None, list[Value]]]  # a snapshot, and the writes since
    writes: list[Write]
    triggers: list[routing.Trigger]
    layout: object


def load(db: Database, address: Address) -> Loaded:
    with name_in_errors(address.thread):
        return db.read(lambda txn: _load(txn, address))


def describe(loaded: Loaded) -> dict[str, Any]:
    step = Step(loaded.writes, loaded.layout)
    # A node runs once however many edges lead to it, and once more for each Send.
    due = list(dict.fromkeys(loaded.triggers))
    due = [trigger for trigger in due if not trigger.deferred] or due
    if loaded.about["status"]:
        due = step.unfinished(due)
    return {
        **loaded.about,
        "next": [trigger.node for trigger in due if trigger.node is not None],
        "next_complete": all(trigger.node is not None for trigger in due),
        "input": loaded.input and plain.decode(loaded.input),
        "channels": channels(loaded),
        **step.describe(),
    }


def channels(loaded: Loaded) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {
        name: {"kind": "value", "value": plain.decode(value)}
        for name, value in loaded.values.items()
    }
    for name, entries in loaded.transcripts.items():
        found[name] = {"kind": "transcript", "value": list(map(plain.decode, entries))}
    for name, (snapshot, since) in loaded.deltas.items():
        found[name] = {
            "kind": "delta",
            "snapshot": snapshot and plain.decode(snapshot),
            "writes": list(map(plain.decode, since)),
        }
    return dict(sorted(found.items()))


def _load(txn: Transaction, address: Address) -> Loaded:
    located = get.locate(txn, address)
    if located is None or located.entry.row.tombstoned:
        lookup.thread_named(txn, address.thread)
        what = address.id or f"in namespace {address.namespace[:100]!r}"
        raise lookup.missing(txn.codec.path, address.thread, f"checkpoint {what}")
    thread, namespace, entry = located
    header = index.header(thread, entry)
    metadata = plain.decode_mapping(thread.heap.load(header.metadata))
    latest = entry.position == namespace.head
    about = {"thread_id": address.thread} | summary(located, header, metadata)
    about["status"] = status_at(thread, namespace, entry.id, header) if latest else None
    about["metadata"] = metadata
    about["subgraphs"] = [
        {"namespace": called.name, "checkpoint_id": called.head[1]}
        for called in thread.called_by(namespace, entry.id)
        if called.head
    ]
    start = header.values.get("__start__")
    loaded = Loaded(
        about,
        input=start and thread.heap.load(start),
        values={},
        transcripts={},
        deltas={},
        writes=writes.loaded(thread, namespace, entry.id),
        triggers=list(routing.triggers(thread, namespace, header)),
        layout=header.plain_fields().get("v"),
    )
    for channel in routing.state_channels(header, header.values):
        value = thread.heap.load(header.values[channel])
        if value[0] == POINTER:
            entries, _ = get.get_transcript(txn, address, *encoding.unpack(value[1]))
            loaded.transcripts[channel] = [message for _, _, message in entries]
        elif channel in header.snapshots:
            loaded.deltas[channel] = value, []
        else:
            loaded.values[channel] = value
    _add_replayed(txn, address._replace(id=entry.id), header, loaded)
    return loaded


def _add_replayed(txn: Transaction, address: Address, header: Header, loaded: Loaded) -> None:
    """A channel with a version and no value is a DeltaChannel, or else is simply empty."""
    absent = routing.state_channels(header, sorted(header.versions().keys() - header.values.keys()))
    counted = Hints.of(address.namespace, loaded.about["metadata"]).delta_channels
    for channel, past in get.get_pasts(txn, address, absent).items():
        if channel in counted or (past.seed and plain.is_snapshot(past.seed)):
            loaded.deltas[channel] = past.seed, [value for _, value in past.writes]
