"""Postgres as the target of a push."""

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

from edgeckpt.compat import features
from edgeckpt.compat.serialized import TransferError
from edgeckpt.errors import EdgeError, InputError
from edgeckpt.tools.push.planning import CheckpointSummary, ThreadSummary
from edgeckpt.tools.push.raw_serde import with_raw_serde
from edgeckpt.tools.push.targets import Target

T = TypeVar("T")

RETRY_DELAYS = (0.1, 1, 2, 4, 8, 15)  # seconds; they start over once a checkpoint gets through

# The URL overrides these. Without them, a connection that goes silent blocks for hours.
_TIMEOUTS = {
    "connect_timeout": 15,
    "keepalives_idle": 20,
    "keepalives_interval": 10,
    "keepalives_count": 4,
    "tcp_user_timeout": 60_000,
}
# An older saver does not mark a snapshot in its checkpoint, or does not keep the order of writes.
_DELTA_REQUIREMENT = (
    "langgraph-checkpoint-postgres 3.2 or later"
    if features.is_older("langgraph-checkpoint-postgres", 3, 2)
    else None
)
_REFUSED_VALUE = ("22", "54")  # SQLSTATE classes: bad data, and over a limit

# The saver's own `list` would download every state, and hold them all in memory.
_CHECKPOINTS = """
SELECT checkpoint_ns, checkpoint_id, parent_checkpoint_id, checkpoint -> 'ts'
FROM checkpoints WHERE thread_id = %s"""
_WRITES = """
SELECT checkpoint_ns, checkpoint_id, task_id, channel, type, CASE WHEN idx < 0 THEN blob END
FROM checkpoint_writes WHERE thread_id = %s"""


class PostgresTarget(Target):
    """A `PostgresSaver` whose connection or pool is the caller's."""

    limits_known = True

    def lacks_for_delta_channels(self) -> str | None:
        return _DELTA_REQUIREMENT

    def summarize(self, thread: str) -> ThreadSummary:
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
            (namespace, id_): CheckpointSummary.of(parent, ts, writes[namespace, id_])
            for namespace, id_, parent, ts in checkpoints
        }

    def _run(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except psycopg.Error as error:
            if (error.sqlstate or "").startswith(_REFUSED_VALUE):
                raise TransferError(f"Postgres refuses it: {error.diag.message_primary}") from error
            raise


class PostgresUrlTarget(PostgresTarget):
    """Opens its own connection, and reconnects when that drops. No error shows the password."""

    name = "Postgres"

    def __init__(self, url: str, store: BaseStore | bool) -> None:
        self._settings = _parse_url(url)
        self._store_option = store
        self._connection: psycopg.Connection[Any] | None = None
        try:
            self._connect()
            return
        except psycopg.Error as error:
            self.close()
            cause = self._redact(error)
        raise EdgeError(f"Postgres cannot be used: {cause}. Check the URL and the server.")

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _run(self, work: Callable[[], T]) -> T:
        delays, sent = iter(RETRY_DELAYS), self.checkpoints_sent
        while True:
            try:
                if self._connection is None:
                    self._connect()
                return super()._run(work)
            except psycopg.Error as error:
                dropped = self._connection is None or self._connection.closed
                cause = self._redact(error)
            self.close()
            if self.checkpoints_sent > sent:
                delays, sent = iter(RETRY_DELAYS), self.checkpoints_sent
            if not dropped or (delay := next(delays, None)) is None:
                what = "the link to Postgres was lost" if dropped else "Postgres refused"
                raise EdgeError(f"{what}: {cause}. Push again to go on from where this stopped.")
            time.sleep(delay)

    def _connect(self) -> None:
        self._connection = connection = psycopg.connect(
            **self._settings, autocommit=True, prepare_threshold=0, row_factory=dict_row
        )
        saver, store = PostgresSaver(connection), PostgresStore(connection)
        self.saver = with_raw_serde(saver)
        self.store = store if self._store_option is True else self._store_option or None
        # A device's role may be allowed to write the tables, and not to create them.
        with suppress(psycopg.errors.InsufficientPrivilege):
            saver.setup()
            if self.store is store:
                store.setup()

    def _redact(self, error: psycopg.Error) -> str:
        """Raise this outside the `except` block, since a chained `error` holds the password."""
        text = str(error)
        for name in ("password", "sslpassword"):
            if secret := self._settings.get(name):
                text = text.replace(secret, "***")
        return " ".join(text.split("\n")[0].split()).rstrip(".")


def _parse_url(url: str) -> dict[str, Any]:
    # With a bare @ or / in it, part of a password would be taken for the host, and shown as that.
    login = re.fullmatch(r"postgres(?:ql)?://(?:(.*)@)?.*", url, re.DOTALL)
    if login and not re.search("[@/]", login[1] or ""):
        with suppress(psycopg.Error, ValueError):
            return {**_TIMEOUTS, **conninfo_to_dict(url)}
    raise InputError(
        "the target is not a Postgres URL. Give postgresql://user:password@host/database, with "
        "any @, / or % in its parts written as %40, %2F and %25."
    )
