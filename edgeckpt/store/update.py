"""One round of an optimistic read-modify-write."""

from typing import Any

from langgraph.store.base import NOT_PROVIDED, PutOp

from edgeckpt.errors import BusyError, InputError
from edgeckpt.items import reading
from edgeckpt.items.layout import Serialized
from edgeckpt.serde.serializer import Serializer
from edgeckpt.storage import Transaction
from edgeckpt.store.reads import Reader

Value = dict[str, Any] | None

# Each lost round is another writer's success, so this is reached only if `fn` is far slower than
# a writer that never pauses, or writes the item itself. Backing off would only favour the winner.
ROUNDS = 1000


def contended(path: str, key: str) -> BusyError:
    return BusyError(
        f"{path}: item {key!r} changed {ROUNDS} times in a row while `fn` ran. "
        "Make `fn` quicker, and do not write the item from inside it."
    )


class Round:
    """An item as it was read. `blank` is the put that would create it."""

    def __init__(
        self, txn: Transaction, reader: Reader, serializer: Serializer, blank: PutOp
    ) -> None:
        self._path, self._serializer, self._op = txn.codec.path, serializer, blank
        self._version: int | None = None
        self._stored: Serialized | None = None
        self.value: Value = None
        if row := reader.find(blank.namespace, blank.key):
            type_, data, fields = reading.body_of(txn, row)
            self._version, self._stored = row.order, (type_, data)
            self._op = blank._replace(index=fields and list(fields), ttl=row.ttl)  # type: ignore[arg-type]
            self.value = serializer.loads(self._stored)

    def put(self, value: Value, **options: Any) -> PutOp:
        if value is None and self._was_edited():
            raise InputError(
                f"{self._path}: `fn` changed item {self._op.key!r} in place and returned None, "
                "which would delete it. Return the value."
            )
        given = {name: option for name, option in options.items() if option is not NOT_PROVIDED}
        return self._op._replace(value=value, **given)

    def is_current(self, reader: Reader) -> bool:
        row = reader.find(self._op.namespace, self._op.key)
        return (row.order if row else None) == self._version

    def _was_edited(self) -> bool:
        if self._stored is None:
            return False
        dumps, key = self._serializer.dumps, self._op.key
        return dumps(self.value, key) != dumps(self._serializer.loads(self._stored), key)
