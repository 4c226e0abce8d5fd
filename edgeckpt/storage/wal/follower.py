"""A reader's view: an LMDB snapshot, and the log that belongs to it. It waits for no writer."""

from collections.abc import Callable
from typing import Any, TypeVar

from edgeckpt.errors import CorruptionError
from edgeckpt.storage.codec import Codec
from edgeckpt.storage.lmdb.environment import Environment
from edgeckpt.storage.lmdb.snapshot import Snapshot
from edgeckpt.storage.upgrade import Upgrade
from edgeckpt.storage.wal.tail import Tail, follow
from edgeckpt.system import files

T = TypeVar("T")
_OVERTAKEN: Any = object()


class Follower:
    """`latest` only saves work: a read that starts from an older tail reads more of the file."""

    def __init__(self, env: Environment, codec: Codec, upgrade: Upgrade) -> None:
        self._env, self._codec, self._upgrade = env, codec, upgrade
        self.latest = Tail()

    def read(self, use: Callable[[Snapshot, Tail], T]) -> T:
        """Call `use` with a view that shows every call that had returned, in any process.

        A commit after the snapshot lets writers reuse the log, so then the view is made again.
        """
        followed: dict[int, Tail | CorruptionError] = {}  # by the snapshot's commit

        known = self._env.known_writes

        def attempt(snapshot: Snapshot) -> T:
            commit, start = snapshot.txn.id(), self.latest
            # Getting the same snapshot again also shows that the log was not reused. That ends the
            # loop if a writer was killed after its commit, before it had shown that to readers.
            if commit not in followed:
                followed.clear()
                followed[commit] = self._follow(start, snapshot)
                if self._env.last_commit() != commit:
                    return _OVERTAKEN  # type: ignore[no-any-return]
            if isinstance(tail := followed[commit], CorruptionError):
                raise tail
            self._env.note_writes(tail.writes, known)
            if self.latest is start:
                self.latest = tail
            return use(snapshot, tail)

        while (result := self._env.read(attempt)) is _OVERTAKEN:
            pass
        return result

    def _follow(self, start: Tail, snapshot: Snapshot) -> Tail | CorruptionError:
        try:
            marker = snapshot.marker()
            self._upgrade.note_use(marker.version)
            return follow(start, marker, self._codec, writable=False)
        except CorruptionError as error:
            return error
        except OSError as error:
            raise files.explain(self._env.path, error) from error
