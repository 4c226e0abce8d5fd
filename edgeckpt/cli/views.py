"""The text forms of a thread, a history, a state and a diff."""

import difflib
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

import edgeckpt
from edgeckpt.cli import library, units
from edgeckpt.cli.output import Line, Row, aligned
from edgeckpt.cli.values import Renderer, indented, inline, unquoted
from edgeckpt.compat import schema

Record = dict[str, Any]

HISTORY_HEADINGS = ("CHECKPOINT", "STEP", "SOURCE", "TIME", "SIZE", "CHANGED")
_BLANK: Line = "", None
_NEXT_UNKNOWN = "cannot be told without the graph; the run may have ended"
_NEXT_INCOMPLETE = "and perhaps others that only the graph knows"
# The keys that LangGraph adds to the user's metadata.
_BUILT_IN_KEYS = (schema.STEP, schema.SOURCE, schema.PARENTS, schema.COUNTERS)


def thread_row(thread: "edgeckpt.ThreadInfo | library.Loss") -> Row:
    updated, size = units.local_time(thread.updated_at, seconds=False), units.size(thread.bytes)
    return thread.thread_id, thread.status, updated, str(thread.checkpoints), size


def history_rows(checkpoints: list[Record]) -> Iterator[Row]:
    """Each run of a subgraph goes below the checkpoint that started it."""
    listed = {(row["namespace"], row["checkpoint_id"]) for row in checkpoints}
    below: dict[Any, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for row in checkpoints:
        caller = row["caller"] and (row["caller"]["namespace"], row["caller"]["checkpoint_id"])
        nested = caller in listed and len(caller[0]) < len(row["namespace"])
        below[caller if nested else None][row["namespace"]].append(row)

    def rows(caller: Any, indent: str) -> Iterator[Row]:
        for namespace, members in sorted(below[caller].items(), key=lambda pair: pair[0] != ""):
            if namespace:
                yield f"{indent}{'subgraph' if members[0]['caller'] else 'namespace'} {namespace}"
            for row in members:
                if row["fork"]:
                    yield f"{indent}fork from {row['parent_id'][: len(row['short_id'])]}"
                yield [
                    indent + row["short_id"],
                    unquoted(row["step"]),
                    unquoted(row["source"]),
                    units.local_time(row["time"]),
                    units.size(row["bytes"]),
                    ", ".join(row["changed"]),
                ]
                yield from rows((namespace, row["checkpoint_id"]), indent + "  ")

    return rows(None, "")


def _state_summary(state: Record) -> dict[str, str]:
    metadata = {key: value for key, value in state["metadata"].items() if key not in _BUILT_IN_KEYS}
    stored = state["checkpoint_id"] is not None
    unknown = (
        [] if state["next_complete"] else [_NEXT_INCOMPLETE if state["next"] else _NEXT_UNKNOWN]
    )
    summary = {
        "thread": state["thread_id"],
        "namespace": state["namespace"],
        "checkpoint": state["checkpoint_id"] or "none is stored, only writes that wait for one",
        "step": f"{unquoted(state['step'])} ({unquoted(state['source'])})" if stored else "",
        "time": units.local_time(state["time"]) if stored else "",
        "status": state["status"] or "not the latest checkpoint",
        "next": ", ".join(state["next"] + unknown) if stored else "",
        "metadata": inline(metadata) if metadata else "",
    }
    return {name: text for name, text in summary.items() if text}


def state_lines(state: Record, render: Renderer) -> Iterator[Line]:
    """Interrupts and errors need attention, so they come last, where they stay on the screen."""
    yield from aligned(_state_summary(state))
    for name, channel in state["channels"].items():
        yield _BLANK
        if channel["kind"] == "delta":
            yield from _delta_channel_lines(name, channel, render)
        else:
            label = f"{name} (transcript)" if channel["kind"] == "transcript" else name
            yield from render.labelled(label, channel["value"], "bold")
    if state["input"] is not None:
        yield _BLANK
        yield from render.labelled("input, not yet applied", state["input"], "bold")
    if state["writes"]:
        yield _BLANK
        yield f"writes {'not yet applied' if state['status'] else 'of the next step'}:", "bold"
        for write in state["writes"]:
            label = f"{write['channel']}, by {_task_name(write)}"
            yield from indented(render.labelled(label, write["value"]))
    if state["subgraphs"]:
        yield _BLANK
        yield "subgraph runs, each with its latest checkpoint:", "bold"
        for run in state["subgraphs"]:
            yield f"  {run['namespace']}", None
            yield f"    {run['checkpoint_id'] or 'none, only writes'}", None
    for pause in state["interrupts"]:
        yield _BLANK
        yield from render.labelled(f"interrupt in {_task_name(pause)}", pause["value"], "yellow")
        if pause["id"] is not None:
            yield f"  id {unquoted(pause['id'])}", "dim"
    for failure in state["errors"]:
        yield _BLANK
        yield f"error in {_task_name(failure)}:", "red"
        yield from indented(render.lines(failure["error"]))


def _delta_channel_lines(name: str, channel: Record, render: Renderer) -> Iterator[Line]:
    yield f"{name} (DeltaChannel, shown without its reducer):", "bold"
    if channel["snapshot"] is None:
        yield "  no snapshot yet", "dim"
    else:
        yield from indented(render.labelled("last snapshot", channel["snapshot"], "dim"))
    for number, write in enumerate(channel["writes"], 1):
        label = f"write {number} of {len(channel['writes'])}"
        yield from indented(render.labelled(label, write, "dim"))


def _task_name(record: Record) -> str:
    return str(record["node"] or f"task {record['task_id']}")


def diff_lines(diff: Record, render: Renderer) -> Iterator[Line]:
    for sign, side in (("---", diff["from"]), ("+++", diff["to"])):
        about = f"step {unquoted(side['step'])}  {units.local_time(side['time'])}"
        yield f"{sign} {side['checkpoint_id']}  {about}", "bold"
    touched = {change["path"][0] for change in diff["changes"]}
    for name in sorted(touched.intersection(diff["delta_channels"])):
        yield f"{name} is a DeltaChannel, so its snapshot and writes are compared.", "dim"
    if not touched:
        yield "The state is the same.", None
    for change in diff["changes"]:
        yield _BLANK
        channel, *steps = change["path"]
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
        yield f"{channel}{path}: {change['change']}", "bold"
        yield from _change_lines(change, render)


def _change_lines(change: Record, render: Renderer) -> Iterator[Line]:
    before, after = change.get("before"), change.get("after")
    if isinstance(before, str) and isinstance(after, str) and "\n" in before + after:
        patch = difflib.unified_diff(before.split("\n"), after.split("\n"), lineterm="")
        for line in islice(patch, 2, None):
            color = {"-": "red", "+": "green", "@": "dim"}.get(line[0])
            yield render.clipped(line if line[0] == "@" else f"{line[0]} {line[1:]}"), color
        return
    for side, sign, color in (("before", "- ", "red"), ("after", "+ ", "green")):
        if side in change:
            value = change[side]
            if isinstance(value, str) and "\n" not in value:
                value = inline(value)  # in quotes, so that "1" differs from 1
            yield from ((text, color) for text, _ in indented(render.lines(value), sign))
