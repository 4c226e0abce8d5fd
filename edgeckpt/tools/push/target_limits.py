"""What a target would change without a word. The rules are Postgres's, and are kept for all."""

from collections.abc import Mapping
from typing import Any

from edgeckpt.checkpoints import ancestry, index, writes
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import POINTER, Entry, Header
from edgeckpt.compat import serialized
from edgeckpt.compat.serialized import Unfit
from edgeckpt.saver.translate import config_of
from edgeckpt.tools.push.raw_serde import is_text, survives_json
from edgeckpt.tools.push.targets import Target
from edgeckpt.values.heap import Ref

Versions = dict[tuple[str, Any], Ref | None]  # a channel's value at each of its versions


def require_fit(thread: Thread, name: str, target: Target, held: Mapping[Any, Any]) -> None:
    """`held` has the places of the checkpoints that the target has under `name`."""
    textual = isinstance(target.saver.get_next_version(None, None), str)
    for namespace in thread.namespaces():
        entries = list(index.oldest_first(thread, namespace))
        ids = [entry.id for entry in entries]
        if ids != sorted(ids):
            raise Unfit(
                "the clock stepped back during it, and the target orders checkpoints by id, so it "
                "would resume from the wrong one. Prune its older history, or export it"
            )
        versions: Versions = {}
        for entry in entries:
            header = index.header(thread, entry)
            _require_names(thread, namespace, entry, header)
            metadata = _require_json(thread, header)
            _require_versions(thread, header, versions, textual)
            if entry.row.replay_base and (namespace.name, entry.id) not in held:
                replayed = metadata.get("counters_since_delta_snapshot") or ()
                pasts = {
                    c: p for c, p in ancestry.replay_base(thread, entry).items() if c in replayed
                }
                if pasts and not (
                    (namespace.name, header.parent) in held
                    and _has_pasts(thread, target, name, namespace.name, header, pasts)
                ):
                    raise Unfit(
                        f"DeltaChannel {min(pasts)!r} is rebuilt from checkpoints that were pruned "
                        "before the target had them. Export it instead"
                    )


def _require_names(thread: Thread, namespace: Namespace, entry: Entry, header: Header) -> None:
    pending = writes.of_checkpoint(thread, namespace, entry.id)
    # The saver reads these back through a cast to bytes, which takes a backslash for an escape.
    cast = [*header.values, *(name for write in pending for name in (write.task_id, write.channel))]
    names = [namespace.name, entry.id, *cast, *(write.task_path for write in pending)]
    if not all(map(is_text, names)) or any("\\" in name for name in cast):
        raise Unfit("a name in it has a NUL, a backslash or broken Unicode. Export it instead")


def _require_json(thread: Thread, header: Header) -> dict[str, Any]:
    metadata = serialized.plain(thread.heap.load(header.metadata))
    extras = serialized.plain(thread.heap.load(header.extras)) if header.extras else None
    if not (
        isinstance(metadata, dict) and survives_json([metadata, extras, header.plain_fields()])
    ):
        raise Unfit("its metadata is not plain JSON, as the target needs. Export it instead")
    if "writes" in metadata:
        raise Unfit("the target would drop the key 'writes' from its metadata. Export it instead")
    return metadata


def _require_versions(thread: Thread, header: Header, known: Versions, textual: bool) -> None:
    """The target keeps one value for each version of a channel, and none without a version."""
    if any(ref[0] == POINTER for ref in header.values.values()):
        raise Unfit("it has a transcript, which push does not carry. Export it instead")
    versions = header.plain_fields().get("channel_versions") or {}
    if unversioned := header.values.keys() - versions.keys():
        raise Unfit(f"channel {min(unversioned)!r} has a value but no version. Export it instead")
    for channel, version in versions.items():
        if isinstance(version, str) != textual:
            raise Unfit(
                "the target could not count on from its channel versions. Export it instead"
            )
        ref = header.values.get(channel)
        first = known.setdefault((channel, version), ref)
        if ref != first and not (
            ref
            and first
            and serialized.same_channel(channel, _plain(thread, first), _plain(thread, ref))
        ):
            raise Unfit(
                f"channel {channel!r} changed without a new version, as when a node alters its "
                "state in place, and the target would keep the old value. Export it instead"
            )


def _has_pasts(
    thread: Thread,
    target: Target,
    name: str,
    namespace: str,
    header: Header,
    pasts: Mapping[str, ancestry.Past],
) -> bool:
    """Whether a child of `header`'s parent would be rebuilt at the target as it is here."""
    config = config_of(name, namespace, header.parent or "")
    parent = target.saver.get_tuple(config)
    if parent is None:
        return False
    values = parent.checkpoint["channel_values"]
    older = target.saver.get_delta_channel_history(
        config=config, channels=[channel for channel in pasts if channel not in values]
    )
    for channel, (seed, refs) in pasts.items():
        start: Any = older.get(channel) or {"seed": values.get(channel), "writes": []}
        found = [w for w in (*start["writes"], *(parent.pending_writes or ())) if w[1] == channel]
        wanted = [(task_id, channel, _plain(thread, ref)) for task_id, ref in refs]
        if not serialized.same([seed and _plain(thread, seed), wanted], [start.get("seed"), found]):
            return False
    return True


def _plain(thread: Thread, ref: Ref) -> Any:
    return serialized.plain(thread.heap.load(ref))
