"""Postgres as the far end of a push."""

import re
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, TypeVar

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.store.base import BaseStore
from langgraph.store.postgres import PostgresStore
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row, tuple_row

from edgeckpt.compat.serialized import Unfit
from edgeckpt.errors import EdgeError, InputError
from edgeckpt.tools.push import raw_serde
from edgeckpt.tools.push.targets import Outline, Place, Target

T = TypeVar("T")

PAUSES = (0.1, 1, 2, 4, 8, 15)  # seconds before each new try, while nothing gets through

# Unless the URL says otherwise. Without them, a link that goes silent is waited on for hours.
_TIMEOUTS = {
    "connect_timeout": 15,
    "keepalives_idle": 20,
    "keepalives_interval": 10,
    "keepalives_count": 4,
    "tcp_user_timeout": 60_000,
}
_REFUSED_VALUE = ("22", "54")  # SQLSTATE classes: bad data, and over a limit

# The saver's own `list` would download every state, and hold them all in memory.
_CHECKPOINTS = """
SELECT checkpoint_ns, checkpoint_id, parent_checkpoint_id, checkpoint -> 'ts'
FROM checkpoints WHERE thread_id = %s"""
_WRITES = """
SELECT checkpoint_ns, checkpoint_id, task_id, channel, type, CASE WHEN idx < 0 THEN blob END
FROM checkpoint_writes WHERE thread_id = %s"""


class Postgres(Target):
    """A `PostgresSaver` whose connection or pool is the caller's."""

    limits_known = True

    def outlines(self, thread: str) -> dict[Place, Outline]:
        saver: Any = self.saver
        single = isinstance(saver.conn, psycopg.Connection)
        with (
            saver.lock,
            nullcontext(saver.conn) if single else saver.conn.connection() as connection,
            connection.cursor(binary=True, row_factory=tuple_row) as cursor,
        ):
            checkpoints = cursor.execute(_CHECKPOINTS, [thread]).fetchall()
            rows = cursor.execute(_WRITES, [thread]).fetchall() if checkpoints else []
        writes = defaultdict(list)
        for namespace, id_, task_id, channel, kind, data in rows:
            value = None if data is None else saver.serde.loads_typed((kind, data))
            writes[namespace, id_].append((task_id, channel, value))
        return {
            (namespace, id_): Outline.of(parent, ts, writes[namespace, id_])
            for namespace, id_, parent, ts in checkpoints
        }

    def attempt(self, work: Callable[[], T]) -> T:
        return super().attempt(lambda: _minding_limits(work))


class Link(Postgres):
    """A connection of our own, which is made again when it drops. No error shows its password."""

    def __init__(self, url: str, store: BaseStore | bool) -> None:
        self._settings = _parsed(url)
        self._own_store = store is True
        self._connection: psycopg.Connection[Any] | None = None
        self.store = None if isinstance(store, bool) else store
        self.name, self.sent = "Postgres", 0
        try:
            self._connect()
            return
        except psycopg.Error as error:
            self.close()
            cause = self._told(error)
        raise EdgeError(f"Postgres cannot be used: {cause}. Check the URL and the server.")

    def attempt(self, work: Callable[[], T]) -> T:
        return Target.attempt(self, lambda: self._persist(work))

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _persist(self, work: Callable[[], T]) -> T:
        pauses, sent = iter(PAUSES), self.sent
        while True:
            try:
                if self._connection is None:
                    self._connect()
                return _minding_limits(work)
            except psycopg.Error as error:
                dropped = self._connection is None or self._connection.closed
                cause = self._told(error)
            self.close()
            if self.sent > sent:
                pauses, sent = iter(PAUSES), self.sent
            if not dropped or (pause := next(pauses, None)) is None:
                what = "the link to Postgres was lost" if dropped else "Postgres refused"
                raise EdgeError(f"{what}: {cause}. Push again to go on from where this stopped.")
            time.sleep(pause)

    def _connect(self) -> None:
        self._connection = connection = psycopg.connect(
            **self._settings, autocommit=True, prepare_threshold=0, row_factory=dict_row
        )
        saver = PostgresSaver(connection)
        self.saver = raw_serde.carrying(saver)
        if self._own_store:
            self.store = PostgresStore(connection)
        # A device's role may be allowed to write the tables, and not to create them.
        with suppress(psycopg.errors.InsufficientPrivilege):
            saver.setup()
            if self._own_store:
                PostgresStore(connection).setup()

    def _told(self, error: psycopg.Error) -> str:
        """Callers raise outside their `except`, since the error holds the connection's settings."""
        text = str(error)
        for name in ("password", "sslpassword"):
            if secret := self._settings.get(name):
                text = text.replace(secret, "***")
        return " ".join(text.split("\n")[0].split()).rstrip(".")


def _minding_limits(work: Callable[[], T]) -> T:
    try:
        return work()
    except psycopg.Error as error:
        if (error.sqlstate or "").startswith(_REFUSED_VALUE):
            raise Unfit(f"Postgres refuses it: {error.diag.message_primary}") from error
        raise


def _parsed(url: str) -> dict[str, Any]:
    # With a bare @ or / in it, part of a password would be taken for the host, and shown as that.
    login = re.fullmatch(r"postgres(?:ql)?://(?:(.*)@)?.*", url, re.DOTALL)
    if login and not re.search("[@/]", login[1] or ""):
        try:
            return {**_TIMEOUTS, **conninfo_to_dict(url)}
        except (psycopg.Error, ValueError):
            pass
    raise InputError(
        "the target is not a Postgres URL. Give postgresql://user:password@host/database, with "
        "any @, / or % in its parts written as %40, %2F and %25."
    )
