"""One checkpoint in full: its channels, and what its tasks have left pending."""

from typing import Any, Literal, NamedTuple

from edgeckpt.checkpoints import ancestry, delta_channels, get, index, status, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import POINTER, Address, Write
from edgeckpt.compat import ext, plain, reducers, routing, schema
from edgeckpt.compat.channels import START
from edgeckpt.compat.reducers import Content
from edgeckpt.storage import Database, Value, encoding
from edgeckpt.tools.inspect import lookup
from edgeckpt.tools.inspect.steps import link, status_of, subgraphs, summary
from edgeckpt.tools.inspect.tasks import Step


class RawState(NamedTuple):
    """A checkpoint with its values still serialized, to be decoded after the transaction."""

    about: dict[str, Any]  # its ids, status and metadata, as `show` returns them
    input: Value | None
    values: dict[str, Value]
    transcripts: dict[str, list[Value]]
    deltas: dict[str, tuple[Value | None, list[Value]]]  # a snapshot, and the writes since
    writes: list[Write]
    triggers: list[routing.Trigger]
    layout: object


class Channel(NamedTuple):
    # "writes" is a DeltaChannel with an unknown reducer: its snapshot, if any, and the writes since
    kind: Literal["value", "transcript", "reconstructed", "writes"]
    content: Content


def load(db: Database, address: Address) -> RawState:
    return lookup.read_thread(db, address.thread, lambda thread: read(thread, address))


def describe(raw: RawState) -> dict[str, Any]:
    return raw.about | pending(raw) | {"channels": channels(raw)}


def pending(raw: RawState, *, keep_bytes: bool = False) -> dict[str, Any]:
    """What comes after the checkpoint: its input, the next nodes, and what those have written."""
    step = Step(raw.writes, raw.triggers, raw.layout)
    due = step.unfinished() if raw.about["status"] else step.due
    return {
        "next": [trigger.node for trigger in due if trigger.node is not None],
        "next_complete": all(trigger.node is not None for trigger in due),
        "input": raw.input and plain.decode(raw.input, keep_bytes=keep_bytes),
        **step.describe(keep_bytes=keep_bytes),
    }


def channels(raw: RawState) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {
        name: {"kind": "value", "value": plain.decode(value)} for name, value in raw.values.items()
    }
    for name, entries in raw.transcripts.items():
        found[name] = {"kind": "transcript", "value": decode(entries)}
    for name, (snapshot, since) in raw.deltas.items():
        content = reducers.reconstruct(name, snapshot, since)
        found[name] = {
            "kind": "delta",
            "snapshot": snapshot and plain.decode(snapshot),
            "writes": decode(since),
            "reconstructed": None if content is None else decode(content),
        }
    return dict(sorted(found.items()))


def contents(raw: RawState) -> dict[str, Channel]:
    """Each channel as the graph would see it, as far as that can be told. Nothing is decoded."""
    found = {name: Channel("transcript", entries) for name, entries in raw.transcripts.items()}
    for name, value in raw.values.items():
        found[name] = Channel("value", plain.elements(value) or value)
    for name, (snapshot, since) in raw.deltas.items():
        content = reducers.reconstruct(name, snapshot, since)
        if content is None:
            found[name] = Channel("writes", [*filter(None, [snapshot]), *since])
        else:
            found[name] = Channel("reconstructed", content)
    return dict(sorted(found.items()))


def decode(content: Content, *, keep_bytes: bool = False) -> Any:
    if isinstance(content, list):
        return [plain.decode(element, keep_bytes=keep_bytes) for element in content]
    return plain.decode(content, keep_bytes=keep_bytes)


def read(thread: Thread, address: Address) -> RawState:
    located = lookup.locate(thread, address)
    thread, namespace, entry = located
    header = index.header(thread, entry)
    metadata = plain.decode_mapping(thread.heap.load(header.metadata))
    about = {"thread_id": address.thread} | summary(located, header, metadata)
    about["status"] = status_of(located, header)
    about["metadata"] = metadata
    where = address.thread, namespace.name, entry.id
    about["config"] = schema.config_of(*where, metadata, is_latest=bool(about["status"]))
    about["subgraphs"] = subgraphs(located)
    start = header.values.get(START)
    raw = RawState(
        about,
        input=start and thread.heap.load(start),
        values={},
        transcripts={},
        deltas={},
        writes=writes.loaded(thread, namespace, entry.id),
        triggers=list(status.triggers(thread, namespace, header)),
        layout=header.plain_fields().get(schema.LAYOUT),
    )
    for channel in routing.state_channels(header, header.values):
        value = thread.heap.load(header.values[channel])
        if value[0] == POINTER:
            entries, _ = get.get_transcript(thread.txn, address, *encoding.unpack(value[1]))
            raw.transcripts[channel] = [message for _, _, message in entries]
        elif channel in header.snapshots:
            raw.deltas[channel] = value, []
        else:
            raw.values[channel] = value
    # A channel with a version and no value is a DeltaChannel, or else is simply empty.
    absent = routing.state_channels(header, sorted(header.channels_to_rebuild()))
    declared = delta_channels.in_use(thread, namespace, entry, plain.decode_mapping)
    for channel, past in ancestry.load(thread, namespace, entry, absent).items():
        if channel in declared or (past.seed and ext.is_snapshot(past.seed)):
            raw.deltas[channel] = past.seed, [value for _, value in past.writes]
    return raw


def describe_early_writes(db: Database, address: Address) -> dict[str, Any] | None:
    """`describe` a namespace whose writes came before its first checkpoint. None for any other."""

    def early(thread: Thread) -> tuple[dict[str, list[Write]], list[dict[str, Any]]]:
        namespace = thread.namespace(address.namespace)
        if namespace is None or namespace.head or not (ids := _awaited_ids(thread, namespace)):
            return {}, []
        # No checkpoint leads to the thread's other namespaces, so they are listed as subgraphs.
        others = [other for other in thread.namespaces() if other.name != namespace.name]
        links = [link(thread, n) for n in others if n.head or _awaited_ids(thread, n)]
        return {id_: writes.loaded(thread, namespace, id_) for id_ in ids}, links

    steps, subgraphs = lookup.read_thread(db, address.thread, early)
    if not steps:
        return None
    about: dict[str, Any] = {
        "thread_id": address.thread,
        "checkpoint_id": None,
        "namespace": address.namespace,
        **dict.fromkeys(("parent_id", "step", "source", "time", "agent", "config")),
        "bytes": 0,
        "status": "unfinished",
        "metadata": {},
        "subgraphs": subgraphs,
    }
    shown = describe(RawState(about, None, {}, {}, {}, [], [routing.UNKNOWN], None))
    for checkpoint_id, waiting in steps.items():
        for kind, records in Step(waiting).describe().items():
            shown[kind] += [record | {"checkpoint_id": checkpoint_id} for record in records]
    return shown


def _awaited_ids(thread: Thread, namespace: Namespace) -> list[str]:
    """The ids that have writes but no checkpoint, not even a tombstoned one."""
    ids = {task.checkpoint_id for task in writes.tasks(thread, namespace)}
    return sorted(id_ for id_ in ids if index.find(thread, namespace, id_) is None)
