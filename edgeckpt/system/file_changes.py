"""Telling that files have not been written to, without opening them."""

import os
import time
from collections.abc import Sequence

# Writes this close together may leave a file with the same date. FAT's dates are whole seconds.
_FINE_SECONDS, _COARSE_SECONDS = 0.05, 2.0
_DATES_ARE_PROMPT = os.name == "posix"  # Windows may not change one until the file is closed

_State = tuple[int, int, int] | None


class FileChanges:
    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._states: list[_State] = []
        self._since = 0.0  # when `_states` were first seen
        self._is_settled = False

    def any_since_last_call(self) -> bool:
        """It errs towards True."""
        states, now = list(map(_state, self._paths)), time.monotonic()
        if states != self._states:
            self._states, self._since, self._is_settled = states, now, False
        if self._is_settled:
            return False
        is_coarse = any(state and state[2] % 1_000_000_000 == 0 for state in states)
        wait = _COARSE_SECONDS if is_coarse else _FINE_SECONDS
        self._is_settled = _DATES_ARE_PROMPT and any(states) and now - self._since > wait
        return True


def _state(path: str) -> _State:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
