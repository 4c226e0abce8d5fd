"""What a saver, a store and a cache share: opening, flushing, closing and looking after files."""

import asyncio
from collections.abc import Generator
from typing import Any

from typing_extensions import Self

from edgeckpt.admin import deferred, maintenance
from edgeckpt.storage import Database, StrPath, absolute
from edgeckpt.storage.replacement import TIMEOUT


class _Done:
    """An awaitable that does nothing, and that raises no warning if it is never awaited."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


class Resource:
    _db: Database

    @classmethod
    def from_conn_string(cls, conn_string: StrPath, **options: Any) -> Self:
        """The constructor under the SQLite classes' name, for `with` and `async with` alike.

        In an event loop, opening is left to `async with`, which does it in a thread, or else to
        the first use.
        """
        if _in_event_loop():
            return deferred.unopened(cls, conn_string, **options)
        return cls(conn_string, **options)  # type: ignore[call-arg]

    def setup(self) -> Any:
        """Does nothing. In a coroutine it may be awaited, as the async SQLite classes' is."""
        return _Done() if _in_event_loop() else None

    @property
    def path(self) -> str:
        """The database's directory."""
        return self._db.path

    def flush(self) -> None:
        """Return once every call so far is on disk."""
        self._db.flush()

    def close(self) -> None:
        """Flush, and let go of the database. Others that have it open are not affected.

        It is safe to call from a signal handler.
        """
        self._db.close(self._end_background_work)

    def _end_background_work(self) -> None:
        raise NotImplementedError

    def compact(self, *, timeout: float = TIMEOUT) -> None:
        """Shrink the file to its live data, leaving no trace of what was deleted.

        Other processes pause, and go on with the new file. Raises `BusyError` if one has not paused
        after `timeout` seconds. On Windows none can, so they have to close the database.
        """
        maintenance.compact(self._db, timeout)

    def set_max_bytes(self, max_bytes: int | None) -> None:
        """Store a new size cap in the database, or lift it with None."""
        maintenance.set_cap(self._db, max_bytes)

    def backup(self, destination: StrPath) -> None:
        """Make a consistent, synced copy in a new directory, while writers go on."""
        self._db.flush()
        self._db.engine.backup(absolute(destination))

    async def aflush(self) -> None:
        await asyncio.to_thread(self.flush)

    async def aclose(self) -> None:
        # Shielded, or cancelling would drop a call that still waits for a free thread.
        await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, self.close))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy of a graph uses the same saver and store, so one `close` ends them for both."""
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
