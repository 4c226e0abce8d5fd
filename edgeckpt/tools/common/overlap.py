"""Telling whether one thread is the same as another, a later state of it, or neither."""

from collections.abc import Hashable
from functools import cache
from hashlib import blake2b
from typing import Any

from langgraph.checkpoint.serde.types import RESUME

from edgeckpt.checkpoints import index, writes
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.compat import serialized
from edgeckpt.storage import encoding
from edgeckpt.values.heap import Ref

_NO_TASK = "00000000-0000-0000-0000-000000000000"


def facts(thread: Thread) -> set[Hashable]:
    """All that a thread holds, as a set that only grows while graphs run on it."""

    @cache
    def digest(ref: Ref) -> bytes:
        return _digest(thread.heap.load(ref))

    found: set[Hashable] = set()
    for namespace in thread.namespaces():
        hidden = set()
        for entry in index.oldest_first(thread, namespace):
            if entry.row.tombstoned:
                hidden.add(entry.id)
                continue
            header = index.header(thread, entry)
            content = [header.fields, list(header.values), list(map(digest, header.refs()))]
            found.add(_digest([namespace.name, entry.id, content]))
        for task in writes.tasks(thread, namespace):
            for write in () if task.checkpoint_id in hidden else writes.at(thread, task.record):
                where = [namespace.name, task.checkpoint_id, *write[:4]]
                # A negative slot is overwritten as a run goes on, so its value is no fact.
                found.add(_digest([where, digest(write.value) if write.slot >= 0 else None]))
                if write.channel == RESUME:
                    value = serialized.plain(thread.heap.load(write.value))
                    found.update(_digest([where, a]) for a in answers(write.task_id, value))
    return found


def answers(task_id: str, resume: Any) -> list[bytes]:
    """A task's resume write lists the answers to its interrupts so far, and grows with each."""
    if task_id == _NO_TASK or not isinstance(resume, list):
        return []
    return [encoding.pack(numbered) for numbered in enumerate(resume)]


def _digest(content: Any) -> bytes:
    return blake2b(encoding.pack(content), digest_size=16).digest()
