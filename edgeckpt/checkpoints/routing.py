"""Which nodes a checkpoint triggers, read from LangGraph's routing channels without the graph.

| `v` | LangGraph | an edge is                                                  | Sends are in     |
|-----|-----------|-------------------------------------------------------------|------------------|
| 1-2 | 0.2, 0.3  | `start:NODE`, `branch:FROM:NAME:NODE`, or the source's name | `pending_sends`  |
| 3   | 0.3, 0.4  | `branch:to:NODE`                                            | `pending_sends`  |
| 4   | 0.5 on    | `branch:to:NODE`                                            | `__pregel_tasks` |

Every layout has `__start__`, `branch:to:NODE` for a `Command`, and `join:A+B:NODE`. Up to 3, the
`then` of a conditional edge waits in `branch:FROM:NAME::then`.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgpack

from edgeckpt.checkpoints import index
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import Header
from edgeckpt.compat.channels import is_control
from edgeckpt.storage import encoding
from edgeckpt.values.heap import Ref

_LAYOUTS = (1, 2, 3, 4)
_START, _SENDS, _INPUT = "__start__", "__pregel_tasks", "__input__"
_RESUMED = "__interrupt__"  # in versions_seen: the versions at which the run was last resumed
_NOT_NODES = (_INPUT, _RESUMED)
_MAX_STEPS_BACK = 100
_EDGES = ("branch:", "start:", "join:")
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


class Trigger(NamedTuple):
    """A reason for which the run may have another step."""

    node: str | None  # None if only the graph can tell which node runs, or whether one does
    send: int | None = None  # its place among the Sends
    deferred: bool = False  # it waits until nothing else is left to run


_UNKNOWN = Trigger(None)
_DEFERRED_EDGE = "msgpack", encoding.pack((None, False))


def triggers(thread: Thread, namespace: Namespace, header: Header) -> Iterator[Trigger]:
    """Empty only if the run has certainly ended. What costs most to read comes last."""
    try:
        fields = header.plain_fields()
        if not _is_understood(fields):
            yield _UNKNOWN
        yield from _edges(thread, header, fields)
        yield from _sends(thread, header, fields)
        if _may_have_unseen_edges(thread, namespace, header, fields):
            yield _UNKNOWN
    except _MALFORMED:  # another serializer's format, or not the shape that LangGraph writes
        yield _UNKNOWN


def state_channels(header: Header, channels: Iterable[str]) -> list[str]:
    """Those of `channels` that hold the graph's state."""
    fields = header.plain_fields()
    # A StateGraph's node writes its name to its channel. In a `Graph` it writes its result.
    signatures = {
        node
        for node in _node_channels(fields)
        if node not in header.values or is_own_name(node, header.values[node])
    }
    return [c for c in channels if not (is_routing(c, fields.get("v")) or c in signatures)]


def is_routing(channel: str, layout: object) -> bool:
    """Whether the name alone shows a channel to be LangGraph's own."""
    return is_control(channel) or channel.startswith("join:" if layout == 4 else _EDGES)


def is_own_name(channel: str, value: Ref) -> bool:
    """Whether a serialized value is the name of its channel."""
    if value[0] == "json":
        forms = (json.dumps(channel, ensure_ascii=escaped) for escaped in (True, False))
        return value[1] in map(encoding.text, forms)
    return value == ("msgpack", encoding.pack(channel))


def _is_understood(fields: dict[str, Any]) -> bool:
    if type(fields.get("v")) is not int or fields["v"] not in _LAYOUTS:
        return False
    # In a graph built from bare Pregel nodes, any channel may trigger one that has yet to run.
    seen, versions = fields.get("versions_seen") or {}, fields.get("channel_versions") or {}
    has_run = _INPUT in seen or any(seen.values())
    return not has_run or any(name == _START or name.startswith(_EDGES) for name in versions)


def _edges(thread: Thread, header: Header, fields: dict[str, Any]) -> Iterator[Trigger]:
    versions = fields.get("channel_versions") or {}
    seen = {n: s for n, s in (fields.get("versions_seen") or {}).items() if n not in _NOT_NODES}
    layout = fields.get("v")
    for channel, ref in header.values.items():
        if channel == _SENDS:
            continue
        # Only a node that this channel has triggered before is known to listen to it.
        listeners = [node for node in seen if channel in seen[node]]
        if channel == _START:
            yield Trigger(_START if _START in seen or not listeners else listeners[0])
        elif channel.startswith("join:"):
            arrived, deferred = _join(_load(thread, ref))
            if _is_full(channel, arrived):
                yield Trigger(channel.rpartition(":")[2], deferred=deferred)
        elif channel.startswith("branch:") and channel.endswith("::then"):
            awaited, done, *_ = _load(thread, ref)
            if awaited is not None and _members(awaited) <= _members(done):
                yield Trigger(listeners[0] if listeners else None)
        elif channel.startswith("branch:to:" if layout == 4 else _EDGES):
            yield Trigger(channel.rpartition(":")[2], deferred=ref == _DEFERRED_EDGE)
        else:
            yield from (Trigger(n) for n in listeners if seen[n][channel] != versions.get(channel))


def _sends(thread: Thread, header: Header, fields: dict[str, Any]) -> Iterator[Trigger]:
    stored = [_load(thread, header.values[_SENDS])] if _SENDS in header.values else []
    if header.extras and fields.get("v") != 4:
        stored.append(_load(thread, header.extras).get("pending_sends") or [])
    for sends in stored:
        if not isinstance(sends, list | tuple):
            raise TypeError("the Sends are no list")
        for place, send in enumerate(sends):
            match _arguments(send, "Send"):
                case [str(node), *_] | {"node": str(node)}:
                    yield Trigger(node, place)
                case _:
                    yield _UNKNOWN


def _may_have_unseen_edges(
    thread: Thread, namespace: Namespace, header: Header, fields: dict[str, Any]
) -> bool:
    """Whether a node's own channel may trigger a node that it has never triggered before.

    The last node of a run leaves the same trace as one that has an edge to another. But a step, or
    a new input, enters every listener of the channels that had values in `versions_seen`. Only the
    last invocation is evidence, since the graph may have gained an edge just before it.
    """
    doubtful = _node_channels(fields) & header.values.keys()
    resumed = (fields.get("versions_seen") or {}).get(_RESUMED)
    for _ in range(_MAX_STEPS_BACK):
        if not doubtful or header.parent is None:
            break
        source = _load(thread, header.metadata).get("source")
        parent = index.find(thread, namespace, header.parent)
        if parent is None or source not in ("loop", "input"):
            break
        header = index.header(thread, parent)
        doubtful -= header.values.keys()
        if source == "input" or header.plain_fields()["versions_seen"].get(_RESUMED) != resumed:
            break
    return bool(doubtful)


def _node_channels(fields: dict[str, Any]) -> set[str]:
    """Before layout 4, a channel with a node's name is that node's own, and never a state key."""
    seen = fields.get("versions_seen")
    return seen.keys() - {_START} if isinstance(seen, dict) and fields.get("v") != 4 else set()


def _join(stored: Any) -> tuple[set[str], bool]:
    """The nodes that have arrived, and whether the join is still deferred."""
    match stored:
        case [arrived, bool(released)]:
            return _members(arrived), not released
    return _members(stored), False


def _is_full(join: str, arrived: set[str]) -> bool:
    # A node's name may have a "+" in it, and in the oldest releases a ":".
    parts = {part for name in arrived for part in name.replace(":", "+").split("+")}
    return parts.issuperset(join.split(":")[1].split("+"))


def _members(stored: Any) -> set[str]:
    arguments = _arguments(stored, "set", "frozenset")
    if arguments is None:
        raise TypeError("a barrier holds no set")
    return set(arguments[0])


def _arguments(stored: Any, *classes: str) -> Any:
    """What the stock serializer would call one of these classes with, or None for anything else."""
    match stored:
        case msgpack.ExtType(code=code, data=data):
            _, name, arguments, *_ = encoding.unpack(data)
            if name in classes:
                return [arguments] if code == 0 else arguments  # code 0 has a single argument
        case {"type": "constructor", "id": [*_, name]} if name in classes:
            return stored.get("args") or stored.get("kwargs")
    return None


def _load(thread: Thread, ref: Ref) -> Any:
    """Plain data, in which objects stay serialized."""
    value = thread.heap.load(ref)
    if value[0] == "msgpack":
        return encoding.unpack(value[1])
    if value[0] == "json":
        return json.loads(value[1])
    raise ValueError(f"{value[0]!r} cannot be read without its serializer")
