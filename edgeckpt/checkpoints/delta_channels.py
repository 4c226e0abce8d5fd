"""Telling which of a stored checkpoint's channels are DeltaChannels, without the graph."""

from collections.abc import Callable, Mapping
from typing import Any

from edgeckpt.checkpoints import ancestry, index
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import Header, IndexEntry
from edgeckpt.compat.schema import LAYOUT, Hints, may_lack_counters
from edgeckpt.storage import Value


def in_use(
    thread: Thread, namespace: Namespace, entry: IndexEntry, loads: Callable[[Value], Any]
) -> set[str]:
    """Those that have a snapshot here, or are rebuilt from ancestors. `loads` reads metadata."""
    header = index.header(thread, entry)
    found, absent = set(header.snapshots), header.channels_to_rebuild()
    # An ephemeral channel is absent too, so only the counters in the metadata can tell.
    ancestor: Header | None = header
    visited = {entry.id}
    while absent and ancestor:
        metadata = loads(thread.heap.load(ancestor.metadata))
        if not isinstance(metadata, Mapping):
            return found
        found |= absent.intersection((*ancestor.snapshots, *Hints.delta_channels_in(metadata)))
        if not may_lack_counters(metadata, header.plain_fields().get(LAYOUT)):
            return found
        absent -= found
        if ancestor.parent is None or ancestor.parent in visited:
            break
        visited.add(ancestor.parent)
        ancestor = index.find_header(thread, namespace, ancestor.parent)
    if absent:  # No ancestor with counters is left, so go by whether there is anything to replay.
        found.update(ancestry.walk(thread, namespace, entry, absent, {}).needed_by(header))
    return found
