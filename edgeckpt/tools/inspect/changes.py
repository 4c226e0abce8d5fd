"""What differs between two checkpoints."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from edgeckpt.compat.plain import OPAQUE, canonical
from edgeckpt.tools.inspect import state

Path = list[str | int]
Change = dict[str, Any]


def between(old: state.RawState, new: state.RawState) -> dict[str, Any]:
    before, after = state.channels(old), state.channels(new)
    deltas = sorted({*old.deltas, *new.deltas})
    changes: list[Change] = []
    for name in sorted({*before, *after}):
        sides = [
            {name: _content(side[name], as_delta=name in deltas)} if name in side else {}
            for side in (before, after)
        ]
        found = list(_diff_dicts([], *sides))
        stored = old.values.get(name), new.values.get(name)
        if not found and None not in stored and stored[0] != stored[1]:
            # A secret, the order of keys, or a type that plain data does not show.
            found = [{"path": [name], "change": "rewritten"}]
        changes += found
    return {
        "thread_id": old.about["thread_id"],
        "from": _identity(old),
        "to": _identity(new),
        "delta_channels": deltas,
        "changes": changes,
    }


def _identity(raw: state.RawState) -> dict[str, Any]:
    return {key: raw.about[key] for key in ("checkpoint_id", "namespace", "step", "time")}


def _content(channel: dict[str, Any], *, as_delta: bool) -> Any:
    """A channel that is a DeltaChannel on either side is compared as a snapshot and writes."""
    if not as_delta:
        return channel["value"]
    snapshot = channel.get("snapshot", channel.get("value"))
    return {"writes": channel.get("writes", [])} | (
        {} if snapshot is None else {"snapshot": snapshot}
    )


def _diff(path: Path, old: Any, new: Any) -> Iterator[Change]:
    if isinstance(old, list) and isinstance(new, list):
        yield from _diff_lists(path, old, new)
    elif isinstance(old, dict) and isinstance(new, dict) and OPAQUE not in {*old, *new}:
        yield from _diff_dicts(path, old, new)
    elif canonical(old) != canonical(new):
        yield {"path": path, "change": "changed", "before": old, "after": new}


def _diff_dicts(path: Path, old: dict[str, Any], new: dict[str, Any]) -> Iterator[Change]:
    for key in old | new:
        if key not in new:
            yield {"path": [*path, key], "change": "removed", "before": old[key]}
        elif key not in old:
            yield {"path": [*path, key], "change": "added", "after": new[key]}
        else:
            yield from _diff([*path, key], old[key], new[key])


def _diff_lists(path: Path, old: list[Any], new: list[Any]) -> Iterator[Change]:
    """A removed item has its position in the old list, and any other its position in the new."""
    matcher = SequenceMatcher(None, list(map(canonical, old)), list(map(canonical, new)))
    for kind, old_at, old_end, new_at, new_end in matcher.get_opcodes():
        if kind == "equal":
            continue
        while old_at < old_end and new_at < new_end and _is_edit(old[old_at], new[new_at]):
            yield from _diff([*path, new_at], old[old_at], new[new_at])
            old_at, new_at = old_at + 1, new_at + 1
        for at in range(old_at, old_end):
            yield {"path": [*path, at], "change": "removed", "before": old[at]}
        for at in range(new_at, new_end):
            yield {"path": [*path, at], "change": "added", "after": new[at]}


def _is_edit(old: Any, new: Any) -> bool:
    """Whether to report `new` as an edit of `old`, and not as a removal and an addition."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old.get("id") == new.get("id")
    return not isinstance(old, dict | list) and not isinstance(new, dict | list)
