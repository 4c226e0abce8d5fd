"""Deciding whether the target's copy is an earlier state of our thread, and so may be added to."""

from edgeckpt.checkpoints.records import Position
from edgeckpt.compat.serialized import TransferError
from edgeckpt.tools.push.origin import Origin
from edgeckpt.tools.push.summaries import Key, Summary, TargetCopy

_WAY_OUT = "Push it with another prefix, or delete the target's thread"
_UNRELATED = (
    "the target has a thread of this id that shares no checkpoint with it, and is not known to "
    f"come from it. {_WAY_OUT}"
)
_DIVERGED = f"it has gone on differently here and at the target. {_WAY_OUT}"
_RESTORED = "it was restored here, and the target may have turns that this undid. " + _WAY_OUT


def to_send(
    ours: dict[Key, Summary],
    ends: dict[str, tuple[Position, Position]],
    copy: TargetCopy,
    origin: Origin,
) -> set[Key] | None:
    """The checkpoints that the target lacks, or has with older writes. None if it is ahead.

    Raises if both have gone on. Keys are the target's. `ends` has our oldest and latest checkpoint
    of each namespace.
    """
    theirs = copy.by_key()
    shared = ours.keys() & theirs.keys()
    new = ours.keys() - shared
    built_on = shared | {(key[0], parent) for key in new if (parent := ours[key].parent)}
    if any(ours[key].ts != theirs[key].ts for key in shared):
        raise TransferError(_DIVERGED)
    if new:
        _require_same_thread(copy, built_on & theirs.keys(), origin)

    def is_their_own(key: Key, summary: Summary) -> bool:
        """Otherwise it is history that has been pruned here."""
        parent, record = (key[0], summary.parent or ""), summary.record
        position = record.epoch if record else 0, summary.source_id(key[1])
        oldest, latest = ends.get(key[0], (position, position))
        # A fork here may outlive both the checkpoint that it started from and that one's child.
        is_ours = record and origin.sent(record) and not origin.may_have_undone(record)
        if position > latest or (parent in built_on and not (is_ours and position < oldest)):
            return True
        if record:
            return len(summary.progress) > record.progress
        return parent in theirs and theirs[parent].record is not None

    ran_there = any(theirs[key].progress - ours[key].progress for key in shared) or any(
        is_their_own(key, summary) for key, summary in theirs.items() if key not in ours
    )
    missing = new | {key for key in shared if ours[key].progress - theirs[key].progress}
    if not ran_there:
        return missing | {key for key in shared if ours[key].replaceable != theirs[key].replaceable}
    if missing:
        raise TransferError(_DIVERGED)
    return None


def _require_same_thread(copy: TargetCopy, common: set[Key], origin: Origin) -> None:
    """Across a gap, only the origin record connects the target's latest checkpoint with ours."""
    root = copy.of("")
    if root and ("", max(root)) in common:
        return
    every = [*copy.stand_ins, *copy.by_key().values()]
    record = root[max(root)].record if root else next((one.record for one in every), None)
    if record and origin.sent(record):
        if root and origin.may_have_undone(record):
            raise TransferError(_RESTORED)
    elif any(origin.sent(one.record) for one in every) or (record and root and common):
        raise TransferError(_DIVERGED)
    elif every and not common:
        raise TransferError(_UNRELATED)
