"""One checkpoint in full: its channels, and what its tasks have left pending."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from edgeckpt import keys
from edgeckpt.checkpoints import get, index, writes
from edgeckpt.checkpoints.catalog import naming
from edgeckpt.checkpoints.records import POINTER, Address, Header, Hints, Write
from edgeckpt.checkpoints.status import status_at
from edgeckpt.database import Database
from edgeckpt.engine.transaction import Transaction
from edgeckpt.inspection import lookup, plain
from edgeckpt.inspection.history import is_state, summary
from edgeckpt.values.heap import Value

_PULL = "~__pregel_pull, "  # a task's path, up to the name of its node


class Loaded(NamedTuple):
    """A checkpoint as it is read. It is decoded once the transaction has ended."""

    about: dict[str, Any]
    values: dict[str, Value]
    transcripts: dict[str, list[Value]]
    deltas: dict[str, tuple[Value | None, list[Value]]]  # a snapshot, and the writes since
    writes: list[Write]


def load(db: Database, address: Address) -> Loaded:
    with naming(address.thread):
        return db.read(lambda txn: _load(txn, address))


def describe(loaded: Loaded) -> dict[str, Any]:
    # A task that paused or failed, and then succeeded, has ordinary writes as well.
    done = [w for w in loaded.writes if w.slot >= 0 and not w.channel.startswith("__error")]
    finished = {write.task_id for write in done}
    waiting = [write for write in loaded.writes if write.task_id not in finished]
    ran = {_node(write) for write in done} if loaded.about["status"] else set()
    start = loaded.values.get("__start__")
    return loaded.about | {
        "next": [node for node in _triggered(loaded.values) if node not in ran],
        "input": start and plain.decode(start),
        "channels": channels(loaded),
        "interrupts": [
            _by_task(write) | interrupt
            for write in waiting
            if write.channel == "__interrupt__"
            for interrupt in _interrupts(plain.decode(write.value))
        ],
        "errors": [
            _by_task(write) | {"error": plain.decode(write.value)}
            for write in waiting
            if write.channel == "__error__"
        ],
        "writes": [
            _by_task(write) | {"channel": write.channel, "value": plain.decode(write.value)}
            for write in done
            if is_state(write.channel)
        ],
    }


def channels(loaded: Loaded) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {
        name: {"kind": "value", "value": plain.decode(value)}
        for name, value in loaded.values.items()
        if is_state(name)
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
    if located is None or located.entry.row.hidden:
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
    pending = writes.of_checkpoint(thread, namespace, entry.id)
    loaded = Loaded(about, {}, {}, {}, [Write(*w[:4], thread.heap.load(w.value)) for w in pending])
    for channel, ref in header.values.items():
        value = thread.heap.load(ref)
        if value[0] == POINTER:
            entries, _ = get.get_transcript(txn, address, *keys.unpack(value[1]))
            loaded.transcripts[channel] = [message for _, _, message in entries]
        elif channel in header.snapshots:
            loaded.deltas[channel] = value, []
        else:
            loaded.values[channel] = value
    _add_replayed(txn, address._replace(id=entry.id), header, loaded)
    return loaded


def _add_replayed(txn: Transaction, address: Address, header: Header, loaded: Loaded) -> None:
    """A channel with a version and no value is a DeltaChannel, or else is simply empty."""
    versions = header.plain_fields().get("channel_versions") or {}
    absent = [channel for channel in versions if is_state(channel) and channel not in header.values]
    counted = Hints.of(address.namespace, loaded.about["metadata"]).delta_channels
    for channel, past in get.get_pasts(txn, address, absent).items():
        if channel in counted or (past.seed and plain.is_snapshot(past.seed)):
            loaded.deltas[channel] = past.seed, [value for _, value in past.writes]


def _triggered(values: dict[str, Value]) -> Iterator[str]:
    """The nodes that a StateGraph runs from here."""
    for channel, value in values.items():
        if channel == "__start__":
            yield channel
        elif channel.startswith("branch:to:"):
            yield channel.removeprefix("branch:to:")
        elif channel.startswith("join:"):
            sources, _, node = channel.removeprefix("join:").rpartition(":")
            if plain.decode(value) == sorted(sources.split("+"), key=plain.canonical):
                yield node
        elif channel == "__pregel_tasks" and isinstance(sends := plain.decode(value), list):
            for send in sends:
                match send:
                    case {"args": [str(node), *_]}:
                        yield node


def _node(write: Write) -> str | None:
    return write.task_path.removeprefix(_PULL) if write.task_path.startswith(_PULL) else None


def _by_task(write: Write) -> dict[str, Any]:
    return {"task_id": write.task_id, "node": _node(write)}


def _interrupts(stored: Any) -> Iterator[dict[str, Any]]:
    for one in stored if isinstance(stored, list) else [stored]:
        if isinstance(one, dict) and "value" in one:
            yield {"id": one.get("id"), "value": one["value"]}
        else:
            yield {"id": None, "value": one}
