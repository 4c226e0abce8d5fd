"""Comparing two copies of a thread: the same, an earlier and a later state, or diverged."""

from functools import cache
from hashlib import blake2b
from typing import Any

from edgeckpt.checkpoints import index, writes
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.compat import serialized
from edgeckpt.compat.channels import RESUME
from edgeckpt.storage import encoding
from edgeckpt.values.heap import Ref


def of_thread(thread: Thread) -> set[bytes]:
    """A hash of each checkpoint and write. An earlier state of the thread has a subset of them."""

    @cache
    def digest(ref: Ref) -> bytes:
        return _digest(thread.heap.load(ref))

    found = set()
    for namespace in thread.namespaces():
        tombstoned = set()
        for entry in index.oldest_first(thread, namespace):
            if entry.row.tombstoned:
                tombstoned.add(entry.id)
                continue
            header = index.header(thread, entry)
            content = [header.fields, list(header.values), list(map(digest, header.refs()))]
            found.add(_digest([namespace.name, entry.id, content]))
        for task in writes.tasks(thread, namespace):
            for write in () if task.checkpoint_id in tombstoned else writes.at(thread, task.record):
                where = [namespace.name, task.checkpoint_id, *write[:4]]
                # A negative slot is overwritten as a run goes on, so its value is left out.
                found.add(_digest([where, digest(write.value) if write.slot >= 0 else None]))
                if write.channel == RESUME:
                    value = serialized.plain(thread.heap.load(write.value))
                    answers = serialized.resume_answers(write.task_id, write.channel, value)
                    found.update(_digest([where, answer]) for answer in answers)
    return found


def _digest(content: Any) -> bytes:
    return blake2b(encoding.pack(content), digest_size=16).digest()
