"""One checkpoint in outline: the step that made it, and how the next one went. No state is read."""

from collections.abc import Container, Iterable
from typing import Any

from edgeckpt.checkpoints import get, index, status, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import Header
from edgeckpt.compat import ext, plain, routing, schema
from edgeckpt.compat.channels import ERROR, INTERRUPT
from edgeckpt.compat.dates import parse_date
from edgeckpt.errors import CorruptionError
from edgeckpt.tools.inspect.tasks import Records, Step


def summary(located: get.Located, header: Header, metadata: dict[str, Any]) -> dict[str, Any]:
    thread, namespace, entry = located
    return {
        "checkpoint_id": entry.id,
        "namespace": namespace.name,
        "parent_id": index.visible_parent(thread, namespace, header),
        "step": metadata.get(schema.STEP),
        "source": metadata.get(schema.SOURCE),
        "time": header.plain_fields().get(schema.TIME),
        "bytes": entry.row.size,
        "agent": _own_agent(thread, namespace, metadata),
    }


def status_of(located: get.Located, header: Header) -> status.Status | None:
    """Only the latest checkpoint of a namespace has one."""
    thread, namespace, entry = located
    is_latest = entry.position == namespace.head
    return status.status_at(thread, namespace, entry.id, header) if is_latest else None


def row(located: get.Located) -> dict[str, Any]:
    """A row of `history`, but for its `short_id`. Damage to its writes does not hide it."""
    thread, namespace, _ = located
    header = index.header(thread, located.entry)
    metadata = _metadata(thread, header)
    parent = index.find_header(thread, namespace, header.parent) if header.parent else None
    caller = schema.Hints.of(namespace.name, metadata).caller
    found = summary(located, header, metadata)
    found["changed"] = sorted(routing.state_channels(header, _changed(header, parent)))
    found["caller"] = caller and {"namespace": caller[0], "checkpoint_id": caller[1]}
    found["fork"] = _is_fork(located, found["parent_id"])
    found |= {"nodes": [], "seconds": None, "resumed": False, "interrupts": [], "errors": []}
    try:
        found |= _work(located, header, metadata, parent)
        found |= _step(located, header, (ERROR, INTERRUPT)).stops()
        return found | {"status": status_of(located, header)}
    except CorruptionError:
        return found | {"status": "damaged"}


def following(located: get.Located) -> Step:
    """The step that began at this checkpoint, with all its writes."""
    return _step(located, index.header(located.thread, located.entry), None)


def subgraphs(located: get.Located) -> Records:
    """The runs that this checkpoint's tasks started."""
    thread, namespace, entry = located
    return [link(thread, run) for run in thread.called_by(namespace, entry.id) if run.head]


def link(thread: Thread, namespace: Namespace) -> dict[str, Any]:
    agent = _own_agent(thread, namespace, _latest_metadata(thread, namespace))
    return {"namespace": namespace.name, "checkpoint_id": namespace.head_id, "agent": agent}


def _own_agent(thread: Thread, namespace: Namespace, metadata: dict[str, Any]) -> Any:
    """A plain subgraph inherits the name of the agent that calls it."""
    name, caller = metadata.get(schema.AGENT), schema.Hints.of(namespace.name, metadata).caller
    if name is not None and caller and (outer := thread.namespace(caller[0])):
        return None if _latest_metadata(thread, outer).get(schema.AGENT) == name else name
    return name


def _latest_metadata(thread: Thread, namespace: Namespace) -> dict[str, Any]:
    head = index.latest(thread, namespace)
    return _metadata(thread, index.header(thread, head)) if head else {}


def _metadata(thread: Thread, header: Header) -> dict[str, Any]:
    return plain.decode_mapping(thread.heap.load(header.metadata))


def _changed(header: Header, parent: Header | None) -> Iterable[str]:
    """The channels whose version differs from the parent's."""
    versions = header.versions()
    if header.parent is None:
        return {*versions, *header.values}
    if parent is None:
        return header.plain_fields().get(schema.UPDATED) or ()
    earlier = parent.versions()
    return (channel for channel, version in versions.items() if earlier.get(channel) != version)


def _is_fork(located: get.Located, parent_id: str | None) -> bool:
    """Whether its parent is not the checkpoint before it in its namespace."""
    thread, namespace, entry = located
    below = index.newest_first(thread, namespace, entry.position) if parent_id else ()
    return next((older.id != parent_id for older in index.visible(below)), False)


def _work(
    located: get.Located, header: Header, metadata: dict[str, Any], parent: Header | None
) -> dict[str, Any]:
    """The nodes that ran between the parent and this checkpoint, and how long they took."""
    thread, namespace, _ = located
    nodes: list[str] = []
    seconds, resumed = None, False
    if metadata.get(schema.SOURCE) == "loop" and (parent or header.parent is None):
        nodes = routing.nodes_run(header, parent)
        resumed = parent is not None and routing.was_resumed(header, parent)
        # With `durability="exit"`, the parent is of an earlier run.
        if parent and _follows(metadata, _metadata(thread, parent)):
            triggers = status.triggers(thread, namespace, parent)
            nodes += [t.node for t in triggers if t.node and t.send is not None]
            seconds = None if resumed else _seconds_between(parent, header)
    return {"nodes": sorted(nodes), "seconds": seconds, "resumed": resumed}


def _follows(metadata: dict[str, Any], earlier: dict[str, Any]) -> bool:
    step = metadata.get(schema.STEP)
    return isinstance(step, int) and earlier.get(schema.STEP) == step - 1


def _seconds_between(parent: Header, child: Header) -> float | None:
    """None if the clock went back, or a date is missing."""
    try:
        start, end = (parse_date(header.plain_fields()[schema.TIME]) for header in (parent, child))
        seconds = (end - start).total_seconds()
    except ext.MALFORMED:
        return None
    return seconds if seconds >= 0 else None


def _step(located: get.Located, header: Header, channels: Container[str] | None) -> Step:
    """Only the writes to `channels` get their values, unless that is None."""
    thread, namespace, entry = located
    pending = writes.of_checkpoint(thread, namespace, entry.id)
    wanted = [channels is None or write.channel in channels for write in pending]
    if not any(wanted):
        return Step([])
    loaded = [
        write._replace(value=thread.heap.load(write.value)) if is_wanted else write
        for write, is_wanted in zip(pending, wanted, strict=True)
    ]
    triggers = list(status.triggers(thread, namespace, header))
    return Step(loaded, triggers, header.plain_fields().get(schema.LAYOUT))
