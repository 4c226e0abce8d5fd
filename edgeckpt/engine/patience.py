"""How long a call waits for the next one, so that the two share a commit."""

_LONGEST = 0.002
_CREDIT = 8
_PROBE_EVERY = 32


class Patience:
    """It waits for a share of the commit that it could save, and only while waiting pays.

    It does not pay where the next call waits for this one, as a put does for a DeltaChannel's
    writes. Threads use this without a lock, since a lost update only misjudges one wait.
    """

    def __init__(self) -> None:
        self._commit_seconds = 0.0
        self._credit = _CREDIT
        self._calls = 0

    def hold(self) -> float:
        self._calls += 1
        if self._credit <= 0 and self._calls % _PROBE_EVERY:
            return 0.0
        return min(self._commit_seconds / 2, _LONGEST)

    def note_commit(self, seconds: float) -> None:
        self._commit_seconds += (seconds - self._commit_seconds) / 8

    def note_wait(self, joined: bool) -> None:
        self._credit = min(_CREDIT, self._credit + 2) if joined else max(0, self._credit - 1)
