"""The delay of group commit: how long a write waits for the next, so that they share a flush."""

_FULL_DELAY = 0.01  # seconds; two GIL switch intervals, in which a busy graph gets to its put
_LEAST_GAIN = _FULL_DELAY / 5  # of a flush that is saved, since even a fast one wears the card
_PROBE_EVERY = 8


class CommitDelay:
    """Writes wait only while shared flushes have saved more time than useless waits have cost.

    Waiting is useless where the next call waits for this one, as a put does for a DeltaChannel's
    writes. After that, only a short wait now and then tests whether it pays again. There is no
    lock, since a lost update only misjudges one wait.
    """

    def __init__(self) -> None:
        self._flush_seconds = 0.0
        self._net_gain = _FULL_DELAY / 2
        self._calls = 0

    def hold(self) -> float:
        if self._net_gain > 0:
            return _FULL_DELAY
        self._calls += 1
        return 0.0 if self._calls % _PROBE_EVERY else _LEAST_GAIN

    def note_flush(self, seconds: float) -> None:
        self._flush_seconds += (seconds - self._flush_seconds) / 8

    def note_wait(self, hold: float, *, joined: bool) -> None:
        gain = self._net_gain + (max(self._flush_seconds, _LEAST_GAIN) if joined else -hold)
        self._net_gain = max(-_FULL_DELAY / 2, min(gain, 4 * _FULL_DELAY))
