"""How long a call waits for the next one, so that the two share a commit."""

_LONG = 0.01  # seconds; two of the interpreter's turns, in which a busy graph gets round to its put
_PROBE_EVERY = 8


class CommitDelay:
    """Calls wait only while that has saved more time in commits than it has cost in vain waits.

    It never pays where the next call waits for this one, as a put does for a DeltaChannel's
    writes. Threads use this without a lock, since a lost update only misjudges one wait.
    """

    def __init__(self) -> None:
        self._commit_seconds = 0.0
        self._saved = _LONG / 2
        self._calls = 0

    def hold(self, *, behind_a_commit: bool = False) -> float:
        if self._saved > 0:
            return _LONG + behind_a_commit * self._commit_seconds
        self._calls += 1
        return 0.0 if self._calls % _PROBE_EVERY else min(self._commit_seconds, _LONG / 5)

    def note_commit(self, seconds: float) -> None:
        self._commit_seconds += (seconds - self._commit_seconds) / 8

    def note_wait(self, hold: float, *, joined: bool) -> None:
        saved = self._saved + (self._commit_seconds if joined else -hold)
        self._saved = max(-_LONG / 2, min(saved, 4 * _LONG))
