"""What differs between two checkpoints."""

import math
import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from functools import partial
from itertools import takewhile
from typing import Any, cast

from edgeckpt.compat.plain import OPAQUE, canonical
from edgeckpt.compat.reducers import Content
from edgeckpt.storage import Value
from edgeckpt.tools.inspect import state
from edgeckpt.tools.inspect.state import Channel

Path = list[str | int]
Change = dict[str, Any]

_MOST_COMPARED = 5000  # elements in a row that are all replaced


def between(old: state.RawState, new: state.RawState) -> dict[str, Any]:
    before, after = state.channels(old), state.channels(new)
    deltas = sorted({*old.deltas, *new.deltas})
    changes: list[Change] = []
    reconstructed: dict[str, list[Change]] = {}
    for name in sorted({*before, *after}):
        there = [side.get(name) for side in (before, after)]
        sides = [{name: _content(one, as_delta=name in deltas)} if one else {} for one in there]
        found = list(_diff_dicts([], *sides))
        changes += found or _rewritten(name, old.values.get(name), new.values.get(name))
        values = [
            {name: one.get("value", one.get("reconstructed"))} if one else {} for one in there
        ]
        if name in deltas and {name: None} not in values:
            reconstructed[name] = list(_diff_dicts([], *values))
    return {
        "thread_id": old.about["thread_id"],
        "from": _identity(old),
        "to": _identity(new),
        "delta_channels": deltas,
        "changes": changes,
        "reconstructed": reconstructed,
    }


def of_channels(old: Mapping[str, Channel], new: Mapping[str, Channel]) -> list[Change]:
    """It decodes only the elements that differ, and keeps bytes. Each has its channel's `kind`."""
    return [
        change | {"kind": (new.get(name) or old[name]).kind}
        for name in sorted({*old, *new})
        for change in _of_channel(
            name, *(s[name].content if name in s else None for s in (old, new))
        )
    ]


def _of_channel(name: str, old: Content | None, new: Content | None) -> list[Change]:
    decode = partial(state.decode, keep_bytes=True)
    if old == new:
        return []
    found: list[Change] = []
    if isinstance(old or [], list) and isinstance(new or [], list) and (old or new):
        before, after = cast(list[Value], old or []), cast(list[Value], new or [])
        for gone, come in _differing(before, after, _MOST_COMPARED):
            parts = decode(before[gone]), decode(after[come])
            if min(map(len, parts)) > _MOST_COMPARED:  # such as a sensor's samples
                path = [name, f"from {come.start}"]
                found.append(
                    {"path": path, "change": "changed", "before": parts[0], "after": parts[1]}
                )
            else:
                found += _diff_lists([name], *parts, gone.start, come.start)
    else:
        sides = ({} if side is None else {name: decode(side)} for side in (old, new))
        found += _diff_dicts([], *sides)
    return found or _rewritten(name, old, new)


def _rewritten(name: str, old: Content | None, new: Content | None) -> list[Change]:
    """For a secret, the order of keys, or a type that plain data does not show."""
    differs = old is not None and new is not None and old != new
    return [{"path": [name], "change": "rewritten"}] if differs else []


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


def _diff_lists(
    path: Path, old: list[Any], new: list[Any], old_start: int = 0, new_start: int = 0
) -> Iterator[Change]:
    """A removed item has its position in the old list, and any other its position in the new.

    The lists may be parts of longer ones, in which they start at the given positions.
    """
    for gone, come in _differing(list(map(canonical, old)), list(map(canonical, new))):
        old_at, new_at = gone.start, come.start
        while old_at < gone.stop and new_at < come.stop and _is_edit(old[old_at], new[new_at]):
            yield from _diff([*path, new_start + new_at], old[old_at], new[new_at])
            old_at, new_at = old_at + 1, new_at + 1
        for at in range(old_at, gone.stop):
            yield {"path": [*path, old_start + at], "change": "removed", "before": old[at]}
        for at in range(new_at, come.stop):
            yield {"path": [*path, new_start + at], "change": "added", "after": new[at]}


def _differing(
    old: Sequence[Hashable], new: Sequence[Hashable], most_repeats: float = math.inf
) -> Iterator[tuple[slice, slice]]:
    """The matcher is quadratic where values repeat, so it is spared the equal ends.

    With over `most_repeats` on both sides, all between those ends counts as replaced.
    """
    start = _common(old, new)
    end = _common(old[start:][::-1], new[start:][::-1])
    gone, come = slice(start, len(old) - end), slice(start, len(new) - end)
    if all(len(part) - len(set(part)) > most_repeats for part in (old[gone], new[come])):
        yield gone, come
        return
    matcher = SequenceMatcher(None, old[gone], new[come])
    for kind, *bounds in matcher.get_opcodes():
        old_at, old_end, new_at, new_end = (start + int(bound) for bound in bounds)
        if kind != "equal":
            yield slice(old_at, old_end), slice(new_at, new_end)


def _common(old: Sequence[Hashable], new: Sequence[Hashable]) -> int:
    return sum(takewhile(bool, map(operator.eq, old, new)))


def _is_edit(old: Any, new: Any) -> bool:
    """Whether to report `new` as an edit of `old`, and not as a removal and an addition."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old.get("id") == new.get("id")
    return not isinstance(old, dict | list) and not isinstance(new, dict | list)
