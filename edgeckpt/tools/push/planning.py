"""Planning the push of one thread, in an order that leaves an earlier state of it at every step."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from edgeckpt.checkpoints import delta_channels, index
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.compat import serialized
from edgeckpt.compat.schema import PARENTS, is_task_namespace
from edgeckpt.compat.serialized import TransferError
from edgeckpt.tools.push import divergence, target_limits
from edgeckpt.tools.push.matching import Local, Match
from edgeckpt.tools.push.naming import Names
from edgeckpt.tools.push.origin import Origin
from edgeckpt.tools.push.summaries import Key, Summary, TargetCopy
from edgeckpt.tools.push.target_limits import Abilities


class Step(NamedTuple):
    """What to do with one checkpoint, in the order of these fields."""

    key: Key  # here
    progress: int  # its writes and answers, as they were when the plan was made
    update_record: bool = False
    put_writes: bool = False
    put: bool = False
    read_back: bool = False
    read_latest: bool = False  # of its namespace, which it must now be


class Plan(NamedTuple):
    origin: Origin
    names: Names
    theirs: dict[Key, Summary]
    steps: list[Step]
    atomic_steps: int  # between these first ones, the target has a state that never occurred
    has_delta_channel: bool  # False too if the target's abilities make that of no account


def plan(
    thread: Thread, origin: Origin, copy: TargetCopy, abilities: Abilities, now: float
) -> Plan:
    """Raises `NotFetchedError` if `copy` is too little to tell."""
    if not (thread.record.checkpoints or thread.record.tombstones):
        raise TransferError("it has writes but no checkpoint. Run it once, or delete it")
    match = Match(thread, copy, now)
    if not match.is_resumable:
        match = Match(thread, copy, None)
    names, theirs = match.names, copy.by_key()
    ordered = sorted(match.checkpoints.values(), key=lambda local: local.entry.position)
    by_key = {names.key(*local.key): local for local in ordered}
    ours = {key: match.summary(local) for key, local in by_key.items()}
    if not _tails_suffice(thread, match, by_key, ours, copy, origin):
        copy.require_whole()

    ends = {
        key[0]: (local.namespace.oldest or local.entry.position, local.entry.position)
        for key, local in by_key.items()
    }
    keys = divergence.to_send(ours, ends, copy, origin)
    if not keys:
        copy.require_whole()  # something has changed, so it is further back
        latest = "", max(copy.of(""), default="")
        if keys is None or latest not in ours or origin.is_current(theirs[latest].record):
            return Plan(origin, names, theirs, [], 0, False)
        step = Step(by_key[latest].key, len(ours[latest].progress), update_record=True)
        return Plan(origin, names, theirs, [step], 0, False)
    if not match.is_resumable:
        raise TransferError(
            "the clock stepped back, so its latest checkpoint needs another id, and the tasks "
            "that are under way there would be lost. Push again once this run has ended"
        )

    # An earlier push may have stopped at a checkpoint that came back changed.
    recheck = copy.is_whole and not abilities.limits_known
    reads_latest = copy.is_whole or not abilities.limits_known  # it downloads a whole state
    steps, callers = [], {}
    for key, local in by_key.items():
        step = Step(local.key, len(ours[key].progress), read_back=not abilities.limits_known)
        if key in keys:
            metadata = target_limits.check(thread, *local, abilities)
            callers[local.key] = _callers(metadata)
            is_new = key not in theirs
            is_latest = reads_latest and local.entry.position == local.namespace.head
            step = step._replace(put_writes=True, put=is_new, read_latest=is_latest)
            steps.append(step._replace(update_record=not is_new))
        elif recheck:
            steps.append(step)
    steps = list(_writes_after_subgraphs(steps, callers))
    gaps = {by_key[key].key for key in keys if _follows_gap(key, ours, theirs)}
    has_delta = _has_delta_channel(thread, [match.checkpoints[s.key] for s in steps], abilities)
    return Plan(origin, names, theirs, steps, _atomic_steps(steps, gaps), has_delta)


def _tails_suffice(
    thread: Thread,
    match: Match,
    by_key: dict[Key, Local],
    ours: dict[Key, Summary],
    copy: TargetCopy,
    origin: Origin,
) -> bool:
    """They do not after a fork from further back, or if anyone else may have run the thread."""
    root = copy.of("")
    if copy.is_whole or not root or not origin.is_current(root[max(root)].record):
        return copy.is_whole
    if ("", max(root)) not in ours and root[max(root)].replaceable:
        return False  # it was paused, perhaps in a subgraph that is gone here and has run there
    for key, local in by_key.items():
        if key[1] not in copy.of(key[0]):
            parent = index.visible_parent(
                thread, local.namespace, index.header(thread, local.entry)
            )
            if parent and (local.namespace.name, parent) not in match.checkpoints:
                return False
    return True


def _callers(metadata: dict[str, Any]) -> list[Key]:
    parents = metadata.get(PARENTS)
    pairs = parents.items() if isinstance(parents, dict) else ()
    return [(namespace, id_) for namespace, id_ in pairs if isinstance(id_, str)]


def _writes_after_subgraphs(steps: list[Step], callers: dict[Key, list[Key]]) -> Iterator[Step]:
    """Writes go before their checkpoint, so that it never shows without them.

    But a task that ran a subgraph ended only after that, so then they go after its checkpoints.
    """
    last_called = {key: n for n, step in enumerate(steps) for key in callers.get(step.key, ())}
    waiting: list[Step] = []
    for n, step in enumerate(steps):
        due = [w for w in waiting if last_called[w.key] < n or w.key[0] == step.key[0]]
        waiting = [w for w in waiting if w not in due]
        yield from reversed(due)
        if step.put_writes and last_called.get(step.key, n) > n:
            waiting.append(step._replace(put=False))
            step = Step(step.key, step.progress, put=step.put)
        yield step
    yield from reversed(waiting)


def _follows_gap(key: Key, ours: dict[Key, Summary], theirs: dict[Key, Summary]) -> bool:
    parent = key[0], ours[key].parent or ""
    return bool(parent[1]) and key not in theirs and parent not in theirs and parent not in ours


def _atomic_steps(steps: list[Step], gaps: set[Key]) -> int:
    """A subgraph that keeps its state is pruned apart from its caller, so their gaps differ."""
    lasting = {step.key[0] for step in steps if step.put and not is_task_namespace(step.key[0])}
    ends = (n + 1 for n, step in enumerate(steps) if step.put and step.key in gaps)
    return max(ends, default=0) if len(lasting) > 1 else 0


def _has_delta_channel(thread: Thread, checkpoints: list[Local], abilities: Abilities) -> bool:
    """Raises if the target cannot take one."""
    if abilities.limits_known and not abilities.lacks_for_delta_channels:
        return False
    for local in checkpoints:
        if found := delta_channels.in_use(thread, *local, serialized.plain):
            if requirement := abilities.lacks_for_delta_channels:
                raise TransferError(
                    f"it uses a DeltaChannel for {min(found)!r}. Upgrade to {requirement}, "
                    "or export it instead"
                )
            return True
    return False
