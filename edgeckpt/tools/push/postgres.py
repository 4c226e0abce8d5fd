"""Postgres as the target of a push."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeVar, cast

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.store.base import BaseStore
from langgraph.store.postgres import PostgresStore
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row, tuple_row
from psycopg.types.json import Jsonb

from edgeckpt.compat import features
from edgeckpt.compat.serialized import TransferError
from edgeckpt.errors import EdgeError, InputError
from edgeckpt.system import clock
from edgeckpt.tools.push import origin
from edgeckpt.tools.push.raw_serde import with_raw_serde
from edgeckpt.tools.push.summaries import TAIL, Key, Summary
from edgeckpt.tools.push.target_limits import Abilities
from edgeckpt.tools.push.targets import LoginError, Target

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
# A failure to connect has no SQLSTATE. One that these do not match counts as an outage.
_REFUSED_LOGIN = re.compile(
    "authentication failed|no password supplied|does not exist|no pg_hba|invalid .*(value|port)"
)
_CLOCK_SECONDS = 60  # for which a reading of the server's clock is used

# The saver's own `list` would download every state, and hold them all in memory.
_CHECKPOINTS = f"""
SELECT checkpoint_ns, checkpoint_id, parent_checkpoint_id, checkpoint -> 'ts',
    checkpoint -> '{origin.KEY}'
FROM checkpoints WHERE thread_id = %s"""
_WRITES = """
SELECT checkpoint_ns, checkpoint_id, task_id, channel, type, CASE WHEN idx < 0 THEN blob END
FROM checkpoint_writes WHERE thread_id = %s"""
_TAIL = f"{_CHECKPOINTS} AND checkpoint_ns = %s ORDER BY checkpoint_id DESC LIMIT {TAIL}"
_TAIL_WRITES = f"{_WRITES} AND checkpoint_ns = %s AND checkpoint_id >= %s"
_UPDATE_RECORD = """
UPDATE checkpoints SET checkpoint = checkpoint || %s
WHERE thread_id = %s AND checkpoint_ns = %s AND checkpoint_id = %s RETURNING 1"""


class PostgresTarget(Target):
    """A `PostgresSaver` whose connection or pool is the caller's."""

    abilities = Abilities(True, True, _DELTA_REQUIREMENT)
    _clock = -math.inf, 0.0  # our uptime, and the server's date then

    def now(self) -> float:
        uptime = clock.uptime()[1]
        if uptime - self._clock[0] > _CLOCK_SECONDS:
            date = self._query("SELECT extract(epoch FROM clock_timestamp())::float8")[0][0]
            self._clock = uptime, date
        return self._clock[1] + uptime - self._clock[0]

    def summarize(self, thread: str) -> dict[Key, Summary]:
        rows = self._query(_CHECKPOINTS, thread)
        return self._summaries(rows, self._query(_WRITES, thread)) if rows else {}

    def summarize_tail(self, thread: str, namespace: str) -> dict[Key, Summary]:
        if not (rows := self._query(_TAIL, thread, namespace)):
            return {}
        return self._summaries(rows, self._query(_TAIL_WRITES, thread, namespace, rows[-1][1]))

    def update_record(
        self, thread: str, key: Key, record: origin.Record, put_again: Callable[[], object]
    ) -> None:
        self._query(_UPDATE_RECORD, Jsonb({origin.KEY: record.to_json()}), thread, *key)

    def _query(self, statement: str, *values: object) -> list[Any]:
        saver: Any = self.saver
        single = isinstance(saver.conn, psycopg.Connection)
        with (
            saver.lock,
            nullcontext(saver.conn) if single else saver.conn.connection() as connection,
            connection.cursor(binary=True, row_factory=tuple_row) as cursor,
        ):
            rows: list[Any] = cursor.execute(statement, values).fetchall()
            if saver.pipe:
                saver.pipe.sync()
        return rows

    def _summaries(self, checkpoints: list[Any], pending: list[Any]) -> dict[Key, Summary]:
        writes = defaultdict(list)
        for namespace, id_, task_id, channel, kind, data in pending:
            value = None if data is None else self.saver.serde.loads_typed((kind, data))
            writes[namespace, id_].append((task_id, channel, value))
        return {
            (namespace, id_): Summary.of(parent, ts, record, writes[namespace, id_])
            for namespace, id_, parent, ts, record in checkpoints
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

    def __init__(self, url: str, store: BaseStore | bool, *, retries: int | None = None) -> None:
        self._settings = _parse_url(url)
        self._store_option = store
        self._delays = RETRY_DELAYS[:retries]
        self._connection: psycopg.Connection[Any] | None = None

    def connect(self) -> None:
        try:
            if self._connection is None:
                self._connect()
            return
        except psycopg.Error as error:
            self.close()
            cause = self._redact(error)
        kind = LoginError if _REFUSED_LOGIN.search(cause) else EdgeError
        raise kind(f"Postgres cannot be used: {cause}. Check the URL and the server.")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        sent, saver = self.checkpoints_sent, cast(PostgresSaver, self.saver)
        try:
            with cast("psycopg.Connection[Any]", saver.conn).transaction():
                yield
        except BaseException:
            self.checkpoints_sent = sent
            raise

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _run(self, work: Callable[[], T]) -> T:
        delays, sent = iter(self._delays), self.checkpoints_sent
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
                delays, sent = iter(self._delays), self.checkpoints_sent
            if not dropped or (delay := next(delays, None)) is None:
                what = "the link to Postgres was lost" if dropped else "Postgres refused"
                raise EdgeError(f"{what}: {cause}. The next push goes on from where this stopped.")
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
