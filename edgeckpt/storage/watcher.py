"""Pausing this process, idle or busy, while another replaces the data file.

If that one is killed, an agent that never restarts must also be rid of its draft.
"""

from collections.abc import Callable
from contextlib import suppress

from edgeckpt.errors import EdgeError
from edgeckpt.storage import replacement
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
        env = self._env
        if not replacement.has_draft(env.path):
            return
        with suppress(EdgeError, OSError):  # the next call reports what is wrong with the files
            if pause.is_requested(env.path):
                try:
                    env.step_aside()
                finally:
                    self._drop_old_file()
            elif env.writable:
                env.require_in_place()
                replacement.remove_abandoned_draft(env.path)
