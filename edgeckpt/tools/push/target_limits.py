"""Refusing what a target would change, and what cannot be adapted. The rules are Postgres's."""

import math
from typing import Any, NamedTuple

from edgeckpt.checkpoints import index, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import POINTER, Header, IndexEntry
from edgeckpt.compat import features, serialized
from edgeckpt.compat.schema import PENDING_SENDS, has_pending_sends
from edgeckpt.compat.serialized import TransferError

_PLAIN_FLOATS = 1e16  # from here Python prints an exponent, and Postgres answers with an integer


class Abilities(NamedTuple):
    textual_versions: bool
    limits_known: bool  # to this module; if not, every checkpoint is read back to verify it
    lacks_for_delta_channels: str | None  # what must be installed before it can be given one


def check(
    thread: Thread, namespace: Namespace, entry: IndexEntry, abilities: Abilities
) -> dict[str, Any]:
    """Raise `TransferError` unless the target can take this checkpoint. Returns its metadata."""
    header = index.header(thread, entry)
    _check_names(thread, namespace, entry, header)
    metadata = serialized.plain(thread.heap.load(header.metadata))
    if not isinstance(metadata, dict):
        raise TransferError("its metadata cannot be read without its serializer. Export it instead")
    fields = header.plain_fields()
    extras = serialized.plain(thread.heap.load(header.extras)) if header.extras else {}
    if isinstance(extras, dict) and has_pending_sends(fields):
        extras.pop(PENDING_SENDS, None)
    if not survives_json([fields, extras]):
        raise TransferError(
            "a checkpoint has a key of its own that is not plain JSON. Export it instead"
        )
    has_transcript = any(ref[0] == POINTER for ref in header.values.values())
    if has_transcript and not features.TRANSCRIPT.is_installed:
        raise TransferError(
            f"it has a transcript. Upgrade to {features.TRANSCRIPT.requirement}, or export it"
        )
    if not abilities.textual_versions and any(type(v) is str for v in header.versions().values()):
        raise TransferError(
            "the target could not count on from its channel versions. Export it instead"
        )
    return metadata


def survives_json(item: Any) -> bool:
    """Whether Postgres's `jsonb` gives `item` back as it was."""
    if isinstance(item, str):
        return is_text(item)
    if isinstance(item, float):
        return abs(item) < _PLAIN_FLOATS and (item != 0 or math.copysign(1, item) > 0)
    if isinstance(item, dict):
        return all(isinstance(k, str) and is_text(k) and survives_json(v) for k, v in item.items())
    if isinstance(item, list):
        return all(map(survives_json, item))
    return item is None or isinstance(item, int)


def is_text(name: str) -> bool:
    try:
        return b"\0" not in name.encode()
    except UnicodeEncodeError:
        return False


def _check_names(thread: Thread, namespace: Namespace, entry: IndexEntry, header: Header) -> None:
    pending = writes.of_checkpoint(thread, namespace, entry.id)
    # The saver reads these back through a cast to bytes, which takes a backslash for an escape.
    cast = [*header.values, *(name for write in pending for name in (write.task_id, write.channel))]
    names = [namespace.name, entry.id, *cast, *(write.task_path for write in pending)]
    if not all(map(is_text, names)) or any("\\" in name for name in cast):
        raise TransferError(
            "a name in it has a NUL, a backslash or broken Unicode. Export it instead"
        )
