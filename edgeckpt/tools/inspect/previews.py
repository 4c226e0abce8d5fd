"""One line by which to recognize a thread: the first thing that a person said in it."""

from contextlib import suppress
from itertools import islice

from edgeckpt.checkpoints import index, listing
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import Address, IndexEntry
from edgeckpt.compat import ext, messages
from edgeckpt.compat.channels import START
from edgeckpt.errors import CorruptionError, NotFoundError
from edgeckpt.search.words import without_base64
from edgeckpt.storage import Database, Value
from edgeckpt.tools.common import units
from edgeckpt.tools.inspect import lookup, state

_LENGTH = 120
_ELEMENTS = 20  # of a list in the state
_READ = 4000  # characters, of which base64 and white space may leave few


def of_thread(db: Database, name: str) -> str:
    """With no message, it is the start of the input. After pruning, the oldest state stands in."""
    try:
        values = lookup.read_thread(db, name, _opening)
    except (CorruptionError, NotFoundError):  # a listing has the damage, or is just out of date
        return ""
    said, found = [], []
    for key, value in values:
        with suppress(*ext.MALFORMED):
            found.append(messages.parse(value))
            said += [m for m in messages.messages_in(found[-1], key) if m.text.strip()]
    first = min(said, key=lambda message: message.role != "human", default=None)
    return line(first.text if first else messages.text_in(found))


def line(text: str) -> str:
    return units.shortened(" ".join(without_base64(text[:_READ]).split()), _LENGTH)


def _opening(thread: Thread) -> list[tuple[str, Value]]:
    """With `durability="exit"`, the first checkpoint may be empty."""
    if (namespace := listing.main_namespace(thread)) is None or namespace.oldest is None:
        return []
    first = islice(index.visible(index.oldest_first(thread, namespace, namespace.oldest)), 2)
    return next(filter(None, (_values(thread, namespace, entry) for entry in first)), [])


def _values(thread: Thread, namespace: Namespace, entry: IndexEntry) -> list[tuple[str, Value]]:
    header = index.header(thread, entry)
    if header.parent is None and START in header.values:
        return [(START, thread.heap.load(header.values[START]))]
    raw = state.read(thread, Address(thread.record.name, namespace.name, entry.id))
    return [
        (name, value)
        for name, (_, content) in state.contents(raw).items()
        for value in (content[:_ELEMENTS] if isinstance(content, list) else [content])
    ]
