"""The names of LangGraph's own channels, and the forms of its task paths."""

import re

START, SENDS, INPUT = "__start__", "__pregel_tasks", "__input__"
ERROR, INTERRUPT, RESUME = "__error__", "__interrupt__", "__resume__"
# How the names of edges begin. `routing` says which releases use which.
BRANCH, BRANCH_TO, JOIN = "branch:", "branch:to:", "join:"
EDGES = (BRANCH, "start:", JOIN)

_CONTROL = frozenset({START, SENDS, ERROR, INTERRUPT, RESUME, "__no_writes__"})
_NOT_RESULTS = ("__error", INTERRUPT, RESUME, "__scheduled__")
NO_TASK = "00000000-0000-0000-0000-000000000000"  # the id of writes that come from the caller
NODE_TASK = re.compile(r"~__pregel_pull, (?P<node>.*)", re.DOTALL)
SEND_TASK = re.compile(r"~__pregel_push, (?P<index>[0-9]{10})(, 0{10})?")
# The path of a call to a `@task` function, or of an error handler, wraps that of its node's task.
_UNDER_NODE = re.compile(
    r"(?:~__pregel_push, )*~__pregel_pull, (.*?)(?:, (?:[0-9]{10}|node_error_handler))*", re.DOTALL
)
_UNDER_SEND = re.compile(r"(?:~__pregel_push, )+([0-9]{10})(?:, .*)?")


def origin_of(task_path: str) -> str | int | None:
    """The node that a task works for, or the index of the Send that names this node."""
    if match := _UNDER_NODE.fullmatch(task_path):
        return match[1]
    return int(match[1]) if (match := _UNDER_SEND.fullmatch(task_path)) else None


def is_error_handler(task_path: str) -> bool:
    return ", node_error_handler, " in task_path


def is_control(channel: str) -> bool:
    """Whether this is one of LangGraph's own channels, which are never rebuilt from history."""
    return channel in _CONTROL or channel.startswith(BRANCH_TO)


def is_result(slot: int, channel: str) -> bool:
    """Whether a write shows that its task succeeded. Old savers gave the others slots >= 0 too."""
    return slot >= 0 and not channel.startswith(_NOT_RESULTS)
