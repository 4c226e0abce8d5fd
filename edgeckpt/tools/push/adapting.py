"""Putting a checkpoint in the form that the target keeps, and noting what that has changed."""

import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from edgeckpt.checkpoints.records import Write
from edgeckpt.compat import plain, serialized
from edgeckpt.compat.channels import SENDS
from edgeckpt.compat.schema import NODE_OUTPUTS, PARENTS, PENDING_SENDS, VERSIONS, has_pending_sends
from edgeckpt.compat.serialized import TransferError
from edgeckpt.storage import Value, encoding
from edgeckpt.tools.common.reports import AdaptedKind
from edgeckpt.tools.push import origin, versions
from edgeckpt.tools.push.loading import Loaded
from edgeckpt.tools.push.naming import Names
from edgeckpt.tools.push.summaries import Key
from edgeckpt.tools.push.target_limits import survives_json

DETAILS: dict[AdaptedKind, str] = {
    "gap": "there is a gap in its history, which was pruned here before the target had it",
    "ids": "a clock was wrong or stepped back, so checkpoints got ids that put them in order",
    "metadata": "its metadata was converted to plain JSON, which the target needs",
    "writes": "the key 'writes' was left out of its metadata, since the target drops it",
    "versions": "channels got new versions, for numbers, for none, or for a change in place",
    "sends": "its pending Sends were moved to a channel, or cut off from their parent checkpoint",
    "transcript": "its transcript became a plain list of messages",
    "join": "a join lost a node that had reached it without a new version",
}
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class Outgoing(NamedTuple):
    key: Key  # at the target
    fields: dict[str, Any]  # all of the checkpoint but its values
    values: dict[str, Value]
    metadata: dict[str, Any]
    writes: list[Write]
    new_versions: dict[str, Any]
    may_have_parent: bool
    adapted: set[AdaptedKind]

    def checkpoint(self, convert: Callable[[Value], Any]) -> Any:
        values = {channel: convert(value) for channel, value in self.values.items()}
        return {**self.fields, "channel_values": values}


def adapt(
    loaded: Loaded, names: Names, record: origin.Record, *, textual_versions: bool
) -> Outgoing:
    """`record` names the channels that have changed in place."""
    stored, adapted = loaded.stored, set[AdaptedKind]()
    key = names.key(stored.namespace, stored.id)
    if key != (stored.namespace, stored.id):
        adapted.add("ids")
    if loaded.had_transcript:
        adapted.add("transcript")
    if loaded.is_latest and loaded.inherited and loaded.inherited.has_early_arrival:
        adapted.add("join")

    fields, values = stored.fields, stored.values
    hashed = versions.unusable(fields.get(VERSIONS) or {}, values, textual=textual_versions)
    if hashed := hashed.union(record.reversioned):
        if not textual_versions:
            raise TransferError(
                f"channel {min(hashed)!r} has a value with no version of its own, and the target "
                "counts in numbers. Export it instead"
            )
        fields = versions.replaced(fields, values, hashed)
        adapted.add("versions")
    kept = _kept_by_target(loaded, hashed)

    extras = serialized.plain(stored.extras) if stored.extras else {}
    may_have_parent = True
    if has_pending_sends(fields):
        sends = extras.get(PENDING_SENDS) or []
        # Postgres ignores the key, and takes the Sends that the parent's tasks wrote.
        theirs = [serialized.plain(send) for send in loaded.parent_sends]
        may_have_parent = not theirs or serialized.same(theirs, sends)
        if sends and stored.extras:
            del extras[PENDING_SENDS]
            values = values | {SENDS: serialized.members(stored.extras)[PENDING_SENDS]}
            version = max(fields[VERSIONS].values(), default=0)
            version = versions.for_value(version, values[SENDS]) if textual_versions else version
            fields = fields | {VERSIONS: fields[VERSIONS] | {SENDS: version}}
        if sends or not may_have_parent:
            adapted.add("sends")

    return Outgoing(
        key,
        {**fields, **extras, "id": key[1], origin.KEY: record.to_json()},
        values,
        _metadata(stored.metadata, names, adapted),
        names.writes(stored.writes),
        {c: version for c, version in (fields.get(VERSIONS) or {}).items() if c not in kept},
        may_have_parent,
        adapted,
    )


def _kept_by_target(loaded: Loaded, hashed: Collection[str]) -> set[str]:
    """The channels whose values came with the parent."""
    if loaded.inherited is None:
        return set()
    return loaded.inherited.identical | loaded.inherited.equal.difference(hashed)


def _metadata(value: Value, names: Names, adapted: set[AdaptedKind]) -> dict[str, Any]:
    metadata = serialized.plain(value)
    if NODE_OUTPUTS in metadata:
        del metadata[NODE_OUTPUTS]
        adapted.add("writes")
    if not survives_json(metadata):
        metadata = _as_json(plain.decode(("msgpack", encoding.pack(metadata))))
        adapted.add("metadata")
    parents = metadata.get(PARENTS)
    if isinstance(parents, dict) and all(isinstance(id_, str) for id_ in parents.values()):
        metadata[PARENTS] = dict(names.key(*caller) for caller in parents.items())
    return dict(metadata)


def _as_json(item: Any) -> Any:
    if isinstance(item, dict):
        return {_as_json(key): _as_json(value) for key, value in item.items()}
    if isinstance(item, list):
        return list(map(_as_json, item))
    return item if survives_json(item) else _NOT_TEXT.sub("\ufffd", str(item))
