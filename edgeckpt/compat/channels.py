"""The names of LangGraph's own channels."""

_CONTROL = frozenset(
    {"__start__", "__pregel_tasks", "__error__", "__interrupt__", "__resume__", "__no_writes__"}
)


def is_control(channel: str) -> bool:
    """Whether this is one of LangGraph's own channels, which are never rebuilt from history."""
    return channel in _CONTROL or channel.startswith("branch:to:")
