"""A reader's view: an LMDB snapshot, and the log that belongs to it. It waits for no writer."""

from collections.abc import Callable
from typing import Any, TypeVar

from edgeckpt.errors import CorruptionError
from edgeckpt.storage.codec import Codec
from edgeckpt.storage.lmdb.environment import Environment
from edgeckpt.storage.lmdb.marker import Marker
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
        """Call `use` with a view that shows every call that had returned, in any process."""
        known = self._env.known_writes
        followed: dict[int, Tail | CorruptionError] = {}  # by the snapshot's commit

        def attempt(snapshot: Snapshot) -> Any:
            marker, latest = snapshot.marker(), self.latest
            self._upgrade.note_use(marker.version)
            try:
                is_current = latest.is_current(marker)
                tail = latest if is_current else self._follow(snapshot.txn.id(), marker, followed)
            except OSError as error:
                raise files.explain(self._env.path, error) from error
            if tail is None:
                return _OVERTAKEN
            if tail.writes != known:
                self._env.note_writes(tail.writes, known)
            return use(snapshot, tail)

        while (result := self._env.read(attempt)) is _OVERTAKEN:
            pass
        return result  # type: ignore[no-any-return]

    def _follow(
        self, commit: int, marker: Marker, followed: dict[int, Tail | CorruptionError]
    ) -> Tail | None:
        """None after a later commit, which lets writers reuse the log. Take a new snapshot then.

        Getting the same snapshot again also shows that the log was not reused. That ends the loop
        if a writer was killed after its commit, before it had shown that to readers.
        """
        start = self.latest
        if commit not in followed:
            followed.clear()
            try:
                followed[commit] = follow(start, marker, self._codec, writable=False)
            except CorruptionError as error:
                followed[commit] = error
            if self._env.last_commit() != commit:
                return None
        if isinstance(tail := followed[commit], CorruptionError):
            raise tail
        if self.latest is start:
            self.latest = tail
        return tail
