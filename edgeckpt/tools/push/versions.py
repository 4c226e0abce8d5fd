"""Channel versions that a target can use. It keeps one value for each, and none without one.

A version that will not do gets a hash of the value appended. It then sorts as before among the
channel's other versions, and every push comes to the same one.
"""

from collections.abc import Collection, Mapping
from hashlib import blake2b
from typing import Any

from edgeckpt.compat import serialized
from edgeckpt.compat.schema import SEEN, VERSIONS
from edgeckpt.storage import Value, encoding


def for_value(version: object, value: Value | None) -> str:
    digest = blake2b(encoding.pack(value), digest_size=8).digest()
    return f"{_as_text(version or 0)}.{int.from_bytes(digest, 'big'):020}"


def unusable(versions: Mapping[str, Any], values: Collection[str], *, textual: bool) -> set[str]:
    """The channels that have a value and no version, or a number where the target needs text."""
    numeric = {c for c, version in versions.items() if textual and not isinstance(version, str)}
    return numeric | {channel for channel in values if channel not in versions}


def replaced(
    fields: Mapping[str, Any], values: Mapping[str, Value], channels: Collection[str]
) -> dict[str, Any]:
    """`fields` with new versions for `channels`. No node comes to see a change where none was."""
    old = fields.get(VERSIONS) or {}
    new = {}
    for channel in channels:
        # A number with no value needs no hash, and stays equal to that of other channels.
        is_bare = channel not in values and not isinstance(old[channel], str)
        version = old.get(channel)
        new[channel] = _as_text(version) if is_bare else for_value(version, values.get(channel))

    def as_seen(seen: Mapping[str, Any]) -> dict[str, Any]:
        current = {c: version for c, version in new.items() if seen and seen.get(c) == old.get(c)}
        return {
            c: version if version is None else _as_text(version) for c, version in seen.items()
        } | current

    seen = {node: as_seen(versions) for node, versions in (fields.get(SEEN) or {}).items()}
    return {**fields, VERSIONS: old | new, SEEN: seen}


def changed_since(
    versions: Mapping[str, Any], values: Mapping[str, Value], theirs: Mapping[str, Any]
) -> set[str]:
    """The channels that have changed in place since `theirs`, a checkpoint from the target."""

    def has_changed(channel: str, version: object) -> bool:
        their_version, kept = theirs[VERSIONS].get(channel), theirs["channel_values"]
        if their_version != version:
            return str(their_version).startswith(f"{version}.")  # it had changed before
        if channel not in kept or channel not in values:
            return channel in kept or channel in values
        return not serialized.same_channel(
            channel, kept[channel], serialized.plain(values[channel])
        )

    return {c for c, version in versions.items() if has_changed(c, version)}


def _as_text(version: Any) -> str:
    """In LangGraph's own form: a counter of 32 digits, a dot and a suffix."""
    if isinstance(version, str):
        return version
    return f"{int(version):032}.{int(version % 1 * 1e9):09}"
