"""Sizes, counts, latencies and warnings, as plain data for a monitor."""

import heapq
import time
from collections import deque
from functools import partial
from typing import Any, NamedTuple

from edgeckpt.cached import entries
from edgeckpt.checkpoints import growth, index
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.checkpoints.thread_scan import Damage, each_thread, skip_if_damaged
from edgeckpt.errors import InputError
from edgeckpt.items import raw
from edgeckpt.storage import Database, Transaction
from edgeckpt.system import clock
from edgeckpt.values.heap import size_of

_TOP = 10
_RECENT_CALLS = 1000
_SMALL = 1_000_000  # growth is measured against at least this, or one new page would be an alarm


class Thresholds(NamedTuple):
    """Above these, `stats` warns. None turns a warning off."""

    checkpoint_bytes: int | None = 1_000_000
    daily_growth: float | None = 0.05
    threads: int | None = 10_000
    call_seconds: float | None = 2.0


class Latency:
    """The durations of the most recent calls of one kind."""

    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=_RECENT_CALLS)
        self._count = 0

    def since(self, started: float) -> None:
        self._recent.append(time.perf_counter() - started)
        self._count += 1

    def summary(self) -> dict[str, Any]:
        recent = sorted(self._recent.copy())
        ranks = {"p50": 0.5, "p99": 0.99, "max": 1.0}
        return {"count": self._count} | {
            name: recent[min(len(recent) - 1, int(rank * len(recent)))] if recent else None
            for name, rank in ranks.items()
        }


class _Size(NamedTuple):
    disk: int
    thread: str
    checkpoints: int
    logical: int
    largest: int


def gather(db: Database, latencies: dict[str, Latency], thresholds: Thresholds) -> dict[str, Any]:
    for name, limit in thresholds._asdict().items():
        if limit is not None and not (isinstance(limit, int | float) and limit >= 0):
            raise InputError(f"the threshold for {name} is {limit!r}. Give 0 or more, or None.")
    usage, store, cache = db.engine.usage(), db.read(raw.totals), db.read(entries.totals)
    damage: list[Damage] = []
    sizes = list(each_thread(db, _size, damage=damage))
    threads = len(sizes) + len(damage)
    heaviest = heapq.nlargest(_TOP, sizes, key=lambda size: size.largest)
    channels = []
    for size in heaviest:
        with skip_if_damaged(size.thread, damage):
            channels += db.read(partial(_channels, name=size.thread))
    report: dict[str, Any] = {
        "path": db.path,
        "file_bytes": usage.file_bytes,
        "live_bytes": usage.live_bytes,
        "logical_bytes": sum(size.logical for size in sizes),
        "store_bytes": store.bytes,
        "max_bytes": usage.cap,
        "threads": threads,
        "damaged_threads": [found.thread for found in damage],
        "checkpoints": sum(size.checkpoints for size in sizes),
        "store_items": store.items,
        "cache_entries": cache.entries,
        "cache_bytes": cache.bytes,
        "largest_threads": [
            {"thread_id": size.thread, "bytes": size.disk, "checkpoints": size.checkpoints}
            for size in heapq.nlargest(_TOP, sizes)
        ],
        "largest_channels": heapq.nlargest(_TOP, channels, key=lambda found: found["bytes"]),
        "growth": db.read(_growth),
        "latency": {call: latency.summary() for call, latency in latencies.items()},
    }
    report["warnings"] = _warnings(report, heaviest, thresholds)
    return report


def _size(thread: Thread) -> _Size:
    record = thread.record
    return _Size(
        thread.disk_bytes(), record.name, record.checkpoints, record.logical_bytes, record.largest
    )


def _channels(txn: Transaction, name: str) -> list[dict[str, Any]]:
    """The serialized size of each channel, in the latest state of each namespace."""
    thread = Thread.find(txn, name)
    if thread is None:
        return []
    return [
        {"thread_id": name, "namespace": namespace.name, "channel": channel, "bytes": size_of(ref)}
        for namespace in thread.namespaces()
        if not namespace.caller and (head := index.latest(thread, namespace))
        for channel, ref in index.header(thread, head).values.items()
    ]


def _growth(txn: Transaction) -> dict[str, Any]:
    now, live = clock.wall(), txn.live_bytes()
    date, before = next(iter(growth.samples(txn, now)), (now, live))
    seconds = now - date
    # Less than a day is not scaled up to one: a busy hour says little about the night.
    share = (live - before) / max(before, _SMALL) * growth.DAY / max(seconds, growth.DAY)
    return {
        "bytes": live - before,
        "seconds": seconds,
        "per_day": share if seconds >= growth.HOUR else None,
    }


def _warnings(
    report: dict[str, Any], heaviest: list[_Size], thresholds: Thresholds
) -> list[dict[str, str]]:
    warnings = []

    def warn(kind: str, figure: float | None, message: str) -> None:
        limit = getattr(thresholds, kind)
        if limit is not None and figure is not None and figure > limit:
            warnings.append({"kind": kind, "message": message.format(figure, limit)})

    if damaged := report["damaged_threads"]:
        message = f"Threads are damaged, such as {damaged[0][:100]!r}. Run `edgeckpt check`."
        warnings.append({"kind": "damage", "message": message})
    for size in heaviest:
        name = repr(size.thread[:100]).replace("{", "{{").replace("}", "}}")
        warn(
            "checkpoint_bytes",
            size.largest,
            f"Thread {name} has a checkpoint of {{:,}} bytes, over {{:,}}. "
            "Trim its state, or keep large values in the store.",
        )
    warn(
        "daily_growth",
        report["growth"]["per_day"],
        "The database grows by {:.1%} a day, over {:.1%}. Set a retention policy.",
    )
    warn("threads", report["threads"], "There are {:,} threads, over {:,}. Set a ttl.")
    for call, latency in report["latency"].items():
        warn(
            "call_seconds",
            latency["max"],
            f"A {call} took {{:.3g}} s, over {{:g}} s. Check the card, and the size of the state.",
        )
    return warnings
