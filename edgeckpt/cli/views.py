"""The text forms of a thread, a history, a state and a diff."""

import difflib
from collections import defaultdict
from collections.abc import Container, Iterator
from itertools import chain, islice
from typing import Any

import edgeckpt
from edgeckpt.cli import library
from edgeckpt.cli.output import Line, Remark, Row, aligned
from edgeckpt.cli.values import Renderer, indented, inline, unquoted
from edgeckpt.compat import schema
from edgeckpt.tools.common import units

Record = dict[str, Any]
Key = tuple[str, str]  # a checkpoint's namespace and id

HISTORY_HEADINGS = ("CHECKPOINT", "STEP", "NODE", "TOOK", "TIME", "SIZE", "CHANGED")
_BLANK: Line = "", None
_NEXT_UNKNOWN = "cannot be told without the graph; the run may have ended"
_NEXT_INCOMPLETE = "and perhaps others that only the graph knows"
_ERROR_CHARACTERS = 200  # in a history


def thread_row(thread: "edgeckpt.ThreadInfo | library.Loss") -> Row:
    updated, size = units.local_time(thread.updated_at, seconds=False), units.size(thread.bytes)
    return thread.thread_id, thread.status, updated, str(thread.checkpoints), size


def history_rows(checkpoints: list[Record], printed: Container[Key] = ()) -> Iterator[Row]:
    """Each run of a subgraph goes below the checkpoint that started it.

    Of a checkpoint that has been `printed`, only the outcome is repeated.
    """
    listed = set(map(key_of, checkpoints))
    below: dict[Key | None, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for row in checkpoints:
        caller = row["caller"] and key_of(row["caller"])
        nested = caller in listed and len(caller[0]) < len(row["namespace"])
        below[caller if nested else None][row["namespace"]].append(row)

    def rows(caller: Key | None) -> Iterator[Row]:
        # A run whose caller is not listed began before all that is.
        runs = sorted(
            below[caller].values(), key=lambda r: (not r[0]["caller"], bool(r[0]["namespace"]))
        )
        for members in runs:
            namespace, agent = members[0]["namespace"], members[0]["agent"]
            indent = "  " * (schema.depth(namespace) if members[0]["caller"] else 0)
            if namespace:
                kind = "subgraph" if members[0]["caller"] else "namespace"
                yield Remark(f"{indent}{kind} {_run_name(namespace, agent)}")
            for row in members:
                if key_of(row) not in printed:
                    yield from _step_rows(row, indent)
                yield from rows(key_of(row))
                yield from dict.fromkeys(_outcome_rows(row, indent))

    return rows(None)


def key_of(checkpoint: Record) -> Key:
    return checkpoint["namespace"], checkpoint["checkpoint_id"]


def _run_name(namespace: str, agent: object) -> str:
    return namespace if agent is None else f"{namespace} (agent {unquoted(agent)})"


def _step_rows(row: Record, indent: str) -> Iterator[Row]:
    if row["fork"]:
        yield Remark(f"{indent}fork from {row['parent_id'][: len(row['short_id'])]}")
    took = "" if row["seconds"] is None else units.duration(row["seconds"])
    yield [
        indent + row["short_id"],
        unquoted(row["step"]),
        units.tally(row["nodes"]) or f"({unquoted(row['source'])})",
        "resumed" if row["resumed"] else took,
        units.local_time(row["time"]),
        units.size(row["bytes"]),
        ", ".join(row["changed"]),
    ]


def _outcome_rows(row: Record, indent: str) -> Iterator[Remark]:
    if row["status"] == "damaged":
        yield Remark(f"{indent}damaged: what its tasks wrote cannot be read", "red")
    for pause in row["interrupts"]:
        yield Remark(f"{indent}paused in {_stop_name(pause)}", _color(pause, "yellow"))
    for failure in row["errors"]:
        error = units.shortened(unquoted(failure["error"]), _ERROR_CHARACTERS)
        yield Remark(f"{indent}failed in {_stop_name(failure)}: {error}", _color(failure, "red"))


def _stop_name(stop: Record) -> str:
    return _task_name(stop) + (f" ({stop['resolution']})" if stop["resolution"] else "")


def _color(stop: Record, if_unresolved: str) -> str:
    return "dim" if stop["resolution"] else if_unresolved


def _state_summary(state: Record) -> dict[str, str]:
    metadata = schema.without_built_in(state["metadata"])
    stored = state["checkpoint_id"] is not None
    unknown = (
        [] if state["next_complete"] else [_NEXT_INCOMPLETE if state["next"] else _NEXT_UNKNOWN]
    )
    summary = {
        "thread": state["thread_id"],
        "namespace": state["namespace"],
        "agent": "" if state["agent"] is None else unquoted(state["agent"]),
        "checkpoint": state["checkpoint_id"] or "none is stored, only writes that wait for one",
        "step": f"{unquoted(state['step'])} ({unquoted(state['source'])})" if stored else "",
        "time": units.local_time(state["time"]) if stored else "",
        "status": state["status"] or "not the latest checkpoint",
        "next": ", ".join(state["next"] + unknown) if stored else "",
        "metadata": inline(metadata) if metadata else "",
    }
    return {name: text for name, text in summary.items() if text}


def state_lines(state: Record, render: Renderer, *, raw: bool) -> Iterator[Line]:
    """Interrupts and errors need attention, so they come last, where they stay on the screen."""
    yield from aligned(_state_summary(state))
    for name, channel in state["channels"].items():
        yield _BLANK
        if channel["kind"] == "delta" and (raw or channel["reconstructed"] is None):
            yield from _delta_channel_lines(name, channel, render)
        elif channel["kind"] == "delta":
            yield from render.labelled(f"{name} (reconstructed)", channel["reconstructed"], "bold")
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
            yield f"  {_run_name(run['namespace'], run['agent'])}", None
            yield f"    {run['checkpoint_id'] or 'none, only writes'}", None
    for pause in state["interrupts"]:
        yield _BLANK
        yield from render.labelled(
            f"interrupt in {_stop_name(pause)}", pause["value"], _color(pause, "yellow")
        )
        if pause["id"] is not None:
            yield f"  id {unquoted(pause['id'])}", "dim"
    for failure in state["errors"]:
        yield _BLANK
        yield f"error in {_stop_name(failure)}:", _color(failure, "red")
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


def diff_lines(diff: Record, render: Renderer, *, raw: bool) -> Iterator[Line]:
    for sign, side in (("---", diff["from"]), ("+++", diff["to"])):
        about = f"step {unquoted(side['step'])}  {units.local_time(side['time'])}"
        yield f"{sign} {side['checkpoint_id']}  {about}", "bold"
    rebuilt = {} if raw else diff["reconstructed"]
    changes = [change for change in diff["changes"] if change["path"][0] not in rebuilt]
    changes = sorted(chain(changes, *rebuilt.values()), key=lambda change: change["path"][0])
    touched = {change["path"][0] for change in changes}
    for name in sorted(touched.intersection(diff["delta_channels"])):
        how = "it is reconstructed" if name in rebuilt else "its snapshot and writes are compared"
        yield f"{name} is a DeltaChannel, so {how}.", "dim"
    if not touched:
        yield "The state is the same.", None
    for change in changes:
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
