"""Upgrading a database from format 1, which has no log.

The upgrade is a new marker in the commit of an ordinary write, so a power cut leaves one format or
the other. A process of the first release reads the marker only as it opens the file, and would then
go on without the log. So that commit needs the directory's lock to itself.

Our own processes hold that lock too, and would keep each other from ever upgrading. So on a
format 1 database they step aside, by closing it between calls.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager

from edgeckpt.storage.lmdb.environment import Environment
from edgeckpt.storage.lmdb.marker import FORMAT_VERSION
from edgeckpt.system.background import Alarm

_STEP_ASIDE_AFTER = 0.05  # seconds
_FIRST_WAIT = 0.5  # seconds for the others to step aside


class Upgrade:
    def __init__(self, env: Environment, drop_cache: Callable[[], object]) -> None:
        self._env, self._drop_cache = env, drop_cache
        self._alarm = Alarm(self._step_aside, "edgeckpt-upgrade")
        self._wait = _FIRST_WAIT
        self._is_old = False

    def note_use(self, version: int) -> None:
        """Call it with each transaction."""
        self._is_old = version < FORMAT_VERSION
        if self._is_old:
            self._alarm.within(_STEP_ASIDE_AFTER)

    def attempt(self) -> AbstractContextManager[bool]:
        """Gives whether no other process has the database open. None opens it during the block."""
        wait, self._wait = self._wait, 0.0
        return self._env.alone(wait)

    def stop(self) -> None:
        self._alarm.stop()

    def _step_aside(self) -> None:
        if self._is_old and not self._env.close_if_idle(self._drop_cache):
            self._alarm.within(_STEP_ASIDE_AFTER)
