"""The short way for the usual call: the next step of a thread that this process has just written.

These two transaction functions are those of `put`, which is their twin. They first offer the call
to the C code in `native/next_step/`. That makes the same rows, or declines and changes nothing.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from edgeckpt.checkpoints import catalog, delta_sources, index, put
from edgeckpt.checkpoints.catalog import Namespace, Thread
from edgeckpt.checkpoints.records import Header, NewCheckpoint, NewWrites
from edgeckpt.storage import Transaction, encoding, timeline
from edgeckpt.storage.tables import CATALOG
from edgeckpt.system import clock, native

# What the C code calls for anything that is not the usual case.
_NAMES = {
    "ForWrites": delta_sources.ForWrites,
    "Header": Header,
    "clock": clock,
    "digest": encoding.digest,
    "find": index.find,
    "namespace_fields": catalog.namespace_fields,
    "pack": encoding.pack,
    "parse_moment": timeline.parse_moment,
    "store_values": put.store_values,
    "thread_fields": catalog.thread_fields,
    "time_key": CATALOG.tag + timeline.TIME_KEY,
}


def _short_way(name: str) -> Callable[[Transaction, Any], Any]:
    c = native.load("edgeckpt.checkpoints._next_step")
    return partial(getattr(c, name), _NAMES) if c else lambda txn, new: None


_usual_checkpoint, _usual_writes = _short_way("put_checkpoint"), _short_way("put_writes")


def put_checkpoint(txn: Transaction, new: NewCheckpoint) -> tuple[Thread, Namespace]:
    return _usual_checkpoint(txn, new) or put.put_checkpoint(txn, new)


def put_writes(txn: Transaction, new: NewWrites) -> bool:
    return _usual_writes(txn, new) or put.put_writes(txn, new)
