"""Which nodes a checkpoint triggers, read from LangGraph's routing channels without the graph.

| `v` | LangGraph | an edge is                                                  | Sends are in     |
|-----|-----------|-------------------------------------------------------------|------------------|
| 1-2 | 0.2, 0.3  | `start:NODE`, `branch:FROM:NAME:NODE`, or the source's name | `pending_sends`  |
| 3   | 0.3, 0.4  | `branch:to:NODE`                                            | `pending_sends`  |
| 4   | 0.5 on    | `branch:to:NODE`                                            | `__pregel_tasks` |

Every layout has `__start__`, `branch:to:NODE` for a `Command`, and `join:A+B:NODE`. Up to 3, the
`then` of a conditional edge waits in `branch:FROM:NAME::then`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from edgeckpt.compat import channels, ext
from edgeckpt.compat.channels import BRANCH, BRANCH_TO, EDGES, INPUT, INTERRUPT, JOIN, SENDS, START
from edgeckpt.compat.schema import LAYOUT, PENDING_SENDS, SEEN, SOURCE, VERSIONS
from edgeckpt.storage import Value

_LAYOUTS = (1, 2, 3, 4)
_MAX_STEPS_BACK = 100

Stored = tuple[Any, ...]  # a small Value itself, or else a reference to a Value
Load = Callable[[Stored], Value]


class Checkpoint(Protocol):
    """What routing reads of a stored checkpoint. `extras` holds the keys that are not plain."""

    @property
    def parent(self) -> str | None: ...
    @property
    def values(self) -> Mapping[str, Stored]: ...
    @property
    def extras(self) -> Stored | None: ...
    @property
    def metadata(self) -> Stored: ...
    def plain_fields(self) -> dict[str, Any]: ...


Find = Callable[[str], Checkpoint | None]  # by id, in the same namespace


class Trigger(NamedTuple):
    """A reason for which the run may have another step."""

    node: str | None  # None if only the graph can tell which node runs, or whether one does
    send: int | None = None  # its index among the Sends
    deferred: bool = False  # it waits until nothing else is left to run


UNKNOWN = Trigger(None)


def triggers(checkpoint: Checkpoint, load: Load, find: Find) -> Iterator[Trigger]:
    """Empty only if the run has certainly ended. What costs most to read comes last."""
    try:
        fields = checkpoint.plain_fields()
        if not _is_understood(fields):
            yield UNKNOWN
        yield from _edges(checkpoint, fields, load)
        yield from _sends(checkpoint, fields, load)
        if _may_have_unseen_edges(checkpoint, fields, load, find):
            yield UNKNOWN
    except ext.MALFORMED:  # or in another serializer's format
        yield UNKNOWN


def nodes_run(checkpoint: Checkpoint, parent: Checkpoint | None) -> list[str]:
    """The nodes that edges have started since `parent`. Those started by a Send leave no trace."""
    before = _seen(parent) if parent else {}
    return [
        node
        for node, versions in _seen(checkpoint).items()
        if versions and versions != before.get(node) and node not in (INPUT, INTERRUPT)
    ]


def was_resumed(checkpoint: Checkpoint, parent: Checkpoint) -> bool:
    """Whether the run stopped at `parent`, and a later invocation took the step."""
    return bool(_seen(checkpoint).get(INTERRUPT) != _seen(parent).get(INTERRUPT))


def state_channels(checkpoint: Checkpoint, names: Iterable[str]) -> list[str]:
    """Those of the named channels that hold the graph's state."""
    fields, values = checkpoint.plain_fields(), checkpoint.values
    # A StateGraph's node writes its name to its channel. In a `Graph` it writes its result.
    markers = {n for n in _node_channels(fields) if n not in values or _peek(values[n]) == n}
    return [c for c in names if not (is_routing(c, fields.get(LAYOUT)) or c in markers)]


def is_routing(channel: str, layout: object) -> bool:
    """Whether the name alone shows a channel to be LangGraph's own."""
    return channels.is_control(channel) or channel.startswith(JOIN if layout == 4 else EDGES)


def is_node_marker(channel: str, value: Value, layout: object) -> bool:
    """Whether this is the write by which a node of layout 1 or 2 records its own name."""
    return layout in (1, 2) and bool(_peek(value) == channel)


def _seen(checkpoint: Checkpoint) -> dict[str, Any]:
    seen = checkpoint.plain_fields().get(SEEN)
    return seen if isinstance(seen, dict) else {}


def _is_understood(fields: dict[str, Any]) -> bool:
    if type(fields.get(LAYOUT)) is not int or fields[LAYOUT] not in _LAYOUTS:
        return False
    # In a graph built from bare Pregel nodes, any channel may trigger one that has yet to run.
    seen, versions = fields.get(SEEN) or {}, fields.get(VERSIONS) or {}
    has_run = INPUT in seen or any(seen.values())
    return not has_run or any(name == START or name.startswith(EDGES) for name in versions)


def _edges(checkpoint: Checkpoint, fields: dict[str, Any], load: Load) -> Iterator[Trigger]:
    versions = fields.get(VERSIONS) or {}
    seen = {n: s for n, s in (fields.get(SEEN) or {}).items() if n not in (INPUT, INTERRUPT)}
    for channel, stored in checkpoint.values.items():
        if channel == SENDS:
            continue
        # Only a node that this channel has triggered before is known to listen to it.
        listeners = [node for node in seen if channel in seen[node]]
        if channel == START:
            yield Trigger(START if START in seen or not listeners else listeners[0])
        elif channel.startswith(JOIN):
            yield from _join(channel, ext.parse(load(stored)))
        elif channel.startswith(BRANCH) and channel.endswith("::then"):
            awaited, done, *_ = ext.parse(load(stored))
            if awaited is not None and _members(awaited) <= _members(done):
                yield Trigger(listeners[0] if listeners else None)
        elif channel.startswith(BRANCH_TO if fields.get(LAYOUT) == 4 else EDGES):
            # The edge to a deferred node holds [value, released].
            yield Trigger(channel.rpartition(":")[2], deferred=_peek(stored) == [None, False])
        else:
            yield from (Trigger(n) for n in listeners if seen[n][channel] != versions.get(channel))


def _join(channel: str, barrier: Any) -> Iterator[Trigger]:
    """A join holds the set of the nodes that have arrived, or [set, released] if it is deferred."""
    deferred = False
    match barrier:
        case [arrived, bool(released)]:
            barrier, deferred = arrived, not released
    # A node's name may have a "+" in it, and in the oldest releases a ":".
    parts = {part for name in _members(barrier) for part in name.replace(":", "+").split("+")}
    if parts.issuperset(channel.split(":")[1].split("+")):
        yield Trigger(channel.rpartition(":")[2], deferred=deferred)


def _sends(checkpoint: Checkpoint, fields: dict[str, Any], load: Load) -> Iterator[Trigger]:
    lists = [ext.parse(load(checkpoint.values[SENDS]))] if SENDS in checkpoint.values else []
    if checkpoint.extras and fields.get(LAYOUT) != 4:
        lists.append(ext.parse(load(checkpoint.extras)).get(PENDING_SENDS) or [])
    for sends in lists:
        if not isinstance(sends, list | tuple):
            raise TypeError("the Sends are no list")
        for index, send in enumerate(sends):
            match _arguments(send, "Send"):
                case [str(node), *_] | {"node": str(node)}:
                    yield Trigger(node, index)
                case _:
                    yield UNKNOWN


def _may_have_unseen_edges(
    checkpoint: Checkpoint, fields: dict[str, Any], load: Load, find: Find
) -> bool:
    """Whether a node's own channel may trigger a node that it has never triggered before.

    The last node of a run leaves the same trace as one that has an edge to another. But a step, or
    a new input, records in `versions_seen` every listener of the channels that had values. So a
    channel that had a value in an ancestor has no unseen listener. Only ancestors from the last
    invocation count, since the graph may have gained an edge just before it.
    """
    doubtful = _node_channels(fields) & checkpoint.values.keys()
    resumed = (fields.get(SEEN) or {}).get(INTERRUPT)  # the versions at the last resume
    for _ in range(_MAX_STEPS_BACK):
        if not doubtful or checkpoint.parent is None:
            break
        source = ext.parse(load(checkpoint.metadata)).get(SOURCE)
        if source not in ("loop", "input") or (parent := find(checkpoint.parent)) is None:
            break
        checkpoint = parent
        doubtful -= parent.values.keys()
        if source == "input" or parent.plain_fields()[SEEN].get(INTERRUPT) != resumed:
            break
    return bool(doubtful)


def _node_channels(fields: dict[str, Any]) -> set[str]:
    """Before layout 4, a channel with a node's name is that node's own, and never a state key."""
    seen = fields.get(SEEN)
    return seen.keys() - {START} if isinstance(seen, dict) and fields.get(LAYOUT) != 4 else set()


def _members(item: Any) -> set[str]:
    arguments = _arguments(item, "set", "frozenset")
    if arguments is None:
        raise TypeError("a barrier holds no set")
    return set(arguments[0])


def _arguments(item: Any, *classes: str) -> Any:
    """What the stock serializer would call one of these classes with, or None for anything else."""
    match ext.decode(item) or item:
        case ext.Object(code, _, name, arguments) if name in classes:
            return [arguments] if code == ext.ONE_ARGUMENT else arguments
        case {"type": "constructor", "id": [*_, name]} if name in classes:
            return item.get("args") or item.get("kwargs")
    return None


def _peek(stored: Stored) -> Any:
    """The plain data of a value that needs no loading. None for a reference, or if unreadable."""
    with suppress(*ext.MALFORMED):
        return ext.parse(stored) if isinstance(stored[1], bytes) else None
    return None
