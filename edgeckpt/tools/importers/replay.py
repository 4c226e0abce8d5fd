"""Importing a `Source`, by putting its checkpoints and writes as a live run would have."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from edgeckpt.checkpoints import put, records
from edgeckpt.checkpoints.records import NewCheckpoint, NewWrites
from edgeckpt.compat import ext, serialized
from edgeckpt.compat.schema import PLAIN_FIELDS, Hints
from edgeckpt.compat.serialized import TransferError
from edgeckpt.errors import EncryptionError, InputError, needs_key
from edgeckpt.serde.serializer import Serializer
from edgeckpt.storage import Cipher, Transaction, Value, encoding
from edgeckpt.system import clock
from edgeckpt.tools.common.reports import Skipped, skipped_item
from edgeckpt.tools.importers.sink import ImportSink
from edgeckpt.tools.importers.source import CheckpointKey, Source, timestamp


class Replay:
    """`cipher` decrypts the source. `serializer` is the one that will read the database."""

    def __init__(
        self, source: Source, sink: ImportSink, cipher: Cipher | None, serializer: Serializer
    ) -> None:
        self._source, self._sink, self._serializer = source, sink, serializer
        self._decrypt = partial(decrypt, cipher=cipher, path=source.path)

    def run(self) -> None:
        threads, tally = self._source.threads(), self._sink.tally
        tally.total = sum(count for _, count in threads) + self._source.item_count()
        for name, _ in threads:
            try:
                dates = self._build_in_scratch(name) or [clock.wall()]
                self._sink.add_thread(name, dates[0], dates[-1])
            except (TransferError, InputError) as error:
                tally.skip_thread(name, error)
        for item in self._source.items():
            if isinstance(item, Skipped):
                tally.skipped.append(item)
            else:
                try:
                    self._sink.add_item(item._replace(value=self._reserialize(item.value)))
                except (TransferError, InputError) as error:
                    tally.skipped.append(skipped_item(item.namespace, item.key, error))
            tally.advance()

    def _build_in_scratch(self, thread: str) -> list[float]:
        """Returns the dates of the thread's checkpoints."""
        self._sink.scratch.clear_if_large()
        db, dates = self._sink.scratch.db, []
        # A step's writes repeat what its subgraphs stored. To be stored as deltas of that, they
        # wait for the next checkpoint of their namespace.
        waiting: dict[str, CheckpointKey] = {}
        with self._source.snapshot():
            for key in sorted(self._source.keys(thread), key=_by_id):
                if not 0 < len(encoding.text(key.id)) <= records.MAX_ID_BYTES:
                    raise TransferError(
                        f"a checkpoint's id is not of 1 to {records.MAX_ID_BYTES} bytes"
                    )
                earlier, waiting[key.namespace] = waiting.get(key.namespace), key
                tasks = self._writes(earlier) if earlier else []
                new = self._checkpoint(key)
                db.write(partial(_store, tasks=tasks, new=new))
                if new:
                    with suppress(KeyError, TypeError, ValueError):
                        dates.append(timestamp(encoding.unpack(new.fields)["ts"]))
                    self._sink.tally.advance()
            for key in sorted(waiting.values(), key=_by_id, reverse=True):
                db.write(partial(_store, tasks=self._writes(key), new=None))
        return dates

    def _checkpoint(self, key: CheckpointKey) -> NewCheckpoint | None:
        if (found := self._source.checkpoint(key)) is None:
            return None
        checkpoint, metadata = self._decrypt(found.checkpoint), self._decrypt(found.metadata)
        parts = serialized.members(checkpoint)
        parts.pop("id", None)
        packed_values = parts.pop("channel_values", None)
        values = serialized.members(packed_values) if packed_values else {}
        fields = {k: serialized.plain(part) for k, part in parts.items() if k in PLAIN_FIELDS}
        extras = {k: part for k, part in parts.items() if k not in PLAIN_FIELDS}
        is_plain = found.plain_metadata or metadata[0] == "json"
        return NewCheckpoint(
            *key,
            parent=found.parent or None,
            fields=encoding.pack(fields),
            extras=serialized.joined(extras, checkpoint[0]) if extras else None,
            metadata=self._reserialize(metadata) if is_plain else metadata,
            hints=_hints(key.namespace, metadata),
            values=values,
            new_versions=(),  # the versions themselves tell whether a snapshot is still current
            snapshots=[name for name, value in values.items() if ext.is_snapshot(value)],
        )

    def _writes(self, key: CheckpointKey) -> list[NewWrites]:
        tasks = defaultdict(list)
        for path, task_id, slot, channel, value in self._source.writes(key):
            tasks[task_id, path].append((slot, channel, self._decrypt(value)))
        return [NewWrites(*key, *task, writes) for task, writes in tasks.items()]

    def _reserialize(self, value: Value) -> Value:
        return self._serializer.dumps(serialized.plain(value), "a plain value")


def decrypt(value: Value, cipher: Cipher | None, path: str) -> Value:
    """Undo an `EncryptedSerializer`, which appends "+" and its cipher's name to the type."""
    kind, plus, name = value[0].partition("+")
    if not plus:
        return value
    if cipher is None:
        raise needs_key(path)
    try:
        return kind, cipher.decrypt(name, value[1])
    except Exception as error:
        raise EncryptionError(
            f"{path}: the key is wrong. Use the one that it was written with."
        ) from error


def _by_id(key: CheckpointKey) -> tuple[str, str]:
    """Other savers order a thread's checkpoints by id."""
    return key.id, key.namespace


def _hints(namespace: str, metadata: Value) -> Hints:
    if not isinstance(plain := serialized.plain(metadata), Mapping):
        raise TransferError("its metadata is in a format that cannot be read without running code")
    return Hints.of(namespace, {**plain, "run_id": serialized.as_text(plain.get("run_id"))})


def _store(txn: Transaction, tasks: list[NewWrites], new: NewCheckpoint | None) -> None:
    for task in tasks:
        put.put_writes(txn, task)
    if new:
        put.put_checkpoint(txn, new)
