"""Choosing ids that sort as their checkpoints were stored. A target resumes from the highest."""

from collections.abc import Sequence

from edgeckpt.compat import ids

# A run at the target is lost behind an id from the future. This allows for reading its clock.
_TOLERATED_SKEW = 2 * ids.TICKS_PER_SECOND


def are_in_order(new: Sequence[str], floor: str, now: float | None) -> bool:
    """Whether they rise from `floor`, the target's highest id or "", and stay out of its future."""
    rise = all(a < b for a, b in zip([floor, *new], new, strict=False))
    return rise and not (new and _is_future(ids.tick_of(new[-1]), now))


def put_in_order(new: Sequence[str], floor: str, now: float | None) -> list[str]:
    """Keeps the ids that it can, and above all the last, on which a paused run depends."""
    ticks = [tick for id_ in filter(None, (floor, *new)) if (tick := ids.tick_of(id_)) is not None]
    if len(ticks) < len(new) + bool(floor):
        return _put_text_in_order(new, floor)
    top = ids.tick_at(now) if now is not None and _is_future(ticks[-1], now) else ticks[-1]
    previous = ticks.pop(0) if floor else min(*ticks, top) - len(new) - 1
    chosen = []
    for later, id_, tick in zip(reversed(range(len(new))), new, ticks, strict=True):
        previous = tick if previous < tick <= top - later else previous + 1
        chosen.append(ids.with_tick(id_, previous))
    return chosen


def _put_text_in_order(new: Sequence[str], floor: str) -> list[str]:
    """For ids that LangGraph did not make."""
    chosen = [floor]
    for count, id_ in enumerate(new):
        floor = max(floor, id_)
        chosen.append(id_ if id_ > chosen[-1] else f"{floor}{count:08x}")
    return chosen[1:]


def _is_future(tick: int | None, now: float | None) -> bool:
    return tick is not None and now is not None and tick > ids.tick_at(now) + _TOLERATED_SKEW
