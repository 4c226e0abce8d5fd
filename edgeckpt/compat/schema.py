"""The keys of LangGraph's checkpoint, and of its metadata."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

LAYOUT, TIME, UPDATED = "v", "ts", "updated_channels"
VERSIONS, SEEN, PENDING_SENDS = "channel_versions", "versions_seen", "pending_sends"
# These hold only plain data, so we pack them ourselves. Other keys go through the serializer.
PLAIN_FIELDS = frozenset({LAYOUT, TIME, VERSIONS, SEEN, UPDATED})

# The keys that LangGraph itself puts in the metadata.
STEP, SOURCE, PARENTS, COUNTERS = "step", "source", "parents", "counters_since_delta_snapshot"
NODE_OUTPUTS = "writes"  # up to 0.4. The Postgres saver drops it
AGENT = "lc_agent_name"  # from LangChain's `create_agent`. A plain subgraph inherits it

_MAPPING = dict, Mapping  # the first is far quicker to test


class Hints(NamedTuple):
    """The parts of the metadata that a put needs, copied out before the metadata is serialized."""

    run_id: str | None = None
    caller: tuple[str, str] | None = None  # the namespace and checkpoint that ran this subgraph
    delta_channels: Collection[str] = ()

    @classmethod
    def of(cls, namespace: str, metadata: Mapping[str, Any]) -> "Hints":
        run_id, parents = metadata.get("run_id"), metadata.get(PARENTS)
        if run_id is None and type(parents) is dict and not parents and COUNTERS not in metadata:
            return _NO_HINTS
        return cls(
            None if run_id is None else str(run_id),
            _innermost(parents, namespace) if isinstance(parents, _MAPPING) and parents else None,
            cls.delta_channels_in(metadata) if COUNTERS in metadata else (),
        )

    @staticmethod
    def delta_channels_in(metadata: Mapping[str, Any]) -> tuple[str, ...]:
        counters = metadata.get(COUNTERS)
        return tuple(counters) if isinstance(counters, _MAPPING) else ()


_NO_HINTS = Hints()


def without_built_in(metadata: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in metadata.items() if k not in (STEP, SOURCE, PARENTS, COUNTERS)}


def config_of(
    thread: str, namespace: str, checkpoint_id: str, metadata: Mapping[str, Any], *, is_latest: bool
) -> dict[str, Any]:
    """The config with which to invoke the root graph at a checkpoint."""
    if is_latest and not namespace:  # an id would make a fork, which runs finished tasks again
        return {"configurable": {"thread_id": thread}}
    where = {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
    if (parents := metadata.get(PARENTS)) and isinstance(parents, _MAPPING):
        return {"configurable": where | {"checkpoint_map": {**parents, namespace: checkpoint_id}}}
    return {"configurable": where}


def may_lack_counters(metadata: Mapping[str, Any], layout: object) -> bool:
    """Early releases of LangGraph 1.2 store no counters when a state is updated or forked."""
    return layout == 4 and COUNTERS not in metadata and metadata.get(SOURCE) in ("update", "fork")


def has_pending_sends(fields: Mapping[str, Any]) -> bool:
    """Whether a checkpoint's layout keeps its Sends under a key, and not in a channel."""
    return fields.get(LAYOUT) in (1, 2, 3)


def _innermost(parents: Mapping[Any, Any], namespace: str) -> tuple[str, str] | None:
    """A run that was resumed with a subgraph's config also lists that subgraph as a parent."""
    callers = [
        (name, id_)
        for name, id_ in parents.items()
        if isinstance(name, str) and isinstance(id_, str) and depth(name) < depth(namespace)
    ]
    return max(
        callers,
        key=lambda call: (depth(call[0]), namespace.startswith(call[0]), len(call[0])),
        default=None,
    )


def depth(namespace: str) -> int:
    return namespace.count("|") + 1 if namespace else 0


def is_task_namespace(namespace: str) -> bool:
    """A subgraph's namespace is `NODE:TASK_ID`, unless the subgraph keeps state between runs."""
    return ":" in namespace
