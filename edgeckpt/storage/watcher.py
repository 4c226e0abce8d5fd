"""Pausing this process, idle or busy, while another replaces the data file."""

from collections.abc import Callable
from contextlib import suppress

from edgeckpt.errors import EdgeError
from edgeckpt.storage.lmdb import pause
from edgeckpt.storage.lmdb.environment import Environment
from edgeckpt.system.background import Periodic


class Watcher:
    """`drop_old_file` lets go of what is kept of it. No result depends on that, only erasure."""

    def __init__(self, env: Environment, drop_old_file: Callable[[], object]) -> None:
        self._env, self._drop_old_file = env, drop_old_file
        self._periodic: Periodic | None = None

    def ensure_running(self) -> None:
        if pause.IS_POSSIBLE:
            self._periodic = self._periodic or Periodic(self._look, pause.POLL, "edgeckpt-watch")
            self._periodic.ensure_running()

    def stop(self) -> None:
        if self._periodic:
            self._periodic.stop()

    def _look(self) -> None:
        if pause.is_requested(self._env.path):
            with suppress(EdgeError):  # the new file is refused, which the next call will report
                self._env.step_aside()
            self._drop_old_file()
